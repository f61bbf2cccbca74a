//! Makes a table's rows fewer, evenly over time, and keeps their totals.

use std::collections::hash_map::Entry as Slot;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::model::*;

/// Exact totals are merged over this many grains.
const SLICE_GRAINS: i64 = 128;

pub trait Thin: Row {
    /// `grain_ns` is a power of two.
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self>;
}

/// A row that weighs less than the grain turns its key's dial, and stands for a whole grain if that comes round.
fn resample<T, K: Hash + Eq>(mut rows: Vec<T>, grain_ns: i64, parts: fn(&mut T) -> (K, &mut i64)) -> Vec<T> {
    let mut dials = FxHashMap::default();
    rows.retain_mut(|row| {
        let (key, weight_ns) = parts(row);
        let dial = dials.entry(key).or_insert_with(|| fastrand::i64(0..grain_ns));
        *dial += grain_ns.min(*weight_ns);
        *weight_ns = grain_ns.max(*weight_ns);
        std::mem::replace(dial, *dial % grain_ns) >= grain_ns
    });
    rows
}

/// Adds each row to the first that has its key.
fn merge<T, K: Hash + Eq>(rows: Vec<T>, key: impl Fn(&T) -> K, add: fn(&mut T, T)) -> Vec<T> {
    let (mut places, mut merged) = (FxHashMap::default(), Vec::new());
    for row in rows {
        match places.entry(key(&row)) {
            Slot::Occupied(place) => add(&mut merged[*place.get()], row),
            Slot::Vacant(place) => {
                place.insert(merged.len());
                merged.push(row);
            }
        }
    }
    merged
}

impl Thin for Sample {
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        // A dial for each stack, so that no rhythm of the program's can keep step with it.
        resample(rows, grain_ns, |row| ((row.thread_id, row.stack_id), &mut row.weight_ns))
    }
}

impl Thin for Wait {
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        resample(rows, grain_ns, |row| ((row.thread_id, row.stack_id, row.reason), &mut row.weight_ns))
    }
}

impl Thin for Release {
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        resample(rows, grain_ns, |row| (row.stack_id, &mut row.weight_ns))
    }
}

impl Thin for Contention {
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        resample(rows, grain_ns, |row| (row.stack_id, &mut row.weight_ns))
    }
}

impl Thin for Activity {
    /// Onto a coarser grid, by the rule of the finer one.
    fn thin(mut rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        let snap = |time_ns: i64| (time_ns + grain_ns / 2) / grain_ns * grain_ns;
        rows.retain_mut(|row| {
            (row.time_ns, row.duration_ns) =
                (snap(row.time_ns), snap(row.time_ns + row.duration_ns) - snap(row.time_ns));
            row.duration_ns > 0
        });
        rows
    }
}

impl Thin for Entry {
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        merge(
            rows,
            |row| (row.time_ns / (SLICE_GRAINS * grain_ns), row.thread_id, row.state),
            |sum, row| {
                (sum.time_ns, sum.end_ns) = (sum.time_ns.min(row.time_ns), sum.end_ns.max(row.end_ns));
                (sum.duration_ns, sum.count) = (sum.duration_ns + row.duration_ns, sum.count + row.count);
            },
        )
    }
}

impl Thin for Reading {
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        let key = |row: &Self| {
            (
                row.time_ns / (SLICE_GRAINS * grain_ns),
                row.cpu,
                [&row.subject, &row.name, &row.metric].map(Clone::clone),
            )
        };
        merge(rows, key, |sum, row| {
            sum.value = if row.is_level() { sum.value.max(row.value) } else { sum.value + row.value };
            sum.end_ns = row.end_ns;
        })
    }
}

impl Thin for Io {
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        let key = |row: &Self| {
            let names = [&row.process, &row.device].map(Clone::clone);
            (
                row.time_ns / (SLICE_GRAINS * grain_ns),
                row.thread_id,
                row.pid,
                names,
                row.operation,
                row.writeback,
            )
        };
        merge(rows, key, |sum, row| {
            let sums = [&mut sum.requests, &mut sum.bytes, &mut sum.queued_ns, &mut sum.device_ns];
            let more = [row.requests, row.bytes, row.queued_ns, row.device_ns]
                .into_iter()
                .chain(row.sizes)
                .chain(row.latencies);
            sums.into_iter()
                .chain(&mut sum.sizes)
                .chain(&mut sum.latencies)
                .zip(more)
                .for_each(|(sum, more)| *sum += more);
            sum.end_ns = row.end_ns;
        })
    }
}

