//! The `system` table, added up over the whole time range and over each of its steps.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;

use super::Fold;
use super::heat::Heat;
use super::source::Source;
use crate::model::{Reading, Text};

/// A timeline has about this many steps, each a whole number of measurements.
const STEPS: i64 = 16;
const MEASUREMENT_NS: i64 = 500_000_000;

/// By name and CPU: the sum, and for a level the time that it covers.
type Meters = BTreeMap<(Text, i32), (f64, i64)>;

/// Sums over a stretch of time.
#[derive(Default)]
pub struct Sums {
    pub time_ns: i64,
    pub length_ns: i64,
    /// By subject and metric.
    values: BTreeMap<(Text, Text), Meters>,
}

impl Sums {
    fn add(&mut self, reading: &Reading, covered_ns: i64, amount: i64) {
        let meters = self.values.entry((reading.subject.clone(), reading.metric.clone())).or_default();
        let (sum, level_ns) = meters.entry((reading.name.clone(), reading.cpu)).or_default();
        if reading.is_level() {
            (*sum, *level_ns) = (*sum + reading.value as f64 * covered_ns as f64, *level_ns + covered_ns);
        } else {
            *sum += amount as f64;
        }
    }

    /// Each name and CPU, with its figure.
    pub fn each(&self, subject: &str, metric: &str) -> impl Iterator<Item = (&Text, i32, i64)> + use<'_> {
        let meters = self.values.get(&(subject.into(), metric.into())).into_iter().flatten();
        meters.map(|((name, cpu), &(sum, level_ns))| (name, *cpu, (sum / level_ns.max(1) as f64) as i64))
    }

    /// Over all CPUs, for one name or for all.
    pub fn total(&self, subject: &str, name: Option<&str>, metric: &str) -> i64 {
        self.each(subject, metric)
            .filter(|(other, ..)| name.is_none_or(|name| name == &***other))
            .map(|(.., value)| value)
            .sum()
    }

    /// Largest first.
    pub fn names(&self, subject: &str, metric: &str) -> Vec<(Text, i64)> {
        let mut names: Vec<_> =
            self.each(subject, metric).map(|(name, _, value)| (name.clone(), value)).collect();
        names.sort_by_key(|&(_, value)| Reverse(value));
        names
    }
}

#[derive(Default)]
pub struct Readings {
    whole: Sums,
    /// For several results, the sum of their lengths.
    pub wall_ns: i64,
    steps: BTreeMap<i64, Sums>,
    /// The time for which each CPU was neither idle nor stolen.
    pub busy: Heat,
}

impl std::ops::Deref for Readings {
    type Target = Sums;

    fn deref(&self) -> &Sums {
        &self.whole
    }
}

impl Readings {
    pub fn steps(&self) -> impl Iterator<Item = &Sums> {
        self.steps.values()
    }

    pub fn per_second(&self, amount: i64) -> i64 {
        (amount as f64 * 1e9 / self.wall_ns.max(1) as f64) as i64
    }
}

impl Fold for Readings {
    fn add(&mut self, source: &Source) -> Result<()> {
        self.wall_ns += source.duration_ns();
        let step_ns = (source.duration_ns() / STEPS / MEASUREMENT_NS + 1) * MEASUREMENT_NS;
        let mut last_end_ns = 0;
        self.busy.begin(source.span());
        source.scan(&[], |readings: &[Reading]| {
            for reading in readings.iter().filter(|reading| source.overlaps(reading.time_ns..reading.end_ns))
            {
                let span = reading.time_ns..reading.end_ns;
                let (covered_ns, amount) =
                    (source.within_range(span.clone()), source.clip(reading.value, span));
                self.whole.add(reading, covered_ns, amount);
                if &*reading.subject == "cpu"
                    && ["user_ns", "kernel_ns", "interrupt_ns"].contains(&&*reading.metric)
                {
                    self.busy.add(reading.cpu.into(), reading.value, reading.time_ns..reading.end_ns);
                }
                // Only the node's activity is drawn over time, and each measurement has its memory.
                if ["cpu", "node", "disk", "stacked-disk", "network"].contains(&&*reading.subject) {
                    let start_ns = reading.time_ns.midpoint(reading.end_ns) / step_ns * step_ns;
                    let step = self
                        .steps
                        .entry(start_ns)
                        .or_insert_with(|| Sums { time_ns: start_ns, ..Sums::default() });
                    step.length_ns += if std::mem::replace(&mut last_end_ns, reading.end_ns) == reading.end_ns
                    {
                        0
                    } else {
                        covered_ns
                    };
                    step.add(reading, covered_ns, amount);
                }
            }
        })
    }
}
