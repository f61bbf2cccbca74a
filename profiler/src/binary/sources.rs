//! The files that debug data names: where they may be now, and whether they are what they were.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::Binary;
use crate::kernel::held;
use crate::model::{SourceFile, Text};

const MAX_SOURCE_BYTES: u64 = 32 << 20;
/// Sources can be on a slow or a dead mount. Those not read by then have no hash.
const PATIENCE: Duration = Duration::from_secs(1);

pub fn unix_ns(seconds: i64, nanoseconds: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds)
}

/// Under each directory every tail of the path, longest first; and then the path itself.
pub fn candidates(path: &str, directories: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let names: Vec<_> =
        Path::new(path).components().filter(|name| matches!(name, Component::Normal(_))).collect();
    let tails: Vec<PathBuf> = (0..names.len()).map(|first| names[first..].iter().collect()).collect();
    let moved: Vec<_> =
        directories.iter().flat_map(|directory| tails.iter().map(|tail| directory.join(tail))).collect();
    moved.into_iter().chain([path.into()])
}

pub struct Contents {
    pub bytes: Vec<u8>,
    pub modified_unix_ns: i64,
    pub hash: Text,
}

pub fn read(path: &Path) -> Option<Contents> {
    let (file, mut bytes) = (held::open_regular(&held::locate(path).ok()?).ok()?, Vec::new());
    let metadata = file.metadata().ok().filter(|metadata| metadata.len() <= MAX_SOURCE_BYTES)?;
    file.take(metadata.len()).read_to_end(&mut bytes).ok()?;
    let hash = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&bytes)).into();
    Some(Contents { bytes, modified_unix_ns: unix_ns(metadata.mtime(), metadata.mtime_nsec()), hash })
}

/// Collects the rows of `sources`, without looking at the files.
#[derive(Default)]
pub struct Named {
    pub rows: Vec<SourceFile>,
    seen: FxHashSet<Text>,
}

impl Named {
    pub fn add<'a>(&mut self, binary: &Binary, files: impl IntoIterator<Item = &'a Text>) {
        for file in files.into_iter().filter(|&file| !file.is_empty() && self.seen.insert(file.clone())) {
            let built_unix_ns = binary.modified_unix_ns();
            self.rows.push(SourceFile { built_unix_ns, file: file.clone(), ..SourceFile::default() });
        }
    }
}

/// Adds the time and the hash of each file that can be read.
pub fn stamp(mut rows: Vec<SourceFile>) -> Vec<SourceFile> {
    let (files, (sender, stamps)) =
        (Vec::from_iter(rows.iter().map(|row| row.file.clone())), mpsc::sync_channel(1));
    let stamp = |file: &Text| {
        let contents = Some(Path::new(&**file)).filter(|path| path.is_absolute()).and_then(read);
        contents.map_or_default(|contents| (contents.modified_unix_ns, contents.hash))
    };
    _ = std::thread::Builder::new()
        .spawn(move || files.iter().map(stamp).try_for_each(|stamp| sender.send(stamp)));
    let deadline = Instant::now() + PATIENCE;
    let in_time =
        std::iter::from_fn(|| stamps.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok());
    rows.iter_mut().zip(in_time).for_each(|(row, stamp)| (row.modified_unix_ns, row.hash) = stamp);
    rows
}
