//! Which page faults get a stack. The more there have been, the more each stands for, so that a brief
//! program is counted closely and a storm costs little.

/// The kernel runs the probe at one fault in this many.
pub const PERIOD: u64 = 17;
/// With `parts` stacks for each e-fold of the count, one stands for at most this many faults over `parts`.
pub const CEILING: u64 = 1 << 20;

/// One CPU's account.
#[repr(C)]
#[derive(Default)]
pub struct Faults {
    seen: u64,
    sampled: u64,
    next: u64,
}

impl Faults {
    /// Counts a period. Returns how many faults this one stands for, or 0: about one part in `parts` of all so far.
    #[inline(always)]
    pub fn take(&mut self, parts: u64, random: u32) -> u64 {
        self.seen += PERIOD;
        if self.seen < self.next {
            return 0;
        }
        let gap = self.seen.min(CEILING) / parts.max(1);
        self.next = self.seen + gap / 2 + ((gap * u64::from(random)) >> 32);
        self.seen - core::mem::replace(&mut self.sampled, self.seen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_stretch_that_is_a_fair_part_of_the_whole_is_counted_closely_with_few_stacks() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let (mut faults, periods) = (Faults::default(), random.usize(400..200_000));
            let weights = Vec::from_iter((0..periods).map(|_| faults.take(256, random.u32(..))));
            let start = random.usize(..periods - periods / 5);
            let (estimate, truth) =
                (weights[start..][..periods / 5].iter().sum::<u64>(), (periods / 5) as u64 * PERIOD);
            assert!(estimate.abs_diff(truth) <= truth / 25, "{estimate} for {truth}");
            assert!(weights.iter().filter(|&&weight| weight > 0).count() < 2500);
        }
    }
}
