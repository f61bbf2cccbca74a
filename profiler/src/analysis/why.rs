//! What each living thread of a brief recording is doing, with like threads folded together.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::deadlocks::{self, Deadlock, awaited, label};
use super::library::is_scheduler;
use super::site::{Site, Spot};
use super::source::Source;
use super::tally::Tally;
use super::threads::StateTimes;
use super::{Cell, Column, Fold, Page, Table};
use crate::model::{LockKind, StackId, State, Text, Thread, ThreadId, Wait};

/// What a group of threads has in common.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Doing {
    pub process: (i32, Text),
    pub state: State,
    pub syscall: Text,
    pub kind: LockKind,
    pub object: Text,
    owner: ThreadId,
    /// Leaf first. Empty if no stack was taken.
    pub stack: Vec<Spot>,
    pub kernel_frames: usize,
    /// The innermost code of the program's own.
    own: Spot,
}

pub struct Group {
    pub doing: Doing,
    pub threads: Vec<Thread>,
    owner: Option<Thread>,
    in_deadlock: bool,
}

#[derive(Default)]
pub struct Why {
    /// The most suspicious first.
    pub groups: Vec<Group>,
    pub deadlocks: Vec<Deadlock>,
}

impl Fold for Why {
    fn add(&mut self, source: &Source) -> Result<()> {
        let mut times = FxHashMap::<ThreadId, StateTimes>::default();
        source
            .states(|thread, state, weight| times.entry(thread.thread_id).or_default().add(state, weight))?;
        let mut running = FxHashMap::<ThreadId, Tally<StackId>>::default();
        source.samples(|sample, _| {
            running.entry(sample.thread_id).or_default().add(sample.stack_id, sample.weight_ns)
        })?;
        // For each reason, the wait that is still open, or else the weightiest.
        let mut waits = FxHashMap::<(ThreadId, State), Wait>::default();
        source.waits(|wait, _, _| {
            let best = waits.entry((wait.thread_id, wait.reason)).or_insert_with(|| wait.clone());
            let rank = |wait: &Wait| (source.stack(wait.stack_id).complete, wait.is_open(), wait.weight_ns);
            if rank(wait) > rank(best) {
                *best = wait.clone();
            }
        })?;
        self.deadlocks = deadlocks::find(source)?;
        let mut groups = BTreeMap::<Doing, Vec<Thread>>::new();
        for thread in source.threads.iter().filter(|thread| thread.alive) {
            let state = times
                .get(&thread.thread_id)
                .and_then(|times| Some(times.ranked().first()?.0))
                .unwrap_or_default();
            let sampled = running.get(&thread.thread_id).and_then(Tally::top).map(|(&stack, _)| stack);
            let wait = waits
                .get(&(thread.thread_id, state))
                .filter(|_| state.is_blocked() || sampled.is_none())
                .cloned()
                .unwrap_or_default();
            let stack = Some(wait.stack_id)
                .filter(|&stack| stack != StackId::NONE)
                .or(sampled.filter(|_| !state.is_blocked()));
            let frames = stack
                .into_iter()
                .flat_map(|stack| source.frames_of(stack))
                .skip_while(|frame| is_scheduler(frame));
            let cut = stack.map(|stack| source.stack(stack)).filter(|stack| !stack.complete);
            let doing = Doing {
                process: (thread.pid, thread.process.clone()),
                state,
                syscall: wait.syscall,
                kind: wait.lock_kind,
                object: wait.object,
                owner: wait.owner_thread_id,
                kernel_frames: frames.clone().take_while(|frame| frame.kernel).count(),
                stack: frames
                    .map(Spot::of)
                    .chain(cut.map(|stack| Spot { function: stack.cut_mark(), ..Spot::default() }))
                    .collect(),
                own: stack
                    .and_then(|stack| Site::of(source, stack))
                    .map_or_default(|site| Spot::of(site.innermost)),
            };
            groups.entry(doing).or_default().push(thread.clone());
        }
        let stuck: Vec<ThreadId> = self
            .deadlocks
            .iter()
            .flat_map(|deadlock| &deadlock.links)
            .map(|link| link.thread.thread_id)
            .collect();
        // Threads that each wait on an object of their own, in the same place, are alike too.
        let mut folded = BTreeMap::<Doing, (Text, Vec<Thread>)>::new();
        for (doing, threads) in groups {
            let object = doing.object.clone();
            let is_anonymous = doing.owner == ThreadId::NONE
                && !doing.kind.has_holder()
                && (object.starts_with("0x") || object.starts_with("fd "));
            let (common, all) = folded
                .entry(if is_anonymous { Doing { object: Text::default(), ..doing } } else { doing })
                .or_insert((object.clone(), Vec::new()));
            if *common != object {
                *common = "(several)".into();
            }
            all.extend(threads);
        }
        for (doing, (object, mut threads)) in folded {
            threads.sort_by_key(|thread| thread.tid);
            let (owner, in_deadlock) = (
                source.any_thread(doing.owner).cloned(),
                threads.iter().any(|thread| stuck.contains(&thread.thread_id)),
            );
            self.groups.push(Group { doing: Doing { object, ..doing }, threads, owner, in_deadlock });
        }
        let owners: Vec<ThreadId> = self
            .groups
            .iter()
            .filter(|group| group.doing.kind.has_holder())
            .map(|group| group.doing.owner)
            .collect();
        self.groups.sort_by_key(|Group { doing, threads, in_deadlock, .. }| {
            let is_owner = threads.iter().any(|thread| owners.contains(&thread.thread_id));
            Reverse((
                *in_deadlock,
                doing.kind.has_holder(),
                is_owner,
                !doing.state.is_blocked(),
                Reverse(threads[0].tid),
            ))
        });
        Ok(())
    }
}

