//! The state that each target thread carries in task storage. Other tasks have none.

use core::mem::offset_of;
use core::ptr;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_LOCAL_STORAGE_GET_F_CREATE, BPF_RB_FORCE_WAKEUP};
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::helpers::{bpf_ringbuf_reserve, bpf_ringbuf_submit, bpf_task_storage_get};
use aya_ebpf::macros::btf_map;
use profiler_common::ledger::RUNNING;
use profiler_common::sampler::{ContentionSampler, ReleaseSampler, Sampler, WaitSampler};
use profiler_common::wire::{Counter, Footprint, Header, KernelLock, MAX_COUNTERS, Occasion, Report, kind};

use crate::calls::Calls;
use crate::counters;
use crate::locks::Ticket;
use crate::maps::{Cpu, THREAD_RING, config, count, header, map_pointer, random, wake_flags};
use crate::task::Task;

/// Not a target: the storage is new, or the thread has left.
const ABSENT: u32 = 0;
/// A target whose state is being filled in. The hooks leave it alone, and so does the census.
const CHANGING: u32 = 1;
const LIVE: u32 = 2;

/// The fields that every switch touches come first, to share cache lines.
#[repr(C)]
pub struct Thread {
    /// [`ABSENT`], [`CHANGING`] or [`LIVE`].
    stage: u32,
    /// Nonzero from the switch-in that ends a sampled wait until its stack has been taken.
    pub stack_due: u32,
    pub reported_ns: u64,
    /// The last wake-up that came before it had blocked.
    pub woken_early_ns: u64,
    pub ticket: Ticket,
    pub waits: WaitSampler,
    pub report: Report,
    pub releases: ReleaseSampler,
    pub contentions: ContentionSampler,
    /// The kernel lock that it is waiting for, and since when.
    pub kernel_lock: KernelLock,
    pub kernel_lock_since_ns: u64,
    pub wait: Occasion,
    /// Identifies the place and rough length of the last wait whose stack was taken.
    pub last_wait: u64,
    /// If the last sampled wait went without a stack of its own, its magnitude. Otherwise 0.
    pub repeating: u64,
    /// A bit for each place from which it has submitted block I/O in this slice.
    pub submitted_from: u64,
    /// The start of the last wait that a census described.
    pub described_ns: u64,
    /// The kernel's count of its switches when the ledger opened.
    first_switch: u64,
    /// The peak of the programs that its process was before.
    old_peak: u32,
    pub calls: Calls,
    /// What each counter has added and has yet to be sent.
    pub counts: [u64; MAX_COUNTERS],
}

/// A BTF map definition: the loader reads the numbers from the array lengths.
#[repr(C)]
struct TaskStorage {
    r#type: *const [i32; BPF_MAP_TYPE_TASK_STORAGE as usize],
    key: *const i32,
    value: *const Thread,
    max_entries: *const [i32; 0],
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
}

// SAFETY: the pointers are never followed.
unsafe impl Sync for TaskStorage {}

#[btf_map]
static THREADS: TaskStorage = TaskStorage {
    r#type: ptr::null(),
    key: ptr::null(),
    value: ptr::null(),
    max_entries: ptr::null(),
    map_flags: ptr::null(),
};

#[inline(always)]
fn storage(task: Task, flags: u32) -> Option<&'static mut Thread> {
    // SAFETY: the helper returns null or a `Thread` that outlives the probe. Only the task's own
    // switches write to its ledger; any other reader allows for a torn copy.
    unsafe {
        bpf_task_storage_get(map_pointer(&THREADS), task.0, ptr::null_mut(), flags.into())
            .cast::<Thread>()
            .as_mut()
    }
}

