//! One result, seen through a filter.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::efforts::Efforts;
use super::levels::Levels;
use super::library::is_system;

use super::{Dataset, Filter, Query, StackMode, View};
use crate::model::{
    Activity, Count, Effort, Entry, Frame, FrameId, InPart, LockKind, Sample, Stack, StackId, State, Thread,
    ThreadId, Wait, clip,
};
use crate::store::Stored;

pub struct Source<'a> {
    dataset: &'a Dataset,
    cancelled: &'a AtomicBool,
    pub stored: &'a Stored,
    pub filter: &'a Filter,
    pub threads: &'a [Thread],
    /// These two are in order of id.
    pub stacks: Cow<'a, [Stack]>,
    pub frames: &'a [Frame],
    /// By id: each thread's place in `threads`, and whether it passes the filter.
    places: FxHashMap<ThreadId, (usize, bool)>,
    running: OnceLock<Levels>,
    kept_stacks: Vec<bool>,
    no_inline: bool,
    window: Range<i64>,
}

/// A wait's share of the time range.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub time_ns: i64,
    /// An estimate.
    pub count: f64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.time_ns += other.time_ns;
        self.count += other.count;
    }
}

impl<'a> Source<'a> {
    /// A recording may still be running, so a row whose ids are not known yet is passed over.
    pub fn new(dataset: &'a Dataset, query: &'a Query, cancelled: &'a AtomicBool) -> Self {
        let (Dataset { stored, threads, stacks, frames, .. }, filter) = (dataset, &query.filter);
        let mut stacks = Cow::Borrowed(&stacks[..]);
        let passes_through = |keeps: fn(&Filter, &Frame) -> bool| {
            let kept: Vec<bool> = frames.iter().map(|frame| keeps(filter, frame)).collect();
            move |stack: &Stack| stack.frame_ids.iter().any(|id| kept[id.index()])
        };
        let (module, function) =
            (passes_through(Filter::keeps_module), passes_through(Filter::keeps_function));
        let kept_stacks = stacks.iter().map(|stack| module(stack) && function(stack)).collect();
        if query.no_inline {
            stacks
                .to_mut()
                .iter_mut()
                .for_each(|stack| stack.frame_ids.retain(|id| !frames[id.index()].inlined));
        }
        if query.stack_mode != StackMode::All {
            for stack in stacks.to_mut() {
                let inside =
                    stack.frame_ids.iter().position(|id| !is_system(&frames[id.index()])).unwrap_or(0);
                stack
                    .frame_ids
                    .drain(..inside.saturating_sub((query.stack_mode == StackMode::UserPlusOne).into()));
            }
        }
        let places = threads
            .iter()
            .enumerate()
            .map(|(index, thread)| (thread.thread_id, (index, filter.keeps_thread(thread))))
            .collect();
        let (running, window) = (OnceLock::new(), filter.window(stored));
        Self {
            dataset,
            cancelled,
            stored,
            filter,
            threads,
            stacks,
            // A listing's instructions go by short names.
            frames: if query.full_names && query.view != View::Source {
                dataset.full_frames()
            } else {
                frames
            },
            places,
            running,
            kept_stacks,
            no_inline: query.no_inline,
            window,
        }
    }

    /// A table's rows in batches, with no filter. The columns in `skip` may keep their defaults.
    pub fn scan<T: InPart>(&self, skip: &[&str], mut visit: impl FnMut(&[T])) -> Result<()> {
        self.stored.scan(skip, |rows| self.is_wanted().map(|()| visit(&rows)))
    }

    fn is_wanted(&self) -> Result<()> {
        ensure!(!self.cancelled.load(Ordering::Relaxed), "the answer is no longer wanted");
        Ok(())
    }

    /// The frames as filters see them, whichever names are shown.
    pub fn short_frames(&self) -> &[Frame] {
        &self.dataset.frames
    }

    pub fn span(&self) -> Range<i64> {
        self.filter.span(self.stored)
    }

    /// How many of the threads that pass the filter were running at each moment.
    pub fn running(&self) -> Result<&Levels> {
        if let Some(levels) = self.running.get() {
            return Ok(levels);
        }
        let levels = Levels::count(self.span(), |add| {
            self.scan(&[], |rows: &[Activity]| {
                let kept = rows.iter().filter(|row| self.thread(row.thread_id).is_some());
                kept.for_each(|row| add(row.time_ns..row.time_ns + row.duration_ns));
            })
        })?;
        Ok(self.running.get_or_init(|| levels))
    }

