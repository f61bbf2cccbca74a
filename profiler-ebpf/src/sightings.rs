//! Tasks that matter to the target without being part of it. They have a name and an id, and no stack.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::{bpf_ringbuf_reserve, bpf_ringbuf_submit};
use profiler_common::wire::{Counter, Sighting, ThreadKey, Who, role};

use crate::maps::{STACK_RING, count, header, map_pointer};
use crate::task::Task;
use crate::thread::Thread;

#[inline(always)]
pub fn who(task: Task) -> Who {
    match Thread::of(task) {
        Some(Thread { report, .. }) => {
            Who { thread: report.key, pid: report.pid, role: role::TARGET, name: report.name }
        }
        None if task.host_tid() == 0 => Who { role: role::IDLE, ..Who::default() },
        None if task.is_kernel_thread() => Who { role: role::KERNEL, name: task.name(), ..Who::default() },
        None => match task.leader().local_tid() {
            // A task that has been reaped has no id in any namespace.
            0 => Who { role: if task.is_zombie() { role::UNKNOWN } else { role::OUTSIDE }, ..Who::default() },
            pid => Who { thread: 0, pid, role: role::NEIGHBOUR, name: task.leader().name() },
        },
    }
}

/// `about` and `amount` are as [`Sighting`] has them for this kind.
#[inline(always)]
pub fn send(kind: u32, task: Task, about: ThreadKey, amount: u64, now_ns: u64) {
    // SAFETY: the reservation holds a `Sighting`, and is submitted once.
    unsafe {
        let record = bpf_ringbuf_reserve(map_pointer(&STACK_RING), size_of::<Sighting>() as u64, 0);
        if record.is_null() {
            return count(Counter::LostSightings);
        }
        record.cast::<Sighting>().write(Sighting {
            header: header(kind, now_ns),
            who: who(task),
            about,
            amount,
        });
        bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP.into());
    }
}
