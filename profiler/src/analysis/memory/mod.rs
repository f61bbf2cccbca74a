//! The `memory` view: resident memory and, from sampled allocations, who held the heap's peak and who churns it.

pub mod leaks;
pub mod makers;
pub mod resident;

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use self::makers::Maker;
use self::resident::Resident;
use super::site::Spot;
use super::source::Source;
use super::tally::Tally;
use super::units::{bytes, duration};
use super::{Cell, Column, Fold, Page, Table};
use crate::model::{Allocation, ProcessId, StackId, Text};

pub const NEEDS_HEAP: &str = "Unavailable: allocations: record --with heap.";

/// When each process that has ended did so.
fn ends(source: &Source) -> FxHashMap<ProcessId, i64> {
    let living = FxHashSet::from_iter(
        source.threads.iter().filter(|thread| thread.alive).map(|thread| thread.process_id),
    );
    // Threads are in order of their end.
    source
        .threads
        .iter()
        .filter(|thread| !living.contains(&thread.process_id))
        .map(|thread| (thread.process_id, thread.end_ns))
        .collect()
}

/// The rows up to the end of the time range, each with its process. A live window has the ends of some that it never saw made.
fn allocations(source: &Source, mut visit: impl FnMut(&Allocation, ProcessId)) -> Result<()> {
    let (first_ns, last_ns) = (source.stored.from_ns, source.span().end);
    source.scan(&[], |rows: &[Allocation]| {
        for row in rows.iter().filter(|row| row.allocated_ns >= first_ns && row.time_ns <= last_ns) {
            source
                .keeps(row.thread_id, row.stack_id)
                .into_iter()
                .for_each(|thread| visit(row, thread.process_id));
        }
    })
}

/// How many allocations a row stands for: negative for their ends.
fn number(row: &Allocation) -> f64 {
    row.weight_bytes as f64 / row.bytes.abs().max(1) as f64
}

#[derive(Clone, Default)]
struct Use {
    peak_bytes: i64,
    allocated_bytes: i64,
    allocations: f64,
    freed_bytes: i64,
    /// The sum of the freed bytes' lifetimes.
    byte_ns: f64,
}

#[derive(Default)]
pub struct Memory {
    resident: Resident,
    has_heap: bool,
    /// The most that was allocated in each step.
    levels: Vec<i64>,
    peak_bytes: i64,
    /// One for each result. Those of several are added, though they came at different times.
    peaks_ns: Vec<i64>,
    /// By place and callee.
    users: FxHashMap<(Spot, Text), Vec<Use>>,
}

impl Memory {
    /// Adds the levels, and returns the highest and its time.
    fn add_levels(&mut self, source: &Source) -> Result<(i64, i64)> {
        let (steps, mut ends) = (&self.resident.steps, Vec::from_iter(ends(source)));
        ends.sort_by_key(|&(_, end_ns)| Reverse(end_ns));
        let (mut held, mut level, mut peak, mut levels) =
            (Tally::default(), 0, (0, steps.span.start), Vec::new());
        let mut pass = |time_ns: i64, change: Option<(ProcessId, i64)>| {
            // What a process has left goes with it.
            let next_edge = |levels: &Vec<i64>| {
                Some(steps.edge(levels.len()))
                    .filter(|&edge_ns| levels.len() < steps.count && edge_ns <= time_ns)
            };
            loop {
                let until_ns = next_edge(&levels).unwrap_or(time_ns);
                while let Some((process, _)) = ends.pop_if(|(_, end_ns)| *end_ns < until_ns) {
                    level -= held.get(&process);
                }
                let Some(edge_ns) = next_edge(&levels) else { break };
                // The range can begin above all that follows.
                peak = if levels.is_empty() { (level, edge_ns - 1) } else { peak };
                levels.push(level);
            }
            let Some((process, bytes)) = change else { return };
            // In the range, the level before a change counts too.
            let higher = level + bytes.max(0);
            held.add(process, bytes);
            level += bytes;
            if let Some(last) = levels.last_mut() {
                *last = higher.max(*last);
                peak = if higher > peak.0 { (higher, time_ns - i64::from(bytes < 0)) } else { peak };
            }
        };
        allocations(source, |row, process| pass(row.time_ns, Some((process, row.weight_bytes))))?;
        pass(steps.span.end, None);
        self.levels.resize(steps.count, 0);
        self.levels.iter_mut().zip(levels).for_each(|(total, level)| *total += level);
        Ok(peak)
    }

