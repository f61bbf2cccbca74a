//! One perf event for each CPU: a timer that runs the sampling probe, and a ring that reports mappings.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::libc;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::perf_event_open;

use super::proc::{FileId, Mapping};

const RING_BYTES: usize = 256 << 10;

/// What the kernel says beside the samples. It covers every process on the CPU.
#[derive(Debug, PartialEq)]
pub enum Notice {
    Mapped {
        pid: u32,
        mapping: Mapping,
    },
    /// The process's old address space is gone.
    Exec {
        pid: u32,
    },
    Lost {
        records: u64,
    },
    Throttled,
}

/// What an event counts: all that one CPU runs, or one thread on any.
pub(super) enum Subject {
    Cpu(u32),
    Thread(u32),
}

pub(super) fn open_event(
    mut attr: perf_event_attr,
    subject: Subject,
    leader: Option<BorrowedFd>,
) -> io::Result<File> {
    attr.size = size_of::<perf_event_attr>() as u32;
    let (leader, flags) = (leader.map_or(-1, |leader| leader.as_raw_fd()), sys::PERF_FLAG_FD_CLOEXEC.into());
    let (tid, cpu) = match subject {
        Subject::Cpu(cpu) => (-1, cpu as i32),
        Subject::Thread(tid) => (tid as i32, -1),
    };
    // SAFETY: `attr` is valid, and the new descriptor is ours.
    Ok(unsafe { File::from_raw_fd(Errno::result(perf_event_open(&mut attr, tid, cpu, leader, flags))?) })
}

fn open(attr: perf_event_attr, cpu: u32) -> io::Result<File> {
    open_event(perf_event_attr { type_: sys::PERF_TYPE_SOFTWARE, ..attr }, Subject::Cpu(cpu), None)
}

fn read_count(mut event: &File) -> u64 {
    let mut count = [0; 8];
    event.read_exact(&mut count).map_or(0, |()| u64::from_ne_bytes(count))
}

/// Counts the tasks that move between CPUs.
pub struct Migrations(Vec<File>);

impl Migrations {
    pub fn open(cpus: &[u32]) -> io::Result<Self> {
        let attr = perf_event_attr { config: sys::PERF_COUNT_SW_CPU_MIGRATIONS.into(), ..Default::default() };
        cpus.iter().map(|&cpu| open(attr, cpu)).collect::<io::Result<_>>().map(Self)
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(read_count).sum()
    }
}

pub struct Timer {
    event: File,
    ring: MmapRaw,
    last_count_ns: u64,
}

impl Timer {
    pub fn open(cpu: u32, period_ns: u64, program: BorrowedFd) -> io::Result<Self> {
        let mut attr = perf_event_attr { config: sys::PERF_COUNT_SW_CPU_CLOCK.into(), ..Default::default() };
        attr.sample_period = period_ns;
        attr.sample_type = sys::PERF_SAMPLE_TIME.into();
        attr.clockid = libc::CLOCK_MONOTONIC;
        attr.wakeup_watermark = RING_BYTES as u32 / 4;
        for set in [
            perf_event_attr::set_exclude_idle,
            perf_event_attr::set_mmap,
            perf_event_attr::set_mmap2,
            perf_event_attr::set_build_id,
            perf_event_attr::set_comm,
            perf_event_attr::set_comm_exec,
            perf_event_attr::set_sample_id_all,
            perf_event_attr::set_use_clockid,
            perf_event_attr::set_watermark,
        ] {
            set(&mut attr, 1);
        }
        let event = open(attr, cpu)?;
        // SAFETY: both descriptors are open.
        Errno::result(unsafe {
            perf_event_open_sys::ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32)
        })?;
        let ring = MmapOptions::new().len(procfs::page_size() as usize + RING_BYTES).map_raw(&event)?;
        Ok(Self { event, ring, last_count_ns: 0 })
    }

    pub fn set_period(&self, period_ns: u64) -> io::Result<()> {
        // SAFETY: this request reads one `u64` through the pointer.
        Errno::result(unsafe { libc::ioctl(self.event.as_raw_fd(), sys::PERIOD as _, &period_ns) })?;
        Ok(())
    }

    /// Whether it has counted since the last call. It stops for good when its CPU goes offline.
    pub fn is_ticking(&mut self) -> bool {
        let count_ns = read_count(&self.event);
        count_ns > std::mem::replace(&mut self.last_count_ns, count_ns)
    }

    /// Hands over each new notice, with its time.
    pub fn drain(&mut self, mut deliver: impl FnMut(u64, Notice)) {
        let page = self.ring.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the mapping is the control page and then `RING_BYTES` of data. The kernel leaves the
        // bytes between the tail and the head alone until the tail moves.
        let bytes = unsafe {
            let (head, tail) = (
                AtomicU64::from_ptr(&raw mut (*page).data_head),
                AtomicU64::from_ptr(&raw mut (*page).data_tail),
            );
            let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
            let data = self.ring.as_ptr().add(self.ring.len() - RING_BYTES);
            let (offset, length) = (start as usize % RING_BYTES, (end - start) as usize);
            let unwrapped = length.min(RING_BYTES - offset);
            let halves = [(data.add(offset), unwrapped), (data, length - unwrapped)];
            let bytes = halves.map(|(from, length)| std::slice::from_raw_parts(from, length)).concat();
            tail.store(end, Ordering::Release);
            bytes
        };
        let mut rest = &bytes[..];
        while let Some(header) = read::<Header>(rest)
            && let Some(record) = rest.split_off(..usize::from(header.bytes).max(size_of::<Header>()))
        {
            if let Some((time_ns, notice)) = parse(header, &record[size_of::<Header>()..]) {
                deliver(time_ns, notice);
            }
        }
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    kind: u32,
    misc: u16,
    bytes: u16,
}

