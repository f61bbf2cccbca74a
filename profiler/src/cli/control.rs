//! `profiler control`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use super::shared::open_results;
use crate::record::orders::{self, Order};

const MAX_LABEL_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Action {
    /// Leave the time from now on out of the result
    Pause,
    /// Record again
    Resume,
    /// Note this moment, for --from and --to
    Mark,
    /// Finish the result. A command runs on
    Stop,
}

#[derive(Args)]
pub struct Arguments {
    /// The result or job that is being recorded
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[arg(value_enum, ignore_case = true)]
    action: Action,
    /// A mark's name [default: mark]
    label: Option<String>,
}

pub fn run(Arguments { directory, action, label }: Arguments) -> Result<ExitCode> {
    ensure!(label.is_none() || action == Action::Mark, "only a mark has a label");
    let label = label.unwrap_or("mark".to_owned());
    ensure!(label.len() <= MAX_LABEL_BYTES, "a label has at most {MAX_LABEL_BYTES} bytes");
    let order = match action {
        Action::Pause => Order::Pause,
        Action::Resume => Order::Resume,
        Action::Mark => Order::Mark(label),
        Action::Stop => Order::Stop,
    };
    orders::give(&order, &open_results(vec![directory])?).map(|()| ExitCode::SUCCESS)
}
