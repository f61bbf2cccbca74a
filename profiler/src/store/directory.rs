//! Choosing a result's directory.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::{RUN_FILE, job};

/// Creates a private directory: the one asked for, or the next of `r000`, `r001`, …. Never one that exists.
pub fn create_directory(asked: Option<&Path>) -> Result<PathBuf> {
    let create = |path: &Path| DirBuilder::new().mode(0o700).create(path);
    let explain = |path: &Path, error: io::Error| match error.kind() {
        ErrorKind::AlreadyExists => anyhow!(
            "{} exists, and is never overwritten. Remove it, or choose another with -o",
            path.display()
        ),
        _ => anyhow!("cannot write {}: {error}. Choose a place that you can write with -o", path.display()),
    };
    if let Some(path) = asked {
        let parent = path.parent().filter(|parent| !parent.exists()).map_or(Ok(()), fs::create_dir_all);
        return parent
            .and_then(|()| create(path))
            .map(|()| path.to_owned())
            .map_err(|error| explain(path, error));
    }
    let number = |path: PathBuf| {
        path.file_name()?.to_str()?.strip_prefix('r').filter(|digits| digits.len() >= 3)?.parse::<u32>().ok()
    };
    let mut next = entries().filter_map(number).max().map_or(0, |last| u64::from(last) + 1);
    loop {
        let path = PathBuf::from(format!("r{next:03}"));
        match create(&path) {
            Ok(()) => return Ok(path),
            // Another recording was quicker.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => next += 1,
            Err(error) => return Err(explain(&path, error)),
        }
    }
}

/// Keeps other writers out, on a file system that has locks.
pub(super) fn lock(directory: &Path) -> Result<File> {
    let file = File::open(directory).with_context(|| format!("cannot open {}", directory.display()))?;
    let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    ensure!(!is_taken, "{} is still being written. Try again when that has finished", directory.display());
    Ok(file)
}

/// The result in the working directory that was written last.
pub fn newest() -> Result<PathBuf> {
    let dated = entries().filter_map(|path| {
        let results = if job::is_job(&path) { job::nodes(&path) } else { vec![path.clone()] };
        Some((
            results
                .iter()
                .filter_map(|result| result.join(RUN_FILE).metadata().ok()?.modified().ok())
                .max()?,
            path,
        ))
    });
    dated
        .max()
        .map(|(_, path)| path)
        .context("no result in this directory. Name one, or make one with `profiler record`")
}

fn entries() -> impl Iterator<Item = PathBuf> {
    fs::read_dir(".").into_iter().flatten().flatten().map(|entry| entry.file_name().into())
}
