//! The kernel's own locks.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use profiler_common::ledger::Absence;
use profiler_common::wire::{Counter, KernelLock, Occasion, kind, lock_flags};

use crate::capture::{Extent, Request};
use crate::maps::{Channel, config, count, frozen_ns, header, now_ns, random};
use crate::task::Task;
use crate::thread::Thread;

/// A lock that sleeps takes spinlocks inside, and a mutex begins twice: to spin, and then to sleep.
/// Only the outermost lock is timed, from its first beginning.
#[btf_tracepoint(function = "contention_begin")]
fn contention_begin(context: BtfTracePointContext) {
    let Some(thread) = Thread::of(Task::current()) else { return };
    let lock = KernelLock { address: context.arg(0), flags: u64::from(context.arg::<u32>(1)) };
    let outer = thread.kernel_lock;
    // A lock that sleeps cannot begin inside another, so the other's end was missed.
    if outer.address == 0 || (lock.address != outer.address && (lock.can_sleep() || !outer.can_sleep())) {
        (thread.kernel_lock, thread.kernel_lock_since_ns) = (lock, now_ns());
    }
}

#[btf_tracepoint(function = "contention_end")]
fn contention_end(context: BtfTracePointContext) {
    let task = Task::current();
    let Some(thread) = Thread::of(task).filter(|thread| thread.kernel_lock.address == context.arg::<u64>(0))
    else {
        return;
    };
    let (mut lock, start_ns, now_ns) = (thread.kernel_lock, thread.kernel_lock_since_ns, now_ns());
    thread.kernel_lock.address = 0;
    let blocked_ns = now_ns.saturating_sub(start_ns);
    let blocked_weight_ns = thread.contentions.dials[0].take(blocked_ns);
    if blocked_weight_ns == 0 || frozen_ns() != 0 {
        return;
    }
    if lock.address == task.memory() + config!(layout.mm_lock) / 8 {
        lock.flags |= lock_flags::ADDRESS_SPACE;
    }
    let extent = Extent::of(task);
    thread.contentions.spend(extent.cost(), false, random());
    let absence = Absence { start_ns, blocked_ns, ..Absence::default() };
    let occasion = &Occasion { absence, blocked_weight_ns, kernel_lock: lock, ..Occasion::default() };
    let request = Request {
        header: header(kind::CONTENTION, now_ns),
        thread: thread.report.key,
        occasion,
        extent,
        subject: task,
    };
    if !request.send(context.as_ptr(), Channel::Locks) {
        count(Counter::LostKernelLocks);
    }
}
