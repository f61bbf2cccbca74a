//! Tells a change from what sampling, and the machine, do to two runs of one program.

use std::ops::AddAssign;

/// The chance that sampling alone makes any row of a comparison look changed.
const FALSE_ALARMS: f64 = 0.01;
/// No two runs are alike. A change must be this much of the row's own time, on the CPU and off it.
const MIN_CPU_CHANGE: f64 = 0.05;
const MIN_WAIT_CHANGE: f64 = 0.2;
/// And this much of the run.
const MIN_SHARE: f64 = 0.005;
/// A sampled wait stands for at most this much more than itself.
const WAIT_GRAIN_NS: f64 = 8e6;
/// The machine's speed is judged from at least this many functions, each of whose times is known to a tenth.
const MIN_WITNESSES: usize = 3;

/// A time, and the variance that sampling gives it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub time_ns: i64,
    pub variance: f64,
}

impl Estimate {
    pub fn sampled(time_ns: i64, grain_ns: f64) -> Self {
        Self { time_ns, variance: time_ns as f64 * grain_ns }
    }

    pub fn waited(time_ns: i64) -> Self {
        Self::sampled(time_ns, WAIT_GRAIN_NS)
    }

    /// As a part of a whole that is known exactly.
    pub fn within(self, whole_ns: i64) -> Self {
        Self {
            variance: self.variance * (1.0 - self.time_ns as f64 / whole_ns.max(1) as f64).max(0.0),
            ..self
        }
    }

    fn is_sharp(self) -> bool {
        self.time_ns > 0 && self.variance.sqrt() < self.time_ns as f64 / 10.0
    }
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.time_ns += other.time_ns;
        self.variance += other.variance;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    More,
    Less,
    /// It changed, but as most other code did.
    Common,
    Noise,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        ["more", "less", "common", "noise"][self as usize]
    }

    pub fn is_change(self) -> bool {
        matches!(self, Self::More | Self::Less)
    }
}

/// How many times longer the typical function took, if enough of them tell.
pub fn common_factor(functions: impl Iterator<Item = [Estimate; 2]>) -> f64 {
    let sharp = functions.filter(|pair| pair.iter().all(|estimate| estimate.is_sharp()));
    let mut ratios =
        Vec::from_iter(sharp.map(|[before, after]| after.time_ns as f64 / before.time_ns as f64));
    ratios.sort_by(f64::total_cmp);
    match ratios.len() {
        ..MIN_WITNESSES => 1.0,
        count => ratios[count / 2].midpoint(ratios[(count - 1) / 2]),
    }
}

pub struct Judge {
    /// In standard deviations.
    threshold: f64,
    floor_ns: f64,
    factor: f64,
}

impl Judge {
    /// The more rows are tested, the further each must stray.
    pub fn new(rows: impl Iterator<Item = [Estimate; 2]>, run_ns: i64, factor: f64) -> Self {
        let floor_ns = run_ns as f64 * MIN_SHARE;
        let tested =
            rows.filter(|pair| pair.iter().any(|estimate| estimate.time_ns as f64 >= floor_ns)).count();
        Self { threshold: (2.0 * (tested.max(1) as f64 / FALSE_ALARMS).ln()).sqrt(), floor_ns, factor }
    }

    /// The largest change that would count as none.
    pub fn noise_ns(&self, [before, after]: [Estimate; 2], is_wait: bool) -> f64 {
        let own_ns =
            before.time_ns.min(after.time_ns) as f64 * if is_wait { MIN_WAIT_CHANGE } else { MIN_CPU_CHANGE };
        (self.threshold * (before.variance + after.variance).sqrt()).max(own_ns).max(self.floor_ns)
    }

    pub fn verdict(&self, pair: [Estimate; 2], is_wait: bool) -> Verdict {
        let (noise_ns, [before_ns, after_ns]) =
            (self.noise_ns(pair, is_wait), pair.map(|side| side.time_ns as f64));
        let (change_ns, own_ns) = (after_ns - before_ns, after_ns - before_ns * self.factor);
        // The factor is an estimate too, and excuses nothing until it is clear of 1.
        let is_common = !is_wait && (self.factor - 1.0).abs() > MIN_CPU_CHANGE / 2.0;
        match () {
            () if change_ns.abs() <= noise_ns => Verdict::Noise,
            () if is_common && own_ns * change_ns.signum() <= noise_ns => Verdict::Common,
            () if change_ns > 0.0 => Verdict::More,
            () => Verdict::Less,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples of 1 ms fall at random on 30 functions, the first of which has a third of the time.
    fn verdicts(random: &mut fastrand::Rng, first: f64, all: f64) -> Vec<Verdict> {
        let mut run = |first: f64, all: f64| {
            let means = (0..30).map(|index| all * if index == 0 { 10_000.0 * first } else { 690.0 });
            let draw = |mean: f64| (0..50_000).filter(|_| random.f64() < mean / 50_000.0).count() as i64;
            Vec::from_iter(means.map(draw).map(|samples| Estimate::sampled(samples * 1_000_000, 1e6)))
        };
        let pairs = Vec::from_iter(run(1.0, 1.0).into_iter().zip(run(first, all)).map(<[_; 2]>::from));
        let judge = Judge::new(pairs.iter().copied(), 30_000_000_000, common_factor(pairs.iter().copied()));
        pairs.iter().map(|&pair| judge.verdict(pair, false)).collect()
    }

    #[test]
    fn chance_and_a_slower_machine_are_no_change_and_a_tenth_is_one() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            assert_eq!(verdicts(&mut random, 1.0, 1.0), [Verdict::Noise; 30]);
            let slower = verdicts(&mut random, 1.0, 1.3);
            assert!(slower[0] == Verdict::Common && !slower.iter().any(|verdict| verdict.is_change()));
        }
        let found = (0..20).filter(|_| verdicts(&mut random, 1.1, 1.0)[0] == Verdict::More).count();
        assert!(found >= 19, "{found}");
        assert_eq!(verdicts(&mut random, 0.8, 1.0)[0], Verdict::Less);
    }
}
