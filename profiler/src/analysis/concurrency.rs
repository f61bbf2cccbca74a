//! The `concurrency` view: wall time by the number of CPUs that were busy at once, and by function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::efforts::Efforts;
use super::grouping::{Grouping, Key};
use super::levels::Levels;
use super::site::Site;
use super::source::{Source, stretched};
use super::units::{count, duration, share};
use super::{Bands, Cell, Column, Fold, Page, Query, Table};
use crate::model::{Effort, State};

const BANDS: [&str; 4] = ["idle", "poor", "ok", "ideal"];

fn band(busy: usize, target: usize, Bands([poor, ok]): Bands) -> usize {
    [0, poor, ok].iter().take_while(|&&percent| busy * 100 > percent * target).count()
}

#[derive(Clone, Copy, Default)]
pub struct Times {
    /// Each sample's weight, shared among the threads that were running then.
    pub wall_ns: i64,
    /// The part of that with no other thread running or waiting to.
    pub serial_ns: i64,
    pub cpu_ns: i64,
}

impl Times {
    fn add(&mut self, other: Self) {
        self.wall_ns += other.wall_ns;
        self.serial_ns += other.serial_ns;
        self.cpu_ns += other.cpu_ns;
    }
}

pub struct Concurrency {
    grouping: Grouping,
    asked_target: Option<usize>,
    bands: Bands,
    /// The number of CPUs that would be ideal.
    pub target: usize,
    /// Wall time by band and by busy CPUs.
    histogram: BTreeMap<(usize, usize), i64>,
    pub wall_ns: i64,
    /// Wall time with exactly one thread that could run, and with none.
    pub serial_ns: i64,
    pub blocked_ns: i64,
    /// Time in the run queue, of no more threads at once than there are CPUs.
    pub queue_head_ns: i64,
    oversubscribed_ns: i64,
    busy_ns: i64,
    queued_ns: i64,
    efforts: Efforts,
    /// By owner and code.
    groups: FxHashMap<(Key, Key), Times>,
}

impl Concurrency {
    pub fn new(grouping: Grouping, query: &Query) -> Self {
        let (histogram, groups) = Default::default();
        Self {
            grouping,
            asked_target: query.target_cpus,
            bands: query.bands,
            target: 1,
            histogram,
            wall_ns: 0,
            serial_ns: 0,
            blocked_ns: 0,
            queue_head_ns: 0,
            oversubscribed_ns: 0,
            busy_ns: 0,
            queued_ns: 0,
            efforts: Efforts::default(),
            groups,
        }
    }

    /// The cells that name the group with the most serial time, and that time.
    pub fn most_serial(&self) -> Option<(&[Cell], i64)> {
        let groups =
            self.groups.iter().map(|(&(_, code), times)| (self.grouping.cells(code), times.serial_ns));
        groups.min_by_key(|&(cells, serial_ns)| (Reverse(serial_ns), cells))
    }

    /// Wall time with at least two CPUs busy.
    pub fn parallel_ns(&self) -> i64 {
        self.histogram.iter().filter(|((busy, _), _)| *busy > 1).map(|(_, wall_ns)| wall_ns).sum()
    }

