//! Which waits get a stack, and what each then stands for.
//!
//! A wait of length `d` at or over the threshold `T` is kept with weight `d`. A shorter one is kept with
//! chance `d / T` and weight `T`. The chances are not independent: short waits fill a dial that starts at
//! a random point, so their weights add up to within about one `T` of the truth.

/// The threshold of a thread that seldom waits.
pub const FLOOR_NS: u64 = 100_000;
/// For time off the CPU. With its jitter, the threshold stays under 8 ms.
pub type WaitSampler = Sampler<2, 6_400_000>;
pub const BLOCKED: usize = 0;
pub const RUNNABLE: usize = 1;
/// For the waiting that a thread's releases cause. With many waiters, each release can be worth milliseconds.
pub type ReleaseSampler = Sampler<1, 1_000_000_000>;
/// For time spent on kernel locks.
pub type ContentionSampler = Sampler<1, 6_400_000>;
/// Stacks that a thread may take in one slice before its threshold doubles.
const SLICE_BUDGET: u64 = 16;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Dial {
    credit_ns: u64,
    threshold_ns: u64,
}

impl Dial {
    /// The weight that [`take`](Self::take) would give this wait: 0 if it is passed over.
    #[inline(always)]
    pub fn weigh(&self, duration_ns: u64) -> u64 {
        if self.credit_ns + duration_ns < self.threshold_ns { 0 } else { duration_ns.max(self.threshold_ns) }
    }

    #[inline(always)]
    pub fn take(&mut self, duration_ns: u64) -> u64 {
        let weight_ns = self.weigh(duration_ns);
        if duration_ns < self.threshold_ns {
            self.credit_ns = self.credit_ns + duration_ns - weight_ns;
        }
        weight_ns
    }

    /// Moves the threshold to within a quarter of `base_ns`, so that it cannot beat with the workload.
    #[inline(always)]
    fn retune(&mut self, base_ns: u64, growth_ns: u64, random: u16) {
        let (jitter, head_start) = (u64::from(random >> 8), u64::from(random & 0xff));
        let threshold_ns = base_ns - base_ns / 4 + ((base_ns * jitter) >> 9);
        self.credit_ns = if growth_ns == 0 {
            self.credit_ns * threshold_ns / self.threshold_ns.max(1)
        } else {
            // It grows just after it overflowed. Left empty, it would end up owing half its new size.
            (self.credit_ns + ((growth_ns * head_start) >> 8)).min(threshold_ns - 1)
        };
        self.threshold_ns = threshold_ns;
    }
}

/// One or two dials under one budget, which can push their threshold up to `CEILING_NS`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Sampler<const DIALS: usize, const CEILING_NS: u64> {
    pub dials: [Dial; DIALS],
    base_ns: u64,
    spent: u64,
}

impl<const DIALS: usize, const CEILING_NS: u64> Sampler<DIALS, CEILING_NS> {
    /// `crowded` says that the CPU's own budget has run out.
    #[inline(always)]
    pub fn new(crowded: bool, random: u32) -> Self {
        let base_ns = if crowded { 16 * FLOOR_NS } else { FLOOR_NS };
        let dial = |index| Dial {
            credit_ns: (base_ns * u64::from(half(random, index))) >> 16,
            threshold_ns: base_ns,
        };
        Self { dials: core::array::from_fn(dial), base_ns, spent: 0 }
    }

    /// Charges the budget for a stack.
    #[inline(always)]
    pub fn spend(&mut self, cost: u64, crowded: bool, random: u32) {
        let doubles = crowded || (self.spent + cost) / SLICE_BUDGET > self.spent / SLICE_BUDGET;
        self.spent += cost;
        self.retune(self.base_ns << u32::from(doubles), random);
    }

    /// Renews the budget, and lowers the threshold if much of the last one was left.
    #[inline(always)]
    pub fn next_slice(&mut self, random: u32) {
        self.retune(self.base_ns >> u32::from(self.spent < SLICE_BUDGET / 2), random);
        self.spent = 0;
    }

    #[inline(always)]
    fn retune(&mut self, base_ns: u64, random: u32) {
        let base_ns = base_ns.clamp(FLOOR_NS, CEILING_NS);
        let growth_ns = base_ns.saturating_sub(core::mem::replace(&mut self.base_ns, base_ns));
        for (index, dial) in self.dials.iter_mut().enumerate() {
            dial.retune(base_ns, growth_ns, half(random, index));
        }
    }
}

#[inline(always)]
fn half(random: u32, index: usize) -> u16 {
    (random >> (16 * index)) as u16
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::SLICE_NS;

    /// The weight given to each of these waits, which follow one another without a pause.
    fn weights(durations_ns: &[u64], random: &mut fastrand::Rng) -> Vec<u64> {
        let mut sampler = WaitSampler::new(false, random.u32(..));
        let mut slice_ns = 0;
        let weigh = |&duration_ns: &u64| {
            let foreseen_ns = sampler.dials[BLOCKED].weigh(duration_ns);
            let weight_ns = sampler.dials[BLOCKED].take(duration_ns);
            assert_eq!(foreseen_ns, weight_ns);
            if weight_ns > 0 {
                sampler.spend(1, false, random.u32(..));
            }
            slice_ns += duration_ns;
            if slice_ns >= SLICE_NS {
                sampler.next_slice(random.u32(..));
                slice_ns = 0;
            }
            weight_ns
        };
        durations_ns.iter().map(weigh).collect()
    }

    #[test]
    fn weights_sum_to_the_truth_within_the_budget_and_keep_the_stall() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut durations_ns: Vec<u64> = (0..100_000).map(|_| random.u64(1..40_000)).collect();
            let stall = random.usize(..durations_ns.len());
            durations_ns[stall] = 8_000_000;
            let weights = weights(&durations_ns, &mut random);
            let (estimate, truth) = (weights.iter().sum::<u64>(), durations_ns.iter().sum::<u64>());
            assert!(estimate.abs_diff(truth) < truth / 200, "{estimate} for {truth}");
            assert_eq!(weights[stall], 8_000_000);
            assert!(weights.iter().filter(|&&weight| weight > 0).count() < 500);
        }
    }

    #[test]
    fn a_strictly_periodic_pattern_is_shared_out_fairly() {
        let durations_ns = [20_000, 80_000].repeat(500_000);
        let weights = weights(&durations_ns, &mut fastrand::Rng::with_seed(7));
        let share = weights.iter().step_by(2).sum::<u64>() as f64 / weights.iter().sum::<u64>() as f64;
        assert!((share - 0.2).abs() < 0.02, "{share}");
    }

    #[test]
    fn threads_that_end_while_their_threshold_climbs_are_not_biased() {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut estimate, mut truth) = (0, 0);
        for _ in 0..1000 {
            let durations_ns = vec![10_000; random.usize(200..4000)];
            estimate += weights(&durations_ns, &mut random).iter().sum::<u64>();
            truth += durations_ns.iter().sum::<u64>();
        }
        assert!(estimate.abs_diff(truth) < truth / 400, "{estimate} for {truth}");
    }

    #[test]
    fn threads_with_one_short_wait_each_are_not_biased() {
        let mut random = fastrand::Rng::with_seed(3);
        let estimate: u64 = (0..50_000).map(|_| weights(&[10_000], &mut random)[0]).sum();
        assert!(estimate.abs_diff(500_000_000) < 25_000_000, "{estimate}");
    }
}
