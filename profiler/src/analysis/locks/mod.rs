//! The `locks` and `holders` views: what threads wait for, and the code that makes them wait.

mod gather;
mod lengths;

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::lengths::Lengths;
use super::library::{functions, is_scheduler};
use super::site::{Site, Spot};
use super::source::Source;
use super::tally::Tally;
use super::units::duration;
use super::{Cell, Column, Fold, Page, Table};
use crate::model::{LockKind, StackId, Text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub lock: Text,
    pub kind: LockKind,
    /// Empty for a lock that processes can share.
    pub process: Text,
}

#[derive(Default)]
pub struct Holder {
    pub places: Tally<Spot>,
    pub threads: Tally<Text>,
    stacks: Tally<Vec<Text>>,
}

#[derive(Default)]
pub struct Usage {
    /// Off the CPU and on it.
    pub wait_ns: i64,
    pub spin_ns: i64,
    timeouts: f64,
    pub lengths: Lengths,
    pub instances: usize,
    pub threads: usize,
    /// Whether the threads that wait on it also wake each other.
    takes_turns: bool,
    /// The program's own code that waited.
    pub places: Tally<Spot>,
    stacks: Tally<Vec<Text>>,
    /// By function and module.
    holders: FxHashMap<(Text, Text), Holder>,
}

impl Usage {
    fn add_stack(&mut self, source: &Source, stack: StackId, waited_ns: i64, spin_ns: i64) {
        self.wait_ns += waited_ns + spin_ns;
        self.spin_ns += spin_ns;
        if let Some(site) = Site::of(source, stack) {
            self.places.add(Spot::of(site.innermost), waited_ns + spin_ns);
        }
        // A futex's kernel frames are always the same. A kernel lock's are what matters.
        let is_futex =
            source.frames_of(stack).any(|frame| frame.kernel && frame.function.ends_with("sys_futex"))
                && !source.frames_of(stack).next().is_some_and(|leaf| leaf.function.contains("spin_lock"));
        self.stacks.add(
            functions(source, stack, |frame| if is_futex { frame.kernel } else { is_scheduler(frame) }),
            waited_ns + spin_ns,
        );
    }

    /// Most blamed first.
    pub fn holders(&self) -> Vec<(&Holder, i64)> {
        let mut holders: Vec<_> = self
            .holders
            .iter()
            .map(|(name, holder)| (Reverse(holder.places.total()), name, holder))
            .collect();
        holders.sort_by_key(|&(time_ns, name, _)| (time_ns, name));
        holders.into_iter().map(|(Reverse(time_ns), _, holder)| (holder, time_ns)).collect()
    }

    pub fn blamed_ns(&self) -> i64 {
        self.holders.values().map(|holder| holder.places.total()).sum()
    }
}

#[derive(Default)]
pub struct Locks {
    by_name: FxHashMap<Name, Usage>,
}

impl Fold for Locks {
    fn add(&mut self, source: &Source) -> Result<()> {
        gather::add(self, source)
    }
}

/// Threads that wait for work, or for each other to finish, do not contend. Those that use a semaphore
/// as a lock do; but CPython makes all its events and queues that way.
fn is_contended(name: &Name, usage: &Usage) -> bool {
    let in_python =
        || usage.stacks.iter().flat_map(|(stack, _)| stack).any(|function| function.starts_with("PyThread_"));
    name.kind.has_holder() || (name.kind == LockKind::Semaphore && usage.takes_turns && !in_python())
}

impl Locks {
    /// Contention first, and then idle waits, each by time.
    pub fn ranked(&self) -> Vec<(&Name, &Usage, bool)> {
        let mut locks: Vec<_> =
            self.by_name.iter().map(|(name, usage)| (name, usage, is_contended(name, usage))).collect();
        locks.sort_by_key(|&(name, usage, contended)| (!contended, Reverse(usage.wait_ns), name));
        locks
    }

    pub fn page(&self) -> Page {
        Page {
            sections: vec![("waiters", self.waiters_table()), ("holders", self.holders_table())],
            ..self.table().into()
        }
    }

