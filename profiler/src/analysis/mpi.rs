//! The `mpi` view: each rank's time in MPI and outside it, from the end of `MPI_Init` to the start of `MPI_Finalize`.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::library::is_system;
use super::site::{Site, Spot};
use super::source::Source;
use super::tally::Tally;
use super::units::{count, duration, share};
use super::{Cell, Column, Fold, Page, Table};
use crate::model::{Construct, Stack, Text, ThreadId};

/// An MPI function, and the program's code that called it.
pub type Call = (Text, Spot);

pub struct Rank {
    pub rank: i32,
    pub node: Text,
    pid: i32,
    pub compute_ns: i64,
    pub mpi_ns: i64,
    /// In `MPI_Init` and `MPI_Finalize`.
    pub setup_ns: i64,
    pub calls: Vec<(Call, i64)>,
    /// Its hottest function, and the time there.
    pub function: (Spot, i64),
}

#[derive(Default)]
pub struct Mpi {
    pub ranks: Vec<Rank>,
    pub calls: Tally<Call>,
}

fn call(source: &Source, stack: &Stack) -> Option<Call> {
    let frames: Vec<_> =
        source.frames_of(stack.stack_id).filter(|_| stack.construct == Construct::Mpi).collect();
    let (depth, name) =
        frames.iter().enumerate().rev().find_map(|(depth, frame)| Some((depth, frame.mpi_call()?)))?;
    Some((
        name.into(),
        frames[depth + 1..].iter().find(|frame| !is_system(frame)).map_or_default(|frame| Spot::of(frame)),
    ))
}

impl Fold for Mpi {
    fn add(&mut self, source: &Source) -> Result<()> {
        let calls: Vec<Option<Call>> = source.stacks.iter().map(|stack| call(source, stack)).collect();
        if calls.iter().all(Option::is_none) {
            return Ok(());
        }
        let name = |stack: &Stack| calls[stack.stack_id.index()].as_ref().map(|(name, _)| &**name);
        let (mut spans, mut in_mpi) = (FxHashMap::<ThreadId, Range<i64>>::default(), Tally::default());
        source.all_time(|thread, stack, time, time_ns| {
            let Some(name) = name(stack) else { return };
            in_mpi.add((thread.process_id, thread.thread_id), time_ns);
            let span = spans.entry(thread.thread_id).or_insert(0..i64::MAX);
            match name {
                "MPI_Init" | "MPI_Init_thread" => span.start = span.start.max(time.end),
                "MPI_Finalize" => span.end = span.end.min(time.start),
                _ => {}
            }
        })?;
        // Of a process's threads that call MPI, the one that does so most stands for it.
        let mut chosen = FxHashMap::default();
        in_mpi
            .ranked()
            .into_iter()
            .for_each(|(&(process, thread), _)| _ = chosen.entry(process).or_insert(thread));
        let mut times: FxHashMap<ThreadId, (Tally<_>, i64)> =
            chosen.into_values().map(|thread| (thread, Default::default())).collect();
        source.all_time(|thread, stack, time, time_ns| {
            let Some((stacks, setup_ns)) = times.get_mut(&thread.thread_id) else { return };
            match name(stack) {
                Some("MPI_Init" | "MPI_Init_thread" | "MPI_Finalize") => *setup_ns += time_ns,
                _ if spans[&thread.thread_id].contains(&time.start) => stacks.add(stack.stack_id, time_ns),
                _ => {}
            }
        })?;
        for (thread, (stacks, setup_ns)) in
            times.into_iter().filter_map(|(id, times)| Some((source.thread(id)?, times)))
        {
            let (mut own, mut functions) = (Tally::default(), Tally::default());
            for (&stack, time_ns) in stacks.iter() {
                match &calls[stack.index()] {
                    Some(call) => own.add(call, time_ns),
                    None => functions.add(
                        Site::of(source, stack).map_or_default(|site| Spot::function(site.function)),
                        time_ns,
                    ),
                }
            }
            own.iter().for_each(|(&call, time_ns)| self.calls.add(call.clone(), time_ns));
            self.ranks.push(Rank {
                // A program that was started without a launcher is the only rank.
                rank: thread.rank.max(0),
                node: source.stored.node().into(),
                pid: thread.pid,
                compute_ns: functions.total(),
                mpi_ns: own.total(),
                setup_ns,
                calls: own.ranked().into_iter().map(|(&call, time_ns)| (call.clone(), time_ns)).collect(),
                function: functions.top().map_or_default(|(spot, time_ns)| (spot.clone(), time_ns)),
            });
        }
        Ok(())
    }
}

