//! The `regions` view: how long each call of a region took, and what set the slow ones apart from the usual.

mod causes;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

pub use self::causes::Cause;
use super::source::Source;
use super::tally::Tally;
use super::units::{count, duration};
use super::{Cell, Column, Fold, Page, Table};
use crate::model::{Call, StackId, Text, ThreadId};

/// A call is an outlier if it takes this many times the median, and lies this many spreads beyond the upper quartile.
const OUTLYING: i64 = 3;
/// Less than this is what interrupts do to any call.
const MIN_EXCESS_NS: i64 = 100_000;
/// The most that are explained, for each region of each result.
const MAX_OUTLIERS: usize = 1000;

pub struct Outlier {
    pub region: Text,
    pub duration_ns: i64,
    pub median_ns: i64,
    time_ns: i64,
    thread: (Text, i32),
    pub cause: Cause,
    /// How much more time that took than in the usual call.
    pub excess_ns: i64,
}

#[derive(Default)]
pub struct Regions {
    /// Each call's length, and how many it stands for.
    lengths: BTreeMap<Text, Vec<(i64, i64)>>,
    outliers: Vec<Outlier>,
    /// By region: how many outliers there are, explained or not.
    numbers: Tally<Text>,
}

/// `lengths` are in order.
fn percentile(lengths: &[(i64, i64)], thousandths: i64) -> i64 {
    let mut left = (lengths.iter().map(|(_, calls)| calls).sum::<i64>() - 1) * thousandths / 1000;
    let found = lengths.iter().find(|(_, calls)| {
        left -= calls;
        left < 0
    });
    found.map_or(0, |&(length_ns, _)| length_ns)
}

impl Regions {
    fn add_region(&mut self, source: &Source, region: &Text, mut calls: Vec<Call>) -> Result<()> {
        let mut lengths = Vec::from_iter(calls.iter().map(|call| (call.duration_ns, call.count)));
        lengths.sort_unstable();
        let [lower_ns, median_ns, upper_ns] =
            [250, 500, 750].map(|thousandths| percentile(&lengths, thousandths));
        let bar_ns = (OUTLYING * median_ns)
            .max(upper_ns + OUTLYING * (upper_ns - lower_ns))
            .max(median_ns + MIN_EXCESS_NS);
        let slow = &lengths[lengths.partition_point(|&(length_ns, _)| length_ns <= bar_ns)..];
        let explained_ns =
            slow.get(slow.len().saturating_sub(MAX_OUTLIERS)).map_or(i64::MAX, |&(length_ns, _)| length_ns);
        let (outliers, usual_calls) =
            (slow.iter().map(|(_, calls)| calls).sum(), (lengths.len() - slow.len()) as i64);
        self.numbers.add(region.clone(), outliers);
        self.lengths.entry(region.clone()).or_default().extend(lengths);
        if outliers == 0 {
            return Ok(());
        }
        calls.sort_unstable_by_key(|call| (call.thread_id, call.time_ns));
        // `Some(None)` for a usual call.
        let call_at = |thread: ThreadId, time_ns: i64| {
            let index = calls
                .partition_point(|call| (call.thread_id, call.time_ns) <= (thread, time_ns))
                .checked_sub(1)?;
            let call = Some(&calls[index])
                .filter(|call| call.thread_id == thread && time_ns < call.time_ns + call.duration_ns)?;
            (call.duration_ns <= bar_ns || call.duration_ns >= explained_ns)
                .then_some((call.duration_ns > bar_ns).then_some(index))
        };
        let (mut running, mut waiting) =
            (FxHashMap::<_, Tally<Cause>>::default(), FxHashMap::<_, Tally<Cause>>::default());
        let mut causes = FxHashMap::<StackId, Option<Cause>>::default();
        source.all_samples(|sample| {
            if let Some(call) = call_at(sample.thread_id, sample.time_ns)
                && let Some(cause) =
                    causes.entry(sample.stack_id).or_insert_with(|| Cause::of_sample(source, sample))
            {
                running.entry(call).or_default().add(cause.clone(), sample.weight_ns);
            }
        })?;
        source.all_waits(|wait| {
            call_at(wait.thread_id, wait.time_ns).into_iter().for_each(|call| {
                waiting.entry(call).or_default().add(Cause::of_wait(source, wait), wait.duration_ns)
            })
        })?;
        let usual_ns = |cause: &Cause| {
            [&running, &waiting]
                .map(|times| times.get(&None).map_or(0, |times| times.get(cause)))
                .iter()
                .sum::<i64>()
                / usual_calls.max(1)
        };
        for (index, call) in calls.iter().enumerate().filter(|(_, call)| call.duration_ns >= explained_ns) {
            let [samples, waits] = [&running, &waiting].map(|times| times.get(&Some(index)));
            // Waits are exact, and the samples divide the rest.
            let running_ns = (call.duration_ns - waits.map_or(0, Tally::total)).max(0);
            let mut excesses = Tally::default();
            waits
                .into_iter()
                .flat_map(Tally::iter)
                .for_each(|(cause, time_ns)| excesses.add(cause.clone(), time_ns - usual_ns(cause)));
            match samples {
                Some(samples) => samples.iter().for_each(|(cause, time_ns)| {
                    excesses.add(
                        cause.clone(),
                        (running_ns as f64 * time_ns as f64 / samples.total() as f64) as i64
                            - usual_ns(cause),
                    )
                }),
                None => excesses.add(Cause::unsampled(), running_ns - median_ns),
            }
            let (cause, excess_ns) =
                excesses.top().map_or_default(|(cause, excess_ns)| (cause.clone(), excess_ns));
            self.outliers.push(Outlier {
                region: region.clone(),
                duration_ns: call.duration_ns,
                median_ns,
                time_ns: call.time_ns + source.stored.offset_ns(),
                thread: source
                    .any_thread(call.thread_id)
                    .map_or_default(|thread| (thread.name.clone(), thread.tid)),
                cause,
                excess_ns,
            });
        }
        Ok(())
    }

