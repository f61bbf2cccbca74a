//! The distribution of a lock's waits, in little space.

use std::collections::BTreeMap;

/// Buckets keep this many leading bits, and so are at most 3% wide.
const PRECISION_BITS: u32 = 6;

#[derive(Clone, Default)]
pub struct Lengths {
    /// Estimated counts, by the top of each bucket.
    buckets: BTreeMap<i64, f64>,
    pub longest_ns: i64,
    total_ns: f64,
}

impl Lengths {
    pub fn add(&mut self, duration_ns: i64, count: f64) {
        let dropped_bits = (i64::BITS - duration_ns.leading_zeros()).saturating_sub(PRECISION_BITS);
        *self.buckets.entry(duration_ns | ((1 << dropped_bits) - 1)).or_default() += count;
        self.longest_ns = self.longest_ns.max(duration_ns);
        self.total_ns += duration_ns as f64 * count;
    }

    pub fn merge(&mut self, other: &Self) {
        other.buckets.iter().for_each(|(&top_ns, count)| *self.buckets.entry(top_ns).or_default() += count);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        self.total_ns += other.total_ns;
    }

    pub fn count(&self) -> f64 {
        self.buckets.values().sum()
    }

    pub fn mean_ns(&self) -> i64 {
        ((self.total_ns / self.count()).round() as i64).min(self.longest_ns)
    }

    /// The length that 99% of the waits do not exceed.
    pub fn p99_ns(&self) -> i64 {
        let mut longer = self.count() / 100.0;
        let is_reached = |(_, count): &(&i64, &f64)| {
            longer -= **count;
            longer < 0.0
        };
        self.buckets.iter().rev().find(is_reached).map_or(0, |(&top_ns, _)| top_ns.min(self.longest_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p99_is_within_a_bucket_of_the_sorted_list() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let mut all: Vec<i64> =
                (0..1050).map(|_| (random.i64(1..1 << 40) >> random.u32(..30)) + 1).collect();
            let mut halves = [Lengths::default(), Lengths::default()];
            all.iter().for_each(|&ns| halves[random.usize(..2)].add(ns, 1.0));
            let [mut lengths, other] = halves;
            lengths.merge(&other);
            all.sort_unstable();
            assert!((all[1039]..=all[1039] + all[1039] / 32).contains(&lengths.p99_ns()));
            assert!((lengths.mean_ns() - all.iter().sum::<i64>() / 1050).abs() <= 1);
            assert_eq!((lengths.longest_ns, lengths.count()), (all[1049], 1050.0));
        }
    }
}
