//! The records that the probes send. Each starts with a [`Header`].

use bytemuck::{Pod, Zeroable};

use crate::arch::Registers;
use crate::ledger::{Absence, Ledger};

/// Values of [`Header::kind`].
pub mod kind {
    /// [`Report`](super::Report): a new task. `parent_pid` is the process that made it.
    pub const BORN: u32 = 1;
    /// [`Report`](super::Report): a task that has just become a new program.
    pub const EXECUTED: u32 = 2;
    /// [`Report`](super::Report): a task that was there before it became a target. In a census, a
    /// bare header.
    pub const ADOPTED: u32 = 3;
    /// [`Report`](super::Report): the ledger so far.
    pub const SLICE: u32 = 4;
    /// [`Report`](super::Report): the ledger at an exit, an exec or a move out of the target.
    pub const ENDED: u32 = 5;
    /// [`Capture`](super::Capture): a CPU sample.
    pub const SAMPLE: u32 = 6;
    /// [`Capture`](super::Capture): a wait that has just ended.
    pub const WAIT: u32 = 7;
    /// [`Capture`](super::Capture): the code that ends a sampled wait, or makes a sampled release.
    pub const WAKE: u32 = 8;
    /// [`Capture`](super::Capture): a wait in progress, with no stack bytes.
    pub const SLEEPER: u32 = 9;
    /// [`Glimpse`](super::Glimpse).
    pub const GLIMPSE: u32 = 10;
    /// [`Sighting`](super::Sighting): the timer hit a task that is not a target. The amount is 1 in the kernel.
    pub const TICK: u32 = 11;
    /// A bare header: a process changed cgroup, and a census must sort out its threads.
    pub const MOVED: u32 = 12;
    /// [`Run`](super::Run).
    pub const RUN: u32 = 13;
    /// [`Capture`](super::Capture): a kernel lock that has just been taken, after a wait.
    pub const CONTENTION: u32 = 14;
    /// [`Sighting`](super::Sighting): the task that had the CPU just before a sampled wait for it ended.
    /// The amount is the start of that stay off the CPU.
    pub const OCCUPANT: u32 = 15;
    /// The same for a task outside the target that ends a sampled wait.
    pub const STRANGER: u32 = 16;
    /// [`Sighting`](super::Sighting): a task for which a CPU stopped idling, this many times.
    pub const IDLE_END: u32 = 17;
    /// [`File`](super::File).
    pub const FILE: u32 = 18;
    /// [`Capture`](super::Capture): the code that submits block I/O.
    pub const SUBMISSION: u32 = 19;
    /// [`Slow`](crate::block::Slow).
    pub const SLOW_REQUEST: u32 = 20;
    /// [`Piece`](super::Piece): one of a thread's [`Windows`](super::Windows).
    pub const PAGE: u32 = 21;
    /// [`Capture`](super::Capture): the code in which a counter overflowed. Its [`Counts`](super::Counts) follow.
    pub const OVERFLOW: u32 = 22;
    /// [`Counts`](super::Counts).
    pub const COUNTS: u32 = 23;
    /// [`Capture`](super::Capture): a sampled page fault. Its detail is the mapping, whose [`File`](super::File) comes first.
    pub const FAULT: u32 = 24;
    /// [`Capture`](super::Capture): the code that allocates, or takes a second lock. The thread's next
    /// [`ALLOCATED`] or [`ORDER`] belongs to it.
    pub const CALLER: u32 = 25;
    /// [`Change`](super::Change): a sampled allocation. Its tag is nonzero for a mapping.
    pub const ALLOCATED: u32 = 26;
    /// [`Change`](super::Change): the end of one.
    pub const FREED: u32 = 27;
    /// [`Change`](super::Change).
    pub const UNMAPPED: u32 = 28;
    /// [`Change`](super::Change): any lock that was in this memory is no more.
    pub const RENEWED: u32 = 29;
    /// [`Order`](super::Order).
    pub const ORDER: u32 = 30;
    /// [`Call`](super::Call).
    pub const CALL: u32 = 31;
    /// [`Piece`](super::Piece): the used part of a stack or, if that has holes, one of its pages.
    pub const STACK: u32 = 32;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    pub kind: u32,
    pub cpu: u32,
    /// `CLOCK_MONOTONIC`.
    pub time_ns: u64,
}

/// Names one thread between its start or exec and its end, whatever happens to its id. 0 is none.
pub type ThreadKey = u64;

