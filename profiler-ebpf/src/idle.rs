//! Idle CPUs: how long they sleep, and which tasks end that.

use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::macros::{btf_map, btf_tracepoint};
use aya_ebpf::programs::BtfTracePointContext;
use profiler_common::ledger::SLICE_NS;
use profiler_common::wire::{Sleep, kind};

use crate::maps::{Cpu, frozen_ns, now_ns, random};
use crate::sightings;
use crate::task::Task;

const EXIT: u32 = u32::MAX;
/// After this many sightings in a slice, a CPU sends half as many.
const SIGHTINGS_BEFORE_THINNING: u64 = 8;

#[btf_map]
static SLEEPS: PerCpuArray<Sleep, 1> = PerCpuArray::new();

/// Attached only where no cpuidle driver keeps these figures in sysfs.
#[btf_tracepoint(function = "cpu_idle")]
fn cpu_idle(context: BtfTracePointContext) {
    // SAFETY: this CPU's own value, and the idle task cannot interrupt itself.
    let Some(sleep) = SLEEPS.get_ptr_mut(0).map(|sleep| unsafe { &mut *sleep }) else { return };
    if context.arg::<u32>(0) != EXIT {
        sleep.since_ns = now_ns();
    } else if sleep.since_ns != 0 {
        *sleep = Sleep {
            since_ns: 0,
            total_ns: sleep.total_ns + now_ns().saturating_sub(sleep.since_ns),
            count: sleep.count + 1,
        };
    }
}

/// At a switch from the idle task to `task`.
#[inline(always)]
pub fn end(task: Task) {
    let Some(cpu) = Cpu::current().filter(|_| frozen_ns() == 0) else { return };
    let weight = 1 << (cpu.idle_ends / SIGHTINGS_BEFORE_THINNING).min(10);
    if u64::from(random()) & (weight - 1) == 0 {
        let now_ns = now_ns();
        if now_ns.wrapping_sub(cpu.idle_ends_since_ns) >= SLICE_NS {
            (cpu.idle_ends_since_ns, cpu.idle_ends) = (now_ns, 0);
        }
        cpu.idle_ends += 1;
        sightings::send(kind::IDLE_END, task, 0, weight, now_ns);
    }
}
