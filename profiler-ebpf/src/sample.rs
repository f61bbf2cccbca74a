//! The timer's hook: CPU samples.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::config::scope;
use profiler_common::wire::{Counter, Header, ONE_PERIOD, Occasion, kind};

use crate::capture::{Extent, Request};
use crate::maps::{STACK_RING, config, count, frozen_ns, header, now_ns, random};
use crate::task::Task;
use crate::thread::Thread;

/// The mean that one tick may copy. Larger stacks are taken whole, less often, and weigh more.
const TICK_BUDGET_BYTES: u64 = 64 << 10;

#[perf_event]
fn cpu_sample(context: PerfEventContext) -> u32 {
    let task = Task::current();
    if frozen_ns() != 0 {
        return 0;
    }
    let Some(thread) = Thread::of(task) else {
        if config!(scope) == scope::ALL && is_outside(task) {
            let tick = header(kind::OUTSIDE, now_ns());
            if STACK_RING.output_untyped::<Header>(tick, BPF_RB_NO_WAKEUP.into()).is_err() {
                count(Counter::LostSamples);
            }
        }
        return 0;
    };
    let extent = Extent::of(task);
    let periods = ONE_PERIOD.max(extent.bytes * ONE_PERIOD / TICK_BUDGET_BYTES);
    if u64::from(random()) % periods >= ONE_PERIOD {
        return 0;
    }
    let occasion = &Occasion { periods, kernel_lock: thread.kernel_lock, ..Occasion::default() };
    let request = Request {
        header: header(kind::SAMPLE, now_ns()),
        thread: thread.report.key,
        occasion,
        extent,
        subject: task,
    };
    if !request.send(context.as_ptr(), &STACK_RING) {
        count(Counter::LostSamples);
    }
    0
}

#[inline(always)]
fn is_outside(task: Task) -> bool {
    // A task that has been reaped has no id in any namespace.
    task.host_tid() != 0 && !task.is_zombie() && task.local_tid() == 0
}
