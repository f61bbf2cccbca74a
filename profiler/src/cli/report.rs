//! `profiler report`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::shared::{FilterArguments, ReadingArguments, open_results};
use super::{output, values};
use crate::analysis::{self, GroupBy, Query, Time, View};
use crate::report::{self, Format};

#[derive(Args)]
pub struct Arguments {
    /// Results or jobs, which are merged [default: the newest in this directory]
    #[arg(value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// What to show
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    view: View,
    /// How to write it
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// What separates the fields of CSV: a character, or comma, tab, colon or semicolon
    #[arg(long, value_name = "CHARACTER", value_parser = values::delimiter)]
    delimiter: Option<u8>,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What a row is; several can be joined by commas
    #[arg(long, value_enum, value_name = "KEY", value_delimiter = ',', ignore_case = true)]
    group_by: Vec<GroupBy>,
    /// The most rows to show, or 0 for all [default: a screenful of text; all in the other formats]
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Which time a tree divides
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    time: Time,
    /// Leave idle waits out of a tree: sleeps, event loops, parked threads and joins
    #[arg(long)]
    no_idle: bool,
    /// The number of steps in the timeline [default: 80]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=2000))]
    steps: Option<u16>,
    #[command(flatten)]
    reading: ReadingArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments {
        directories,
        view,
        format,
        delimiter,
        output,
        group_by,
        limit,
        time,
        no_idle,
        steps,
        reading,
        filter,
    } = arguments;
    ensure!(delimiter.is_none() || format == Format::Csv, "--delimiter is for --format csv");
    let is_tree = matches!(view, View::TopDown | View::BottomUp);
    ensure!(
        is_tree || (time == Time::Cpu && !no_idle),
        "--time and --no-idle are for the views top-down and bottom-up"
    );
    let screenful = match view {
        View::TopDown | View::BottomUp => 50,
        View::Waits if group_by.is_empty() => 10,
        View::Io
        | View::Files
        | View::Locks
        | View::Holders
        | View::WaitGraph
        | View::Concurrency
        | View::Quality
        | View::Openmp => 10,
        _ => 25,
    };
    let limit = limit.or((format == Format::Text).then_some(screenful)).filter(|&limit| limit > 0);
    let steps = steps.map(usize::from);
    let results = open_results(directories)?;
    let query =
        Query { view, group_by, limit, time, no_idle, steps, ..reading.query(filter.parse(&results)?)? };
    let analysis = analysis::analyse(results, &query)?;
    let (screen, mut out) = output::open(output.as_deref(), format == Format::Parquet)?;
    match delimiter {
        Some(delimiter) => report::csv::write(&analysis.page.table, delimiter, &mut out),
        None => report::write(&analysis, format, screen, &mut out),
    }?;
    output::finish(&analysis.results, format.left_out(&analysis))?;
    Ok(ExitCode::SUCCESS)
}
