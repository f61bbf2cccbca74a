//! The names of the code that one process has generated, from the perf map in its own `/tmp`.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nix::libc;

use crate::binary::perf_map::PerfMap;
use crate::kernel::held::{self, path_of};
use crate::kernel::proc::{self, Origin};
use crate::kernel::{clock, patience};

const MAX_MAP_BYTES: u64 = 256 << 20;
/// So much of what was read is kept, to tell whether the file has been written afresh.
const TAIL_BYTES: usize = 64;
/// A process's start and a file's time are both rounded to a tick.
const CLOCK_SLACK: Duration = Duration::from_millis(30);

struct Place {
    origin: Origin,
    /// The process's `/tmp`, unless it is ours. It stays within reach after a container has ended.
    directory: Option<File>,
}

impl Place {
    fn of(pid: u32) -> Option<Self> {
        let (origin, directory) = (proc::origin(pid)?, held::locate(&proc::root(pid).join("tmp")).ok()?);
        let is_ours = held::is_same_file("/tmp".as_ref(), &directory);
        Some(Self { origin, directory: (!is_ours).then_some(directory) })
    }

    /// Anyone can write to `/tmp`, and an earlier process may have had the same id.
    fn open(&self) -> Option<File> {
        let directory = self.directory.as_ref().map_or(PathBuf::from("/tmp"), path_of);
        let path = directory.join(format!("perf-{}.map", self.origin.own_pid));
        let located =
            File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path).ok()?;
        let metadata = located.metadata().ok()?;
        // A process that began as root may have left its map to be read by all.
        let is_legible = metadata.uid() == self.origin.uid
            || (metadata.uid() == 0 && metadata.mode() & libc::S_IROTH != 0);
        let is_own = is_legible && metadata.nlink() == 1;
        (is_own && metadata.modified().ok()? + CLOCK_SLACK >= self.origin.started)
            .then(|| held::open_regular(&located).ok())?
    }

    /// Where the new bytes start, and those bytes.
    fn read_after(&self, end: u64, tail: &[u8]) -> Option<(u64, Vec<u8>)> {
        let (mut file, mut bytes) = (self.open()?, vec![0; tail.len()]);
        let is_same = file.read_exact_at(&mut bytes, end - tail.len() as u64).is_ok() && bytes == tail;
        let start = file.seek(SeekFrom::Start(if is_same { end } else { 0 })).ok()?;
        bytes.clear();
        file.take(MAX_MAP_BYTES - start).read_to_end(&mut bytes).ok()?;
        Some((start, bytes))
    }
}

#[derive(Default)]
struct Reading {
    map: PerfMap,
    end: u64,
    tail: Vec<u8>,
}

#[derive(Default)]
pub struct Generated {
    pub pid: u32,
    /// A fork runs the code that it inherited.
    parent: Option<Rc<Generated>>,
    place: OnceCell<Option<Arc<Place>>>,
    reading: RefCell<Reading>,
    read_ns: Cell<u64>,
}

impl Generated {
    pub fn new(pid: u32, parent: Option<Rc<Self>>) -> Rc<Self> {
        Rc::new(Self { pid, parent, ..Self::default() })
    }

    /// Finds out where its map would be, which can be done only while the process lives.
    pub fn locate(&self) {
        let pid = self.pid;
        self.place.get_or_init(|| patience::within_reason(pid, move || Place::of(pid).map(Arc::new))?);
    }

    /// Reads what has been added, unless that has been done since `time_ns`.
    fn catch_up(&self, time_ns: u64) -> Option<()> {
        if self.read_ns.get() > time_ns {
            return None;
        }
        self.read_ns.set(clock::now_ns());
        self.locate();
        let (place, mut reading) = (self.place.get()?.clone()?, self.reading.borrow_mut());
        let (end, tail) = (reading.end, reading.tail.clone());
        let (start, bytes) = patience::within_reason(self.pid, move || place.read_after(end, &tail))??;
        if start != end {
            reading.map.restart();
            reading.tail.clear();
        }
        reading.map.extend(&bytes);
        reading.end = start + bytes.len() as u64;
        if !bytes.is_empty() {
            reading.tail = bytes[bytes.len().saturating_sub(TAIL_BYTES)..].to_vec();
        }
        Some(())
    }

    /// The name of the code that was at an address at `time_ns`, or a moment later.
    pub fn name(&self, address: u64, time_ns: u64) -> Option<Rc<str>> {
        std::iter::successors(Some(self), |generated| generated.parent.as_deref()).find_map(|generated| {
            generated.catch_up(time_ns);
            generated.reading.borrow().map.find(address).cloned()
        })
    }
}
