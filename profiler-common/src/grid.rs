//! The instants at which every CPU is looked at together.
//!
//! Time since the start is cut into cells, and a thread counts as running for a whole cell if it was
//! running at the cell's middle. Only a run that passes a middle need be reported, so a CPU sends at most
//! one record for each cell, however often it switches.

/// The finest cell is 2^20 ns. That is near a millisecond, but no program's period.
pub const CELL_SHIFT: u32 = 20;
/// From this time, 8.6 s, cells are four times as long.
const COARSER_FROM_NS: u64 = 1 << 33;
/// Beyond this many CPUs, cells grow with the node.
const FINEST_CPUS: usize = 32;

pub fn shift_for(cpus: usize) -> u32 {
    CELL_SHIFT + cpus.div_ceil(FINEST_CPUS).next_power_of_two().ilog2()
}

/// The nearest edge of a cell.
#[inline(always)]
pub fn snap(time_ns: u64, shift: u32) -> u64 {
    let shift = if time_ns < COARSER_FROM_NS { shift } else { shift + 2 };
    (time_ns + (1 << (shift - 1))) >> shift << shift
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapped_runs_keep_their_order_and_their_share() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut now_ns, mut true_ns, mut snapped_ns) = (0, 0, 0);
        while now_ns < 4 * COARSER_FROM_NS {
            let end_ns = now_ns + random.u64(..100_000);
            true_ns += end_ns - now_ns;
            snapped_ns += snap(end_ns, CELL_SHIFT).checked_sub(snap(now_ns, CELL_SHIFT)).unwrap();
            now_ns = end_ns + random.u64(..200_000);
        }
        assert!(snapped_ns.abs_diff(true_ns) < true_ns / 30, "{snapped_ns} for {true_ns}");
        assert_eq!([2, 32, 33, 256].map(shift_for), [20, 20, 21, 23]);
    }
}
