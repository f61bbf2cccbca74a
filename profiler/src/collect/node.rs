//! Reads the node's counters and the probes' block accounts now and then, and yields what has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use profiler_common::block::{Account, Totals};
use rustc_hash::FxHashMap;

use super::counters::Counters;
use super::event::Event;
use super::probes::Probes;
use crate::kernel::meters::{self, CgroupMounts, Meter, Value, Values, meter};
use crate::kernel::patience::within_reason;
use crate::kernel::perf::Migrations;
use crate::kernel::{clock, cpus, placement};

/// Power takes many files to read, and so is read only at one measurement in this many.
const POWER_EVERY: u64 = 4;
/// Reading where pages are takes at most one part in this many of the time.
const PLACING_PARTS: u64 = 50;
/// An account that has not moved for this many measurements makes room for others.
const QUIET_MEASUREMENTS: u32 = 4;
/// The most processes whose cgroups are looked up at one measurement.
pub const MAX_PROCESSES: usize = 64;

/// A set of meters that are read together.
#[derive(Default)]
struct Panel {
    read_ns: Option<u64>,
    last: FxHashMap<Meter, u64>,
}

impl Panel {
    /// Each level, and the growth of each total that was there the time before.
    fn changes(&mut self, values: Values, now_ns: u64) -> Option<Event> {
        let mut last = std::mem::take(&mut self.last);
        let change = |(meter, value): (Meter, Value)| {
            let (total, range) = match value {
                Value::Level(level) => return Some((meter, level)),
                Value::Total(total) => (total, None),
                Value::Wrapping(total, range) => (total, Some(range)),
            };
            let before = last.remove(&meter);
            self.last.insert(meter.clone(), total);
            let before = before?;
            Some((
                meter,
                total.checked_sub(before).or(range.map(|range| (range + total).saturating_sub(before)))?,
            ))
        };
        let values = values.into_iter().filter_map(change).collect();
        self.read_ns.replace(now_ns).map(|from_ns| Event::Measured { from_ns, values })
    }
}

pub struct Node {
    activity: Panel,
    power: Panel,
    measurements: u64,
    migrations: Option<Migrations>,
    pub counters: Counters,
    /// When the places of pages may next be read, if they are wanted.
    placing_at_ns: Option<u64>,
    mounts: CgroupMounts,
    /// The cgroups that the target has been in, and those above them, by path.
    quotas: BTreeMap<String, PathBuf>,
    /// As last read, and for how many measurements they have been so.
    accounts: FxHashMap<Account, (Totals, u32)>,
}

impl Node {
    pub fn new(cpus: &[u32], counters: Counters, places_pages: bool) -> Self {
        let (activity, power, quotas, accounts) = Default::default();
        Self {
            activity,
            power,
            measurements: 0,
            counters,
            placing_at_ns: places_pages.then_some(0),
            migrations: Migrations::open(cpus).ok(),
            mounts: CgroupMounts::find(),
            quotas,
            accounts,
        }
    }

    /// `pids` are some of the target's processes. The first call only sets the baseline.
    pub fn measure(&mut self, probes: &mut Probes, pids: &[u32], is_last: bool) -> Result<Vec<(u64, Event)>> {
        let (online, now_ns) = (cpus::online()?, clock::now_ns());
        let mut values = meters::activity(&online);
        values.extend(
            self.migrations
                .as_mut()
                .map(|counters| (meter("node", -1, "", "migrations"), Value::Total(counters.total()))),
        );
        self.add_quotas(pids, &mut values);
        self.counters.measure(&mut values);
        let from_ns = self.activity.read_ns.unwrap_or(now_ns);
        let mut events = Vec::from_iter(self.activity.changes(values, now_ns));
        if self.measurements.is_multiple_of(POWER_EVERY) || is_last {
            let mut values = meters::power(Path::new("/sys"), &online);
            for (cpu, sleep) in
                probes.sleeps()?.into_iter().enumerate().filter(|(cpu, _)| online.contains(&(*cpu as u32)))
            {
                let open_ns = if sleep.since_ns == 0 { 0 } else { now_ns.saturating_sub(sleep.since_ns) };
                let totals = [("time_ns", sleep.total_ns + open_ns), ("count", sleep.count)];
                values.extend(totals.map(|(metric, total)| {
                    (meter("sleep", cpu as i32, "halt", metric), Value::Total(total))
                }));
            }
            events.extend(self.power.changes(values, now_ns));
        }
        self.measurements += 1;
        events.push(Event::Io { from_ns, accounts: self.read_accounts(probes)? });
        events.extend(self.place_pages(pids));
        Ok(events.into_iter().map(|event| (now_ns, event)).collect())
    }

