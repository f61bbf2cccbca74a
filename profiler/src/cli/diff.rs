//! `profiler diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueEnum};

use super::output;
use super::shared::{FilterArguments, open_results};
use crate::analysis::diff::Comparison;
use crate::analysis::{Query, StackMode, Time};
use crate::export::svg;
use crate::report;

/// 1 is for an error, and 2 for a wrong command line.
const ABOVE_THE_LIMIT: u8 = 3;
const SCREENFUL: usize = 25;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Csv,
    Json,
    /// The later result's flame graph, coloured by what changed
    Svg,
}

#[derive(Args)]
pub struct Arguments {
    /// The earlier result or job
    before: PathBuf,
    /// The later one
    after: PathBuf,
    /// How to write it [default: by the ending of --output, or else text]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Exit with 3 if elapsed time, CPU time, or a function, lock or file grew by more than this much of the run
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// The most rows to show, or 0 for all [default: a screenful of text; all in CSV and JSON]
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Which time the flame graph divides
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    time: Time,
    /// Which of the system code at the leaves to compare; the rest is charged to its caller
    #[arg(long, value_enum, default_value_t, value_name = "MODE")]
    call_stack_mode: StackMode,
    #[command(flatten)]
    filter: FilterArguments,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("give a percentage, such as 5 or 2.5%")
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { before, after, format, output, fail_above, limit, time, call_stack_mode, filter } =
        arguments;
    let by_ending = || Format::from_str(output.as_ref()?.extension()?.to_str()?, true).ok();
    let format = format.or_else(by_ending).unwrap_or(Format::Text);
    ensure!(time == Time::Cpu || format == Format::Svg, "--time is for --format svg");
    let limit = limit.or((format == Format::Text).then_some(SCREENFUL)).filter(|&limit| limit > 0);
    let side = |path| {
        let results = open_results(vec![path])?;
        // A mark is at another time in each.
        let filter = filter.clone().parse(&results)?;
        anyhow::Ok((
            results,
            Query { filter, limit, time, no_idle: true, stack_mode: call_stack_mode, ..Query::default() },
        ))
    };
    let comparison = Comparison::of([side(before)?, side(after)?])?;
    let analysis = comparison.analysis(format == Format::Text);
    let (screen, mut out) = output::open(output.as_deref(), false)?;
    let as_report = match format {
        Format::Text => Some(report::Format::Text),
        Format::Csv => Some(report::Format::Csv),
        Format::Json => Some(report::Format::Json),
        Format::Svg => None,
    };
    match as_report {
        Some(format) => report::write(&analysis, format, screen, &mut out),
        None => svg::write(&comparison.flame(svg::MAX_BRANCHES)?, &mut out),
    }
    // A gate must not open because `head` has read enough.
    .or_else(|error| if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
    output::finish(
        &analysis.results,
        as_report.map_or(&analysis.notes, |format| format.left_out(&analysis)),
    )?;
    match fail_above.map(|limit| (limit, comparison.above(limit))) {
        Some((limit, grown)) if !grown.is_empty() => {
            super::complain(&anyhow!("above the limit of {limit}%:\n  {}", grown.join("\n  ")));
            Ok(ABOVE_THE_LIMIT.into())
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