    pub fn page(self) -> Page {
        let sum = |uses: &Vec<Use>| {
            uses.iter().fold(Use::default(), |sum, more| Use {
                peak_bytes: sum.peak_bytes + more.peak_bytes,
                allocated_bytes: sum.allocated_bytes + more.allocated_bytes,
                allocations: sum.allocations + more.allocations,
                freed_bytes: sum.freed_bytes + more.freed_bytes,
                byte_ns: sum.byte_ns + more.byte_ns,
            })
        };
        let mut users = Vec::from_iter(self.users.iter().map(|(key, uses)| (key, sum(uses))));
        let allocated_bytes: i64 = users.iter().map(|(_, used)| used.allocated_bytes).sum();
        let names = |(spot, callee): &(Spot, Text)| {
            [&*spot.function, &spot.source, callee, &spot.module].map(Cell::from)
        };
        let places = "function=Function source=Source callee=Through module";
        users.sort_by_key(|(key, used)| (Reverse(used.peak_bytes), *key));
        let holder = |(key, used): &(&(Spot, Text), Use)| {
            [&[Cell::Bytes(used.peak_bytes), Cell::Share(used.peak_bytes, self.peak_bytes)][..], &names(key)]
                .concat()
        };
        let title = match self.peaks_ns[..] {
            [peak_ns] => {
                format!("Who held the heap's peak of {}, at {}", bytes(self.peak_bytes), duration(peak_ns))
            }
            _ => format!("Who held the heaps' peaks, {} together", bytes(self.peak_bytes)),
        };
        let peak = Table::new(
            &title,
            Column::parse(&format!("bytes=Held percent=% {places}")),
            users.iter().filter(|(_, used)| used.peak_bytes > 0).map(holder),
        );
        users.sort_by_key(|(key, used)| (Reverse(used.freed_bytes), *key));
        let churner = |(key, used): &(&(Spot, Text), Use)| {
            let sizes = [
                used.freed_bytes,
                used.allocated_bytes,
                (used.allocated_bytes as f64 / used.allocations) as i64,
            ]
            .map(Cell::Bytes);
            [
                &sizes[..],
                &[
                    Cell::Count(used.allocations.round() as i64),
                    Cell::Duration((used.byte_ns / used.freed_bytes as f64) as i64),
                ],
                &names(key),
            ]
            .concat()
        };
        let columns = format!(
            "freed_bytes=Freed allocated_bytes mean_bytes=Mean_size allocations=Allocations mean_life_ns=Mean_life {places}"
        );
        let title = format!("Who churns, of {} allocated", bytes(allocated_bytes));
        let churn = Table::new(
            &title,
            Column::parse(&columns),
            users.iter().filter(|(_, used)| used.freed_bytes > 0).map(churner),
        );
        let Resident { steps, totals, .. } = &self.resident;
        let line = |name: &str, levels: &[i64]| {
            let most = levels.iter().copied().max().unwrap_or(0);
            vec![name.into(), Cell::Bytes(most), Cell::Heat(levels.into(), most)]
        };
        let lines = [line("resident", totals), line("allocated", &self.levels)]
            .into_iter()
            .take(1 + usize::from(self.has_heap));
        let timeline = Table::new(
            "All processes together",
            Column::parse("memory=Memory peak_bytes=Peak bytes_by_step=Over_time"),
            lines,
        )
        .whole();
        let heap_facts = [
            ("heap_peak_bytes", Cell::Bytes(self.peak_bytes)),
            ("allocated_bytes", Cell::Bytes(allocated_bytes)),
        ];
        let facts = [("step_ns", Cell::Duration(steps.edge(1) - steps.edge(0)))]
            .into_iter()
            .chain(heap_facts.into_iter().filter(|_| self.has_heap));
        Page {
            table: self.resident.table(),
            sections: vec![("timeline", timeline), ("peak", peak), ("churn", churn)],
            facts: facts.map(|(key, cell)| (key.to_owned(), cell)).collect(),
            sentences: Vec::from_iter((!self.has_heap).then(|| NEEDS_HEAP.to_owned())),
        }
    }
}

impl Fold for Memory {
    fn add(&mut self, source: &Source) -> Result<()> {
        self.resident.add(source)?;
        self.has_heap |= source.stored.run.settings.extras.heap;
        let ((peak_bytes, peak_ns), ends, first_ns) =
            (self.add_levels(source)?, ends(source), source.span().start);
        self.peak_bytes += peak_bytes;
        self.peaks_ns.push(peak_ns.max(0));
        let mut stacks = FxHashMap::<StackId, Use>::default();
        allocations(source, |row, process| {
            let used = stacks.entry(row.stack_id).or_default();
            if row.time_ns <= peak_ns && ends.get(&process).is_none_or(|&end_ns| end_ns >= peak_ns) {
                used.peak_bytes += row.weight_bytes;
            }
            if row.allocated_ns >= first_ns && row.bytes > 0 {
                (used.allocated_bytes, used.allocations) =
                    (used.allocated_bytes + row.weight_bytes, used.allocations + number(row));
            } else if row.allocated_ns >= first_ns {
                used.freed_bytes -= row.weight_bytes;
                used.byte_ns -= row.weight_bytes as f64 * (row.time_ns - row.allocated_ns) as f64;
            }
        })?;
        for (stack, used) in stacks {
            let Maker { spot, callee, .. } = Maker::of(source, stack);
            self.users.entry((spot, callee)).or_default().push(used);
        }
        Ok(())
    }
}
