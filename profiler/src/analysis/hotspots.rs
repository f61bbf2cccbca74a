//! The `hotspots` view: CPU time in each group by itself, and with what it calls.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::efforts::Efforts;
use super::grouping::{Grouping, Key};
use super::source::Source;
use super::{Cell, Column, Fold, Table, units};

#[derive(Default)]
struct Times {
    self_ns: i64,
    total_ns: i64,
    /// Of its own time.
    efforts: Efforts,
    /// The last stack that added to the total: a recursive function counts once.
    counted_for: usize,
}

pub struct Hotspots {
    grouping: Grouping,
    times: FxHashMap<(Key, Key), Times>,
    stacks: usize,
    all_ns: i64,
    efforts: Efforts,
}

impl Hotspots {
    pub fn new(grouping: Grouping) -> Self {
        Self { grouping, times: FxHashMap::default(), stacks: 0, all_ns: 0, efforts: Efforts::default() }
    }

    pub fn finish(self) -> Table {
        let (grouping, all_ns) = (&self.grouping, self.all_ns);
        let mut groups: Vec<_> = self.times.into_iter().collect();
        groups.sort_by_key(|&((owner, code), ref times)| {
            (Reverse((times.self_ns, times.total_ns)), grouping.cells(code), grouping.cells(owner))
        });
        let row = |((owner, code), Times { self_ns, total_ns, efforts, .. })| {
            let figures = [
                Cell::Duration(self_ns),
                Cell::Share(self_ns, all_ns),
                Cell::Duration(total_ns),
                Cell::Share(total_ns, all_ns),
            ];
            [&figures, &efforts.cells()[..], grouping.cells(owner), grouping.cells(code)].concat()
        };
        Table {
            title: cpu_title(all_ns),
            columns: [
                time_columns().to_vec(),
                self.efforts.columns(),
                grouping.owner_columns(),
                grouping.code_columns(),
            ]
            .concat(),
            rows: groups.into_iter().map(row).collect(),
            ..Table::default()
        }
    }
}

pub fn cpu_title(all_ns: i64) -> String {
    format!("CPU time: {}, estimated from samples", units::duration(all_ns))
}

/// Self, and then total.
pub fn time_columns() -> [Column; 4] {
    [("self_ns", "Self"), ("self_percent", "%"), ("total_ns", "Total"), ("total_percent", "%")]
        .map(|(key, heading)| Column::shown(key, heading))
}

impl Fold for Hotspots {
    fn add(&mut self, source: &Source) -> Result<()> {
        // Under --module, only that module's code is listed.
        let listed: Vec<bool> = source
            .frames
            .iter()
            .map(|frame| self.grouping.code.is_none() || source.filter.keeps_module(frame))
            .collect();
        for ((owner, stack), time_ns) in self.grouping.cpu_time(source)? {
            self.stacks += 1;
            self.all_ns += time_ns;
            let effort = source.stack(stack).effort;
            self.efforts.add(effort, time_ns);
            for (depth, &frame) in
                source.stack(stack).frame_ids.iter().enumerate().filter(|(_, frame)| listed[frame.index()])
            {
                let times = self.times.entry((owner, self.grouping.code(source, frame))).or_default();
                if depth == 0 {
                    times.self_ns += time_ns;
                    times.efforts.add(effort, time_ns);
                }
                if std::mem::replace(&mut times.counted_for, self.stacks) != self.stacks {
                    times.total_ns += time_ns;
                }
            }
        }
        Ok(())
    }
}