    fn waiters_table(&self) -> Table {
        let rows = self.ranked().into_iter().flat_map(|(name, usage, _)| {
            usage.places.ranked().into_iter().map(move |(spot, time_ns)| {
                let names = [
                    &name.lock,
                    &*spot.function,
                    &spot.source,
                    &spot.module,
                    name.kind.name(),
                    &name.process,
                ];
                [&[Cell::Duration(time_ns), Cell::Share(time_ns, usage.wait_ns)][..], &names.map(Cell::from)]
                    .concat()
            })
        });
        let columns =
            "wait_ns=Waited percent=%_of_lock lock=Lock function=Waiter source=Source module kind process";
        Table::new("Who waited", Column::parse(columns), rows)
    }

    fn table(&self) -> Table {
        let ranked = self.ranked();
        let total =
            |wanted| duration(ranked.iter().filter(|lock| lock.2 == wanted).map(|lock| lock.1.wait_ns).sum());
        let row = |&(name, usage, contended): &(&Name, &Usage, bool)| {
            let count = usage.lengths.count().round() as i64;
            let spot = usage.places.top().map_or_default(|(spot, _)| spot.clone());
            let mut cells =
                vec![Cell::Duration(usage.wait_ns), Cell::Duration(usage.spin_ns), Cell::Count(count)];
            cells.extend(
                [usage.lengths.mean_ns(), usage.lengths.p99_ns(), usage.lengths.longest_ns]
                    .map(Cell::Duration),
            );
            cells.extend(
                [if contended { "contention" } else { "idle" }, name.kind.name(), &name.lock, &name.process]
                    .map(Cell::from),
            );
            cells.extend(
                [usage.instances as i64, usage.threads as i64, usage.timeouts.round() as i64]
                    .map(Cell::Count),
            );
            cells.extend([
                Cell::Text(spot.function),
                spot.source.as_str().into(),
                Cell::top_stacks(&usage.stacks),
            ]);
            cells
        };
        let figures = [
            ("wait_ns", "Waited"),
            ("spin_ns", "On CPU"),
            ("count", "Count"),
            ("mean_ns", "Mean"),
            ("p99_ns", "p99"),
            ("longest_ns", "Longest"),
        ];
        let columns = [
            Column::all(&figures),
            Column::all(&[("class", "Class"), ("kind", "Kind"), ("lock", "Lock")]),
            ["process", "instances", "threads", "timeouts", "function", "source"]
                .map(Column::hidden)
                .to_vec(),
            vec![Column::shown("stacks", "")],
        ];
        let title = format!("Contention: {}. Idle waits: {}", total(true), total(false));
        Table { title, columns: columns.concat(), rows: ranked.iter().map(row).collect(), ..Table::default() }
    }

    pub fn holders_table(&self) -> Table {
        let mut rows = Vec::new();
        for (name, usage, _) in self.ranked() {
            let blamed_ns = usage.blamed_ns();
            rows.extend(usage.holders().into_iter().map(|(holder, time_ns)| {
                let spot = holder.places.top().map_or_default(|(spot, _)| spot.clone());
                let thread = holder.threads.top().map_or("", |(name, _)| name);
                let names = [
                    &name.lock,
                    &*spot.function,
                    &spot.source,
                    thread,
                    &spot.module,
                    name.kind.name(),
                    &name.process,
                ]
                .map(Cell::from);
                (
                    time_ns,
                    [
                        &[Cell::Duration(time_ns), Cell::Share(time_ns, blamed_ns)][..],
                        &names,
                        &[Cell::top_stacks(&holder.stacks)],
                    ]
                    .concat(),
                )
            }));
        }
        rows.sort_by_key(|&(time_ns, _)| Reverse(time_ns));
        let shown = [
            ("wait_ns", "Caused"),
            ("percent", "% of lock"),
            ("lock", "Lock"),
            ("function", "Holder"),
            ("source", "Released at"),
            ("thread", "Thread"),
        ];
        let columns = [
            Column::all(&shown),
            ["module", "kind", "process"].map(Column::hidden).to_vec(),
            vec![Column::shown("stacks", "")],
        ];
        let title = format!(
            "Waiting that holders caused: {}",
            duration(rows.iter().map(|(time_ns, _)| time_ns).sum())
        );
        Table {
            title,
            columns: columns.concat(),
            rows: rows.into_iter().map(|(_, row)| row).collect(),
            ..Table::default()
        }
    }
}