    /// The length of the recording, within the time range.
    pub fn duration_ns(&self) -> i64 {
        self.within_range(0..self.stored.run.duration_ns)
    }

    pub fn overlaps(&self, span: Range<i64>) -> bool {
        span.start < self.window.end && span.end > self.window.start
    }

    /// The part of an amount that falls in the time range, if it is spread evenly over a span.
    pub fn clip(&self, amount: i64, span: Range<i64>) -> i64 {
        clip(amount, span, &self.window)
    }

    pub fn within_range(&self, span: Range<i64>) -> i64 {
        clip(span.end - span.start, span, &self.window)
    }

    /// The thread, if it passes the filter.
    pub fn thread(&self, id: ThreadId) -> Option<&Thread> {
        self.places.get(&id).filter(|(_, kept)| *kept).map(|&(index, _)| &self.threads[index])
    }

    pub fn any_thread(&self, id: ThreadId) -> Option<&Thread> {
        self.places.get(&id).map(|&(index, _)| &self.threads[index])
    }

    pub fn stack(&self, id: StackId) -> &Stack {
        &self.stacks[id.index()]
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }

    /// Leaf first.
    pub fn frames_of(&self, id: StackId) -> impl DoubleEndedIterator<Item = &Frame> + Clone {
        self.stack(id).frame_ids.iter().map(|&id| self.frame(id))
    }

    /// The same, with those that the stack mode hides.
    pub fn whole_frames_of(&self, id: StackId) -> impl Iterator<Item = &Frame> {
        let frames = self.dataset.stacks[id.index()].frame_ids.iter().map(|&id| self.frame(id));
        frames.filter(|frame| !(self.no_inline && frame.inlined))
    }

    /// The thread, if it and the stack pass the filter.
    pub fn keeps(&self, thread: ThreadId, stack: StackId) -> Option<&Thread> {
        self.thread(thread).filter(|_| self.kept_stacks.get(stack.index()) == Some(&true))
    }

    /// With no filter. Few views need a sample's lock, which is slow to read.
    pub fn all_samples(&self, visit: impl FnMut(&Sample)) -> Result<()> {
        self.scan_samples(&["lock_kind", "lock_id"], visit)
    }

    fn scan_samples(&self, skip: &[&str], mut visit: impl FnMut(&Sample)) -> Result<()> {
        let is_known = |sample: &&Sample| sample.stack_id.index() < self.stacks.len();
        self.scan(skip, |samples: &[Sample]| samples.iter().filter(is_known).for_each(&mut visit))
    }

    /// Those that were taking or releasing a lock.
    pub fn locking_samples(&self, mut visit: impl FnMut(&Sample, &Thread)) -> Result<()> {
        self.scan_samples(&["cpu"], |sample| {
            if sample.lock_kind != LockKind::None {
                self.keep_sample(sample, &mut visit);
            }
        })
    }

    /// Without their locks.
    pub fn samples(&self, mut visit: impl FnMut(&Sample, &Thread)) -> Result<()> {
        self.all_samples(|sample| self.keep_sample(sample, &mut visit))
    }

    fn keep_sample(&self, sample: &Sample, visit: &mut impl FnMut(&Sample, &Thread)) {
        if let Some(thread) =
            self.keeps(sample.thread_id, sample.stack_id).filter(|_| self.window.contains(&sample.time_ns))
        {
            visit(sample, thread);
        }
    }

    /// Whether any stack is not effective.
    pub fn has_spin(&self) -> bool {
        self.stacks.iter().any(|stack| stack.effort != Effort::Effective)
    }

    pub fn spins_much(&self) -> Result<bool> {
        let mut efforts = Efforts::default();
        if self.has_spin() {
            self.cpu_by_stack()?
                .into_iter()
                .for_each(|(stack, time_ns)| efforts.add(self.stack(stack).effort, time_ns));
        }
        Ok(efforts.is_notable())
    }

    /// Each sample and each wait: its thread, its stack, its span, and the time that it stands for.
    pub fn all_time(&self, mut visit: impl FnMut(&Thread, &Stack, Range<i64>, i64)) -> Result<()> {
        self.samples(|sample, thread| {
            visit(thread, self.stack(sample.stack_id), sample.time_ns..sample.time_ns, sample.weight_ns)
        })?;
        self.waits(|wait, thread, weight| {
            visit(
                thread,
                self.stack(wait.stack_id),
                wait.time_ns..wait.time_ns + wait.duration_ns,
                weight.time_ns,
            )
        })
    }

