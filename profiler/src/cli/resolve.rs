//! `profiler resolve`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use clap::Args;

use super::shared::open_results;
use crate::analysis::Dataset;
use crate::analysis::units::count;
use crate::binary::catalogue::Catalogue;
use crate::binary::{Binary, Search};
use crate::report::{printable, shell_path};
use crate::stacks::{self, Resolved};
use crate::store::Amendment;

#[derive(Args)]
pub struct Arguments {
    /// The result or job [default: the newest in this directory]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Look here, at any depth, for programs, libraries and their debug files
    #[arg(long, value_name = "DIR")]
    binary_dir: Vec<PathBuf>,
    /// Ask the servers in DEBUGINFOD_URLS for what is not here. They learn the files' build ids
    #[arg(long)]
    debuginfod: bool,
}

pub fn check_places<'a>(places: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let missing = places.into_iter().find(|place| !place.exists());
    missing.map_or(Ok(()), |place| Err(anyhow!("no such file or directory: {}", place.display())))
}

pub fn amend(result: &Path, directories: &[PathBuf], catalogue: &Catalogue) -> Result<Vec<Resolved>> {
    let amendment = Amendment::begin(result)?;
    let search = Search {
        directories: directories.to_vec(),
        catalogue: Some(&|key| catalogue.find(key)),
        ..Search::default()
    };
    let (frames, instructions) =
        (Dataset::load(amendment.stored.clone())?.into_frames(), amendment.stored.load(&[])?);
    let (lines, outcomes) = stacks::resolve(frames, instructions, |frame| Binary::find(frame, &search));
    if !lines.frames.is_empty() {
        amendment.commit(lines)?;
    }
    Ok(outcomes)
}

pub fn run(Arguments { directory, binary_dir, debuginfod }: Arguments) -> Result<ExitCode> {
    check_places(&binary_dir)?;
    let (results, catalogue) =
        (open_results(Vec::from_iter(directory))?, Catalogue::new(&binary_dir, debuginfod)?);
    let mut modules = BTreeMap::<_, [usize; 3]>::new();
    for result in &results {
        for Resolved { module, named, lined, unnamed } in amend(&result.directory, &binary_dir, &catalogue)? {
            modules
                .entry(module)
                .or_default()
                .iter_mut()
                .zip([named, lined, unnamed])
                .for_each(|(sum, more)| *sum += more);
        }
    }
    let (out, shown) = (&mut io::stdout().lock(), printable(&shell_path(results[0].argument())).into_owned());
    for (module, &[named, lined, _]) in modules.iter().filter(|(_, [named, lined, _])| named + lined > 0) {
        writeln!(
            out,
            "{}: added {} and {}",
            printable(module),
            count(named as u64, "name"),
            count(lined as u64, "line")
        )?;
    }
    if modules.values().all(|[named, lined, _]| named + lined == 0) {
        writeln!(
            out,
            "Found nothing to add to {shown}. A file must be of the very build that was recorded."
        )?;
    }
    if let lacking @ 1.. = modules.values().filter(|[.., unnamed]| *unnamed > 0).count() {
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
