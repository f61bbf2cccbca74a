//! The `threads` view: the ledger, added up.

use std::cmp::Reverse;

use anyhow::Result;
use profiler_common::state::STATES;
use rustc_hash::FxHashMap;

use super::category::ByCategory;
use super::efforts::Efforts;
use super::grouping::{Grouping, Key};
use super::source::{Source, Weight};
use super::units::{duration, share};
use super::{Category, Cell, Column, Fold, Table};
use crate::model::{Effort, State, Wait};

/// Time and counts, by state; how much of the time on futexes was for locks, by the sampled waits; and how
/// the samples divide.
#[derive(Clone, Copy, Default)]
pub struct StateTimes([Weight; STATES], i64, Efforts);

impl StateTimes {
    pub fn add(&mut self, state: State, weight: Weight) {
        self.0[state as usize] += weight;
    }

    pub fn add_wait(&mut self, wait: &Wait, weight: Weight) {
        if wait.reason == State::Futex && Category::of_wait(wait) == Category::Lock {
            self.1 += weight.time_ns;
        }
    }

    pub fn add_sample(&mut self, effort: Effort, time_ns: i64) {
        self.2.add(effort, time_ns);
    }

    pub fn efforts(&self) -> Efforts {
        self.2.scaled_to(self.time_ns(State::Running))
    }

    pub fn by_category(&self) -> ByCategory<i64> {
        let (mut times_ns, lock_ns) = (ByCategory::default(), self.1.min(self.time_ns(State::Futex)));
        State::ALL
            .iter()
            .for_each(|&state| times_ns[Category::of_state(state) as usize] += self.time_ns(state));
        times_ns[Category::Spin as usize] = self.efforts().get(Effort::Spin);
        times_ns[Category::Running as usize] -= times_ns[Category::Spin as usize];
        times_ns[Category::Idle as usize] -= lock_ns;
        times_ns[Category::Lock as usize] += lock_ns;
        times_ns
    }

    pub fn time_ns(&self, state: State) -> i64 {
        self.0[state as usize].time_ns
    }

    pub fn count(&self, state: State) -> i64 {
        self.0[state as usize].count.round() as i64
    }

    pub fn total_ns(&self) -> i64 {
        self.0.iter().map(|weight| weight.time_ns).sum()
    }

    pub fn blocked_ns(&self) -> i64 {
        self.total_ns() - self.time_ns(State::Running) - self.time_ns(State::Runnable)
    }

    /// The states that had any time, longest first.
    pub fn ranked(&self) -> Vec<(State, i64)> {
        let mut states: Vec<_> =
            State::ALL.iter().map(|&state| (state, self.time_ns(state))).filter(|(_, ns)| *ns > 0).collect();
        states.sort_by_key(|&(_, time_ns)| Reverse(time_ns));
        states
    }
}

pub struct Threads {
    grouping: Grouping,
    /// Each owner's times, and its threads' lifetimes.
    owners: FxHashMap<Key, (StateTimes, i64)>,
}

impl Threads {
    pub fn new(grouping: Grouping) -> Self {
        Self { grouping, owners: FxHashMap::default() }
    }

    pub fn finish(self) -> Table {
        let reasons = || State::ALL.iter().copied().filter(|state| state.is_blocked());
        let mut owners: Vec<_> = self.owners.iter().collect();
        owners.sort_by_key(|&(&key, (times, _))| {
            (Reverse(times.time_ns(State::Running)), self.grouping.cells(key))
        });
        let row = |&(&key, (times, lifetime_ns)): &(&Key, &(StateTimes, i64))| {
            let (running_ns, runnable_ns) = (times.time_ns(State::Running), times.time_ns(State::Runnable));
            let longest = times.ranked().into_iter().find(|(state, _)| state.is_blocked());
            let longest = longest
                .map(|(state, time_ns)| format!("{} {}", state.name(), share(time_ns, times.blocked_ns())));
            let mut cells = vec![Cell::Duration(running_ns)];
            cells.extend(times.efforts().cells());
            cells.extend([runnable_ns, times.blocked_ns(), *lifetime_ns].map(Cell::Duration));
            cells.push(Cell::Count(times.count(State::Running)));
            cells.extend_from_slice(self.grouping.cells(key));
            cells.push(longest.unwrap_or_default().as_str().into());
            cells.extend(reasons().map(|reason| Cell::Duration(times.time_ns(reason))));
            cells.push(Cell::Division(times.by_category().into()));
            cells
        };
        let shown = [
            ("running_ns", "Running"),
            ("runnable_ns", "Runnable"),
            ("blocked_ns", "Blocked"),
            ("lifetime_ns", "Lifetime"),
            ("switches", "Switches"),
        ];
        let (mut columns, mut all) = (Column::all(&shown), Efforts::default());
        owners.iter().for_each(|(_, (times, _))| all.merge(times.efforts()));
        columns.splice(1..1, all.columns());
        columns.extend(self.grouping.owner_columns());
        columns.push(Column::shown("blocked_on", "Blocked on"));
        columns.extend(reasons().map(|reason| Column::hidden(&state_key(reason))));
        columns.push(Column::hidden(""));
        let title =
            format!("Thread time: {}", duration(owners.iter().map(|(_, (times, _))| times.total_ns()).sum()));
        Table { title, columns, rows: owners.iter().map(row).collect(), ..Table::default() }
    }
}

/// `page_fault_ns`.
pub fn state_key(state: State) -> String {
    format!("{}_ns", state.name().replace('-', "_"))
}

impl Fold for Threads {
    fn add(&mut self, source: &Source) -> Result<()> {
        self.grouping.begin(source);
        source.states(|thread, state, weight| {
            self.owners.entry(self.grouping.owner(source, thread, 0)).or_default().0.add(state, weight);
        })?;
        source.waits(|wait, thread, weight| {
            self.owners
                .entry(self.grouping.owner(source, thread, 0))
                .and_modify(|(times, _)| times.add_wait(wait, weight));
        })?;
        if source.has_spin() {
            source.samples(|sample, thread| {
                let effort = source.stack(sample.stack_id).effort;
                self.owners
                    .entry(self.grouping.owner(source, thread, 0))
                    .and_modify(|(times, _)| times.add_sample(effort, sample.weight_ns));
            })?;
        }
        for thread in source.threads.iter().filter(|thread| source.thread(thread.thread_id).is_some()) {
            if let Some((_, lifetime_ns)) = self.owners.get_mut(&self.grouping.owner(source, thread, 0)) {
                *lifetime_ns += source.within_range(thread.start_ns..thread.end_ns);
            }
        }
        Ok(())
    }
}
