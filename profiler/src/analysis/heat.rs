//! Amounts in equal steps of time.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Cell;
use crate::model::clip;

/// The node is measured about this often, so finer steps would say no more.
const MIN_STEP_NS: i64 = 250_000_000;
const MAX_STEPS: i64 = 120;

/// A range of time, cut evenly.
#[derive(Clone, Default)]
pub struct Steps {
    pub span: Range<i64>,
    pub count: usize,
}

impl Steps {
    /// The start of a step.
    pub fn edge(&self, step: usize) -> i64 {
        let length_ns = i128::from(self.span.end - self.span.start);
        self.span.start + (length_ns * step as i128 / self.count.max(1) as i128) as i64
    }

    /// The steps that a span touches.
    pub fn covered(&self, span: &Range<i64>) -> Range<usize> {
        let scale = self.count as f64 / (self.span.end - self.span.start).max(1) as f64;
        let at = |time_ns: i64| ((time_ns - self.span.start) as f64 * scale).clamp(0.0, self.count as f64);
        at(span.start) as usize..at(span.end).ceil() as usize
    }

    /// Hands each step its share of an amount that is spread evenly over a span.
    pub fn spread(&self, amount: i64, span: Range<i64>, mut add: impl FnMut(usize, i64)) {
        let (steps, mut given) =
            (self.covered(&span), clip(amount, span.clone(), &(i64::MIN..self.span.start)));
        for step in steps.clone() {
            let is_last = step + 1 == steps.end && span.end <= self.span.end;
            let so_far =
                if is_last { amount } else { clip(amount, span.clone(), &(i64::MIN..self.edge(step + 1))) };
            add(step, so_far - std::mem::replace(&mut given, so_far));
        }
    }
}

/// The rows of a heat map.
#[derive(Default)]
pub struct Heat {
    steps: Steps,
    rows: BTreeMap<i64, Vec<i64>>,
}

impl Heat {
    /// The first result sets the steps.
    pub fn begin(&mut self, span: Range<i64>) {
        if self.steps.count == 0 {
            self.steps =
                Steps { count: ((span.end - span.start) / MIN_STEP_NS).clamp(1, MAX_STEPS) as usize, span };
        }
    }

    pub fn add(&mut self, row: i64, amount: i64, span: Range<i64>) {
        let row = self.rows.entry(row).or_insert_with(|| vec![0; self.steps.count]);
        self.steps.spread(amount, span, |step, share| row[step] += share);
    }

    pub fn step_ns(&self) -> i64 {
        self.steps.edge(1) - self.steps.edge(0)
    }

    pub fn hottest(&self) -> i64 {
        self.rows.values().flatten().copied().max().unwrap_or(0)
    }

    pub fn cell(&self, row: i64, hottest: i64) -> Cell {
        Cell::Heat(self.rows.get(&row).cloned().unwrap_or_else(|| vec![0; self.steps.count]).into(), hottest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_get_what_falls_in_their_range() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut span =
            || Some(random.i64(0..1 << 40)).map(|start| start..start + random.i64(1..1 << 40)).unwrap();
        for count in 1..2000 {
            let (steps, span, amount) = (Steps { span: span(), count: count % 200 + 1 }, span(), 1_000_003);
            let mut shares = vec![0; steps.count];
            steps.spread(amount, span.clone(), |step, share| shares[step] += share);
            assert!((shares.iter().sum::<i64>() - clip(amount, span.clone(), &steps.span)).abs() <= 1);
            for (step, share) in shares.into_iter().enumerate() {
                assert!(
                    (share - clip(amount, span.clone(), &(steps.edge(step)..steps.edge(step + 1)))).abs()
                        <= 1
                );
            }
        }
    }
}