    /// With `by_group`, the groups are the main table, and the histogram comes second.
    pub fn finish(self, by_group: bool) -> Page {
        let wall_ns = self.wall_ns;
        let band_ns = |band: usize| {
            self.histogram.iter().filter(|((_, other), _)| *other == band).map(|(_, ns)| ns).sum::<i64>()
        };
        // Amdahl's law: all else could shrink to nothing.
        let fixed_ns = self.serial_ns + self.blocked_ns;
        let mut facts = vec![
            ("target_cpus".to_owned(), Cell::Count(self.target as i64)),
            ("mean_busy_cpus".to_owned(), Cell::Ratio(self.busy_ns, wall_ns)),
            ("serial_ns".to_owned(), Cell::Duration(self.serial_ns)),
            ("best_speedup".to_owned(), Cell::Ratio(wall_ns, fixed_ns)),
            ("oversubscribed_ns".to_owned(), Cell::Duration(self.oversubscribed_ns)),
            ("mean_runnable_threads".to_owned(), Cell::Ratio(self.queued_ns, wall_ns)),
        ];
        facts.extend(
            BANDS
                .iter()
                .enumerate()
                .map(|(band, name)| (format!("{name}_ns"), Cell::Duration(band_ns(band)))),
        );
        let bands: Vec<String> = BANDS
            .iter()
            .enumerate()
            .map(|(band, name)| format!("{name} {}", share(band_ns(band), wall_ns)))
            .collect();
        let mean = |time_ns: i64| time_ns as f64 / wall_ns.max(1) as f64;
        let speedup = match fixed_ns {
            0 => "No serial or idle time limits what more CPUs could give.".to_owned(),
            _ => format!(
                "More CPUs could make it at most {:.2} times as fast: {} is serial, and {} idle.",
                1.0 / mean(fixed_ns),
                share(self.serial_ns, wall_ns),
                share(self.blocked_ns, wall_ns)
            ),
        };
        let efforts = self.efforts.scaled_to(self.busy_ns);
        facts.extend(efforts.facts());
        let mut sentences = vec![
            format!(
                "{:.2} of {} busy on average: {}.",
                mean(self.busy_ns),
                count(self.target as u64, "CPU"),
                bands.join(", ")
            ),
            speedup,
            format!(
                "Oversubscribed for {} of the time. On average {:.2} threads waited for a CPU.",
                share(self.oversubscribed_ns, wall_ns),
                mean(self.queued_ns)
            ),
        ];
        sentences.extend(efforts.is_notable().then(|| {
            let [effective, spin] = [Effort::Effective, Effort::Spin].map(|effort| mean(efforts.get(effort)));
            format!("A CPU that spins counts as busy: {effective:.2} did useful work, and {spin:.2} spun.")
        }));
        let (histogram, groups) = (self.histogram_table(), self.groups_table());
        let (table, section) =
            if by_group { (groups, ("histogram", histogram)) } else { (histogram, ("functions", groups)) };
        Page { table, sections: vec![section], facts, sentences }
    }

    fn histogram_table(&self) -> Table {
        let row = |(&(busy, band), &time_ns): (&(usize, usize), &i64)| {
            let shares =
                [Cell::Share(time_ns, self.wall_ns), BANDS[band].into(), Cell::Bar(time_ns, self.wall_ns)];
            [&[Cell::Number(busy as i64), Cell::Duration(time_ns)][..], &shares].concat()
        };
        let columns = Column::all(&[
            ("cpus", "Busy CPUs"),
            ("wall_ns", "Wall"),
            ("percent", "%"),
            ("band", "Band"),
            ("", ""),
        ]);
        Table {
            title: format!(
                "Wall time: {}. Poor to {}%, OK to {}% of {}",
                duration(self.wall_ns),
                self.bands.0[0],
                self.bands.0[1],
                count(self.target as u64, "CPU")
            ),
            columns,
            rows: self.histogram.iter().map(row).collect(),
            is_whole: true,
            ..Table::default()
        }
    }

    fn groups_table(&self) -> Table {
        let grouping = &self.grouping;
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|&(&(owner, code), times)| {
            (Reverse(times.wall_ns), grouping.cells(code), grouping.cells(owner))
        });
        let row = |(&(owner, code), &Times { wall_ns, serial_ns, cpu_ns }): (&(Key, Key), &Times)| {
            let figures = [
                Cell::Duration(wall_ns),
                Cell::Share(wall_ns, self.wall_ns),
                Cell::Duration(serial_ns),
                Cell::Duration(cpu_ns),
                Cell::Ratio(cpu_ns, wall_ns),
            ];
            [&figures, grouping.cells(owner), grouping.cells(code)].concat()
        };
        let columns = Column::all(&[
            ("wall_ns", "Wall"),
            ("percent", "%"),
            ("serial_ns", "Serial"),
            ("cpu_ns", "CPU"),
            ("mean_busy_cpus", "Busy CPUs"),
        ]);
        Table {
            title: "Shares of wall time, with the system code that each function calls".to_owned(),
            columns: [columns, grouping.owner_columns(), grouping.code_columns()].concat(),
            rows: groups.into_iter().map(row).collect(),
            ..Table::default()
        }
    }
}

