//! What is asked of the results.

use std::path::PathBuf;

use clap::ValueEnum;

use super::{Filter, GroupBy};

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum View {
    /// How thread time divides, and what to fix first
    #[default]
    Summary,
    /// CPU time in each function, by itself and with its callees
    Hotspots,
    /// Time as a tree, from the roots to the leaves
    TopDown,
    /// Time as a tree, from the leaves to their callers
    BottomUp,
    /// The callers and callees of one --function
    Callers,
    /// The source and assembly of one --function, with the time of each line and instruction
    Source,
    /// What each thread, process or CPU did in each step of time
    Timeline,
    /// Each thread's exact running, runnable and blocked time
    Threads,
    /// Time off the CPU, by reason and stack
    Waits,
    /// Each lock that threads waited or spun for, contention first
    Locks,
    /// The code that held each lock, charged with the waiting that it caused
    Holders,
    /// Wall time by the number of busy CPUs, and by function
    Concurrency,
    /// Who waits for whom, and the root causes
    WaitGraph,
    /// Each OpenMP region with its imbalance, and the serial code
    Openmp,
    /// Each rank's time in MPI, by call, and the rank that the others wait for
    Mpi,
    /// Instructions per cycle, misses and the top-down split. Needs record --with counters
    Counters,
    /// Cache misses and page faults by code, bandwidth, huge pages and NUMA nodes
    MemoryAccess,
    /// The hot loops, and whether they use the CPU's vectors
    Loops,
    /// CPU use, OpenMP, MPI, memory and vectorisation on one screen
    Hpc,
    /// Resident memory over time. With record --with heap, who held the peak and who churns
    Memory,
    /// What is still allocated, by stack. Needs record --with heap
    Leaks,
    /// Orders of locks that could deadlock. Needs record --with lock-order
    LockOrder,
    /// How long each call took, and why the slow ones did. Needs record --region
    Regions,
    /// Block I/O by process and device, and the slowest requests
    Io,
    /// Waiting by file, pipe or socket
    Files,
    /// The node's CPUs, memory, disks and processes, and who kept the target from a CPU
    System,
    /// Sleep states, frequencies, energy, and what wakes idle CPUs
    Power,
    /// For each module, what is unnamed or cut short, and how to mend that
    Quality,
    /// What each thread is doing, for `profiler why`.
    #[value(skip)]
    Why,
}

/// Which time a tree divides.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Time {
    #[default]
    Cpu,
    Waiting,
    Both,
}

/// How much to show of the system code that a program calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum StackMode {
    #[default]
    All,
    /// Only the function that the program called
    UserPlusOne,
    /// None of it
    UserOnly,
}

/// The percentages of the target up to which concurrency is poor, and OK.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bands(pub [usize; 2]);

impl Default for Bands {
    /// VTune's.
    fn default() -> Self {
        Self([50, 85])
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub view: View,
    pub filter: Filter,
    pub group_by: Vec<GroupBy>,
    /// Charge inlined code to the function that it was inlined into.
    pub no_inline: bool,
    /// Show parameters and template arguments.
    pub full_names: bool,
    pub stack_mode: StackMode,
    pub time: Time,
    /// Leave idle waits out of a tree.
    pub no_idle: bool,
    /// The number of busy CPUs that counts as ideal.
    pub target_cpus: Option<usize>,
    pub bands: Bands,
    /// The number of steps in a timeline.
    pub steps: Option<usize>,
    /// Where to look for files that have moved.
    pub source_directories: Vec<PathBuf>,
    pub binary_directories: Vec<PathBuf>,
    pub limit: Option<usize>,
}

/// A choice as the command line spells it.
pub fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map_or_default(|value| value.get_name().to_owned())
}
