//! Reads a result, finished or not, or a live window.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::RUN_FILE;
use super::parts::{self, Share};
use crate::model::{FORMAT, InPart, Part, Run, Thread};

/// More threads than this gain little, and each holds sums of its own.
const MAX_READERS: usize = 8;

#[derive(Clone)]
pub struct Stored {
    /// For a window, only something to call it.
    pub directory: PathBuf,
    pub run: Run,
    /// Rows from before this time are gone, or are no longer all there.
    pub from_ns: i64,
    pub job: Option<super::job::Job>,
    /// A window's rows. A result's stay on disk.
    pub(super) in_memory: Option<Vec<Arc<Part>>>,
    /// What could not be read so far. With no such list, that is an error.
    pub(super) faults: Option<Arc<Mutex<BTreeSet<String>>>>,
}

impl Stored {
    /// Takes a result's directory, or its `run.json`. All that is read of it must be sound.
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(path, false)
    }

    /// The same, but what cannot be read is passed over, and becomes one of its [`faults`](Self::faults).
    pub fn salvage(path: &Path) -> Result<Self> {
        Self::read(path, true)
    }

    fn read(path: &Path, salvages: bool) -> Result<Self> {
        let directory = path.parent().filter(|_| path.ends_with(RUN_FILE)).unwrap_or(path);
        let (file, shown) = (directory.join(RUN_FILE), path.display());
        let text = match fs::read(&file) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("{shown} is private to the user who recorded it")
            }
            Err(_) if !path.exists() => bail!("no such result: {shown}"),
            Err(error) => bail!("{shown} is not a result: cannot read its {RUN_FILE}: {error}"),
        };
        let mut stored = Self {
            directory: directory.to_owned(),
            run: Run::default(),
            from_ns: 0,
            job: None,
            in_memory: None,
            faults: salvages.then(Arc::default),
        };
        let json = serde_json::from_slice::<serde_json::Value>(&text);
        let format = json.as_ref().map_or(Some(0), |json| json["format"].as_u64());
        let format =
            format.with_context(|| format!("{shown} is not a result: its {RUN_FILE} has no format"))?;
        if format <= FORMAT.into() {
            super::amendment::finish(directory)?;
        } else {
            stored.fault(anyhow!(
                "{shown} has format {format}, and this profiler knows up to {FORMAT}, so it may misread it. Upgrade the profiler"
            ))?;
        }
        match json.and_then(serde_json::from_value) {
            Ok(run) => stored.run = run,
            Err(error) => {
                stored.fault(anyhow!("{} is damaged: {error}", file.display()))?;
                stored.run = stored.guess_run()?;
            }
        }
        Ok(stored)
    }

    /// What the threads tell of a lost `run.json`.
    fn guess_run(&self) -> Result<Run> {
        let threads: Vec<Thread> = self.load(&[])?;
        ensure!(!threads.is_empty(), "{}", self.faults().join("\n"));
        let cpus = threads.iter().map(|thread| thread.allowed_cpus).max().unwrap_or(0).clamp(1, 1 << 16);
        Ok(Run {
            recording: self.directory.to_string_lossy().into_owned(),
            complete: true,
            duration_ns: threads.iter().map(|thread| thread.end_ns).max().unwrap_or(0),
            cpus: (0..cpus as u32).collect(),
            ..Run::default()
        })
    }

    /// Notes something that is wrong with it or, unless it is being salvaged, fails with that.
    pub fn fault(&self, error: anyhow::Error) -> Result<()> {
        let Some(faults) = &self.faults else { return Err(error) };
        faults.lock().unwrap_or_else(PoisonError::into_inner).insert(format!("{error:#}"));
        Ok(())
    }

    pub fn faults(&self) -> Vec<String> {
        let faults = self.faults.iter();
        faults.flat_map(|faults| faults.lock().unwrap_or_else(PoisonError::into_inner).clone()).collect()
    }

    /// Hands over a table's rows in batches. The columns in `skip` may keep their defaults.
    pub fn scan<T: InPart>(&self, skip: &[&str], visit: impl FnMut(Cow<[T]>) -> Result<()>) -> Result<()> {
        self.scan_share(&self.files::<T>()?, skip, Share::ALL, visit)
    }

    /// The same on several threads, in no order. Each has a sum of its own.
    pub fn sums<T: InPart, Sum: Clone + Send + Sync>(
        &self,
        skip: &[&str],
        zero: &Sum,
        add: impl Fn(&mut Sum, &[T]) -> Result<()> + Sync,
    ) -> Result<Vec<Sum>> {
        let (files, of) = (self.files::<T>()?, thread::available_parallelism()?.get().min(MAX_READERS));
        let read = &|turn| {
            let mut sum = zero.clone();
            self.scan_share(&files, skip, Share { turn, of }, |rows| add(&mut sum, &rows)).map(|()| sum)
        };
        thread::scope(|threads| {
            let started = Vec::from_iter(
                (0..of).map(|turn| thread::Builder::new().spawn_scoped(threads, move || read(turn))),
            );
            let ends = started.into_iter();
            ends.map(|thread| thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }

    fn files<T: InPart>(&self) -> Result<Vec<PathBuf>> {
        if self.in_memory.is_some() {
            return Ok(Vec::new());
        }
        let folder = self.directory.join(T::TABLE);
        if !self.run.tables.iter().any(|table| table == T::TABLE) && !folder.exists() {
            return Ok(Vec::new());
        }
        parts::list(&folder).or_else(|error| self.fault(error).map(|()| Vec::new()))
    }

    fn scan_share<T: InPart>(
        &self,
        files: &[PathBuf],
        skip: &[&str],
        share: Share,
        mut visit: impl FnMut(Cow<[T]>) -> Result<()>,
    ) -> Result<()> {
        for part in self.in_memory.iter().flatten().skip(share.turn).step_by(share.of) {
            visit(Cow::Borrowed(&T::of(part).settled))?;
        }
        for (index, path) in files.iter().enumerate() {
            let fault =
                |error: anyhow::Error| self.fault(error.context(format!("cannot read {}", path.display())));
            let share = Share { turn: (share.turn + index) % share.of, ..share };
            match File::open(path).map_err(Into::into).and_then(|file| parts::decode_share(file, skip, share))
            {
                Ok(batches) => {
                    for rows in batches {
                        match rows {
                            Ok(rows) => visit(rows.into())?,
                            Err(error) => {
                                fault(error)?;
                                break;
                            }
                        }
                    }
                }
                Err(error) => fault(error)?,
            }
        }
        Ok(())
    }

    pub fn load<T: InPart>(&self, skip: &[&str]) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.scan(skip, |rows| {
            all.extend(rows.into_owned());
            Ok(())
        })?;
        Ok(all)
    }
}
