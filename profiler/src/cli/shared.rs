//! Arguments that several commands take.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use super::values::{self, Pids};
use crate::analysis::{Bands, Filter, Query};
use crate::record::launcher::Subject;

#[derive(Args)]
#[group(id = "target", multiple = false)]
pub struct TargetArguments {
    /// The command to run and record, with its descendants
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Record running processes, with their descendants, present and future
    #[arg(short, long, value_name = "PID,...", value_parser = values::pids)]
    pid: Vec<Pids>,
    /// Record a cgroup (v1 or v2) and those below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Record every process in this PID namespace
    #[arg(short, long)]
    all: bool,
}

impl TargetArguments {
    pub fn subject(self) -> Subject {
        match self.cgroup {
            Some(path) => Subject::Cgroup(path),
            None if !self.command.is_empty() => Subject::Command(self.command),
            None if self.pid.is_empty() => Subject::All,
            None => Subject::Processes(self.pid.into_iter().flat_map(|pids| pids.0).collect()),
        }
    }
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
            target_cpus: self.target_cpus.map(|cpus| cpus as usize),
            bands: self.bands,
            source_directories: self.source_dir,
            binary_directories: self.binary_dir,
            ..Query::default()
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Filters (repeat one to allow several values)")]
pub struct FilterArguments {
    /// Only from this time after the start, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    from: Option<Duration>,
    /// Only up to this time after the start
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    to: Option<Duration>,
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
    pub fn parse(self) -> Result<Filter> {
        ensure!(
            self.to.is_none_or(|to| to > self.from.unwrap_or_default()),
            "the time range is empty: --to must be later than --from"
        );
        let [from_ns, to_ns, last_ns] =
            [self.from, self.to, self.last].map(|time| time.map(|time| time.as_nanos() as i64));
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