/// `PERF_RECORD_MMAP2`, up to its file name.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Mmap {
    pid: u32,
    tid: u32,
    start: u64,
    length: u64,
    offset: u64,
    /// A length, three spare bytes and a build id; or a device, an inode and its generation.
    identity: [u8; 24],
    protection_and_flags: u64,
}

fn read<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

fn parse(header: Header, body: &[u8]) -> Option<(u64, Notice)> {
    let has = |flag: u32| u32::from(header.misc) & flag != 0;
    let notice = match header.kind {
        sys::PERF_RECORD_MMAP2 => {
            let mmap: Mmap = read(body)?;
            let path = CStr::from_bytes_until_nul(&body[size_of::<Mmap>()..]).ok()?;
            let file = if has(sys::PERF_RECORD_MISC_MMAP_BUILD_ID) {
                FileId::Build(mmap.identity.get(4..4 + usize::from(mmap.identity[0]))?.into())
            } else {
                let [major, minor] = read(&mmap.identity)?;
                FileId::Inode { device: (major, minor), inode: read(&mmap.identity[8..])? }
            };
            let (start, end) = (mmap.start, mmap.start.checked_add(mmap.length)?);
            let path = OsStr::from_bytes(path.to_bytes()).into();
            Notice::Mapped { pid: mmap.pid, mapping: Mapping { start, end, offset: mmap.offset, path, file } }
        }
        sys::PERF_RECORD_COMM if has(sys::PERF_RECORD_MISC_COMM_EXEC) => Notice::Exec { pid: read(body)? },
        sys::PERF_RECORD_LOST => Notice::Lost { records: read::<[u64; 2]>(body)?[1] },
        sys::PERF_RECORD_THROTTLE => Notice::Throttled,
        _ => return None,
    };
    Some((u64::from_ne_bytes(*body.last_chunk()?), notice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_is_read_whole_or_not_at_all() {
        let mut identity = [0; 24];
        identity[..6].copy_from_slice(&[2, 0, 0, 0, 0xab, 0xcd]);
        let mmap = Mmap {
            pid: 7,
            tid: 8,
            start: 0x1000,
            length: 0x2000,
            offset: 64,
            identity,
            protection_and_flags: 0,
        };
        let body = [bytemuck::bytes_of(&mmap), b"/lib/a\xff\0", &u64::MAX.to_ne_bytes()].concat();
        let header = Header {
            kind: sys::PERF_RECORD_MMAP2,
            misc: sys::PERF_RECORD_MISC_MMAP_BUILD_ID as u16,
            bytes: 0,
        };
        let path = OsStr::from_bytes(b"/lib/a\xff").into();
        let mapping = Mapping {
            start: 0x1000,
            end: 0x3000,
            offset: 64,
            path,
            file: FileId::Build([0xab, 0xcd].into()),
        };
        assert_eq!(parse(header, &body), Some((u64::MAX, Notice::Mapped { pid: 7, mapping })));
        assert!((0..size_of::<Mmap>() + 8).all(|length| parse(header, &body[..length]).is_none()));
    }
}
