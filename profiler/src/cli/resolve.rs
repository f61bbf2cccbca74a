//! `profiler resolve`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;

use crate::analysis::Dataset;
use crate::analysis::units::count;
use crate::binary::catalogue::Catalogue;
use crate::binary::{Binary, Search};
use crate::report::{printable, shell_path};
use crate::stacks::{self, Resolved};
use crate::store::{self, Amendment};

#[derive(Args)]
pub struct Arguments {
    /// The result [default: the newest in this directory]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Look here, at any depth, for programs, libraries and their debug files
    #[arg(long, value_name = "DIR")]
    binary_dir: Vec<PathBuf>,
    /// Ask the servers in DEBUGINFOD_URLS for what is not here. They learn the files' build ids
    #[arg(long)]
    debuginfod: bool,
}

pub fn run(Arguments { directory, binary_dir, debuginfod }: Arguments) -> Result<ExitCode> {
    for directory in &binary_dir {
        ensure!(directory.is_dir(), "no such directory: {}", directory.display());
    }
    let amendment = Amendment::begin(&directory.map_or_else(store::newest, Ok)?)?;
    let (stored, catalogue) = (amendment.stored.clone(), Catalogue::new(&binary_dir, debuginfod)?);
    let search =
        Search { process: None, directories: binary_dir, catalogue: Some(&|key| catalogue.find(key)) };
    let find = |frame: &_| Binary::find(frame, &search, stored.run.start_unix_ns);
    let (lines, outcomes) =
        stacks::resolve(Dataset::load(stored.clone())?.into_frames(), stored.load(&[])?, find);
    let (out, is_changed) = (&mut io::stdout().lock(), !lines.frames.is_empty());
    if is_changed {
        amendment.commit(lines)?;
    }
    for Resolved { module, named, lined, .. } in
        outcomes.iter().filter(|outcome| outcome.named + outcome.lined > 0)
    {
        let [named, lined] =
            [(named, "name"), (lined, "line")].map(|(&number, what)| count(number as u64, what));
        writeln!(out, "{}: added {named} and {lined}", printable(module))?;
    }
    let shown = printable(&shell_path(&stored.directory)).to_string();
    if !is_changed {
        writeln!(out, "Found nothing to add to {shown}.")?;
    }
    if let lacking @ 1.. = outcomes.iter().filter(|outcome| outcome.unnamed > 0).count() {
        writeln!(
            out,
            "Still unnamed: code in {}. See: profiler report {shown} --view quality",
            count(lacking as u64, "module")
        )?;
    }
    if let Some(failure) = catalogue.failure.take() {
        bail!("debuginfod failed, and was not asked again: {failure}");
    }
    Ok(ExitCode::SUCCESS)
}