/// A thread's whole story so far, so that any report makes up for those that were lost.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Report {
    pub ledger: Ledger,
    pub key: ThreadKey,
    /// Its real user as it began.
    pub uid: u64,
    /// Ids in the collector's PID namespace.
    pub pid: u32,
    pub tid: u32,
    pub parent_pid: u32,
    /// Ids in the initial PID namespace.
    pub host_pid: u32,
    pub host_tid: u32,
    /// Switches that the kernel counted and the ledger did not.
    pub missed_switches: u32,
    /// The thread id as the task itself knows it, and as it writes it into the locks that it owns.
    pub own_tid: u32,
    pub allowed_cpus: u32,
    pub name: [u8; 16],
    /// As the last slice ended. At an exit, only the peak.
    pub footprint: Footprint,
}

/// A stay on a CPU that has just ended, and that passed an instant of the [`grid`](crate::grid).
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Run {
    pub header: Header,
    pub thread: ThreadKey,
    pub start_ns: u64,
}

/// What the census saw of a task. Its [`Report`] follows.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Glimpse {
    pub header: Header,
    pub name: [u8; 16],
    pub raw_state: u32,
    pub allowed_cpus: u32,
    pub footprint: Footprint,
}

/// Values of [`Capture::user_part`].
pub mod user_part {
    /// The bytes run to the top of the stack.
    pub const WHOLE: u32 = 0;
    /// The top of the stack is out of reach, or unknown.
    pub const CAPPED: u32 = 1;
    pub const KERNEL_THREAD: u32 = 2;
    pub const EXEC: u32 = 3;
    pub const EXIT: u32 = 4;
    /// The task is not a target.
    pub const FOREIGN: u32 = 5;
    /// The same stack as this thread's last wait with this fingerprint.
    pub const REPEATED: u32 = 6;
    /// The hook that takes wait stacks did not run.
    pub const MISSED: u32 = 7;
}

/// The most that is copied of one stack.
pub const MAX_STACK_BYTES: u64 = 1 << 20;
pub const MAX_KERNEL_FRAMES: usize = 96;
/// [`Occasion::periods`] of an ordinary sample.
pub const ONE_PERIOD: u64 = 256;

/// The flags of `contention_begin`, and one of our own.
pub mod lock_flags {
    pub const SPIN: u64 = 1;
    pub const READ: u64 = 2;
    pub const WRITE: u64 = 4;
    pub const REAL_TIME: u64 = 8;
    pub const MUTEX: u64 = 32;
    /// The task's own `mmap_lock`.
    pub const ADDRESS_SPACE: u64 = 1 << 32;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct KernelLock {
    /// 0 for none.
    pub address: u64,
    pub flags: u64,
}

impl KernelLock {
    #[inline(always)]
    pub fn can_sleep(&self) -> bool {
        self.flags & (lock_flags::SPIN | lock_flags::MUTEX) != lock_flags::SPIN
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FileName(pub [u8; 64]);

impl Default for FileName {
    fn default() -> Self {
        Self([0; 64])
    }
}

/// The futex or the file that a system call is about. All zeroes for any other call.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Object {
    pub address: u64,
    pub operation: u32,
    /// The memory from the futex's aligned address up, where a lock may name its owner. Read only for a
    /// wait that no release ended.
    pub words: [u32; 5],
    pub inode: u64,
    pub file_name: FileName,
}

/// A piece of memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Detail {
    pub address: u64,
    pub bytes: u64,
    /// How much the record stands for.
    pub weight: u64,
    /// For a fault, nonzero in the heap.
    pub tag: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Change {
    pub header: Header,
    pub thread: ThreadKey,
    pub memory: Detail,
}

/// The most locks that a thread is known to hold.
pub const MAX_HELD: usize = 8;

/// A thread asks for a lock while it holds others. Each is an address, plus 1 if it is taken for reading.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Order {
    pub header: Header,
    pub thread: ThreadKey,
    pub wanted: u64,
    /// 0 for an empty place.
    pub held: [u64; MAX_HELD],
}

/// A call of a region, which has just ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    pub header: Header,
    pub thread: ThreadKey,
    pub start_ns: u64,
    pub region: u64,
}

pub const MAX_REGIONS: usize = 4;

/// A call in progress, whose return a probe awaits. The kernel has put an address of its own in its frame.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Detour {
    /// As the function began, or 0 if there is no such call.
    pub stack_pointer: u64,
    pub return_address: u64,
}

/// One for each region, and then the library's.
pub type Detours = [Detour; MAX_REGIONS + 1];

/// A process's memory, in pages.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Footprint {
    /// 0 if it is not known.
    pub resident: u32,
    pub anonymous: u32,
    pub peak: u32,
    /// Nonzero if the kernel killed it for want of memory.
    pub was_killed: u32,
}

