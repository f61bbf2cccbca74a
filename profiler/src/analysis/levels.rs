//! How many threads there are at each moment of the time range.

use std::ops::Range;
use std::sync::OnceLock;

use profiler_common::grid::CELL_SHIFT;

const CELL_NS: i64 = 1 << CELL_SHIFT;

/// A count for each cell of the grid.
pub struct Levels {
    window: Range<i64>,
    counts: Vec<i32>,
    /// For each edge, the cells before it whose count is zero.
    idle_before: OnceLock<Vec<u32>>,
}

/// The nearest edge between the cells of a window.
fn edge(time_ns: i64, window: &Range<i64>, cells: usize) -> usize {
    ((time_ns + CELL_NS / 2).div_euclid(CELL_NS) - window.start / CELL_NS).clamp(0, cells as i64) as usize
}

impl Levels {
    /// Counts the spans that `each` hands over.
    pub fn count<E>(
        window: Range<i64>,
        each: impl FnOnce(&mut dyn FnMut(Range<i64>)) -> Result<(), E>,
    ) -> Result<Self, E> {
        let first = window.start / CELL_NS;
        let cells = ((window.end.max(window.start) + CELL_NS - 1) / CELL_NS - first) as usize;
        let mut counts = vec![0; cells + 1];
        each(&mut |span| {
            counts[edge(span.start, &window, cells)] += 1;
            counts[edge(span.end, &window, cells)] -= 1;
        })?;
        (1..cells).for_each(|cell| counts[cell] += counts[cell - 1]);
        counts.truncate(cells);
        Ok(Self { window, counts, idle_before: OnceLock::new() })
    }

    pub fn at(&self, time_ns: i64) -> usize {
        let cell = usize::try_from(time_ns / CELL_NS - self.window.start / CELL_NS).ok();
        cell.and_then(|cell| self.counts.get(cell)).map_or(0, |&count| count as usize)
    }

    /// Each cell's count, and its length within the time range.
    pub fn cells(&self) -> impl Iterator<Item = (usize, i64)> {
        self.counts.iter().zip(self.window.start / CELL_NS..).map(|(&count, cell)| {
            let (start_ns, end_ns) =
                ((cell * CELL_NS).max(self.window.start), ((cell + 1) * CELL_NS).min(self.window.end));
            (count as usize, (end_ns - start_ns).max(0))
        })
    }

    /// A running thread's share of the wall time that a sample stands for.
    pub fn wall_ns(&self, time_ns: i64, weight_ns: i64) -> i64 {
        weight_ns / self.at(time_ns).max(1) as i64
    }

    /// The time with a count of zero.
    pub fn idle_ns(&self) -> i64 {
        self.cells().filter(|&(count, _)| count == 0).map(|(_, length_ns)| length_ns).sum()
    }

    /// The same within a span, to the nearest cell.
    pub fn idle_within_ns(&self, span: Range<i64>) -> i64 {
        let idle_before = self.idle_before.get_or_init(|| {
            let sums = self
                .counts
                .iter()
                .scan(0, |sum, &count| Some(*sum + u32::from(count == 0)).inspect(|next| *sum = *next));
            [0].into_iter().chain(sums).collect()
        });
        let at = |time_ns| i64::from(idle_before[edge(time_ns, &self.window, self.counts.len())]);
        (at(span.end) - at(span.start)) * CELL_NS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cell_counts_the_spans_over_it_in_any_window() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let spans: Vec<_> = (0..20)
                .map(|_| random.i64(0..50))
                .map(|start| start * CELL_NS..(start + start % 7) * CELL_NS)
                .collect();
            let start_ns = random.i64(0..40 * CELL_NS);
            let window = start_ns..start_ns + random.i64(1..20 * CELL_NS);
            let levels = Levels::count::<()>(window.clone(), |add| {
                spans.iter().cloned().for_each(add);
                Ok(())
            })
            .unwrap();
            assert_eq!(
                levels.cells().map(|(_, length_ns)| length_ns).sum::<i64>(),
                window.end - window.start
            );
            let time_ns = random.i64(window);
            assert_eq!(levels.at(time_ns), spans.iter().filter(|span| span.contains(&time_ns)).count());
        }
    }
}
