//! `profiler why`.

use std::io::{self, BufWriter};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;

use crate::analysis::{self, Query, View};
use crate::record::launcher::{self, Options, Subject, Terms};
use crate::report::{self, Format, Screen};
use crate::store::Stored;

/// Long enough for a hundred samples, and to tell a deadlock from a lock that changes hands.
const LOOK_FOR: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Arguments {
    /// The process, which is looked at with its descendants
    pid: u32,
    /// How to write the answer
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

pub fn run(Arguments { pid, format }: Arguments) -> Result<ExitCode> {
    let scratch = tempfile::tempdir().context("cannot make a temporary directory. Set TMPDIR")?;
    let options = Options {
        subject: Subject::Processes(vec![pid]),
        output: Some(scratch.path().join("look")),
        terms: Terms { duration: Some(LOOK_FOR), ..Terms::default() },
        as_root: true,
        quiet: true,
        ..Options::default()
    };
    let directory = launcher::run(options)?.result?.unwrap_or_default();
    let mut analysis =
        analysis::analyse(vec![Stored::open(&directory)?], &Query { view: View::Why, ..Query::default() })?;
    // The recording is about to be deleted, so it has no name worth giving.
    analysis
        .notes
        .iter_mut()
        .for_each(|note| *note = note.replace(&*directory.to_string_lossy(), "this look"));
    analysis.results.iter_mut().for_each(|result| result.directory = format!("PID {pid}").into());
    report::write(&analysis, format, Screen::of(&io::stdout()), &mut BufWriter::new(io::stdout().lock()))?;
    Ok(ExitCode::SUCCESS)
}
