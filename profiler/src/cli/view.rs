//! `profiler view`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::shared::{FilterArguments, ReadingArguments};
use crate::store::{self, Stored};
use crate::tui::{self, Inbox};

#[derive(Args)]
pub struct Arguments {
    /// Results, which are merged [default: the newest in this directory]
    #[arg(value_name = "DIR")]
    directories: Vec<PathBuf>,
    #[command(flatten)]
    reading: ReadingArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

pub fn run(Arguments { mut directories, reading, filter }: Arguments) -> Result<ExitCode> {
    tui::require_terminal("Use `profiler report`, which prints the same views")?;
    let query = reading.query(filter.parse()?)?;
    if directories.is_empty() {
        directories.push(store::newest()?);
    }
    let results = directories.iter().map(|directory| Stored::open(directory)).collect::<Result<_>>()?;
    tui::run(Inbox::default(), Some(results), query).map(|()| ExitCode::SUCCESS)
}
