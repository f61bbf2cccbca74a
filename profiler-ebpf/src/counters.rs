//! Hardware counters. Each CPU's are read at the target's switches, so that a thread's totals are exact. What
//! one has added since it last overflowed is charged to the code in which it does so again.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, bpf_perf_event_value};
use aya_ebpf::btf_maps::{PerCpuArray, PerfEventArray};
use aya_ebpf::helpers::generated::{bpf_get_attach_cookie, bpf_perf_event_read_value};
use aya_ebpf::helpers::{bpf_ringbuf_reserve, bpf_ringbuf_submit};
use aya_ebpf::macros::{btf_map, perf_event};
use aya_ebpf::programs::PerfEventContext;
use profiler_common::ledger::RUNNING;
use profiler_common::wire::{Counter, Counts, MAX_COUNTERS, Occasion, kind};

use crate::capture::{Extent, Request};
use crate::maps::{
    Channel, OVERFLOW_RING, Ring, config, count, frozen_ns, header, map_pointer, now_ns, opaque, wake_flags,
};
use crate::task::Task;
use crate::thread::Thread;

/// One counter's event for each CPU.
type Events = PerfEventArray<0, 0>;

macro_rules! counter_maps {
    ($($index:literal $name:ident)*) => {
        $(
            #[btf_map]
            static $name: Events = PerfEventArray::new();
        )*

        #[inline(always)]
        fn each_counter(mut visit: impl FnMut(usize, &Events)) {
            $(if $index < config!(counters) as usize {
                visit($index, &$name);
            })*
        }
    };
}

counter_maps!(0 COUNTER_0 1 COUNTER_1 2 COUNTER_2 3 COUNTER_3 4 COUNTER_4 5 COUNTER_5 6 COUNTER_6 7 COUNTER_7 8 COUNTER_8 9 COUNTER_9 10 COUNTER_10 11 COUNTER_11 12 COUNTER_12 13 COUNTER_13 14 COUNTER_14 15 COUNTER_15);

/// A CPU's counters as they were last read.
#[repr(C)]
struct Readings {
    /// The task that has run since.
    host_tid: u32,
    /// Nonzero during a reading, which an overflow can interrupt.
    is_busy: u32,
    counts: [u64; MAX_COUNTERS],
}

#[btf_map]
static READINGS: PerCpuArray<Readings, 1> = PerCpuArray::new();

#[inline(always)]
pub fn are_on() -> bool {
    config!(counters) != 0
}

/// Charges `task` with what was counted since the last reading, if that was for it. `next` runs from now on.
#[inline(always)]
pub fn turn(task: Task, next: Task) -> Option<()> {
    // SAFETY: a map value. The flag keeps out the one probe that can interrupt another here.
    let last = unsafe { &mut *READINGS.get_ptr_mut(0)? };
    let is_busy = &raw mut last.is_busy;
    // SAFETY: a field of that value. Volatile, so that it keeps its place among the helper calls.
    unsafe {
        if is_busy.read_volatile() != 0 {
            return None;
        }
        is_busy.write_volatile(1);
    }
    let mut thread = Thread::of(task).filter(|_| last.host_tid == task.host_tid());
    each_counter(|index, map| {
        let added = read(map, &mut last.counts[index]);
        thread.iter_mut().for_each(|thread| thread.counts[index] += added);
    });
    last.host_tid = next.host_tid();
    // SAFETY: as above.
    unsafe { is_busy.write_volatile(0) };
    Some(())
}

/// What a counter has added, scaled up for the time in which others had its place.
#[inline(always)]
fn read(map: &Events, last: &mut u64) -> u64 {
    let mut value = bpf_perf_event_value { counter: 0, enabled: 0, running: 0 };
    // SAFETY: the buffer has this size. The helper zeroes it for a counter that this CPU lacks.
    unsafe {
        bpf_perf_event_read_value(
            map_pointer(map),
            BPF_F_CURRENT_CPU as u32 as u64,
            &mut value,
            size_of_val(&value) as u32,
        );
    }
    let added = value.counter.wrapping_sub(core::mem::replace(last, value.counter));
    // Top-down's shares are rounded, and can make a count step back.
    let added = added & !((added as i64 >> 63) as u64);
    (added * ((value.enabled << 10) / (value.running | 1)) + 512) >> 10
}

/// Sends those of a thread's counts that have their bit in `wanted`. With no room, they wait for the next time.
#[inline(always)]
pub fn send(thread: &mut Thread, wanted: u64, ring: &Ring, now_ns: u64) -> bool {
    // SAFETY: the reservation holds a `Counts`, and is submitted once.
    unsafe {
        let record = bpf_ringbuf_reserve(map_pointer(ring), size_of::<Counts>() as u64, 0);
        let Some(counts) = record.cast::<Counts>().as_mut() else { return false };
        (counts.header, counts.thread) = (header(kind::COUNTS, now_ns), thread.report.key);
        for (index, (sent, own)) in counts.amounts.iter_mut().zip(&mut thread.counts).enumerate() {
            *sent = *own * opaque(wanted >> index & 1);
            *own -= *sent;
        }
        bpf_ringbuf_submit(record, wake_flags(ring));
    }
    true
}

/// The cookie has a bit for each counter that is charged to the code in which this event overflows.
#[perf_event]
fn overflow(context: PerfEventContext) -> u32 {
    let task = Task::current();
    let Some(thread) = Thread::of(task).filter(|_| frozen_ns() == 0) else { return 0 };
    // In the middle of a switch, the CPU is already the next task's.
    if thread.report.ledger.state == RUNNING && turn(task, task).is_none() {
        return 0;
    }
    let (occasion, now_ns) = (&Occasion::default(), now_ns());
    let request = Request {
        header: header(kind::OVERFLOW, now_ns),
        thread: thread.report.key,
        occasion,
        extent: Extent::of(task),
        subject: task,
    };
    if request.send(context.as_ptr(), Channel::Overflows) {
        // SAFETY: the context is that of a perf event.
        send(thread, unsafe { bpf_get_attach_cookie(context.as_ptr()) }, &OVERFLOW_RING, now_ns);
    } else {
        count(Counter::LostCounts);
    }
    0
}