impl Thread {
    #[inline(always)]
    pub fn of(task: Task) -> Option<&'static mut Self> {
        storage(task, 0).filter(|thread| thread.stage == LIVE)
    }

    #[inline(always)]
    pub fn is_absent(task: Task) -> bool {
        storage(task, 0).is_none_or(|thread| thread.stage == ABSENT)
    }

    #[inline(always)]
    fn set_stage(&mut self, stage: u32) {
        // SAFETY: a valid reference. Volatile, so that it keeps its place among the helper calls.
        unsafe { (&raw mut self.stage).write_volatile(stage) };
    }

    /// Makes the task a target, with a new key and an empty ledger, unless it is outside the PID namespace.
    #[inline(always)]
    pub fn begin(task: Task, kind: u32, parent_pid: u32, now_ns: u64) {
        let tid = task.local_tid();
        if tid == 0 {
            return;
        }
        let Some(thread) = storage(task, BPF_LOCAL_STORAGE_GET_F_CREATE) else {
            return count(Counter::LostThreads);
        };
        thread.set_stage(CHANGING);
        let (rest, rest_bytes) = (&raw mut thread.stack_due, size_of::<Self>() - offset_of!(Self, stack_due));
        // SAFETY: the destination has this size. A read from address 0 fails, which zeroes it.
        unsafe { bpf_probe_read_kernel(rest.cast(), rest_bytes as u32, ptr::null()) };
        let report = &mut thread.report;
        (report.tid, report.pid, report.parent_pid) = (tid, task.leader().local_tid(), parent_pid);
        (report.host_tid, report.host_pid) = (task.host_tid(), task.host_pid());
        // Thread ids have at most 22 bits.
        report.key = now_ns << 22 | u64::from(report.host_tid);
        (report.own_tid, report.allowed_cpus, report.name) =
            (task.own_tid(), task.allowed_cpus(), task.name());
        report.uid = task.uid().into();
        report.ledger.open(now_ns, RUNNING, 0);
        let crowded = Cpu::current().is_some_and(|cpu| cpu.is_crowded(now_ns));
        thread.waits = Sampler::new(crowded, random());
        thread.releases = Sampler::new(crowded, random());
        thread.contentions = Sampler::new(crowded, random());
        // A task on another CPU can switch at any moment, so its state is read just before the hooks take over.
        let raw_state = task.raw_state();
        let state = if task.is_on_cpu() { RUNNING } else { task.off_cpu_state(raw_state) };
        (thread.report.ledger.state, thread.report.ledger.raw_state) = (state, raw_state);
        (thread.first_switch, thread.old_peak) = (task.switches(), task.last_footprint().peak);
        thread.ticket.enter(task, state, now_ns);
        count(Counter::ThreadsBegun);
        thread.reported_ns = now_ns;
        thread.set_stage(LIVE);
        thread.send(kind, now_ns);
    }

    /// At its last switch, when its memory has gone.
    #[inline(always)]
    pub fn note_exit(&mut self, task: Task) {
        let last = task.last_footprint();
        self.report.footprint =
            Footprint { peak: if last.peak > self.old_peak { last.peak } else { 0 }, ..last };
        (self.report.allowed_cpus, self.report.name) = (task.allowed_cpus(), task.name());
    }

    /// Whether each of its waits gets a row: all are wanted, or it is in a region.
    #[inline(always)]
    pub fn keeps_all(&self) -> bool {
        config!(every_switch) != 0 || (config!(regions) != 0 && self.calls.regions != 0)
    }

    /// Sends the last report. The time since the last switch stays in the present state.
    #[inline(always)]
    pub fn end(&mut self, now_ns: u64) {
        self.retire(ABSENT, now_ns);
    }

    /// The same at an exec, after which the task begins again.
    #[inline(always)]
    pub fn end_program(&mut self, now_ns: u64) {
        self.retire(CHANGING, now_ns);
    }

    #[inline(always)]
    fn retire(&mut self, stage: u32, now_ns: u64) {
        self.set_stage(stage);
        self.ticket.leave(now_ns);
        if counters::are_on() && !counters::send(self, u64::MAX, &THREAD_RING, now_ns) {
            count(Counter::LostCounts);
        }
        self.send(kind::ENDED, now_ns);
        count(Counter::ThreadsEnded);
    }

    /// Compares the ledger with the kernel's own count. Right only just after a switch-out.
    #[inline(always)]
    pub fn check_switches(&mut self, task: Task) {
        let counted = self.first_switch + self.report.ledger.tallies[RUNNING as usize].count;
        self.report.missed_switches = task.switches().saturating_sub(counted) as u32;
    }

    #[inline(always)]
    pub fn send(&mut self, kind: u32, now_ns: u64) {
        self.reported_ns = now_ns;
        // A new program's files must be opened before they can be deleted.
        let flags = match kind {
            kind::EXECUTED => BPF_RB_FORCE_WAKEUP.into(),
            _ => wake_flags(&THREAD_RING),
        };
        let bytes = size_of::<Header>() + size_of::<Report>();
        // SAFETY: the reservation holds a header and a report, and is submitted once.
        unsafe {
            let record = bpf_ringbuf_reserve(map_pointer(&THREAD_RING), bytes as u64, 0).cast::<Header>();
            if record.is_null() {
                return count(Counter::LostReports);
            }
            record.write(header(kind, now_ns));
            bpf_probe_read_kernel(
                record.add(1).cast(),
                size_of::<Report>() as u32,
                (&raw const self.report).cast(),
            );
            bpf_ringbuf_submit(record.cast(), flags);
        }
    }
}
