//! The `wait-graph` view: who waits for whom, and the root causes at the ends of those chains.
//!
//! Each wait is looked at in a few instants. If its waker was then waiting too, the blame moves on to that
//! one's waker, and so on, until it reaches a thread that was running, a CPU's queue, or the world outside.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::deadlocks::{self, Deadlock, label};
use super::site::{Site, Spot};
use super::source::{Source, stretched};
use super::tally::Tally;
use super::units::duration;
use super::{Cell, Column, Fold, Page, Table};
use crate::model::{
    FileKind, FrameId, LockKind, Sample, StackId, State, Text, Thread, ThreadId, Wait, Waker,
};

/// A wait is looked at once in this long, but not more often than [`MAX_INSTANTS`].
const INSTANT_NS: i64 = 2_000_000;
const MAX_INSTANTS: i64 = 256;
const MAX_CHAIN: usize = 32;
/// A root cause's samples count as far as it was waited for in the same 2^24 ns.
const BIN_SHIFT: u32 = 24;
const WAITERS_SHOWN: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Cause {
    Thread(ThreadId),
    Cpu,
    Other(Waker),
}

/// Why a wait matters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Class {
    /// For a lock that has a holder, or for one of the kernel's. The summary has another finding for those.
    Lock,
    Work,
    /// Parked, or waiting for something to end.
    Idle,
}

struct Stay {
    span: Range<i64>,
    cause: Cause,
}

/// A thread by name, so that results merge; or something that is not one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node {
    pub label: String,
    pub kind: &'static str,
    process: Text,
    pid: i32,
    tid: i32,
}

#[derive(Default)]
pub struct Root {
    /// Waiting that ends here, and the part of that which was not for locks.
    pub wait_ns: i64,
    pub work_ns: i64,
    idle_ns: i64,
    pub waiters: Tally<String>,
    /// Its CPU time while it was waited for.
    pub functions: Tally<Spot>,
}

#[derive(Default)]
pub struct WaitGraph {
    roots: FxHashMap<Node, Root>,
    edges: Tally<(bool, Node, Node, State)>,
    pub deadlocks: Vec<Deadlock>,
}

fn cause(wait: &Wait) -> Cause {
    match (wait.reason, wait.waker) {
        (State::Runnable, _) => Cause::Cpu,
        (_, Waker::Thread) => Cause::Thread(wait.waker_thread_id),
        _ if wait.owner_thread_id != ThreadId::NONE => Cause::Thread(wait.owner_thread_id),
        // A kernel worker often finishes what the disk's interrupt began.
        (State::Disk | State::Sync, _) if !wait.is_on_remote_file() => Cause::Other(Waker::Disk),
        (State::Sleep, Waker::Unknown) => Cause::Other(Waker::Timer),
        (_, waker) => Cause::Other(waker),
    }
}

fn class(wait: &Wait, thread: &Thread, cause: Cause, nothing_runs: bool) -> Class {
    let is_most_of_its_life = wait.duration_ns * 2 >= thread.end_ns - thread.start_ns;
    let is_woken_to_exit =
        !thread.alive && (thread.end_ns - wait.time_ns - wait.duration_ns) * 10 < wait.duration_ns;
    match (wait.reason, cause) {
        _ if wait.lock_kind.has_holder() => Class::Lock,
        (State::Kernel | State::PageFault, Cause::Thread(_)) => Class::Lock,
        _ if wait.lock_kind == LockKind::Join => Class::Idle,
        _ if is_woken_to_exit && matches!(wait.lock_kind, LockKind::Condition | LockKind::Semaphore) => {
            Class::Idle
        }
        _ if wait.file_kind == FileKind::File => Class::Work,
        (State::Child | State::Signal | State::Idle, _) => Class::Idle,
        (State::Futex | State::Poll, _) if is_most_of_its_life => Class::Idle,
        (_, Cause::Thread(_)) if is_most_of_its_life && is_woken_to_exit && thread.tid != thread.pid => {
            Class::Idle
        }
        (_, Cause::Thread(_) | Cause::Cpu | Cause::Other(Waker::Disk))
        | (State::Kernel | State::PageFault, _) => Class::Work,
        (_, Cause::Other(Waker::Unknown)) => Class::Idle,
        // Tickers and listeners wait on the world all the time, which matters only if nothing else goes on.
        _ if nothing_runs => Class::Work,
        _ => Class::Idle,
    }
}