/// The most CPUs that any thread was allowed or, where threads are pinned, as many as they used between them.
fn usable_cpus(source: &Source) -> Result<usize> {
    let (mut allowed, mut used) = (1, FxHashSet::default());
    source.samples(|sample, thread| {
        allowed = allowed.max(thread.allowed_cpus as usize);
        used.insert(sample.cpu);
    })?;
    let online = source.stored.run.cpus.len().max(1);
    Ok(if used.is_empty() { online } else { allowed.min(online).max(used.len()) })
}

impl Fold for Concurrency {
    fn add(&mut self, source: &Source) -> Result<()> {
        let (run, running) = (&source.stored.run, source.running()?);
        let target = self.asked_target.map_or_else(|| usable_cpus(source), Ok)?;
        self.target = self.target.max(target);
        let queued = Levels::count(source.span(), |add| {
            source.waits(|wait, _, weight| {
                if wait.reason == State::Runnable {
                    self.queued_ns += weight.time_ns;
                    add(stretched(wait));
                }
            })
        })?;
        let mut by_level = vec![0; run.cpus.len() + 1];
        for ((busy, length_ns), (queued, _)) in running.cells().zip(queued.cells()) {
            by_level.resize(by_level.len().max(busy + 1), 0);
            by_level[busy] += length_ns;
            self.wall_ns += length_ns;
            self.busy_ns += busy as i64 * length_ns;
            self.queue_head_ns += queued.min(run.cpus.len()) as i64 * length_ns;
            match busy + queued {
                0 => self.blocked_ns += length_ns,
                1 => self.serial_ns += length_ns,
                wanted if wanted > target => self.oversubscribed_ns += length_ns,
                _ => {}
            }
        }
        for (busy, wall_ns) in
            by_level.into_iter().enumerate().filter(|&(busy, wall_ns)| wall_ns > 0 || busy <= target)
        {
            *self.histogram.entry((busy, band(busy, target, self.bands))).or_default() += wall_ns;
        }
        self.grouping.begin(source);
        let mut by_stack = FxHashMap::<_, Times>::default();
        source.samples(|sample, thread| {
            let (time_ns, cpu_ns) = (sample.time_ns, sample.weight_ns);
            self.efforts.add(source.stack(sample.stack_id).effort, cpu_ns);
            let serial_ns = if running.at(time_ns) + queued.at(time_ns) <= 1 { cpu_ns } else { 0 };
            let times = by_stack
                .entry((self.grouping.owner(source, thread, sample.cpu), sample.stack_id))
                .or_default();
            times.add(Times { wall_ns: running.wall_ns(time_ns, cpu_ns), serial_ns, cpu_ns });
        })?;
        for ((owner, stack), times) in by_stack {
            let code = Site::of(source, stack)
                .map_or(Key::EMPTY, |site| self.grouping.code(source, site.function.frame_id));
            self.groups.entry((owner, code)).or_default().add(times);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bands_end_at_50_and_85_percent() {
        assert_eq!(
            [0, 1, 10, 11, 17, 18, 40].map(|busy| BANDS[band(busy, 20, Bands::default())]),
            ["idle", "poor", "poor", "ok", "ok", "ideal", "ideal"]
        );
        assert_eq!([1, 2].map(|target| BANDS[band(1, target, Bands::default())]), ["ideal", "poor"]);
    }
}
