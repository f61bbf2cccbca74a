//! The timer's hook: CPU samples.

use core::mem::offset_of;

use aya_ebpf::EbpfContext;

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;

use profiler_common::arch::{Registers, is_kernel_mode};
use profiler_common::wire::{Counter, ONE_PERIOD, Occasion, kind};

use crate::capture::{Extent, Request};
use crate::maps::{Channel, count, frozen_ns, header, now_ns, random};
use crate::sightings;
use crate::task::{Task, load};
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
        if task.host_tid() != 0 {
            let in_kernel = is_kernel_mode(load(context.as_ptr(), 8 * offset_of!(Registers, mode) as u64));
            sightings::send(kind::TICK, task, 0, in_kernel.into(), now_ns());
        }
        return 0;
    };
    let extent = Extent::of(task);
    let periods = ONE_PERIOD.max(extent.bytes * ONE_PERIOD / TICK_BUDGET_BYTES);
    if u64::from(random()) % periods >= ONE_PERIOD {
        return 0;
    }
    let occasion = &Occasion {
        periods,
        kernel_lock: thread.kernel_lock,
        footprint: task.footprint(),
        ..Occasion::default()
    };
    let request = Request {
        header: header(kind::SAMPLE, now_ns()),
        thread: thread.report.key,
        occasion,
        extent,
        subject: task,
    };
    if !request.send(context.as_ptr(), Channel::Stacks) {
        count(Counter::LostSamples);
    }
    0
}
