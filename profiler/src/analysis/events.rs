//! The samples and waits of a result one by one, for formats that leave the adding up to their readers.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::library::is_scheduler;
use super::site::Site;
use super::source::Source;
use super::{Category, Dataset, Query, Time};
use crate::model::{Activity, Effort, Frame, StackId, State, Text, Thread, ThreadId, Tidy, Wait, Waker};
use crate::store::Stored;

/// A sample or a wait, within the time range.
pub struct Event<'a> {
    /// On the clock of the job. A sample's is empty.
    pub span: Range<i64>,
    pub weight_ns: i64,
    pub thread: &'a Thread,
    pub cpu: i32,
    pub state: State,
    pub category: Category,
    pub stack_id: StackId,
    pub wait: Option<&'a Wait>,
}

impl Event<'_> {
    /// Equal for two events of one result that have the same frames.
    pub fn place(&self) -> (StackId, bool) {
        (self.stack_id, self.wait.is_some())
    }
}

pub struct Events<'a> {
    source: &'a Source<'a>,
    query: &'a Query,
}

/// Holds one result in memory at a time. Returns the notes on them all.
pub fn each_result(
    results: &[Stored],
    query: &Query,
    mut visit: impl FnMut(&Events) -> Result<()>,
) -> Result<Vec<String>> {
    let (mut notes, never) = (super::Notes::default(), AtomicBool::new(false));
    for result in results {
        let dataset = Dataset::load(result.clone())?;
        let source = &Source::new(&dataset, query, &never);
        visit(&Events { source, query })?;
        notes.add(source);
    }
    Ok(notes.finish())
}

