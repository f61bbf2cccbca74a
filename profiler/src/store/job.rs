//! A job's directory: a result for each of its nodes, which the ranks make between them and readers take as one run.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{RUN_FILE, Stored, create_directory};

/// A link whose target is the job's id. To make one is atomic, on any file system.
const MARKER: &str = ".job";

/// Makes a directory the job's, unless another has used it. Any number of its ranks may call this at once.
pub fn claim_job(directory: &Path, job: &str) -> Result<()> {
    let (shown, marker) = (directory.display(), directory.join(MARKER));
    let cannot_write = || format!("cannot write {shown}. Choose a place that you can write with -o");
    let taken = format!(
        "{shown} has another recording, and is never overwritten. Remove it, or choose another with -o"
    );
    DirBuilder::new().recursive(true).mode(0o700).create(directory).with_context(cannot_write)?;
    // Any entry of this job's was made after the marker.
    let is_used = fs::read_dir(directory).with_context(cannot_write)?.next().is_some();
    match symlink(job, &marker) {
        Ok(()) if is_used => fs::remove_file(marker).map_err(Into::into).and(Err(anyhow::anyhow!(taken))),
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error).with_context(cannot_write),
        _ => {
            ensure!(fs::read_link(marker).is_ok_and(|other| other == Path::new(job)), taken);
            Ok(())
        }
    }
}

/// A node's result. If `may_repeat`, a rank that comes after all the others have gone gets a second one.
pub fn create_node(job: &Path, node: &str, may_repeat: bool) -> Result<PathBuf> {
    let mut names = [node.to_owned()].into_iter().chain((2..).map(|number| format!("{node}.{number}")));
    create_directory(
        names.find(|name| !may_repeat || !job.join(name).exists()).map(|name| job.join(name)).as_deref(),
    )
}

/// The results in a job's directory, by name. None for any other.
pub fn nodes(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|_| !directory.join(RUN_FILE).exists());
    let mut nodes: Vec<PathBuf> =
        entries.map(|entry| entry.path()).filter(|path| path.join(RUN_FILE).exists()).collect();
    nodes.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    nodes
}

pub fn is_job(directory: &Path) -> bool {
    directory.join(MARKER).is_symlink()
}

/// Opens results and jobs. A job's results share one clock, which starts with the first of them.
pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Stored>> {
    let mut all = Vec::new();
    for path in paths {
        let mut results: Vec<Stored> =
            nodes(path).iter().map(|node| Stored::salvage(node)).collect::<Result<_>>()?;
        if results.is_empty() {
            all.push(Stored::salvage(path)?);
            continue;
        }
        ensure!(
            is_job(path) || results.iter().all(|result| result.run.node.is_some()),
            "{} is not a result, but has some in it, such as {}",
            path.display(),
            results[0].directory.display()
        );
        // A result that has lost its start is taken to begin with the first.
        let starts = results.iter().map(|result| result.run.zero_unix_ns());
        let first_ns = starts.filter(|&start_ns| start_ns > 0).min().unwrap_or(0);
        let end_ns = results
            .iter()
            .map(|result| result.run.zero_unix_ns().max(first_ns) + result.run.duration_ns)
            .max()
            .unwrap_or(0);
        for result in &mut results {
            result.job = Some(Job {
                directory: path.clone(),
                offset_ns: (result.run.zero_unix_ns() - first_ns).max(0),
                duration_ns: end_ns - first_ns,
            });
        }
        all.extend(results);
    }
    Ok(all)
}

/// A result's place in its job.
#[derive(Clone)]
pub struct Job {
    pub directory: PathBuf,
    /// When the result starts, on the job's clock.
    pub offset_ns: i64,
    pub duration_ns: i64,
}

impl Stored {
    pub fn offset_ns(&self) -> i64 {
        self.job.as_ref().map_or(0, |job| job.offset_ns)
    }

    /// The length of its job, or else its own.
    pub fn whole_ns(&self) -> i64 {
        self.job.as_ref().map_or(self.run.duration_ns, |job| job.duration_ns)
    }

    /// The path by which the user knows it.
    pub fn argument(&self) -> &Path {
        self.job.as_ref().map_or(&self.directory, |job| &job.directory)
    }

    /// Whether it was recorded on this machine, and nothing writes it any more.
    pub fn is_abandoned(&self) -> bool {
        let is_free = || fs::File::open(&self.directory).is_ok_and(|file| file.try_lock_shared().is_ok());
        nix::unistd::gethostname().is_ok_and(|host| host == *self.run.host) && is_free()
    }

    pub fn node(&self) -> &str {
        self.run.node.as_deref().unwrap_or(&self.run.host)
    }
}
