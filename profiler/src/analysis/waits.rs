//! The `waits` view: time off the CPU, by reason and by stack or some other grouping.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::grouping::{Grouping, Key};
use super::library::{functions, is_scheduler, source_line};
use super::site::{Site, Spot};
use super::source::{Source, Weight};
use super::{Category, Cell, Column, Fold, Page, Table, units};
use crate::model::{Frame, StackId, State, Thread, Wait};

#[derive(Clone, Copy, Default)]
struct Waited {
    weight: Weight,
    longest_ns: i64,
}

impl Waited {
    fn add(&mut self, other: Self) {
        self.weight += other.weight;
        self.longest_ns = self.longest_ns.max(other.longest_ns);
    }
}

pub struct Waits {
    grouping: Grouping,
    /// By reason, owner and code.
    groups: FxHashMap<(State, Key, Key), Waited>,
    /// A row for each wait that had not ended, with whether it is idle and its length.
    open: Vec<(bool, Reverse<i64>, Vec<Cell>)>,
}

impl Waits {
    pub fn new(grouping: Grouping) -> Self {
        Self { grouping, groups: FxHashMap::default(), open: Vec::new() }
    }

    fn is_by_stack(&self) -> bool {
        self.grouping.code.is_none() && !self.grouping.has_owner()
    }

    fn code(&mut self, source: &Source, stack: StackId) -> Key {
        let unknown = Frame::default();
        let own = Site::of(source, stack).map_or(&unknown, |site| site.function);
        if !self.is_by_stack() {
            return self.grouping.code_of(own);
        }
        let line = source_line(own).unwrap_or_default();
        self.grouping.key(vec![
            Cell::Text(own.function.clone()),
            Cell::Text(own.module.clone()),
            line.as_str().into(),
            Cell::Stack(functions(source, stack, is_scheduler)),
        ])
    }

    fn add_open(&mut self, source: &Source, wait: &Wait, thread: &Thread) {
        let spot = Site::of(source, wait.stack_id).map_or_default(|site| Spot::of(site.innermost));
        let (category, object) = (Category::of_wait(wait), wait.subject());
        let reason =
            if wait.lock_kind.name().is_empty() { wait.reason.name() } else { wait.lock_kind.name() };
        let names =
            [&*thread.name, reason, object, &spot.function, &spot.source, &spot.module].map(Cell::from);
        let figures =
            [Cell::Duration(wait.duration_ns), Cell::Category(category), Cell::Number(thread.tid.into())];
        self.open.push((
            category == Category::Idle,
            Reverse(wait.duration_ns),
            [&figures[..], &names].concat(),
        ));
    }

    pub fn finish(mut self) -> Page {
        self.open.sort_unstable();
        let columns = "wait_ns=So_far category tid=TID name=Thread reason=Reason object=On function=Function source=Source module";
        let open =
            Table::new("Still waiting", Column::parse(columns), self.open.drain(..).map(|(.., row)| row));
        let (grouping, all_ns) =
            (&self.grouping, self.groups.values().map(|waited| waited.weight.time_ns).sum());
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|&(&(reason, owner, code), waited)| {
            (Reverse(waited.weight.time_ns), reason, grouping.cells(code), grouping.cells(owner))
        });
        let row =
            |(&(reason, owner, code), &Waited { weight, longest_ns }): (&(State, Key, Key), &Waited)| {
                let count = Cell::Count(weight.count.round() as i64);
                let figures = [
                    Cell::Duration(weight.time_ns),
                    Cell::Share(weight.time_ns, all_ns),
                    count,
                    Cell::Duration(longest_ns),
                    reason.name().into(),
                ];
                [&figures, grouping.cells(owner), grouping.cells(code)].concat()
            };
        let mut columns = Column::all(&[
            ("wait_ns", "Waited"),
            ("percent", "%"),
            ("count", "Count"),
            ("longest_ns", "Longest"),
            ("reason", "Reason"),
        ]);
        columns.extend([grouping.owner_columns(), grouping.code_columns()].concat());
        if self.is_by_stack() {
            columns.extend(Column::all(&[
                ("function", "Function"),
                ("module", "Module"),
                ("source", "Source"),
                ("stack", ""),
            ]));
        }
        let title = format!("Time off the CPU: {}, estimated from sampled waits", units::duration(all_ns));
        Page {
            sections: vec![("open", open)],
            ..Table::new(&title, columns, groups.into_iter().map(row)).into()
        }
    }
}

impl Fold for Waits {
    fn add(&mut self, source: &Source) -> Result<()> {
        self.grouping.begin(source);
        let mut by_stack = FxHashMap::<_, Waited>::default();
        source.waits(|wait, thread, weight| {
            if wait.is_open() && thread.alive && wait.reason != State::Idle {
                self.add_open(source, wait, thread);
            }
            let owner = self.grouping.owner(source, thread, wait.cpu);
            let longest_ns = source.within_range(wait.time_ns..wait.time_ns + wait.duration_ns);
            by_stack
                .entry((wait.reason, owner, wait.stack_id))
                .or_default()
                .add(Waited { weight, longest_ns });
        })?;
        for ((reason, owner, stack), waited) in by_stack {
            let code = self.code(source, stack);
            self.groups.entry((reason, owner, code)).or_default().add(waited);
        }
        Ok(())
    }
}
