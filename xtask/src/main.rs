//! The project's own chores: `cargo xtask --help`.

mod ebpf;
mod tools;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
enum Task {
    /// Rebuild the committed probe object
    BuildEbpf {
        /// Fail if the committed object is stale, and leave it alone
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?);
    match Task::parse() {
        Task::BuildEbpf { check } => ebpf::build(&sh, check),
    }
}
