//! `profiler report`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;

use super::values;
use crate::analysis::{self, Filter, GroupBy, Query, View};
use crate::report::{self, Format, Screen, printable};
use crate::store;

#[derive(Args)]
pub struct Arguments {
    /// Results, which are merged [default: the newest in this directory]
    #[arg(value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// What to show
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    view: View,
    /// How to write it
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// What a row is; several can be joined by commas
    #[arg(long, value_enum, value_name = "KEY", value_delimiter = ',', ignore_case = true)]
    group_by: Vec<GroupBy>,
    /// The most rows to show, or 0 for all [default: a screenful of text; all in CSV and JSON]
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Charge inlined code to the function that it was inlined into
    #[arg(long)]
    no_inline: bool,
    /// The number of busy CPUs that counts as ideal [default: as many as the target could use]
    #[arg(long, value_name = "CPUS", value_parser = clap::value_parser!(u32).range(1..))]
    target_cpus: Option<u32>,
    #[command(flatten)]
    filter: FilterArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Filters (repeat one to allow several values)")]
struct FilterArguments {
    /// Only from this time after the start, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    from: Option<Duration>,
    /// Only up to this time after the start
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    to: Option<Duration>,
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
    fn parse(self) -> Result<Filter> {
        ensure!(
            self.to.is_none_or(|to| to > self.from.unwrap_or_default()),
            "the time range is empty: --to must be later than --from"
        );
        let [from_ns, to_ns] = [self.from, self.to].map(|time| time.map(|time| time.as_nanos() as i64));
        Ok(Filter {
            from_ns,
            to_ns,
            processes: self.process,
            threads: self.thread,
            ranks: self.rank,
            modules: self.module,
            functions: self.function,
        })
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { mut directories, view, format, group_by, limit, no_inline, target_cpus, filter } =
        arguments;
    let screenful = match view {
        View::TopDown | View::BottomUp => 50,
        View::Waits if group_by.is_empty() => 10,
        View::Io | View::Files | View::Locks | View::Holders | View::WaitGraph | View::Concurrency => 10,
        _ => 25,
    };
    let limit = limit.or((format == Format::Text).then_some(screenful)).filter(|&limit| limit > 0);
    let query = Query {
        view,
        filter: filter.parse()?,
        group_by,
        no_inline,
        target_cpus: target_cpus.map(|cpus| cpus as usize),
        limit,
    };
    if directories.is_empty() {
        directories.push(store::newest()?);
    }
    let analysis = analysis::analyse(&directories, &query)?;
    report::write(&analysis, format, Screen::of(&io::stdout()), &mut BufWriter::new(io::stdout().lock()))?;
    if format == Format::Csv {
        analysis.notes.iter().try_for_each(|note| writeln!(io::stderr(), "{}", printable(note)))?;
    }
    Ok(ExitCode::SUCCESS)
}
