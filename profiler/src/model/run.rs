//! `run.json`: what was recorded, where and how well.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Part;
use super::table::vocabulary;

/// Goes up when a reader of the last format would misread a result.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub format: u32,
    pub profiler_version: String,
    /// The value of every table's `recording` column.
    pub recording: String,
    /// False while the recording runs, and for good if it was killed.
    pub complete: bool,
    /// The wall-clock time from which all others count, in RFC 3339.
    pub start: String,
    pub start_unix_ns: i64,
    pub duration_ns: i64,
    pub host: String,
    /// What the batch system calls the host, in a job that has a result for each node.
    pub node: Option<String>,
    pub kernel: String,
    pub architecture: String,
    /// The CPUs that were online at the start, all of which are sampled.
    pub cpus: Vec<u32>,
    /// The CPUs of each NUMA node.
    pub numa_nodes: Vec<Vec<u32>>,
    /// The CPU's widest vector instructions, and their width. Empty and 0 if they were not noted.
    pub vector_instructions: String,
    pub vector_bits: u32,
    /// The tables that it was written with. Any that came later read as empty.
    #[serde(default = "first_tables")]
    pub tables: Vec<String>,
    pub target: Target,
    pub settings: Settings,
    /// What this machine could not measure, and why.
    pub unavailable: BTreeMap<String, String>,
    /// A count for each [`Loss`].
    pub lost: BTreeMap<String, u64>,
    pub cost: Cost,
    /// Time that was paused is cut out: every time in a result is one of recorded time.
    pub pauses: Vec<Pause>,
    pub marks: Vec<Mark>,
    /// If `--max-size` has thinned the result, the least time that a sample or a wait stands for. Otherwise 0.
    pub grain_ns: i64,
}

/// Those of a result that does not list its own.
fn first_tables() -> Vec<String> {
    let names = "frames stacks threads locks ledger samples waits activity releases contentions io requests system instructions sources modules";
    names.split(' ').map(str::to_owned).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub time_ns: i64,
    pub duration_ns: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub time_ns: i64,
    pub label: String,
}

impl Run {
    /// Keys of `unavailable` that views ask about.
    pub const HARDWARE: &str = "hardware counters";
    pub const PAGE_FAULTS: &str = "page faults";

    /// When recorded time began, by the wall.
    pub fn zero_unix_ns(&self) -> i64 {
        let waited = self.pauses.iter().filter(|pause| pause.time_ns == 0);
        self.start_unix_ns + waited.map(|pause| pause.duration_ns).sum::<i64>()
    }

    /// Brings the figures up to the end of a part.
    pub fn advance(&mut self, part: &Part, cost: Cost) {
        (self.duration_ns, self.cost) = (part.duration_ns, cost);
        self.pauses.clone_from(&part.pauses);
        self.marks.extend_from_slice(&part.marks);
        self.lost.extend(part.lost.iter().map(|(loss, count)| (loss.name().to_owned(), *count)));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Target {
    Command {
        pid: u32,
        arguments: Vec<String>,
    },
    Processes {
        pids: Vec<u32>,
    },
    Cgroup {
        path: String,
    },
    #[default]
    All,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The perf event that took the samples.
    pub event: String,
    /// The sampling rate at the start.
    pub frequency_hz: u32,
    /// The rate after the first ten seconds.
    pub eased_frequency_hz: u32,
    /// The hook that took the stacks of waits.
    pub wait_hook: String,
    #[serde(flatten)]
    pub extras: Extras,
    /// Where the user said that the sources are.
    pub source_directories: Vec<String>,
}

/// What is recorded only when it is asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    /// Every wait, rather than a sample of the short ones.
    pub every_switch: bool,
    /// The CPU's usual counters, the memory's bandwidth, and where pages are.
    pub counters: bool,
    /// Further events, as they were named.
    pub events: Vec<String>,
    /// Allocations: a sample of them, or with the second, all.
    pub heap: bool,
    pub every_allocation: bool,
    pub lock_order: bool,
    /// Functions, or pairs of markers, whose calls are timed.
    pub regions: Vec<String>,
}

impl Extras {
    /// Whether any of it takes uprobes.
    pub fn watches_calls(&self) -> bool {
        self.heap || self.lock_order || !self.regions.is_empty()
    }
}

/// What the collector used. The probes' own time falls on the target, and is not in here.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    pub cpu_ns: i64,
    pub peak_memory_bytes: i64,
}

vocabulary! {
    /// Something that should be in the result and is not.
    Loss {
        Samples = "samples", "CPU samples that the collector had no room for.";
        Waits = "waits", "Sampled waits that it had no room for. The ledger still has their time.";
        Wakers = "wakers", "Stacks of wakers and of releases that it had no room for.";
        Activity = "activity", "Rows of `activity` that it had no room for.";
        Contentions = "contentions", "Sampled waits on kernel locks that it had no room for.";
        Holders = "holders", "Waits that found no room in the probes' table of locks. No holder is charged for them.";
        Requests = "requests", "Block requests whose owner found no room in the probes' table, or whose probe the kernel skipped.";
        Sightings = "sightings", "Notes of tasks outside the target that the collector had no room for.";
        Counts = "counts", "Stacks of page faults, counters, allocations and orders that it had no room for.";
        Allocations = "allocations", "Allocations or frees that it had no room for. A lost free looks like a leak.";
        Orders = "orders", "Orders of locks that it had no room for, and locks that a thread took while it held eight.";
        Calls = "calls", "Calls of a region that it had no room for.";
        Unwatched = "unwatched-threads", "Threads that the kernel would not put uprobes on.";
        LateProbes = "late-probes", "Files whose uprobes went in only after a program had begun to use them, so that its first calls are missing.";
        Reports = "ledger-reports", "Ledger reports that it had no room for. The thread's next one makes up for it.";
        Threads = "threads", "Times that the kernel had no storage for a new thread. A checkpoint adopts it if it lives that long.";
        Switches = "switches", "Context switches that the kernel counted and the probes did not see.";
        WakeUps = "wake-ups", "Wake-ups that the probes did not see. The run-queue delay after each counts as blocked.";
        Mappings = "mappings", "Lost notices of mapped code. Mappings are then read again from `/proc`.";
        Throttles = "throttles", "Times that the kernel paused sampling for being too fast.";
        CpuRestarts = "cpu-restarts", "Times that a CPU came online, and went unsampled for up to a second.";
    }
}