impl Thin for Request {
    /// The slowest of each stretch.
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        merge(
            rows,
            |row| row.time_ns / (8 * grain_ns),
            |slowest, row| {
                if row.queued_ns + row.device_ns > slowest.queued_ns + slowest.device_ns {
                    *slowest = row;
                }
            },
        )
    }
}

impl Thin for Count {
    /// Counts have no common unit, so neighbours go together, and one stands for them all.
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        let key = |row: &Self| (row.time_ns / (2 * grain_ns), row.thread_id, row.event.clone());
        merge(rows, key, |sum, row| {
            // Each has a chance in proportion to its count.
            let count = sum.count + row.count;
            if fastrand::i64(0..count.max(1)) < row.count {
                *sum = Self { time_ns: sum.time_ns, ..row };
            }
            sum.count = count;
        })
    }
}

impl Thin for Placement {
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        merge(rows, |row| (row.time_ns / (SLICE_GRAINS * grain_ns), row.thread_id), |_, _| {})
    }
}

impl Thin for Residence {
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        merge(
            rows,
            |row| (row.time_ns / (SLICE_GRAINS * grain_ns), row.thread_id, row.resident_bytes < 0),
            |last, row| *last = row,
        )
    }
}

impl Thin for Allocation {
    /// Those that were made together, and end together, go together.
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        let slice = |time_ns: i64| time_ns / (8 * grain_ns);
        let key = |row: &Self| {
            (
                [row.time_ns, row.allocated_ns].map(slice),
                row.thread_id,
                row.stack_id,
                row.mapped,
                row.bytes < 0,
            )
        };
        merge(rows, key, |sum, row| {
            let count =
                sum.weight_bytes as f64 / sum.bytes as f64 + row.weight_bytes as f64 / row.bytes as f64;
            sum.weight_bytes += row.weight_bytes;
            sum.bytes = (sum.weight_bytes as f64 / count).round() as i64;
        })
    }
}

impl Thin for Call {
    /// Brief calls of about one length go together.
    fn thin(rows: Vec<Self>, grain_ns: i64) -> Vec<Self> {
        let key = |row: &Self| {
            let step = if row.duration_ns < grain_ns {
                row.time_ns / (SLICE_GRAINS * grain_ns)
            } else {
                row.time_ns
            };
            (step, row.thread_id, row.region.clone(), (8.0 * (row.duration_ns as f64).log2()) as i32)
        };
        merge(rows, key, |sum, row| sum.count += row.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stack_keeps_its_time_to_within_a_grain_and_heavy_rows_stay() {
        let (mut random, grain_ns) = (fastrand::Rng::with_seed(1), 1 << 10);
        for _ in 0..100 {
            let sample = |time_ns| {
                let (stack_id, limit_ns) =
                    (StackId(random.i32(0..3)), if time_ns % 100 == 0 { 5000 } else { 200 });
                Sample { time_ns, stack_id, weight_ns: random.i64(1..limit_ns), ..Sample::default() }
            };
            let rows: Vec<Sample> = (0..2000).map(sample).collect();
            let thinned = Sample::thin(rows.clone(), grain_ns);
            assert!(
                thinned.len() < 300
                    && rows.iter().all(|row| row.weight_ns < grain_ns || thinned.contains(row))
            );
            for (stack, until_ns) in [(0, 500), (1, 1200), (2, 2000)] {
                let is_counted = |row: &&Sample| row.stack_id.0 == stack && row.time_ns < until_ns;
                let total_ns =
                    |rows: &[Sample]| rows.iter().filter(is_counted).map(|row| row.weight_ns).sum::<i64>();
                assert!((total_ns(&rows) - total_ns(&thinned)).abs() < grain_ns);
            }
        }
    }
}
