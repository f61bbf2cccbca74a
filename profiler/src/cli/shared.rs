//! Arguments that several commands take.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use super::values::{self, Pids};
use crate::analysis::{Bands, Filter, Query, StackMode};
use crate::kernel::{proc, slurm};
use crate::record::launcher::{Options, Subject};
use crate::store::{self, Stored};

#[derive(Args)]
#[group(id = "target", multiple = true)]
pub struct TargetArguments {
    /// The command to run and record, with its descendants
    #[arg(trailing_var_arg = true, conflicts_with_all = ["pid", "name", "slurm_job", "cgroup"])]
    command: Vec<OsString>,
    /// Record running processes, with their descendants, present and future
    #[arg(short, long, value_name = "PID,...", value_parser = values::pids, group = "running")]
    pid: Vec<Pids>,
    /// The same for the processes that have this name
    #[arg(long, group = "running")]
    name: Option<String>,
    /// The same for the tasks that a Slurm job, or one step of it, has on this node
    #[arg(long, value_name = "JOB[.STEP]", group = "running")]
    slurm_job: Option<String>,
    /// Record a cgroup (v1 or v2) and those below it
    #[arg(long, value_name = "PATH", group = "running")]
    cgroup: Option<PathBuf>,
    /// Record every process in this PID namespace; with a command, for as long as that runs
    #[arg(short, long, group = "running")]
    all: bool,
}

impl TargetArguments {
    pub fn options(self) -> Result<Options> {
        let subject = match self {
            Self { cgroup: Some(path), .. } => Subject::Cgroup(path),
            Self { name: Some(name), .. } => Subject::Processes(proc::named(&name)?),
            Self { slurm_job: Some(job), .. } => Subject::Processes(slurm::tasks(job.trim())?),
            _ if !self.pid.is_empty() => {
                Subject::Processes(self.pid.into_iter().flat_map(|pids| pids.0).collect())
            }
            _ if self.all || self.command.is_empty() => Subject::All,
            _ => Subject::Command,
        };
        Ok(Options { subject, command: self.command, ..Options::default() })
    }
}

/// Results and jobs, or else the newest in this directory.
pub fn open_results(directories: Vec<PathBuf>) -> Result<Vec<Stored>> {
    store::job::open_all(&if directories.is_empty() { vec![store::newest()?] } else { directories })
}

/// How to read a result.
#[derive(Args)]
pub struct ReadingArguments {
    /// Charge inlined code to the function that it was inlined into
    #[arg(long)]
    no_inline: bool,
    /// Show functions with their parameters and template arguments
    #[arg(long)]
    full_names: bool,
    /// Which of the system code at the leaves to show; the rest is charged to its caller
    #[arg(long, value_enum, default_value_t, value_name = "MODE")]
    call_stack_mode: StackMode,
    /// The number of busy CPUs that counts as ideal [default: as many as the target could use]
    #[arg(long, value_name = "CPUS", value_parser = value_parser!(u32).range(1..=1 << 16))]
    target_cpus: Option<u32>,
    /// The percentages of that number up to which concurrency is poor, and OK
    #[arg(long, value_name = "POOR,OK", value_parser = values::bands, default_value = "50,85")]
    bands: Bands,
    /// Look here for source files that have moved
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// Look here for programs and libraries that have moved
    #[arg(long, value_name = "DIR")]
    binary_dir: Vec<PathBuf>,
}

impl ReadingArguments {
    pub fn query(self, filter: Filter) -> Result<Query> {
        for directory in self.source_dir.iter().chain(&self.binary_dir) {
            ensure!(directory.is_dir(), "no such directory: {}", directory.display());
        }
        Ok(Query {
            filter,
            no_inline: self.no_inline,
            full_names: self.full_names,
            stack_mode: self.call_stack_mode,
            target_cpus: self.target_cpus.map(|cpus| cpus as usize),
            bands: self.bands,
            source_directories: self.source_dir,
            binary_directories: self.binary_dir,
            ..Query::default()
        })
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Filters (repeat one to allow several values)")]
pub struct FilterArguments {
    /// Only from this time after the start, such as 1.5s, or from a mark
    #[arg(long, value_name = "TIME|MARK")]
    from: Option<String>,
    /// Only up to this time after the start, or up to a mark
    #[arg(long, value_name = "TIME|MARK")]
    to: Option<String>,
    /// Only this much of the end
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    last: Option<Duration>,
    /// Only this process
    #[arg(long, visible_alias = "pid", value_name = "NAME|PID")]
    process: Vec<String>,
    /// Only this thread
    #[arg(long, visible_alias = "tid", value_name = "NAME|TID")]
    thread: Vec<String>,
    /// Only this MPI rank
    #[arg(long, value_delimiter = ',')]
    rank: Vec<i32>,
    /// Only stacks that pass through this module
    #[arg(long, value_name = "NAME")]
    module: Vec<String>,
    /// Only stacks that pass through this function
    #[arg(long, value_name = "NAME")]
    function: Vec<String>,
}

impl FilterArguments {
    pub fn parse(self, results: &[Stored]) -> Result<Filter> {
        let moment = |text: String| {
            let marks = results
                .iter()
                .flat_map(|result| result.run.marks.iter().map(move |mark| (mark, result.offset_ns())));
            let mark = marks
                .filter(|(mark, _)| mark.label == text)
                .map(|(mark, offset_ns)| mark.time_ns + offset_ns)
                .min();
            let time = || values::duration(&text).map(|time| time.as_nanos() as i64);
            mark.map_or_else(time, Ok)
                .map_err(|cure| anyhow::anyhow!("{text:?} is neither a time nor a mark: {cure}"))
        };
        let (from_ns, to_ns) = (self.from.map(moment).transpose()?, self.to.map(moment).transpose()?);
        ensure!(
            to_ns.is_none_or(|to_ns| to_ns > from_ns.unwrap_or(0)),
            "the time range is empty: --to must be later than --from"
        );
        let last_ns = self.last.map(|time| time.as_nanos() as i64);
        Ok(Filter {
            from_ns,
            to_ns,
            last_ns,
            processes: self.process,
            threads: self.thread,
            ranks: self.rank,
            modules: self.module,
            functions: self.function,
        })
    }
}
