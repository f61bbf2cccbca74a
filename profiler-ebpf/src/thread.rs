//! The state that each target thread carries in task storage. Other tasks have none.

use core::ptr;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_LOCAL_STORAGE_GET_F_CREATE, BPF_RB_FORCE_WAKEUP};
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::helpers::{bpf_ringbuf_reserve, bpf_ringbuf_submit, bpf_task_storage_get};
use aya_ebpf::macros::btf_map;
use profiler_common::ledger::{RUNNABLE, RUNNING};
use profiler_common::sampler::{ContentionSampler, ReleaseSampler, Sampler, WaitSampler};
use profiler_common::wire::{Counter, Header, KernelLock, Occasion, Report, kind};

use crate::locks::Ticket;
use crate::maps::{Cpu, THREAD_RING, count, header, map_pointer, random, wake_flags};
use crate::task::Task;

/// The fields that every switch touches come first, to share cache lines.
#[repr(C)]
pub struct Thread {
    /// Zero until the rest is filled in, and again once the thread has left the target.
    live: u32,
    /// Nonzero from the switch-in that ends a sampled wait until its stack has been taken.
    pub stack_due: u32,
    pub reported_ns: u64,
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
    /// Nonzero if the last sampled wait went without a stack of its own.
    pub repeating: u64,
    /// The start of the last wait that a census described.
    pub described_ns: u64,
    /// The kernel's count of its switches when the ledger opened.
    first_switch: u64,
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
        storage(task, 0).filter(|thread| thread.live != 0)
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
        // SAFETY: the destination has this size. A read from address 0 fails, which zeroes it.
        unsafe { bpf_probe_read_kernel((&raw mut *thread).cast(), size_of::<Self>() as u32, ptr::null()) };
        let report = &mut thread.report;
        (report.tid, report.pid, report.parent_pid) = (tid, task.leader().local_tid(), parent_pid);
        (report.host_tid, report.host_pid) = (task.host_tid(), task.host_pid());
        // Thread ids have at most 22 bits.
        report.key = now_ns << 22 | u64::from(report.host_tid);
        (report.own_tid, report.name) = (task.own_tid().into(), task.name());
        let raw_state = task.raw_state();
        let state = if task.is_on_cpu() { RUNNING } else { task.off_cpu_state(raw_state) };
        report.ledger.open(now_ns, state, raw_state);
        let crowded = Cpu::current().is_some_and(|cpu| cpu.is_crowded(now_ns));
        thread.waits = Sampler::new(crowded, random());
        thread.releases = Sampler::new(crowded, random());
        thread.contentions = Sampler::new(crowded, random());
        if state > RUNNABLE {
            thread.ticket.enter(task, state, now_ns);
        }
        thread.first_switch = task.switches();
        thread.send(kind, now_ns);
        count(Counter::ThreadsBegun);
        // SAFETY: a valid reference. Volatile, so that it comes last.
        unsafe { (&raw mut thread.live).write_volatile(1) };
    }

    /// Sends the last report. The time since the last switch stays in the present state.
    #[inline(always)]
    pub fn end(&mut self, now_ns: u64) {
        self.live = 0;
        self.ticket.leave(now_ns);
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
