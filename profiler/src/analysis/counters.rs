//! The `counters` view: instructions per cycle, misses and the top-down split of each group's own code.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::counted::{Counted, Figures};
use super::grouping::{Grouping, Key};
use super::source::Source;
use super::tally::Tally;
use super::{Cell, Column, Fold, Page, Table};
use crate::model::{StackId, Text, event};

pub struct Counters {
    grouping: Grouping,
    counted: Counted,
    /// By owner and code: CPU time, and each event.
    groups: FxHashMap<(Key, Key), (i64, Tally<Text>)>,
    totals: Tally<Text>,
}

impl Counters {
    pub fn new(grouping: Grouping) -> Self {
        Self { grouping, counted: Counted::default(), groups: FxHashMap::default(), totals: Tally::default() }
    }

    fn group(&mut self, source: &Source, owner: Key, stack: StackId) -> &mut (i64, Tally<Text>) {
        let leaf = source.stack(stack).frame_ids.first();
        self.groups
            .entry((owner, leaf.map_or(Key::EMPTY, |&leaf| self.grouping.code(source, leaf))))
            .or_default()
    }

    pub fn finish(self) -> Page {
        let (grouping, counted) = (&self.grouping, &self.counted);
        let first: Text = counted.others().first().map_or(event::CYCLES.into(), |&name| name.clone());
        let mut groups = Vec::from_iter(&self.groups);
        groups.sort_by_key(|&(&(owner, code), (time_ns, counts))| {
            (Reverse((counts.get(&first), *time_ns)), grouping.cells(code), grouping.cells(owner))
        });
        let (columns, totals): (Vec<Column>, Vec<Cell>) =
            Figures { counted, counts: &self.totals }.cells().into_iter().unzip();
        let row = |(&(owner, code), (time_ns, counts)): (&(Key, Key), &(i64, Tally<Text>))| {
            let figures = Figures { counted, counts }.cells().into_iter().map(|(_, cell)| cell);
            [Cell::Duration(*time_ns)]
                .into_iter()
                .chain(figures)
                .chain([grouping.cells(owner), grouping.cells(code)].concat())
                .collect()
        };
        let facts = columns.iter().map(|column| column.key.clone()).zip(totals).collect();
        let columns =
            [Column::parse("self_ns=CPU_time"), columns, grouping.owner_columns(), grouping.code_columns()]
                .concat();
        Page {
            table: Table::new("Events, estimated from samples", columns, groups.into_iter().map(row)),
            sections: vec![("events", counted.table(&self.totals))],
            facts,
            sentences: counted.sentences(),
        }
    }
}

impl Fold for Counters {
    fn add(&mut self, source: &Source) -> Result<()> {
        for ((owner, stack), time_ns) in self.grouping.cpu_time(source)? {
            self.group(source, owner, stack).0 += time_ns;
        }
        source.counts(|row, thread| {
            let owner = self.grouping.owner(source, thread, row.cpu);
            self.group(source, owner, row.stack_id).1.add(row.event.clone(), row.count);
            self.totals.add(row.event.clone(), row.count);
        })?;
        self.counted.add(source)
    }
}
