//! `profiler view`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::shared::{FilterArguments, ReadingArguments, open_results};
use crate::tui::{self, Inbox};

#[derive(Args)]
pub struct Arguments {
    /// Results or jobs, which are merged [default: the newest in this directory]
    #[arg(value_name = "DIR")]
    directories: Vec<PathBuf>,
    #[command(flatten)]
    reading: ReadingArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

pub fn run(Arguments { directories, reading, filter }: Arguments) -> Result<ExitCode> {
    tui::require_terminal("Use `profiler report`, which prints the same views")?;
    let results = open_results(directories)?;
    let query = reading.query(filter.parse(&results)?)?;
    tui::run(Inbox::default(), Some(results), query).map(|()| ExitCode::SUCCESS)
}