impl Mpi {
    /// The rank that computes longest.
    pub fn slowest(&self) -> Option<&Rank> {
        self.ranks.iter().max_by_key(|rank| (rank.compute_ns, Reverse(rank.rank)))
    }

    pub fn mean_ns(&self, time_ns: impl Fn(&Rank) -> i64) -> i64 {
        self.ranks.iter().map(time_ns).sum::<i64>() / self.ranks.len().max(1) as i64
    }

    pub fn wall_ns(&self) -> i64 {
        self.mean_ns(|rank| rank.compute_ns + rank.mpi_ns)
    }

    /// What an even division of the computing would save.
    pub fn imbalance_ns(&self) -> i64 {
        self.slowest().map_or(0, |rank| rank.compute_ns) - self.mean_ns(|rank| rank.compute_ns)
    }

    pub fn page(mut self) -> Page {
        self.ranks.sort_by_key(|rank| (Reverse(rank.compute_ns), rank.rank));
        let (all_ns, wall_ns, imbalance_ns) = (self.calls.total(), self.wall_ns(), self.imbalance_ns());
        let row = |rank: &Rank| {
            let call = rank.calls.first().map_or("", |((name, _), _)| name);
            let figures = [
                Cell::Duration(rank.compute_ns),
                Cell::Duration(rank.mpi_ns),
                Cell::Share(rank.mpi_ns, rank.mpi_ns + rank.compute_ns),
            ];
            let who = [
                Cell::Number(rank.rank.into()),
                Cell::Text(rank.node.clone()),
                Cell::Number(rank.pid.into()),
            ];
            [
                who,
                figures,
                [Cell::Duration(rank.setup_ns), call.into(), Cell::Text(rank.function.0.function.clone())],
            ]
            .concat()
        };
        let columns = "rank=Rank node=Node pid=PID compute_ns=Compute mpi_ns=MPI mpi_percent=MPI_% setup_ns=Init_and_end \
            call=Longest_in function=Computes_in";
        let call = |(name, spot): &Call, time_ns: i64, whole_ns: i64| {
            [Cell::Duration(time_ns), Cell::Share(time_ns, whole_ns)]
                .into_iter()
                .chain([&**name, &spot.function, &spot.source, &spot.module].map(Cell::from))
        };
        let call_columns = "mpi_ns=MPI percent=% call=Call function=From source=Source module";
        let calls =
            self.calls.ranked().into_iter().map(|(key, time_ns)| call(key, time_ns, all_ns).collect());
        let rank_calls = self.ranks.iter().flat_map(|rank| {
            rank.calls.iter().map(|(key, time_ns)| {
                call(key, *time_ns, rank.mpi_ns).chain([Cell::Number(rank.rank.into())]).collect()
            })
        });
        let mut facts = vec![
            ("imbalance_ns".to_owned(), Cell::Duration(imbalance_ns)),
            ("mpi_percent".to_owned(), Cell::Share(self.mean_ns(|rank| rank.mpi_ns), wall_ns)),
        ];
        facts.extend(self.slowest().map(|rank| ("slowest_rank".to_owned(), Cell::Number(rank.rank.into()))));
        let sentence = match self.slowest() {
            None => "No thread was seen in an MPI call.".to_owned(),
            Some(_) if self.ranks.len() == 1 => {
                "Only one rank was recorded, so the others cannot be compared.".to_owned()
            }
            Some(_) if imbalance_ns * 50 < wall_ns => {
                "The ranks compute for about as long as each other.".to_owned()
            }
            Some(Rank { rank, node, .. }) => format!(
                "The others wait for rank {rank}, on {node}. An even division of the work would save {}, {} of the time.",
                duration(imbalance_ns),
                share(imbalance_ns, wall_ns)
            ),
        };
        let title = format!(
            "{}, {} of their time in MPI",
            count(self.ranks.len() as u64, "rank"),
            share(self.mean_ns(|rank| rank.mpi_ns), wall_ns)
        );
        Page {
            table: Table::new(&title, Column::parse(columns), self.ranks.iter().map(row)),
            sections: vec![
                ("calls", Table::new("Calls, of all these ranks", Column::parse(call_columns), calls)),
                ("rank_calls", Table::new("", Column::parse(&format!("{call_columns} rank")), rank_calls)),
            ],
            facts,
            sentences: vec![sentence],
        }
    }
}
