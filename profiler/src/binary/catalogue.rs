//! Files by their build ids: those under some directories and, if asked, those that debuginfod has.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use walkdir::WalkDir;

use super::headers::Headers;
use crate::kernel::held;

const MAX_ENTRIES: usize = 1_000_000;
const FETCHER: &str = "debuginfod-find";
/// How long a server may stay silent, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const TIMEOUT_SECONDS: &str = "15";

pub struct Catalogue {
    /// By identity. Those with debug data come first.
    files: FxHashMap<String, Vec<PathBuf>>,
    with_dwarf: FxHashSet<String>,
    fetches: bool,
    /// Why the servers are no longer asked.
    pub failure: RefCell<Option<String>>,
}

impl Catalogue {
    pub fn new(directories: &[PathBuf], fetches: bool) -> Result<Self> {
        if fetches {
            let servers = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
            ensure!(
                !servers.trim().is_empty(),
                "--debuginfod needs the servers' addresses in DEBUGINFOD_URLS. Debian's is https://debuginfod.debian.net"
            );
            let tried = Command::new(FETCHER).arg("--version").output();
            tried.with_context(|| {
                format!(
                    "--debuginfod needs {FETCHER}, from the package debuginfod or elfutils-debuginfod-client"
                )
            })?;
        }
        let mut found = Vec::new();
        let entries = directories.iter().flat_map(WalkDir::new).flatten();
        for (count, entry) in entries.enumerate() {
            ensure!(
                count < MAX_ENTRIES,
                "--binary-dir leads to over a million files. Choose a smaller directory"
            );
            let file = held::locate(entry.path()).and_then(|located| held::open_regular(&located));
            if let Some(headers) = file.ok().as_ref().and_then(Headers::read) {
                let rank = Reverse((headers.has_dwarf, headers.has_symbol_table));
                // A debug file with no build id goes by the name that its program links to.
                let key = Some(headers.identity).filter(|id| !id.is_empty());
                found.push((
                    rank,
                    key.unwrap_or_else(|| entry.file_name().to_string_lossy().into()),
                    entry.into_path(),
                ));
            }
        }
        found.sort_unstable();
        let with_dwarf = found
            .iter()
            .filter(|(Reverse((has_dwarf, _)), ..)| *has_dwarf)
            .map(|(_, key, _)| key.clone())
            .collect();
        let mut files = FxHashMap::<_, Vec<_>>::default();
        found.into_iter().for_each(|(_, key, path)| files.entry(key).or_default().push(path));
        Ok(Self { files, with_dwarf, fetches, failure: RefCell::default() })
    }

    pub fn find(&self, key: &str) -> Vec<PathBuf> {
        let mut files = self.files.get(key).cloned().unwrap_or_default();
        files.extend((!self.with_dwarf.contains(key)).then(|| self.fetch(key)).flatten());
        files
    }

    fn fetch(&self, id: &str) -> Option<PathBuf> {
        if !self.fetches
            || self.failure.borrow().is_some()
            || !id.bytes().all(|byte| byte.is_ascii_hexdigit())
        {
            return None;
        }
        let timeout = std::env::var_os("DEBUGINFOD_TIMEOUT").unwrap_or(TIMEOUT_SECONDS.into());
        let mut command = Command::new(FETCHER);
        command.args(["debuginfo", id]).envs([("LC_ALL", "C"), ("DEBUGINFOD_RETRY_LIMIT", "0")]);
        let output = command.env("DEBUGINFOD_TIMEOUT", timeout).stdin(Stdio::null()).output().ok()?;
        let [path, error] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes.trim_ascii()));
        if !output.status.success() && !error.contains("No such file") {
            self.failure.replace(Some(error.into_owned()));
        }
        output.status.success().then(|| path.into_owned().into())
    }
}