    fn place_pages(&mut self, pids: &[u32]) -> Vec<Event> {
        let start_ns = clock::now_ns();
        let Some(next_ns) = self.placing_at_ns.as_mut().filter(|next_ns| **next_ns <= start_ns) else {
            return Vec::new();
        };
        let nodes = cpus::by_node().len();
        let place = |&pid: &u32| {
            Some(Event::Placed { pid, pages: within_reason(pid, move || placement::read(pid, nodes))?? })
        };
        let events = pids.iter().filter_map(place).collect();
        *next_ns = start_ns + PLACING_PARTS * (clock::now_ns() - start_ns);
        events
    }

    fn add_quotas(&mut self, pids: &[u32], values: &mut Values) {
        for (path, directory) in pids.iter().filter_map(|&pid| meters::cpu_cgroup(pid, &self.mounts)) {
            let levels = Path::new(&path)
                .ancestors()
                .zip(directory.iter().flat_map(|directory| directory.ancestors()));
            self.quotas.extend(
                levels.map(|(path, directory)| (path.to_string_lossy().into_owned(), directory.to_owned())),
            );
        }
        self.quotas.retain(|path, directory| {
            let total = meters::throttled_ns(directory);
            values.extend(total.map(|ns| (meter("quota", -1, path, "throttled_ns"), Value::Total(ns))));
            total.is_some()
        });
    }

    fn read_accounts(&mut self, probes: &mut Probes) -> Result<Vec<(Account, Totals)>> {
        let (mut map, mut changes) = (probes.accounts()?, Vec::new());
        for (account, totals) in map.iter().flatten().collect::<Vec<_>>() {
            let (account, totals): (Account, Totals) = (bytemuck::cast(account), bytemuck::cast(totals));
            let (last, quiet) = self.accounts.entry(account).or_insert((bytemuck::Zeroable::zeroed(), 0));
            if *last != totals {
                let mut change = totals;
                let words = bytemuck::cast_slice_mut::<_, u64>(std::slice::from_mut(&mut change));
                words
                    .iter_mut()
                    .zip(bytemuck::cast_slice::<_, u64>(&[*last]))
                    .for_each(|(word, before)| *word = word.saturating_sub(*before));
                changes.push((account, change));
                (*last, *quiet) = (totals, 0);
            } else if *quiet < QUIET_MEASUREMENTS {
                *quiet += 1;
            } else if map
                .get(&bytemuck::cast(account), 0)
                .is_ok_and(|now| now == bytemuck::cast::<_, super::probes::TotalsWords>(totals))
            {
                map.remove(&bytemuck::cast(account))?;
                self.accounts.remove(&account);
            }
        }
        Ok(changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_become_their_growth_even_across_a_wrap() {
        let [energy, total, level, late] =
            ["energy", "total", "level", "late"].map(|name| meter("test", -1, name, ""));
        let mut panel = Panel::default();
        assert!(
            panel
                .changes(
                    vec![(energy.clone(), Value::Wrapping(90, 100)), (total.clone(), Value::Total(5))],
                    1
                )
                .is_none()
        );
        let values = [
            (&energy, Value::Wrapping(20, 100)),
            (&total, Value::Total(12)),
            (&level, Value::Level(3)),
            (&late, Value::Total(9)),
        ];
        let Some(Event::Measured { from_ns: 1, values }) =
            panel.changes(values.map(|(meter, value)| (meter.clone(), value)).to_vec(), 2)
        else {
            panic!()
        };
        assert_eq!(values, [(energy, 30), (total, 7), (level, 3)]);
    }
}