impl Group {
    /// `waiting for mutex lock_b, owned by second (13)`.
    pub fn activity(&self) -> String {
        let Doing { state, syscall, kind, object, .. } = &self.doing;
        match state {
            State::Running => "running".to_owned(),
            State::Runnable => "waiting for a CPU".to_owned(),
            State::Stopped => "stopped".to_owned(),
            _ if *kind != LockKind::None => {
                format!("waiting for {}", awaited(*kind, object, self.owner.as_ref()))
            }
            _ if syscall.is_empty() => format!("blocked ({})", state.name()),
            _ if object.is_empty() => format!("blocked in {syscall}"),
            _ => format!("blocked in {syscall} on {object}"),
        }
    }

    pub fn labels(&self) -> Vec<String> {
        self.threads.iter().map(label).collect()
    }
}

impl Why {
    pub fn page(&self) -> Page {
        let row = |group: &Group| {
            let Group { doing, threads, owner, .. } = group;
            let mut names: Vec<Text> = threads.iter().map(|thread| thread.name.clone()).collect();
            names.dedup();
            let owner_name = owner.as_ref().map_or("", |owner| &owner.name);
            let texts = [
                &*doing.process.1,
                doing.state.name(),
                &group.activity(),
                &doing.syscall,
                doing.kind.name(),
                &doing.object,
                owner_name,
            ];
            let mut cells = vec![
                Cell::Count(threads.len() as i64),
                Cell::Numbers(threads.iter().map(|thread| thread.tid.into()).collect()),
                Cell::Stack(names),
            ];
            cells.push(Cell::Number(doing.process.0.into()));
            cells.extend(texts.map(Cell::from));
            cells.extend([
                Cell::Number(owner.as_ref().map_or(-1, |owner| owner.tid.into())),
                Cell::Text(doing.own.function.clone()),
                doing.own.source.as_str().into(),
            ]);
            cells.push(Cell::Stack(doing.stack.iter().map(|spot| spot.function.clone()).collect()));
            cells.push(Cell::Stack(doing.stack.iter().map(|spot| spot.source.as_str().into()).collect()));
            cells
        };
        let keys = "threads tids names pid process state activity syscall kind object owner owner_tid function source stack sources";
        let table = Table {
            columns: keys.split(' ').map(Column::hidden).collect(),
            rows: self.groups.iter().map(row).collect(),
            ..Table::default()
        };
        Page { table, sections: vec![("deadlocks", deadlocks::table(&self.deadlocks))], ..Page::default() }
    }
}
