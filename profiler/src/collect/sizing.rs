//! Rings and budgets. On a large node each CPU's share shrinks, so that one collector serves any node.

use profiler_common::faults;
use profiler_common::ledger::SLICE_NS;

use super::pace::Pace;
use crate::model::Extras;

const MIN_RING_BYTES: u32 = 16 << 20;
const MAX_RING_BYTES: u32 = 128 << 20;
/// The least size of a ring, whatever that of a page.
const UNUSED_RING_BYTES: u32 = 64 << 10;
/// Beyond this many CPUs, they share the next two budgets.
const FULL_CPUS: u64 = 8;
/// How finely each CPU samples its page faults.
const FAULT_PARTS: u64 = 256;
/// The wait stacks that each CPU may take in a slice.
const SLICE_STACKS: u64 = 200;
/// About the most that one CPU can take.
const FAULTS_PER_SECOND: u64 = 1_000_000;

pub struct Sizes {
    cpus: usize,
    /// The bytes of each ring, by name. Each is a power of two.
    pub(super) rings: [(&'static str, u32); 5],
    pub(super) fault_parts: u64,
    pub(super) slice_stacks: u32,
}

impl Sizes {
    pub fn new(cpus: usize, extras: &Extras, has_counters: bool) -> Self {
        let usual =
            (cpus.next_power_of_two() << 21).clamp(MIN_RING_BYTES as usize, MAX_RING_BYTES as usize) as u32;
        let stacks = if extras.every_switch { MAX_RING_BYTES } else { usual };
        let calls = match extras {
            Extras { every_allocation: true, .. } => MAX_RING_BYTES,
            _ if extras.watches_calls() => stacks.max(2 * MIN_RING_BYTES),
            _ => UNUSED_RING_BYTES,
        };
        let share = |each: u64| (each * FULL_CPUS / FULL_CPUS.max(cpus as u64)).max(1);
        Self {
            cpus,
            rings: [
                ("STACK_RING", stacks),
                ("THREAD_RING", stacks / 4),
                ("LOCK_RING", stacks / 4),
                ("OVERFLOW_RING", if has_counters { stacks } else { UNUSED_RING_BYTES }),
                ("CALL_RING", calls),
            ],
            fault_parts: share(if extras.counters { 8 * FAULT_PARTS } else { FAULT_PARTS }),
            slice_stacks: share(SLICE_STACKS) as u32,
        }
    }

    /// With every CPU at its default budgets for samples, waits and page faults at once.
    pub fn stacks_per_second(&self) -> u64 {
        let waits = u64::from(self.slice_stacks) * 1_000_000_000 / SLICE_NS;
        let faults = FAULTS_PER_SECOND * self.fault_parts / faults::CEILING;
        (Pace::default_hz(self.cpus) + waits + faults) * self.cpus as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_node_has_more_than_193_mib_of_rings_or_35_000_stacks_a_second() {
        for (cpus, mebibytes) in [(2, 24), (384, 192), (1024, 192)] {
            let sizes = Sizes::new(cpus, &Extras::default(), false);
            assert!(sizes.rings.iter().all(|(_, bytes)| bytes.is_power_of_two()));
            assert_eq!(sizes.rings.iter().map(|(_, bytes)| bytes).sum::<u32>() >> 20, mebibytes);
        }
        for cpus in 1..=1024 {
            let sizes = Sizes::new(cpus, &Extras::default(), false);
            assert!(sizes.stacks_per_second() <= 35_000 && sizes.slice_stacks >= 1, "{cpus} CPUs");
            // Stacks of 8 KiB fit for as long as the draining thread may look away.
            assert!(sizes.stacks_per_second() / 20 * (8 << 10) < sizes.rings[0].1.into(), "{cpus} CPUs");
        }
    }
}
