//! `profiler record`.

use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};

use super::shared::TargetArguments;
use super::values;
use crate::analysis::{self, Query};
use crate::record::launcher::{self, Options, Outcome};
use crate::report::{self, Format, Screen};

#[derive(Args)]
#[command(mut_group("target", |group| group.required(true)))]
#[command(
    override_usage = "profiler record [OPTIONS] -- <COMMAND>...\n       profiler record [OPTIONS] <--pid <PID,...>|--cgroup <PATH>|--all>"
)]
pub struct Arguments {
    #[command(flatten)]
    target: TargetArguments,
    /// The result's directory, which must not exist [default: r000, r001, ...]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Finish the recording after this time, such as 30s or 5m. A command runs on
    #[arg(short, long, value_name = "TIME", value_parser = values::positive_duration)]
    duration: Option<Duration>,
    /// CPU samples a second [default: about 940, easing to 190 after ten seconds]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u32).range(1..))]
    frequency: Option<u32>,
    /// Under sudo, run the command as root, and let root own the result
    #[arg(long)]
    as_root: bool,
    /// Print no progress and no summary
    #[arg(short, long)]
    quiet: bool,
    /// Print the diagnostics of the collector and the probes
    #[arg(short, long)]
    verbose: bool,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { target, output, duration, frequency, as_root, quiet, verbose } = arguments;
    let subject = target.subject();
    let options = Options { subject, output, duration, frequency_hz: frequency, as_root, quiet, verbose };
    let Outcome { result, status } = launcher::run(options)?;
    let shown = result.and_then(|directory| if quiet { Ok(()) } else { summarise(directory) });
    super::exit_code(shown, status)
}

fn summarise(directory: PathBuf) -> Result<()> {
    let analysis = analysis::analyse(&[directory], &Query::default())?;
    // After a hang-up there is nobody to read it.
    _ = report::write(&analysis, Format::Text, Screen::of(&io::stderr()), &mut BufWriter::new(io::stderr()));
    Ok(())
}
