//! `profiler top`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use super::extras::ExtraArguments;
use super::shared::{ReadingArguments, TargetArguments};
use super::values;
use crate::analysis::Filter;
use crate::record::launcher::{Options, Outcome, Terms};
use crate::record::live::Live;
use crate::tui::{self, Inbox};

const WINDOWS: std::ops::RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_secs(3600);

#[derive(Args)]
#[command(override_usage = "profiler top [OPTIONS] [--pid <PID,...>|--cgroup <PATH>|-- <COMMAND>...]")]
pub struct Arguments {
    #[command(flatten)]
    target: TargetArguments,
    /// How much of the past to keep
    #[arg(short, long, value_name = "TIME", value_parser = values::duration, default_value = "30s")]
    window: Duration,
    /// CPU samples a second [default: about 940, easing to 190 after ten seconds]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u32).range(1..))]
    frequency: Option<u32>,
    #[command(flatten)]
    extras: ExtraArguments,
    /// Under sudo, stay root: for the command, for reading its files, and as the owner of what is saved
    #[arg(long)]
    as_root: bool,
    #[command(flatten)]
    reading: ReadingArguments,
}

pub fn run(Arguments { target, window, frequency, extras, as_root, reading }: Arguments) -> Result<ExitCode> {
    tui::require_terminal(
        "Use `profiler record --duration 10s` on the same target, and then `profiler report`",
    )?;
    ensure!(WINDOWS.contains(&window), "--window must be from 2s to 1h. For longer, use `profiler record`");
    let (query, inbox) = (reading.query(Filter::default())?, Inbox::default());
    let options = Options {
        terms: Terms { frequency_hz: frequency, extras: extras.extras()?, ..Terms::default() },
        as_root,
        ..target.options()?
    };
    let live = Live::start(options, window, inbox.news())?;
    let shown = live.has_started().then_some(inbox).map_or(Ok(()), |inbox| tui::run(inbox, None, query));
    let Outcome { result, status } = live.finish()?;
    super::exit_code(shown.and(result.map(drop)), status)
}