/// Follows a wait at one instant to its root.
fn follow(stays: &FxHashMap<ThreadId, Vec<Stay>>, waiter: ThreadId, mut cause: Cause, time_ns: i64) -> Cause {
    let mut chain = [waiter; MAX_CHAIN];
    for length in 1..MAX_CHAIN {
        let Cause::Thread(thread) = cause else { break };
        let own = stays.get(&thread).map_or(&[][..], Vec::as_slice);
        let latest = own[..own.partition_point(|stay| stay.span.start <= time_ns)].last();
        chain[length] = thread;
        match latest.filter(|stay| stay.span.contains(&time_ns)).map(|stay| stay.cause) {
            // Sampled waits are stretched, so two threads can seem to wait for each other.
            Some(Cause::Thread(next)) if chain[..=length].contains(&next) => break,
            Some(next) => cause = next,
            None => break,
        }
    }
    cause
}

fn node(source: &Source, cause: Cause) -> Node {
    let other = |kind: &'static str| Node {
        label: kind.to_owned(),
        kind,
        process: Text::default(),
        pid: -1,
        tid: -1,
    };
    match cause {
        Cause::Thread(id) => source.any_thread(id).map_or(other("unknown"), |thread| Node {
            label: label(thread),
            kind: "thread",
            process: thread.process.clone(),
            pid: thread.pid,
            tid: thread.tid,
        }),
        Cause::Cpu => other("run queue"),
        Cause::Other(waker) => other(waker.name()),
    }
}

impl Fold for WaitGraph {
    fn add(&mut self, source: &Source) -> Result<()> {
        let mut stays = FxHashMap::<ThreadId, Vec<Stay>>::default();
        source.all_waits(|wait| {
            stays.entry(wait.thread_id).or_default().push(Stay { span: stretched(wait), cause: cause(wait) })
        })?;
        stays.values_mut().for_each(|stays| stays.sort_by_key(|stay| stay.span.start));
        let (running, window) = (source.running()?, source.span());
        let (mut blame, mut edges, mut bins) = (Tally::default(), Tally::default(), Tally::default());
        source.waits(|wait, thread, weight| {
            let (cause, span) = (
                cause(wait),
                wait.time_ns.max(window.start)..(wait.time_ns + wait.duration_ns).min(window.end),
            );
            let instants = ((span.end - span.start) / INSTANT_NS).clamp(1, MAX_INSTANTS);
            let mut charge = |class: Class, root: Cause, part_ns: i64| {
                blame.add((root, wait.thread_id, class), part_ns);
                edges.add((class == Class::Idle, wait.thread_id, cause, wait.reason), part_ns);
            };
            // With no chain to follow, all that can change is whether anything else was running.
            if instants > 1 && !matches!(cause, Cause::Thread(_)) {
                let idle =
                    (running.idle_within_ns(span.clone()) as f64 / (span.end - span.start) as f64).min(1.0);
                let idle_ns = (weight.time_ns as f64 * idle) as i64;
                let parts = [(true, idle_ns), (false, weight.time_ns - idle_ns)]
                    .into_iter()
                    .filter(|&(_, part_ns)| part_ns > 0);
                return parts.for_each(|(nothing_runs, part_ns)| {
                    charge(class(wait, thread, cause, nothing_runs), cause, part_ns)
                });
            }
            for instant in 0..instants {
                // Off the middle by the golden ratio, so that the instants cannot keep step with the waker.
                let offset = (0.5 + instant as f64 * 0.618_034).fract();
                let time_ns = span.start
                    + ((span.end - span.start) as f64 * (instant as f64 + offset) / instants as f64) as i64;
                let (class, root) = (
                    class(wait, thread, cause, running.at(time_ns) == 0),
                    follow(&stays, wait.thread_id, cause, time_ns),
                );
                let part_ns = weight.time_ns * (instant + 1) / instants - weight.time_ns * instant / instants;
                charge(class, root, part_ns);
                if let (Cause::Thread(root), Class::Lock | Class::Work) = (root, class) {
                    let reach_ns = (span.end - span.start) / instants / 2;
                    ((time_ns - reach_ns) >> BIN_SHIFT..=(time_ns + reach_ns) >> BIN_SHIFT)
                        .for_each(|bin| bins.add((root, bin), 1));
                }
            }
        })?;
        for (&(idle, waiter, cause, reason), time_ns) in edges.iter() {
            self.edges.add((idle, node(source, Cause::Thread(waiter)), node(source, cause), reason), time_ns);
        }
        for (&(cause, waiter, class), time_ns) in blame.iter() {
            let root = self.roots.entry(node(source, cause)).or_default();
            if class == Class::Idle {
                root.idle_ns += time_ns;
            } else {
                root.wait_ns += time_ns;
                root.work_ns += if class == Class::Work { time_ns } else { 0 };
                root.waiters.add(node(source, Cause::Thread(waiter)).label, time_ns);
            }
        }
        self.add_functions(source, &bins)?;
        self.deadlocks.extend(deadlocks::find(source)?);
        Ok(())
    }
}

