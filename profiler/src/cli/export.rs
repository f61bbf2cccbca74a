//! `profiler export`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::output;
use super::shared::{FilterArguments, ReadingArguments, open_results};
use crate::analysis::{GroupBy, Query, Time};
use crate::export::{self, Format};

#[derive(Args)]
pub struct Arguments {
    /// Results or jobs, which are merged [default: the newest in this directory]
    #[arg(value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// What to write [default: by the ending of --output]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Which time to write [default: cpu for svg and folded, otherwise both]
    #[arg(long, value_enum, ignore_case = true)]
    time: Option<Time>,
    /// Leave out idle waits: sleeps, event loops, parked threads and joins
    #[arg(long)]
    no_idle: bool,
    /// For svg and folded: a root for each of these, and what a frame is
    #[arg(long, value_enum, value_name = "KEY", value_delimiter = ',', ignore_case = true)]
    group_by: Vec<GroupBy>,
    #[command(flatten)]
    reading: ReadingArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { directories, format, output, time, no_idle, group_by, reading, filter } = arguments;
    let format = format
        .or_else(|| Format::of_file(output.as_deref()?))
        .context("choose a --format: parquet, csv, html, svg, folded, pprof or firefox")?;
    ensure!(group_by.is_empty() || format.is_tree(), "--group-by is for svg and folded");
    ensure!(
        format != Format::Html || (time.is_none() && !no_idle),
        "html has a graph for each time, so takes neither --time nor --no-idle"
    );
    let time = time.unwrap_or(if format.is_tree() { Time::Cpu } else { Time::Both });
    let results = open_results(directories)?;
    let query = Query { time, no_idle, group_by, ..reading.query(filter.parse(&results)?)? };
    let (_, mut out) = output::open(output.as_deref(), matches!(format, Format::Parquet | Format::Pprof))?;
    output::finish(&results, &export::write(format, &results, &query, &mut out)?)?;
    Ok(ExitCode::SUCCESS)
}