    /// The CPU time of each stack that has any.
    pub fn cpu_by_stack(&self) -> Result<Vec<(StackId, i64)>> {
        let key = Filter { modules: Vec::new(), functions: Vec::new(), ..self.filter.clone() };
        let mut known = self.dataset.cpu_by_stack.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let sums = match &*known {
            Some((filter, sums)) if *filter == key => sums,
            _ => &known.insert((key, self.sum_by_stack()?)).1,
        };
        let kept =
            sums.iter().enumerate().filter(|&(index, &time_ns)| time_ns > 0 && self.kept_stacks[index]);
        Ok(kept.map(|(index, &time_ns)| (StackId(index as i32), time_ns)).collect())
    }

    /// Reads only the columns that the filter needs.
    fn sum_by_stack(&self) -> Result<Vec<i64>> {
        let any_time = self.window == (0..i64::MAX);
        let any_thread = self.stored.run.complete && self.places.values().all(|&(_, kept)| kept);
        let unneeded = [any_time.then_some("time_ns"), any_thread.then_some("thread_id")];
        let skip = Vec::from_iter(unneeded.into_iter().flatten().chain([
            "cpu",
            "lock_kind",
            "lock_id",
            "contended",
        ]));
        let shares = self.stored.sums(&skip, &vec![0; self.stacks.len()], |sums, samples: &[Sample]| {
            self.is_wanted()?;
            for sample in samples {
                if (any_time || self.window.contains(&sample.time_ns))
                    && (any_thread || self.thread(sample.thread_id).is_some())
                    && let Some(sum) = sums.get_mut(sample.stack_id.index())
                {
                    *sum += sample.weight_ns;
                }
            }
            Ok(())
        })?;
        Ok((0..self.stacks.len()).map(|index| shares.iter().map(|sums| sums[index]).sum()).collect())
    }

    /// Page faults and counters.
    pub fn counts(&self, mut visit: impl FnMut(&Count, &Thread)) -> Result<()> {
        self.scan(&[], |rows: &[Count]| {
            for row in rows.iter().filter(|row| self.window.contains(&row.time_ns)) {
                self.keeps(row.thread_id, row.stack_id).into_iter().for_each(|thread| visit(row, thread));
            }
        })
    }

    /// With no filter.
    pub fn all_waits(&self, mut visit: impl FnMut(&Wait)) -> Result<()> {
        let is_known = |wait: &&Wait| wait.stack_id.index() < self.stacks.len();
        self.scan(&["task_state", "raw_state"], |waits: &[Wait]| {
            waits.iter().filter(is_known).for_each(&mut visit)
        })
    }

    pub fn waits(&self, mut visit: impl FnMut(&Wait, &Thread, Weight)) -> Result<()> {
        self.all_waits(|wait| {
            let weight = self.weight(wait.time_ns, wait.duration_ns, wait.weight_ns);
            if let Some(thread) = self.keeps(wait.thread_id, wait.stack_id).filter(|_| weight.time_ns > 0) {
                visit(wait, thread, weight);
            }
        })
    }

    /// What a sampled wait stands for, within the time range.
    pub fn weight(&self, time_ns: i64, duration_ns: i64, weight_ns: i64) -> Weight {
        Weight {
            time_ns: clip(weight_ns, time_ns..time_ns + duration_ns, &self.window),
            count: weight_ns as f64 / duration_ns.max(1) as f64,
        }
    }

    /// Time in each state. The ledger knows no stacks, so under a filter on code the samples stand in for it.
    pub fn states(&self, mut visit: impl FnMut(&Thread, State, Weight)) -> Result<()> {
        if self.filter.is_on_code() {
            self.samples(|sample, thread| {
                visit(thread, State::Running, Weight { time_ns: sample.weight_ns, count: 0.0 })
            })?;
            return self.waits(|wait, thread, weight| visit(thread, wait.reason, weight));
        }
        self.scan(&[], |entries: &[Entry]| {
            for entry in entries {
                let clipped = |amount| clip(amount, entry.time_ns..entry.end_ns, &self.window);
                let weight =
                    Weight { time_ns: clipped(entry.duration_ns), count: clipped(entry.count) as f64 };
                if let Some(thread) =
                    self.thread(entry.thread_id).filter(|_| weight.time_ns > 0 || weight.count > 0.0)
                {
                    visit(thread, entry.state, weight);
                }
            }
        })
    }
}

/// A wait, widened about its middle to the time that it stands for.
pub fn stretched(wait: &Wait) -> Range<i64> {
    let start_ns = wait.time_ns - (wait.weight_ns - wait.duration_ns) / 2;
    start_ns..start_ns + wait.weight_ns
}
