//! The `callers` view: where one function's CPU time comes from, and where it goes.

use anyhow::Result;

use super::grouping::{Grouping, Key};
use super::source::Source;
use super::tally::Tally;
use super::units::duration;
use super::{Cell, Column, Fold, Page, Table};
use crate::model::Text;

pub struct Callers {
    grouping: Grouping,
    function: Text,
    total_ns: i64,
    self_ns: i64,
    callers: Tally<Key>,
    callees: Tally<Key>,
}

impl Fold for Callers {
    fn add(&mut self, source: &Source) -> Result<()> {
        let is_subject = source.filter.subjects(source.short_frames());
        for ((_, stack), time_ns) in self.grouping.cpu_time(source)? {
            let frames = &source.stack(stack).frame_ids;
            let places = || (0..frames.len()).filter(|&depth| is_subject[frames[depth].index()]);
            let Some(innermost) = places().next() else { continue };
            let name = &source.frame(frames[innermost]).function;
            if self.function.is_empty() || *name < self.function {
                self.function = name.clone();
            }
            self.total_ns += time_ns;
            self.self_ns += if innermost == 0 { time_ns } else { 0 };
            for (tally, step) in [(&mut self.callers, 1), (&mut self.callees, -1)] {
                let neighbours = places().filter_map(|depth| frames.get(depth.checked_add_signed(step)?));
                let mut keys: Vec<Key> = neighbours.map(|&frame| self.grouping.code(source, frame)).collect();
                // A recursion counts once.
                keys.sort_unstable();
                keys.dedup();
                keys.into_iter().for_each(|key| tally.add(key, time_ns));
            }
        }
        Ok(())
    }
}

impl Callers {
    pub fn new(grouping: Grouping) -> Self {
        let (function, callers, callees) = Default::default();
        Self { grouping, function, total_ns: 0, self_ns: 0, callers, callees }
    }

    fn table(&self, title: &str, tally: &Tally<Key>) -> Table {
        let mut groups: Vec<_> =
            tally.iter().map(|(&key, time_ns)| (time_ns, self.grouping.cells(key))).collect();
        groups.sort_unstable_by_key(|&(time_ns, cells)| (-time_ns, cells));
        let row = |(time_ns, cells)| {
            [&[Cell::Duration(time_ns), Cell::Share(time_ns, self.total_ns)][..], cells].concat()
        };
        let columns = [Column::parse("total_ns=Total percent=%"), self.grouping.code_columns()].concat();
        Table::new(title, columns, groups.into_iter().map(row))
    }

    pub fn finish(self) -> Page {
        let name = if self.function.is_empty() { "nothing" } else { &self.function };
        let facts = [("total_ns", self.total_ns), ("self_ns", self.self_ns)];
        Page {
            table: self.table(&format!("Callers of {name}: {}", duration(self.total_ns)), &self.callers),
            sections: vec![(
                "callees",
                self.table(&format!("Callees, beside {} of its own", duration(self.self_ns)), &self.callees),
            )],
            facts: facts.map(|(key, time_ns)| (key.to_owned(), Cell::Duration(time_ns))).to_vec(),
            ..Page::default()
        }
    }
}
