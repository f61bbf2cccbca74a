//! `profiler record`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};

use super::extras::ExtraArguments;
use super::shared::TargetArguments;
use super::values;
use crate::analysis::{self, Query, View};
use crate::binary::catalogue::Catalogue;
use crate::record::launcher::{self, Options, Outcome, Terms};
use crate::report::{self, Format, Screen, printable, shell_path};
use crate::store::{Stored, job};

const ROWS_SHOWN: usize = 15;

#[derive(Args)]
#[command(mut_group("target", |group| group.required(true)))]
#[command(
    override_usage = "profiler record [OPTIONS] -- <COMMAND>...\n       profiler record [OPTIONS] <--pid <PID,...>|--name <NAME>|--slurm-job <JOB>|--cgroup <PATH>|--all>"
)]
pub struct Arguments {
    #[command(flatten)]
    target: TargetArguments,
    /// The result's directory, which must not exist. The ranks of a job share one [default: r000, r001, ...]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Finish the recording after this time, such as 30s or 5m. A command runs on
    #[arg(short, long, value_name = "TIME", value_parser = values::positive_duration)]
    duration: Option<Duration>,
    /// CPU samples a second [default: about 940, easing to 190 after ten seconds]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u32).range(1..))]
    frequency: Option<u32>,
    #[command(flatten)]
    extras: ExtraArguments,
    /// Start paused, and resume after this time
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    delay: Option<Duration>,
    /// Start paused, until `profiler control DIR resume`
    #[arg(long)]
    paused: bool,
    /// Thin the data evenly to keep a node's result within this size, such as 200M
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    max_size: Option<u64>,
    /// Run the command in this directory
    #[arg(long, value_name = "DIR", requires = "command")]
    chdir: Option<PathBuf>,
    /// At the end, look here too for debug files, as `profiler resolve` does
    #[arg(long, value_name = "DIR")]
    binary_dir: Vec<PathBuf>,
    /// Have reports look here for source files
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// Under sudo, run the command as root, and let root own the result
    #[arg(long)]
    as_root: bool,
    /// At the end, print this view in place of the summary
    #[arg(
        long,
        value_enum,
        value_name = "NAME",
        default_value_t,
        ignore_case = true,
        hide_possible_values = true,
        hide_default_value = true
    )]
    view: View,
    /// Print no progress and no summary
    #[arg(short, long)]
    quiet: bool,
    /// Print the diagnostics of the collector and the probes
    #[arg(short, long)]
    verbose: bool,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { output, duration, delay, as_root, quiet, verbose, binary_dir, source_dir, .. } =
        arguments;
    super::resolve::check_places(binary_dir.iter().chain(&source_dir))?;
    let whole =
        |directory: &PathBuf| anyhow::Ok(std::path::absolute(directory)?.to_string_lossy().into_owned());
    let source_directories = source_dir.iter().map(whole).collect::<Result<_>>()?;
    let (frequency_hz, is_paused, max_bytes) = (arguments.frequency, arguments.paused, arguments.max_size);

    let terms = Terms {
        frequency_hz,
        duration,
        delay,
        is_paused,
        extras: arguments.extras.extras()?,
        max_bytes,
        source_directories,
        verbose,
    };
    let options = Options {
        output,
        terms,
        working_directory: arguments.chdir,
        may_be_rank: true,
        as_root,
        quiet,
        ..arguments.target.options()?
    };
    let Outcome { result, status } = launcher::run(options)?;
    let finish = |directory: PathBuf| {
        if !binary_dir.is_empty() {
            super::resolve::amend(&directory, &binary_dir, &Catalogue::new(&binary_dir, false)?)?;
        }
        if quiet { Ok(()) } else { summarise(Stored::open(&directory)?, arguments.view) }
    };
    super::exit_code(result.and_then(|directory| directory.map_or(Ok(()), finish)), status)
}

fn summarise(result: Stored, view: View) -> Result<()> {
    // The other nodes have their own ends, so no rank can speak for them. One says where to look.
    let nodes = std::env::var("SLURM_STEP_NUM_NODES").ok().and_then(|nodes| nodes.parse().ok()).unwrap_or(1);
    if let Some(job) = result
        .directory
        .parent()
        .filter(|job| result.run.node.is_some() && (nodes > 1 || job::nodes(job).len() > 1))
    {
        if job::nodes(job).first() == Some(&result.directory) {
            _ = writeln!(
                io::stderr(),
                "profiler: when the job has ended, run: profiler report {}",
                printable(&shell_path(job))
            );
        }
        return Ok(());
    }
    let analysis =
        analysis::analyse(vec![result], &Query { view, limit: Some(ROWS_SHOWN), ..Query::default() })?;
    // After a hang-up there is nobody to read it.
    _ = report::write(&analysis, Format::Text, Screen::of(&io::stderr()), &mut BufWriter::new(io::stderr()));
    Ok(())
}
