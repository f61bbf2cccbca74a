//! Someone else's file, kept within reach. It may be deleted, cut short or rewritten, its mount may hang,
//! and root may be denied it: each costs only what would have been read from it.

use std::cell::{Cell, RefCell};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::{ops::Range, thread};

use memmap2::{MmapOptions, MmapRaw};
use nix::libc;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statfs::{self, FsType};
use rustc_hash::FxHashMap;

use super::identity::{Identity, User};
use super::patience::{self, Failure};
use super::{proc, shrinkage};
use crate::model::Access;

/// File systems that answer by themselves, and so can be read with no deadline.
const LOCAL: [FsType; 5] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
];
/// On any other, small reads are of whole blocks, which are kept.
const BLOCK_BYTES: u64 = 32 << 10;
const MAX_READ_BYTES: u64 = 1 << 30;

static DESCRIPTORS: AtomicU64 = AtomicU64::new(0);
/// Only root can open a file again by its mapping.
static MAX_DESCRIPTORS: LazyLock<u64> = LazyLock::new(|| match getrlimit(Resource::RLIMIT_NOFILE) {
    Ok((limit, _)) if nix::unistd::geteuid().is_root() => limit / 4,
    _ => u64::MAX,
});

/// A path that leads to this very file, wherever it now is.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Finds a file without opening it: that could hang on a FIFO, or have effects on a device.
pub fn locate(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

pub fn open_regular(located: &File) -> io::Result<File> {
    if located.metadata()?.is_file() {
        File::open(path_of(located))
    } else {
        Err(ErrorKind::InvalidInput.into())
    }
}

pub fn is_same_file(path: &Path, file: &File) -> bool {
    let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
    path.metadata().map(identity).ok() == file.metadata().map(identity).ok()
}

/// The size and the time of the last write.
fn stamp(metadata: &Metadata) -> (u64, i64, i64) {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

enum Grip {
    Descriptor(File),
    /// One page of it, which takes no descriptor.
    Mapping(MmapRaw),
}

impl Grip {
    fn new(file: File) -> io::Result<Self> {
        if DESCRIPTORS.load(Relaxed) >= *MAX_DESCRIPTORS {
            return MmapOptions::new().len(1).map_raw_read_only(&file).map(Self::Mapping);
        }
        DESCRIPTORS.fetch_add(1, Relaxed);
        Ok(Self::Descriptor(file))
    }
}

impl Drop for Grip {
    fn drop(&mut self) {
        DESCRIPTORS.fetch_sub(matches!(self, Self::Descriptor(_)).into(), Relaxed);
    }
}

/// Whose rights a file is read with, and so are the files that it names.
enum Rights {
    Own,
    Visiting(Identity),
    /// FUSE lets in only those who are its user through and through.
    Assumed(Identity),
}

impl Rights {
    /// The thread may lose its own identity.
    fn apply<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        match self {
            Self::Own => work(),
            Self::Visiting(user) => user.visit(work)?,
            Self::Assumed(user) => user.assume_in_thread().map_err(io::Error::other).and_then(|()| work()),
        }
    }
}

/// What a thread needs to read the file.
pub struct Key {
    grip: Grip,
    rights: Rights,
    stamp: (u64, i64, i64),
}

impl Key {
    pub fn locate(&self) -> io::Result<File> {
        match &self.grip {
            Grip::Descriptor(file) => locate(&path_of(file)),
            Grip::Mapping(page) => {
                let start = page.as_ptr().addr() as u64;
                locate(format!("/proc/self/map_files/{start:x}-{:x}", start + procfs::page_size()).as_ref())
            }
        }
    }

    fn with<T>(&self, rights: &Rights, work: impl FnOnce(&File) -> Option<T>) -> Result<Option<T>, Access> {
        let work = |file: &File| io::Result::Ok((work(file), stamp(&file.metadata()?)));
        let outcome = match &self.grip {
            Grip::Descriptor(file) => rights.apply(|| work(file)),
            Grip::Mapping(_) => {
                self.locate().and_then(|located| rights.apply(|| work(&open_regular(&located)?)))
            }
        };
        let (answer, stamp) = outcome.map_err(|_| Access::Unreadable)?;
        // What is read from a file that has been written to belongs to another program.
        if stamp == self.stamp { Ok(answer) } else { Err(Access::Changed) }
    }
}

pub struct Held {
    /// Where it was found.
    pub path: PathBuf,
    /// As it was then.
    pub metadata: Metadata,
    key: Option<Arc<Key>>,
    is_local: bool,
    access: Cell<Access>,
    blocks: RefCell<FxHashMap<u64, Vec<u8>>>,
}

impl Held {
    /// Opens a regular file and looks into it, with no more rights than `user` has. This can hang: call it
    /// under [`patience::on_file`].
    pub fn open<T: Send>(
        path: &Path,
        user: Option<&Identity>,
        look: impl Fn(&File) -> Option<T> + Sync,
    ) -> Option<(Self, T)> {
        shrinkage::tolerate();
        // Only root may follow a link in `map_files`.
        let mapped = proc::is_mapping_link(path).then(|| locate(path)).transpose().ok()?;
        let hold = |rights: Rights| {
            let (grip, metadata, is_local, seen) = rights.apply(|| {
                let file = mapped.as_ref().map_or_else(|| open_regular(&locate(path)?), open_regular)?;
                let is_local =
                    statfs::fstatfs(&file).is_ok_and(|about| LOCAL.contains(&about.filesystem_type()));
                let (metadata, seen) = (file.metadata()?, look(&file).ok_or(ErrorKind::InvalidData)?);
                Ok((Grip::new(file)?, metadata, is_local, seen))
            })?;
            let is_local = is_local && !matches!(rights, Rights::Assumed(_));
            let key = Some(Arc::new(Key { grip, rights, stamp: stamp(&metadata) }));
            let (access, blocks) = Default::default();
            io::Result::Ok((Self { path: path.to_owned(), metadata, key, is_local, access, blocks }, seen))
        };
        let Some(user) = user else { return hold(Rights::Own).ok() };
        match hold(Rights::Visiting(user.clone())) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                match mapped.as_ref().map_or_else(|| path.metadata(), File::metadata) {
                    // A program that the user may run but not read is read as its owner.
                    Ok(metadata) => {
                        let owner = mapped.as_ref().map(|_| User { uid: metadata.uid(), tid: 0 })?;
                        hold(owner.identity().map_or(Rights::Own, Rights::Visiting)).ok()
                    }
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => thread::scope(|threads| {
                        let assumed = || hold(Rights::Assumed(user.clone())).ok();
                        thread::Builder::new().spawn_scoped(threads, assumed).ok()?.join().ok()?
                    }),
                    Err(_) => None,
                }
            }
            outcome => outcome.ok(),
        }
    }

    /// What has kept it from being read, if anything has.
    pub fn access(&self) -> Access {
        self.access.get()
    }

    pub fn key(&self) -> Option<Arc<Key>> {
        self.key.clone().filter(|_| self.access() != Access::Changed)
    }

    fn note<T>(&self, outcome: Result<Option<T>, Access>) -> Option<T> {
        outcome.inspect_err(|&access| self.access.set(access)).ok()?
    }

    /// Does work on another thread, which may hang or panic.
    pub fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&File) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let key = self.key()?;
        self.note(
            patience::on_file(&self.path, move || key.with(&key.rights, work))
                .unwrap_or_else(|failure| Err(failure.into())),
        )
    }

    fn with_quickly<T: Send + 'static>(
        &self,
        work: impl FnOnce(&File) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        if self.is_local { self.note(self.key()?.with(&Rights::Own, work)) } else { self.with(work) }
    }

    pub fn is_unchanged(&self) -> bool {
        self.with_quickly(|_| Some(()));
        self.access() != Access::Changed
    }

    pub fn read(&self, offsets: Range<u64>) -> Option<Vec<u8>> {
        let read = |Range { start, end }: Range<u64>| {
            let bytes =
                end.checked_sub(start).filter(|&bytes| bytes <= MAX_READ_BYTES && end <= self.metadata.len());
            let mut bytes = vec![0; bytes? as usize];
            self.with_quickly(move |file| file.read_exact_at(&mut bytes, start).ok().map(|()| bytes))
        };
        let start = offsets.start / BLOCK_BYTES * BLOCK_BYTES;
        let end = start.saturating_add(BLOCK_BYTES).min(self.metadata.len());
        if self.is_local || offsets.end > end || offsets.is_empty() {
            return read(offsets);
        }
        let mut blocks = self.blocks.borrow_mut();
        let block = blocks.entry(start).or_insert_with(|| read(start..end).unwrap_or_default());
        block.get((offsets.start - start) as usize..(offsets.end - start) as usize).map(<[u8]>::to_vec)
    }

    pub fn forget_blocks(&self) {
        self.blocks.take();
    }
}

impl Drop for Held {
    /// Even closing a file waits for its server.
    fn drop(&mut self) {
        if let Some(key) = self.key.take().filter(|_| !self.is_local) {
            _ = thread::Builder::new().spawn(move || drop(key));
        }
    }
}

impl From<Failure> for Access {
    fn from(failure: Failure) -> Self {
        if failure == Failure::Overdue { Self::Hung } else { Self::Unreadable }
    }
}
