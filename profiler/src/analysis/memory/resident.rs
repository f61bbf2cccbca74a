//! Each process's resident memory over time, and whether it keeps growing.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::heat::Steps;
use crate::analysis::source::Source;
use crate::analysis::{Cell, Column, Fold, Table};
use crate::model::{Residence, Text};

const CHART_STEPS: usize = 40;
/// Growth is steady if it goes on in all but one of this many steps, the last included. The first is start-up.
const GROWTH_STEPS: usize = 8;
const MIN_GROWTH_NS: i64 = 1_000_000_000;
const MIN_GROWTH_BYTES: i64 = 8 << 20;

pub struct Process {
    pub name: Text,
    pub pid: i32,
    pub peak_bytes: i64,
    pub last_bytes: i64,
    /// By how much it grew steadily, and for how long.
    pub growth: Option<(i64, i64)>,
    pub was_killed: bool,
    levels: Box<[i64]>,
}

#[derive(Default)]
pub struct Resident {
    pub processes: Vec<Process>,
    /// All processes together, in each of [`Self::steps`].
    pub totals: Vec<i64>,
    pub steps: Steps,
}

/// The last row at or before a time.
fn at(rows: &[Residence], time_ns: i64) -> Option<&Residence> {
    rows[..rows.partition_point(|row| row.time_ns <= time_ns)].last()
}

fn growth(rows: &[Residence]) -> Option<(i64, i64)> {
    let steps = Steps { span: rows.first()?.time_ns..rows.last()?.time_ns, count: GROWTH_STEPS };
    let levels = (1..=GROWTH_STEPS)
        .map(|step| Some(at(rows, steps.edge(step))?.anonymous_bytes))
        .collect::<Option<Vec<_>>>()?;
    let (bytes, length_ns) = (levels[GROWTH_STEPS - 1] - levels[0], steps.span.end - steps.edge(1));
    let rises =
        Vec::from_iter(levels.windows(2).map(|pair| (pair[1] - pair[0]) * 4 * GROWTH_STEPS as i64 > bytes));
    let is_steady = rises.iter().filter(|rises| !**rises).count() <= 1 && rises.last() == Some(&true);
    // A sawtooth can beat with the steps, but comes down again within each.
    let mut lately = rows.iter().filter(|row| row.time_ns >= steps.edge(GROWTH_STEPS - 2));
    let stays_up = lately.all(|row| row.anonymous_bytes >= levels[0] + bytes / 2);
    (is_steady && stays_up && bytes >= MIN_GROWTH_BYTES && length_ns >= MIN_GROWTH_NS)
        .then_some((bytes, length_ns))
}

impl Fold for Resident {
    fn add(&mut self, source: &Source) -> Result<()> {
        if self.steps.count == 0 {
            (self.steps, self.totals) =
                (Steps { span: source.span(), count: CHART_STEPS }, vec![0; CHART_STEPS]);
        }
        let (mut series, ends, span) =
            (FxHashMap::<_, Vec<Residence>>::default(), super::ends(source), source.span());
        let kept = FxHashSet::from_iter(
            source.threads.iter().filter_map(|thread| Some(source.thread(thread.thread_id)?.process_id)),
        );
        source.scan(&[], |rows: &[Residence]| {
            for row in rows.iter().filter(|row| row.time_ns <= span.end) {
                let process =
                    source.any_thread(row.thread_id).map(|thread| thread.process_id).filter(|process| {
                        kept.contains(process) && ends.get(process).is_none_or(|&end_ns| end_ns >= span.start)
                    });
                process.into_iter().for_each(|process| series.entry(process).or_default().push(row.clone()));
            }
        })?;
        for (process, mut rows) in series {
            let Some(thread) = source.any_thread(rows[0].thread_id) else { continue };
            let (peak_bytes, was_killed) = (
                rows.iter().map(|row| row.peak_bytes).max().unwrap_or(0),
                rows.iter().any(|row| row.out_of_memory),
            );
            rows.retain(|row| row.resident_bytes >= 0);
            rows.sort_by_key(|row| row.time_ns);
            // The last reading before the range still holds as it begins.
            rows.drain(..rows.partition_point(|row| row.time_ns <= span.start).saturating_sub(1));
            rows.iter_mut().take(1).for_each(|row| row.time_ns = row.time_ns.max(span.start));
            let is_there =
                |step: &usize| ends.get(&process).is_none_or(|&end_ns| self.steps.edge(*step) < end_ns);
            let level = |step| {
                Some(step)
                    .filter(is_there)
                    .and_then(|step| at(&rows, self.steps.edge(step + 1)))
                    .map_or(0, |row| row.resident_bytes)
            };
            let levels: Box<[i64]> = (0..CHART_STEPS).map(level).collect();
            self.totals.iter_mut().zip(&levels).for_each(|(total, level)| *total += level);
            let last_bytes = rows.last().map_or(peak_bytes, |row| row.resident_bytes);
            self.processes.push(Process {
                name: thread.process.clone(),
                pid: thread.pid,
                peak_bytes,
                last_bytes,
                growth: growth(&rows),
                was_killed,
                levels,
            });
        }
        self.processes.sort_by_key(|process| (Reverse(process.peak_bytes), process.pid));
        Ok(())
    }
}

impl Resident {
    pub fn table(&self) -> Table {
        let row = |process: &Process| {
            let (rate, trend) = match process.growth {
                _ if process.was_killed => (0, "out of memory"),
                Some((bytes, length_ns)) => ((bytes as f64 * 1e9 / length_ns as f64) as i64, "growing"),
                None => (0, ""),
            };
            let names = [Cell::Text(process.name.clone()), Cell::Number(process.pid.into()), trend.into()];
            [
                &[process.peak_bytes, process.last_bytes, rate].map(Cell::Bytes)[..],
                &names,
                &[Cell::Heat(process.levels.clone(), process.peak_bytes)],
            ]
            .concat()
        };
        let columns = "peak_bytes=Peak last_bytes=Last growth_bytes_per_second process=Process pid=PID trend=Trend resident_bytes_by_step=Over_time";
        Table::new("Resident memory", Column::parse(columns), self.processes.iter().map(row))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_growth_that_goes_on_to_the_end_is_steady() {
        let series = |mebibytes: fn(i64) -> i64| {
            let row = |step| Residence {
                time_ns: step * 100_000_000,
                anonymous_bytes: mebibytes(step) << 20,
                ..Residence::default()
            };
            growth(&Vec::from_iter((0..=80).map(row)))
        };
        assert_eq!(series(|step| 500 + step), Some((70 << 20, 7_000_000_000)));
        assert_eq!(
            [
                series(|step| 9 * step.min(40)),
                series(|step| step % 9 * 50),
                series(|step| step / 75 * 900),
                series(|step| step / 20)
            ],
            [None; 4]
        );
    }
}