impl WaitGraph {
    fn add_functions(&mut self, source: &Source, bins: &Tally<(ThreadId, i64)>) -> Result<()> {
        if bins.iter().next().is_none() {
            return Ok(());
        }
        let mut by_stack = Tally::<(ThreadId, StackId)>::default();
        source.all_samples(|sample: &Sample| {
            if bins.get(&(sample.thread_id, sample.time_ns >> BIN_SHIFT)) > 0 {
                by_stack.add((sample.thread_id, sample.stack_id), sample.weight_ns);
            }
        })?;
        let (mut by_thread, mut sites) =
            (FxHashMap::<ThreadId, Tally<FrameId>>::default(), FxHashMap::default());
        for (&(thread, stack), time_ns) in by_stack.iter() {
            let site = *sites
                .entry(stack)
                .or_insert_with(|| Site::of(source, stack).map(|site| site.function.frame_id));
            site.into_iter().for_each(|frame| by_thread.entry(thread).or_default().add(frame, time_ns));
        }
        for (thread, functions) in by_thread {
            let root = self.roots.entry(node(source, Cause::Thread(thread))).or_default();
            functions.iter().for_each(|(&frame, time_ns)| {
                root.functions.add(Spot::function(source.frame(frame)), time_ns)
            });
        }
        Ok(())
    }

    pub fn ranked(&self) -> Vec<(&Node, &Root)> {
        let mut roots: Vec<_> = self.roots.iter().collect();
        roots.sort_by_key(|&(node, root)| (Reverse((root.wait_ns, root.idle_ns)), node));
        roots
    }

    pub fn finish(self) -> Page {
        let all_ns = self.roots.values().map(|root| root.wait_ns).sum();
        let root = |(node, root): (&Node, &Root)| {
            let function = root.functions.top().map_or_default(|(spot, _)| spot.clone());
            let figures = [
                Cell::Duration(root.wait_ns),
                Cell::Share(root.wait_ns, all_ns),
                Cell::Duration(root.idle_ns),
            ];
            let names = [
                &*node.label,
                &function.function,
                &root.waiters_in_words(),
                node.kind,
                &node.process,
                &function.module,
            ]
            .map(Cell::from);
            [&figures[..], &names, &[node.pid, node.tid].map(|id| Cell::Number(id.into()))].concat()
        };
        let shown = [
            ("wait_ns", "Caused"),
            ("percent", "%"),
            ("idle_ns", "Idle"),
            ("cause", "Root cause"),
            ("function", "Hot function"),
            ("waiters", "Waiters"),
        ];
        let table = Table {
            title: format!("Root causes of {} of waiting", duration(all_ns)),
            columns: [
                Column::all(&shown),
                ["kind", "process", "module", "pid", "tid"].map(Column::hidden).to_vec(),
            ]
            .concat(),
            rows: self.ranked().into_iter().map(root).collect(),
            ..Table::default()
        };
        let mut edges = self.edges.ranked();
        edges.sort_by_key(|((idle, ..), _)| *idle);
        let edge = |((idle, waiter, waker, reason), time_ns): (&(bool, Node, Node, State), i64)| {
            let names = [&*waiter.label, &waker.label, reason.name(), if *idle { "idle" } else { "active" }]
                .map(Cell::from);
            [
                &[Cell::Duration(time_ns)][..],
                &names,
                &[waiter.tid, waker.tid].map(|id| Cell::Number(id.into())),
            ]
            .concat()
        };
        let shown = [
            ("wait_ns", "Waited"),
            ("waiter", "Waiter"),
            ("waker", "Waits for"),
            ("reason", "Reason"),
            ("class", "Class"),
        ];
        let edges = Table {
            title: "Who waits for whom".to_owned(),
            columns: [Column::all(&shown), ["waiter_tid", "waker_tid"].map(Column::hidden).to_vec()].concat(),
            rows: edges.into_iter().map(edge).collect(),
            ..Table::default()
        };
        Page {
            table,
            sections: vec![("deadlocks", deadlocks::table(&self.deadlocks)), ("edges", edges)],
            ..Page::default()
        }
    }
}

impl Root {
    pub fn waiters_in_words(&self) -> String {
        let ranked = self.waiters.ranked();
        let names: Vec<&str> = ranked.iter().take(WAITERS_SHOWN).map(|(label, _)| label.as_str()).collect();
        let more = ranked.len() - names.len();
        names.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
    }
}
