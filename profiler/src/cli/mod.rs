//! The command line: a thin file for each command.

mod control;
mod diff;
mod doctor;
mod export;
mod extras;
mod output;
mod record;
#[cfg(test)]
mod reference;
mod report;
mod resolve;
mod shared;
mod top;
mod values;
mod view;
mod vtune;
mod why;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

/// Where did the time go, and what should I fix first?
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "VTune's spelling works too: profiler -collect hotspots -result-dir out ./app"
)]
enum Command {
    /// Record a command, running processes, a cgroup or the whole node
    Record(record::Arguments),
    /// Watch the node, or any target of `record`, live in the terminal
    Top(top::Arguments),
    /// Explore results in the terminal
    View(view::Arguments),
    /// Show one view of a result
    Report(report::Arguments),
    /// What changed between two results?
    Diff(diff::Arguments),
    /// Write a result as one table, a web page, a flame graph, or for another profiler
    Export(export::Arguments),
    /// What is this process waiting for right now, and who holds it?
    Why(why::Arguments),
    /// Pause, resume, mark or stop a running recording
    Control(control::Arguments),
    /// Add names and source lines to a result, from files that its recording did not have
    Resolve(resolve::Arguments),
    /// Check what this machine supports, and how to mend what it lacks
    Doctor,
    /// The privileged half of `record`
    #[command(hide = true)]
    Collector {
        socket: String,
        #[arg(long)]
        leave_parent: bool,
    },
    /// Removes the uprobes of a collector that was killed
    #[command(hide = true)]
    Janitor { group: String },
}

/// For the manual pages and the shells' completions.
pub fn grammar() -> clap::Command {
    <Command as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    let outcome =
        vtune::translate(std::env::args_os().collect()).and_then(|words| match Command::parse_from(words) {
            Command::Control(arguments) => control::run(arguments),
            Command::Record(arguments) => record::run(arguments),
            Command::Top(arguments) => top::run(arguments),
            Command::View(arguments) => view::run(arguments),
            Command::Report(arguments) => report::run(arguments),
            Command::Diff(arguments) => diff::run(arguments),
            Command::Export(arguments) => export::run(arguments),
            Command::Why(arguments) => why::run(arguments),
            Command::Resolve(arguments) => resolve::run(arguments),
            Command::Doctor => doctor::run(),
            Command::Janitor { group } => {
                Ok(crate::kernel::uprobes::clean_up_after(&group).map(|()| ExitCode::SUCCESS)?)
            }
            Command::Collector { socket, leave_parent } => {
                crate::record::collector::run(&socket, leave_parent).map(|()| ExitCode::SUCCESS)
            }
        });
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has had all that it wanted.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        complain(&error);
        ExitCode::FAILURE
    })
}

/// A job that ran keeps its own status, whatever became of its recording.
fn exit_code(shown: anyhow::Result<()>, status: Option<u8>) -> anyhow::Result<ExitCode> {
    match (shown, status) {
        (Err(error), Some(status)) => {
            complain(&error);
            Ok(status.into())
        }
        (shown, status) => shown.map(|()| status.unwrap_or(0).into()),
    }
}

fn complain(error: &anyhow::Error) {
    for (index, line) in format!("{error:#}").lines().enumerate() {
        _ = writeln!(
            io::stderr(),
            "{}{}",
            if index == 0 { "profiler: " } else { "" },
            crate::report::printable(line)
        );
    }
}