    /// Slowest first.
    pub fn outliers(&self) -> &[Outlier] {
        &self.outliers
    }

    /// How many of a region's calls are outliers, and how many it has.
    pub fn numbers(&self, region: &Text) -> (i64, i64) {
        (self.numbers.get(region), self.lengths[region].iter().map(|(_, calls)| calls).sum())
    }

    pub fn page(mut self) -> Page {
        self.lengths.values_mut().for_each(|lengths| lengths.sort_unstable());
        let called = || self.lengths.iter().filter(|(_, lengths)| !lengths.is_empty());
        let region = |(name, lengths): (&Text, &Vec<(i64, i64)>)| {
            let ((outliers, calls), total_ns) =
                (self.numbers(name), lengths.iter().map(|(length_ns, calls)| length_ns * calls).sum());
            let times = [0, 500, 900, 990, 999, 1000]
                .map(|thousandths| Cell::Duration(percentile(lengths, thousandths)));
            [
                &[
                    Cell::Text(name.clone()),
                    Cell::Count(calls),
                    Cell::Count(outliers),
                    Cell::Duration(total_ns),
                ][..],
                &times,
            ]
            .concat()
        };
        let columns = "region=Region calls=Calls outliers=Outliers total_ns=Total shortest_ns median_ns=Median p90_ns=p90 p99_ns=p99 p999_ns=p99.9 longest_ns=Longest";
        let mut buckets = Vec::new();
        for (name, lengths) in called() {
            let bucket = |&(length_ns, _): &(i64, i64)| (length_ns.max(1) as u64).next_power_of_two() as i64;
            let row = |alike: &[(i64, i64)]| {
                let calls = alike.iter().map(|(_, calls)| calls).sum();
                vec![
                    Cell::Text(name.clone()),
                    Cell::Duration(bucket(&alike[0])),
                    Cell::Count(calls),
                    Cell::Bar(calls, self.numbers(name).1),
                ]
            };
            buckets.extend(lengths.chunk_by(|a, b| bucket(a) == bucket(b)).map(row));
        }
        let outlier = |Outlier { region, duration_ns, time_ns, thread, cause, excess_ns, .. }: &Outlier| {
            let names = [
                &**region,
                &thread.0,
                &cause.in_words(),
                cause.kind,
                &cause.object,
                &cause.function.function,
                &cause.function.source,
            ];
            [
                &[*duration_ns, *time_ns, *excess_ns].map(Cell::Duration)[..],
                &names.map(Cell::from),
                &[Cell::Number(thread.1.into())],
            ]
            .concat()
        };
        let outlier_columns = "duration_ns=Took time_ns=At excess_ns=Extra region=Region thread=Thread why=Because_it cause object function source tid";
        let uncalled = self.lengths.iter().filter(|(_, lengths)| lengths.is_empty());
        let uncalled = uncalled.map(|(name, _)| {
            format!("No call of {name} was seen. It may be inlined, or its symbol stripped.")
        });
        let unasked =
            self.lengths.is_empty().then(|| "Unavailable: regions: record --region FUNCTION.".to_owned());
        let slowest = self
            .outliers
            .first()
            .map_or(String::new(), |slowest| format!(": the slowest took {}", duration(slowest.duration_ns)));
        Page {
            table: Table::new("Regions", Column::parse(columns), called().map(region)),
            sections: vec![
                (
                    "distribution",
                    Table::new(
                        "Calls by length",
                        Column::parse("region=Region up_to_ns=Up_to calls=Calls percent=_"),
                        buckets,
                    )
                    .whole(),
                ),
                (
                    "outliers",
                    Table::new(
                        &(count(self.numbers.total() as u64, "outlier") + &slowest),
                        Column::parse(outlier_columns),
                        self.outliers.iter().map(outlier),
                    ),
                ),
            ],
            facts: Vec::new(),
            sentences: uncalled.chain(unasked).collect(),
        }
    }
}

impl Fold for Regions {
    fn add(&mut self, source: &Source) -> Result<()> {
        let names = source.stored.run.settings.extras.regions.iter();
        let (mut regions, span) =
            (BTreeMap::from_iter(names.map(|name| (Text::from(name.as_str()), Vec::new()))), source.span());
        source.scan(&[], |rows: &[Call]| {
            let kept = rows
                .iter()
                .filter(|row| span.contains(&row.time_ns) && source.thread(row.thread_id).is_some());
            kept.for_each(|row| regions.entry(row.region.clone()).or_default().push(row.clone()));
        })?;
        regions.into_iter().try_for_each(|(region, calls)| self.add_region(source, &region, calls))?;
        self.outliers.sort_by_key(|outlier| (Reverse(outlier.duration_ns), outlier.time_ns));
        Ok(())
    }
}
