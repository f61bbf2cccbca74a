//! Reads a result, finished or not, or a live window.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::{RUN_FILE, parts};
use crate::model::{FORMAT, InPart, Part, Run};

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
}

impl Stored {
    /// Takes a result's directory, or its `run.json`.
    pub fn open(path: &Path) -> Result<Self> {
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
        let damaged = || format!("{} is damaged", file.display());
        let json: serde_json::Value = serde_json::from_slice(&text).with_context(damaged)?;
        let format = json["format"]
            .as_u64()
            .with_context(|| format!("{shown} is not a result: its {RUN_FILE} has no format"))?;
        ensure!(
            format <= FORMAT.into(),
            "{shown} has format {format}, and this profiler reads up to {FORMAT}. Upgrade it"
        );
        let run = serde_json::from_value(json).with_context(damaged)?;
        super::amendment::finish(directory)?;
        Ok(Self { directory: directory.to_owned(), run, from_ns: 0, job: None, in_memory: None })
    }

    /// Hands over a table's rows in batches. The columns in `skip` may keep their defaults.
    pub fn scan<T: InPart>(
        &self,
        skip: &[&str],
        mut visit: impl FnMut(Cow<[T]>) -> Result<()>,
    ) -> Result<()> {
        if let Some(parts) = &self.in_memory {
            return parts.iter().try_for_each(|part| visit(Cow::Borrowed(&T::of(part).settled)));
        }
        for path in parts::list(&self.directory.join(T::TABLE))? {
            let mut read =
                || parts::decode(File::open(&path)?, skip)?.try_for_each(|rows| visit(rows?.into()));
            read().with_context(|| format!("cannot read {}", path.display()))?;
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