/// The most counters in one recording.
pub const MAX_COUNTERS: usize = 16;

/// What a thread's counters have added since they were last sent.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Counts {
    pub header: Header,
    pub thread: ThreadKey,
    pub amounts: [u64; MAX_COUNTERS],
}

/// Why a stack was taken.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Occasion {
    /// The wait that ended, is being ended or is in progress.
    pub absence: Absence,
    pub blocked_weight_ns: u64,
    pub runnable_weight_ns: u64,
    /// The thread that a wake-up is for.
    pub wakee: ThreadKey,
    /// How many timer periods a sample stands for, in units of 1/256.
    pub periods: u64,
    /// Equal for waits that may share a stack.
    pub fingerprint: u64,
    /// The waiting that a release stands for.
    pub release_weight_ns: u64,
    /// Nonzero if the wait was ended by a release of its lock.
    pub released: u64,
    /// The lock that a contention was on, or that a sample's thread was known to be waiting for.
    pub kernel_lock: KernelLock,
    pub detail: Detail,
    /// For a sample.
    pub footprint: Footprint,
}

/// A raw stack, but for its [`Piece`]s.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Capture {
    pub header: Header,
    pub thread: ThreadKey,
    pub occasion: Occasion,
    pub registers: Registers,
    /// For a wake-up, that of the wakee.
    pub object: Object,
    pub user_part: u32,
    pub kernel_frames: u32,
    /// The address of the first stack byte.
    pub stack_base: u64,
    pub stack_bytes: u64,
    /// The stack pointer with which the process started.
    pub start_stack: u64,
    pub detours: Detours,
    pub kernel: [u64; MAX_KERNEL_FRAMES],
}

pub const PAGE_BYTES: u64 = 4096;
pub const MAX_WINDOWS: usize = 32;

/// The pages that user space has needed of a thread's stack, beyond the part that is always copied.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Windows {
    /// Until then the list is likely to lack more, so each stack wakes the collector.
    pub learning_until_ns: u64,
    /// Their addresses, up to a 0.
    pub pages: [u64; MAX_WINDOWS],
}

/// Some of a user stack, whose bytes follow. It comes before its [`Capture`], and has the same time.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Piece {
    pub header: Header,
    pub thread: ThreadKey,
    pub address: u64,
    pub bytes: u64,
}

/// Values of [`Who::role`].
pub mod role {
    pub const UNKNOWN: u32 = 0;
    pub const TARGET: u32 = 1;
    /// Another process in the collector's PID namespace.
    pub const NEIGHBOUR: u32 = 2;
    /// A process beyond that namespace, which stays nameless.
    pub const OUTSIDE: u32 = 3;
    pub const KERNEL: u32 = 4;
    pub const IDLE: u32 = 5;
}

/// Any task, as far as we may know it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Who {
    pub thread: ThreadKey,
    pub pid: u32,
    pub role: u32,
    pub name: [u8; 16],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sighting {
    pub header: Header,
    pub who: Who,
    /// The target thread that it concerns, if any.
    pub about: ThreadKey,
    pub amount: u64,
}

/// A name may start anywhere in this many bytes of a path.
pub const PATH_BYTES: usize = 768;
pub const NAME_BYTES: usize = 256;

/// What a thread's wait was for. It comes before the wait's [`Capture`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct File {
    pub header: Header,
    pub thread: ThreadKey,
    /// The start of the wait.
    pub start_ns: u64,
    pub inode: u64,
    /// 0 if the path is an argument of the call.
    pub mode: u16,
    pub family: u16,
    /// In network order.
    pub peer_port: u16,
    pub own_port: u16,
    pub peer_v4: [u8; 4],
    pub peer_v6: [u8; 16],
    /// Nonzero if the names reach the root.
    pub is_whole: u32,
    pub path_bytes: u32,
    pub file_system: [u8; 20],
    /// The file's name and then its directories', each with its zero.
    pub path: [u8; PATH_BYTES + NAME_BYTES],
}

/// One CPU's time asleep.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sleep {
    /// 0 while it is awake.
    pub since_ns: u64,
    pub total_ns: u64,
    pub count: u64,
}

/// What the probes count, on each CPU.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Counter {
    ThreadsBegun,
    ThreadsEnded,
    LostSamples,
    LostWaits,
    LostWakers,
    LostReports,
    LostThreads,
    LostRuns,
    LostKernelLocks,
    UnqueuedWaits,
    LostRequests,
    LostSightings,
    LostCounts,
    LostAllocations,
    LostOrders,
    LostCalls,
    MissedSwitches,
    MissedWakeUps,
}

pub const COUNTERS: usize = Counter::MissedWakeUps as usize + 1;
