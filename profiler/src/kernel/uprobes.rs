//! Uprobes that a task's descendants inherit, and that no other process has.
//!
//! Only those that are defined through tracefs can be inherited. A definition outlives its maker, so each
//! recording has a group of its own, and a janitor that removes that if the recording is killed.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use perf_event_open_sys::bindings::{
    PERF_SAMPLE_READ, PERF_SAMPLE_TID, PERF_TYPE_TRACEPOINT, perf_event_attr,
};

use super::held::path_of;
use super::{bpf, clock, perf};

const PREFIX: &str = "profiler_";
/// By then, a group that is not in use has lost both its recording and its janitor.
const STALE_NS: u64 = 60_000_000_000;
/// A killed collector's events close one at a time.
const JANITOR_TRIES: u32 = 300;

/// A mount of tracefs that is in no directory.
struct TraceFs(File);

impl TraceFs {
    fn mount() -> io::Result<Self> {
        const CLOSE_ON_EXEC: u32 = 1;
        const CREATE: u32 = 6;
        // SAFETY: the only pointer is to a name, and each new descriptor is ours.
        unsafe {
            let own = |result: libc::c_long| io::Result::Ok(File::from_raw_fd(Errno::result(result)? as i32));
            let context = own(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOSE_ON_EXEC))?;
            Errno::result(libc::syscall(libc::SYS_fsconfig, context.as_raw_fd(), CREATE, 0usize, 0usize, 0))?;
            own(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), CLOSE_ON_EXEC, 0)).map(Self)
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        path_of(&self.0).join(name)
    }

    /// Never truncates the file: that would remove everyone's.
    fn order(&self, line: &str) -> io::Result<()> {
        OpenOptions::new()
            .append(true)
            .open(self.path("uprobe_events"))?
            .write_all(format!("{line}\n").as_bytes())
    }

    /// Removes the events of our groups that are `unwanted`, and says whether all went. One that is in use stays.
    fn remove(&self, unwanted: impl Fn(&str) -> bool) -> bool {
        let list = fs::read(self.path("uprobe_events")).unwrap_or_default();
        let list = String::from_utf8_lossy(&list);
        let mut events = Vec::from_iter(list.lines().filter_map(|line| line.split([':', ' ']).nth(1)));
        events.retain(|event| {
            event.split_once('/').is_some_and(|(group, _)| group.starts_with(PREFIX) && unwanted(group))
        });
        events.dedup();
        events.iter().filter(|event| self.order(&format!("-:{event}")).is_err()).count() == 0
    }
}

/// One place in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    /// What the probe is told.
    pub cookie: u64,
    /// Whether it fires when the function that starts here returns.
    pub at_return: bool,
    pub offset: u64,
    /// The offset of a marker's count of its watchers, or 0.
    pub semaphore: u64,
}

/// Some points that the kernel knows as one.
#[derive(Clone, Copy)]
pub struct Event(u64);

pub struct Group {
    tracefs: TraceFs,
    name: String,
    events: usize,
    janitor: Child,
}

impl Group {
    pub fn new() -> io::Result<Self> {
        let (tracefs, now_ns) = (TraceFs::mount()?, clock::now_ns());
        tracefs.path("uprobe_events").metadata()?;
        tracefs.remove(|group| {
            group[PREFIX.len()..].parse().is_ok_and(|made_ns: u64| made_ns + STALE_NS < now_ns)
        });
        let name = format!("{PREFIX}{now_ns}");
        let mut janitor = Command::new("/proc/self/exe");
        let janitor = janitor
            .args(["janitor", &name])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { tracefs, name, events: 0, janitor })
    }

    /// The points must be alike, but for their offsets.
    pub fn define(&mut self, file: &Path, points: &[Point]) -> io::Result<Event> {
        self.events += 1;
        let name = format!("{}/e{}", self.name, self.events);
        for Point { at_return, offset, semaphore, .. } in points {
            let kind = if *at_return { 'r' } else { 'p' };
            self.tracefs.order(&format!("{kind}:{name} {}:{offset:#x}({semaphore:#x})", file.display()))?;
        }
        let id = fs::read_to_string(self.tracefs.path(&format!("events/{name}/id")))?;
        id.trim().parse().map(Event).map_err(io::Error::other)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.tracefs.remove(|group| group == self.name) {
            _ = self.janitor.kill().and_then(|()| self.janitor.wait());
        }
    }
}

/// The life of a group's janitor. Its input ends when the collector does.
pub fn clean_up_after(name: &str) -> io::Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let tracefs = TraceFs::mount()?;
    for _ in (0..JANITOR_TRIES).take_while(|_| !tracefs.remove(|group| group == name)) {
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// Who has an event besides its thread's process.
#[derive(Clone, Copy)]
pub enum Heirs {
    None,
    /// The processes that the thread or its descendants start. Before Linux 6.12 a switch between two of those may
    /// swap their events, and when one exits, the other then loses its probes.
    Swapping,
    Safe,
}

impl Event {
    pub fn open(self, tid: u32, heirs: Heirs) -> io::Result<File> {
        let mut attr = perf_event_attr { type_: PERF_TYPE_TRACEPOINT, config: self.0, ..Default::default() };
        attr.set_inherit((!matches!(heirs, Heirs::None)).into());
        if let Heirs::Safe = heirs {
            // Such an event must count for each thread apart, so the kernel does not swap it. Older ones refuse it.
            attr.sample_type = (PERF_SAMPLE_READ | PERF_SAMPLE_TID).into();
        }
        perf::open_event(attr, perf::Subject::Thread(tid), None)
    }

    /// One link serves every thread that has the event. It has no heirs: the first to exit would detach the probe.
    pub fn link(self, tid: u32, probe: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
        bpf::link(probe, self.open(tid, Heirs::None)?.as_fd(), cookie)
    }
}