impl Events<'_> {
    pub fn stored(&self) -> &Stored {
        self.source.stored
    }

    /// The time range, on the clock of the job.
    pub fn span(&self) -> Range<i64> {
        self.source.filter.shared_span(self.stored())
    }

    /// Those that pass the filter.
    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.source.threads.iter().filter(|thread| self.source.thread(thread.thread_id).is_some())
    }

    /// From the result's own clock, and cut to the time range.
    pub fn shared(&self, span: Range<i64>) -> Range<i64> {
        let (range, offset_ns) = (self.span(), self.stored().offset_ns());
        let within = |time_ns: i64| (time_ns + offset_ns).clamp(range.start, range.end);
        within(span.start)..within(span.end)
    }

    /// The samples, and then the waits.
    pub fn each(&self, mut visit: impl FnMut(Event) -> Result<()>) -> Result<()> {
        let (source, mut outcome) = (self.source, Ok(()));
        let mut visit = |event: Event| {
            if outcome.is_ok() {
                outcome = visit(event);
            }
        };
        if self.query.time != Time::Waiting {
            source.samples(|sample, thread| {
                let spins = source.stack(sample.stack_id).effort == Effort::Spin;
                visit(Event {
                    span: self.shared(sample.time_ns..sample.time_ns),
                    weight_ns: sample.weight_ns,
                    thread,
                    cpu: sample.cpu,
                    state: State::Running,
                    category: if spins { Category::Spin } else { Category::Running },
                    stack_id: sample.stack_id,
                    wait: None,
                });
            })?;
        }
        if self.query.time != Time::Cpu {
            source.waits(|wait, thread, weight| {
                let category = Category::of_wait(wait);
                if category != Category::Idle || !self.query.no_idle {
                    visit(Event {
                        span: self.shared(wait.time_ns..wait.time_ns + wait.duration_ns),
                        weight_ns: weight.time_ns,
                        thread,
                        cpu: wait.cpu,
                        state: wait.reason,
                        category,
                        stack_id: wait.stack_id,
                        wait: Some(wait),
                    });
                }
            })?;
        }
        outcome
    }

    /// Leaf first, without the scheduler's. A stack that was cut short ends in a frame that says so.
    pub fn frames(&self, event: &Event) -> Vec<Frame> {
        let (stack, frames) = (self.source.stack(event.stack_id), self.source.frames_of(event.stack_id));
        let cut = || Frame { function: stack.cut_mark(), module: "[incomplete]".into(), ..Frame::default() };
        let frames = frames.skip_while(|frame| event.wait.is_some() && is_scheduler(frame));
        frames.cloned().chain((!stack.complete).then(cut)).collect()
    }

    pub fn depth(&self, event: &Event) -> usize {
        self.source.stack(event.stack_id).frame_ids.len()
    }

    /// What ended a wait, by name.
    pub fn waker(&self, wait: &Wait) -> Text {
        match (self.source.any_thread(wait.waker_thread_id), wait.waker) {
            (Some(thread), _) => thread.name.clone(),
            (_, Waker::Unknown | Waker::Outside) => wait.waker_name.clone(),
            (_, interrupt) => interrupt.name().into(),
        }
    }

    /// Each thread's stays on a CPU: exact if every switch was kept, and otherwise on the grid of `activity`.
    pub fn stays(&self, mut visit: impl FnMut(ThreadId, Range<i64>)) -> Result<()> {
        let mut visit = |thread: ThreadId, span: Range<i64>| {
            let span = self.shared(span);
            if !span.is_empty() && self.source.thread(thread).is_some() {
                visit(thread, span);
            }
        };
        let run = &self.stored().run;
        if !run.settings.extras.every_switch || run.grain_ns > 0 || run.lost.get("waits") > Some(&0) {
            return self.source.scan(&[], |rows: &[Activity]| {
                rows.iter().for_each(|row| visit(row.thread_id, row.time_ns..row.time_ns + row.duration_ns));
            });
        }
        let mut absences = FxHashMap::<ThreadId, Vec<(i64, i64)>>::default();
        self.source.all_waits(|wait| {
            absences.entry(wait.thread_id).or_default().push((wait.time_ns, wait.time_ns + wait.duration_ns));
        })?;
        for thread in self.threads() {
            let (mut absences, mut since_ns) =
                (absences.remove(&thread.thread_id).unwrap_or_default(), thread.start_ns);
            absences.sort_unstable();
            for (start_ns, end_ns) in absences.into_iter().chain([(thread.end_ns, thread.end_ns)]) {
                visit(thread.thread_id, since_ns..start_ns);
                since_ns = since_ns.max(end_ns);
            }
        }
        Ok(())
    }

    pub fn tidy(&self, mut visit: impl FnMut(Tidy) -> Result<()>) -> Result<()> {
        let (mut places, host) = (FxHashMap::default(), Text::from(self.stored().node()));
        let (seconds, categories) =
            (|ns: i64| ns as f64 / 1e9, Category::ALL.map(|category| Text::from(category.name())));
        let nothing = Text::default();
        self.each(|event| {
            let (frame, stack): &(Frame, Text) = places.entry(event.place()).or_insert_with(|| {
                let frames = self.frames(&event);
                let site = event.wait.and_then(|_| Site::of(self.source, event.stack_id));
                let frame = site.map(|site| site.function).or(frames.first()).cloned().unwrap_or_default();
                (frame, Vec::from_iter(frames.iter().map(|frame| &*frame.function)).join(" < ").into())
            });
            let Event { span, thread, wait, .. } = &event;
            visit(Tidy {
                time: seconds(span.start),
                host: host.clone(),
                rank: thread.rank,
                process: thread.process.clone(),
                pid: thread.pid,
                thread: thread.name.clone(),
                tid: thread.tid,
                cpu: event.cpu,
                state: event.state,
                category: categories[event.category as usize].clone(),
                function: frame.function.clone(),
                module: frame.module.clone(),
                file: frame.file.clone(),
                line: frame.line,
                wait_object: wait.map_or(&nothing, Wait::subject).clone(),
                waker: wait.map_or_else(|| nothing.clone(), |wait| self.waker(wait)),
                stack: stack.clone(),
                length: seconds(span.end - span.start),
                seconds: seconds(event.weight_ns),
            })
        })
    }
}
