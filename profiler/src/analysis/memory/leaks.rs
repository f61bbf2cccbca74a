//! The `leaks` view: what was allocated in the time range and is still there at its end, or was as its process exited.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::makers::Maker;
use super::{NEEDS_HEAP, allocations, ends, number};
use crate::analysis::heat::Steps;
use crate::analysis::source::Source;
use crate::analysis::units::bytes;
use crate::analysis::{Cell, Column, Fold, Page, Table};
use crate::model::{ProcessId, StackId, Text, Thread};

/// The time from a process's first allocation to its end has this many steps. What is left over from enough of them is growth.
const STEPS: usize = 16;
const GROWING_STEPS: usize = 5;

#[derive(Default)]
pub struct Leak {
    pub bytes: i64,
    count: f64,
    /// By when they were allocated.
    steps: [i64; STEPS],
}

impl Leak {
    /// What is left of a mapping counts as one.
    pub fn blocks(&self) -> u64 {
        self.count.round().max(1.0) as u64
    }

    pub fn is_growth(&self) -> bool {
        self.steps.iter().filter(|&&bytes| bytes > 0).count() >= GROWING_STEPS
    }
}

#[derive(Default)]
pub struct Leaks {
    /// By maker, process, and whether it is a mapping.
    leaks: FxHashMap<(Maker, Text, bool), Leak>,
    /// What the system's libraries keep for themselves.
    kept_bytes: i64,
    pub has_heap: bool,
    is_estimate: bool,
}

impl Fold for Leaks {
    fn add(&mut self, source: &Source) -> Result<()> {
        let extras = &source.stored.run.settings.extras;
        (self.has_heap, self.is_estimate) =
            (self.has_heap || extras.heap, self.is_estimate || !extras.every_allocation);
        // An exec frees everything.
        let mut firsts = FxHashMap::default();
        for thread in source.threads.iter().filter(|thread| thread.tid == thread.pid) {
            let newest = firsts.entry((thread.pid, thread.start_ns)).or_insert(thread.process_id);
            *newest = thread.process_id.max(*newest);
        }
        let is_replaced = |thread: &&Thread| {
            !thread.alive
                && firsts.get(&(thread.pid, thread.end_ns)).is_some_and(|&next| next > thread.process_id)
        };
        let replaced =
            FxHashSet::from_iter(source.threads.iter().filter(is_replaced).map(|thread| thread.process_id));
        let (Range { start: first_ns, end: last_ns }, ends) = (source.span(), ends(source));
        let mut spans = FxHashMap::<ProcessId, Range<i64>>::default();
        allocations(source, |row, process| {
            if row.allocated_ns >= first_ns && !replaced.contains(&process) {
                let end_ns = ends.get(&process).map_or(last_ns, |&end_ns| end_ns.min(last_ns));
                let span = spans.entry(process).or_insert(row.allocated_ns..end_ns);
                *span = span.start.min(row.allocated_ns)..span.end.max(row.allocated_ns + 1);
            }
        })?;
        let mut stacks = FxHashMap::<(ProcessId, StackId, bool), Leak>::default();
        allocations(source, |row, process| {
            let Some(span) = spans.get(&process).filter(|_| row.allocated_ns >= first_ns) else { return };
            let step = Steps { span: span.clone(), count: STEPS }
                .covered(&(row.allocated_ns..row.allocated_ns))
                .start;
            let leak = stacks.entry((process, row.stack_id, row.mapped)).or_default();
            (leak.bytes, leak.count) = (leak.bytes + row.weight_bytes, leak.count + number(row));
            leak.steps[step.min(STEPS - 1)] += row.weight_bytes;
        })?;
        let names =
            FxHashMap::from_iter(source.threads.iter().map(|thread| (thread.process_id, &thread.process)));
        for ((process, stack, is_mapped), more) in stacks.into_iter().filter(|(_, leak)| leak.bytes > 0) {
            let maker = Maker::of(source, stack);
            if maker.is_kept && !more.is_growth() {
                self.kept_bytes += more.bytes;
                continue;
            }
            let leak = self.leaks.entry((maker, names[&process].clone(), is_mapped)).or_default();
            (leak.bytes, leak.count) = (leak.bytes + more.bytes, leak.count + more.count);
            leak.steps.iter_mut().zip(more.steps).for_each(|(own, more)| *own += more);
        }
        Ok(())
    }
}

impl Leaks {
    /// Largest first.
    pub fn ranked(&self) -> Vec<(&(Maker, Text, bool), &Leak)> {
        let mut leaks = Vec::from_iter(&self.leaks);
        leaks.sort_by_key(|&(key, leak)| (Reverse(leak.bytes), key));
        leaks
    }

    fn total(&self, is_counted: impl Fn(bool, &Leak) -> bool) -> i64 {
        self.leaks
            .iter()
            .filter(|((.., is_mapped), leak)| is_counted(*is_mapped, leak))
            .map(|(_, leak)| leak.bytes)
            .sum()
    }

    pub fn sentence(&self) -> String {
        match (self.total(|_, _| true), self.total(|_, leak| leak.is_growth())) {
            _ if !self.has_heap => NEEDS_HEAP.to_owned(),
            (0, _) => "No leak was found.".to_owned(),
            (all, 0) => format!("{} is still allocated, all of it from set-up.", bytes(all)),
            (all, growth) => {
                format!("{} is still allocated, of which {} is growth.", bytes(all), bytes(growth))
            }
        }
    }

    pub fn page(self) -> Page {
        let all = self.total(|_, _| true);
        let row = |((maker, process, is_mapped), leak): (&(Maker, Text, bool), &Leak)| {
            let (Maker { spot, callee, stack, .. }, kind) =
                (maker, if leak.is_growth() { "growth" } else { "set-up" });
            let names = [
                kind,
                &spot.function,
                &spot.source,
                callee,
                &spot.module,
                process,
                if *is_mapped { "mapping" } else { "heap" },
            ];
            let figures =
                [Cell::Bytes(leak.bytes), Cell::Share(leak.bytes, all), Cell::Count(leak.blocks() as i64)];
            [&figures[..], &names.map(Cell::from), &[Cell::Stack(stack.clone())]].concat()
        };
        let columns = "bytes=Bytes percent=% allocations=Blocks kind=Kind function=Function source=Source callee=Through module process=Process memory stack";
        let title =
            if self.is_estimate { "Still allocated, estimated from samples" } else { "Still allocated" };
        let kept = (self.kept_bytes > 0).then(|| {
            format!("Left out: {} that the system's libraries keep for themselves.", bytes(self.kept_bytes))
        });
        let facts = [
            ("bytes", all),
            ("heap_bytes", self.total(|is_mapped, _| !is_mapped)),
            ("library_bytes", self.kept_bytes),
        ];
        Page {
            facts: facts
                .into_iter()
                .filter(|_| self.has_heap)
                .map(|(key, amount)| (key.to_owned(), Cell::Bytes(amount)))
                .collect(),
            sentences: [self.sentence()].into_iter().chain(kept).collect(),
            ..Table::new(title, Column::parse(columns), self.ranked().into_iter().map(row)).into()
        }
    }
}
