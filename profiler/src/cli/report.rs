//! `profiler report`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::shared::{FilterArguments, ReadingArguments, open_results};
use super::values;
use crate::analysis::{self, GroupBy, Query, Time, View};
use crate::report::{self, Format, Screen, printable};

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
    /// The most rows to show, or 0 for all [default: a screenful of text; all in CSV and JSON]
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
    let create =
        |path: &PathBuf| File::create(path).with_context(|| format!("cannot write {}", path.display()));
    let (screen, out): (_, Box<dyn Write>) = match output.as_ref().map(create).transpose()? {
        Some(file) => (Screen::of(&file), Box::new(file)),
        None => (Screen::of(&io::stdout()), Box::new(io::stdout().lock())),
    };
    match delimiter {
        Some(delimiter) => report::csv::write(&analysis.page.table, delimiter, &mut BufWriter::new(out)),
        None => report::write(&analysis, format, screen, &mut BufWriter::new(out)),
    }?;
    if format == Format::Csv {
        analysis.notes.iter().try_for_each(|note| writeln!(io::stderr(), "{}", printable(note)))?;
    }
    Ok(ExitCode::SUCCESS)
}
