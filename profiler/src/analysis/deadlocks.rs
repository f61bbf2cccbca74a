//! Cycles of threads that each wait, with no timeout, for something that the next one owns.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::site::{Site, Spot};
use super::source::Source;
use super::{Cell, Column, Table};
use crate::model::{LockKind, Thread, ThreadId, Wait};

/// Owners are not all read at one instant, so the waits must have overlapped for at least this long.
const MIN_OVERLAP_NS: i64 = 20_000_000;

pub struct Link {
    pub thread: Thread,
    pub owner: Thread,
    pub lock: String,
    pub kind: LockKind,
    pub spot: Spot,
}

pub struct Deadlock {
    pub links: Vec<Link>,
    /// When the last of the threads began to wait, and for how long they all did.
    pub since_ns: i64,
    pub duration_ns: i64,
}

impl Link {
    /// `first (12) waits in transfer (bank.c:9) for mutex lock_b, owned by second (13)`.
    pub fn sentence(&self) -> String {
        format!(
            "{} waits in {} for {}",
            label(&self.thread),
            self.spot,
            awaited(self.kind, &self.lock, Some(&self.owner))
        )
    }
}

/// `worker (4242)`.
pub fn label(thread: &Thread) -> String {
    let rank = if thread.rank < 0 { String::new() } else { format!("rank {}: ", thread.rank) };
    format!("{rank}{} ({})", thread.name, thread.tid)
}

pub fn awaited(kind: LockKind, lock: &str, owner: Option<&Thread>) -> String {
    match (kind, owner.map(label)) {
        (LockKind::Join, owner) => format!("{} to end", owner.unwrap_or("a thread".to_owned())),
        (LockKind::Gil, _) => "the GIL".to_owned(),
        (_, Some(owner)) => format!("{} {lock}, owned by {owner}", kind.name()),
        (_, None) => format!("{} {lock}", kind.name()),
    }
}

/// A cycle is reported if any of its waits passes the filter.
pub fn find(source: &Source) -> Result<Vec<Deadlock>> {
    let mut owned = FxHashMap::<ThreadId, Vec<Wait>>::default();
    source.all_waits(|wait| {
        if wait.owner_thread_id != ThreadId::NONE && wait.duration_ns >= MIN_OVERLAP_NS {
            owned.entry(wait.thread_id).or_default().push(wait.clone());
        }
    })?;
    let mut starts: Vec<&Wait> = owned.values().flatten().collect();
    starts.sort_by_key(|wait| (wait.thread_id, wait.time_ns));
    let mut deadlocks: Vec<(Vec<ThreadId>, Deadlock)> = Vec::new();
    for start in starts {
        let (mut cycle, mut overlap) = (vec![start], start.time_ns..start.time_ns + start.duration_ns);
        // A cycle is followed only from its lowest thread.
        while let Some(owner) =
            cycle.last().map(|wait| wait.owner_thread_id).filter(|&owner| owner > start.thread_id)
            && cycle.iter().all(|wait| wait.thread_id != owner)
            && let Some((next, common)) = owned.get(&owner).into_iter().flatten().find_map(|wait| {
                let common =
                    overlap.start.max(wait.time_ns)..overlap.end.min(wait.time_ns + wait.duration_ns);
                (common.end - common.start >= MIN_OVERLAP_NS).then_some((wait, common))
            })
        {
            cycle.push(next);
            overlap = common;
        }
        let is_closed = cycle.last().is_some_and(|wait| wait.owner_thread_id == start.thread_id);
        let is_wanted = cycle.iter().any(|wait| source.keeps(wait.thread_id, wait.stack_id).is_some());
        let (members, duration_ns) =
            (cycle.iter().map(|wait| wait.thread_id).collect(), source.within_range(overlap.clone()));
        if !is_closed || !is_wanted || duration_ns == 0 {
            continue;
        }
        // A signal handler cuts a wait in two, and ends no deadlock.
        match deadlocks.last_mut().filter(|(last, _)| *last == members) {
            Some((_, deadlock)) => deadlock.duration_ns += duration_ns,
            None => {
                let links = cycle.iter().filter_map(|wait| link(source, wait)).collect();
                deadlocks.push((members, Deadlock { links, since_ns: overlap.start, duration_ns }));
            }
        }
    }
    Ok(deadlocks.into_iter().map(|(_, deadlock)| deadlock).collect())
}

fn link(source: &Source, wait: &Wait) -> Option<Link> {
    let (thread, owner) =
        (source.any_thread(wait.thread_id)?.clone(), source.any_thread(wait.owner_thread_id)?.clone());
    Some(Link {
        thread,
        owner,
        lock: wait.object.to_string(),
        kind: wait.lock_kind,
        spot: Spot::of(Site::of(source, wait.stack_id)?.innermost),
    })
}

/// A row for each link of each cycle.
pub fn table(deadlocks: &[Deadlock]) -> Table {
    let row = |cycle: usize, Link { thread, owner, lock, kind, spot }: &Link| {
        let ids = [cycle as i64, thread.tid.into(), owner.tid.into()].map(Cell::Number);
        let names =
            [&*thread.name, &spot.function, &spot.source, kind.name(), lock, &owner.name].map(Cell::from);
        [&ids[..2], &names, &ids[2..]].concat()
    };
    let columns = [
        ("cycle", "Cycle"),
        ("tid", "TID"),
        ("thread", "Thread"),
        ("function", "Waits in"),
        ("source", "Source"),
        ("kind", "For"),
        ("lock", "Lock"),
        ("owner", "Owner"),
        ("owner_tid", "TID"),
    ];
    let rows = deadlocks
        .iter()
        .zip(1..)
        .flat_map(|(deadlock, cycle)| deadlock.links.iter().map(move |link| row(cycle, link)));
    Table {
        title: "Deadlocks".to_owned(),
        columns: Column::all(&columns),
        rows: rows.collect(),
        ..Table::default()
    }
}
