//! Why the target waited for a CPU: who had it, and whether a quota kept it away.

use anyhow::Result;

use super::readings::Readings;
use super::source::Source;
use super::tally::Tally;
use super::{Cell, Column, Fold, Table};
use crate::model::{State, Text, ThreadId};

/// What an occupant is to the target.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Relation {
    Neighbour,
    Own,
    /// The CPU was idle: it took time to wake, or a quota was in force.
    Nobody,
}

#[derive(Default)]
pub struct Interference {
    /// Time in the run queue, by who had the CPU.
    pub occupants: Tally<(Relation, Text)>,
    /// The part behind the target's own threads, by CPU.
    pub crowded: Tally<i32>,
    pub readings: Readings,
}

impl Fold for Interference {
    fn add(&mut self, source: &Source) -> Result<()> {
        source.waits(|wait, _, weight| {
            let occupant = match (&*wait.occupant, source.any_thread(wait.occupant_thread_id)) {
                _ if wait.reason != State::Runnable || wait.occupant.is_empty() => return,
                // In a recording of a whole node, the neighbours are recorded too.
                (_, Some(thread)) if source.thread(thread.thread_id).is_none() => {
                    (Relation::Neighbour, wait.occupant.clone())
                }
                _ if wait.occupant_thread_id != ThreadId::NONE => (Relation::Own, wait.occupant.clone()),
                ("idle", _) => (Relation::Nobody, wait.occupant.clone()),
                _ => (Relation::Neighbour, wait.occupant.clone()),
            };
            if occupant.0 == Relation::Own {
                self.crowded.add(wait.cpu, weight.time_ns);
            }
            self.occupants.add(occupant, weight.time_ns);
        })?;
        self.readings.add(source)
    }
}

impl Interference {
    pub fn table(&self) -> Table {
        let all_ns = self.occupants.total();
        let row = |((relation, name), time_ns): (&(Relation, Text), i64)| {
            let relation = ["neighbour", "the target", "nobody"][*relation as usize];
            vec![
                Cell::Duration(time_ns),
                Cell::Share(time_ns, all_ns),
                Cell::Text(name.clone()),
                relation.into(),
            ]
        };
        let columns = Column::parse("wait_ns=Waited percent=% occupant=Behind relation=Which_is");
        Table::new(
            "Who had the CPU while the target was runnable",
            columns,
            self.occupants.ranked().into_iter().map(row),
        )
    }
}
