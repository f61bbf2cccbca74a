//! The Firefox Profiler's format: CPU samples, and markers for each thread's states and for marks.

use std::io::{self, Write};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerFieldFlags,
    MarkerFieldFormat, MarkerLocations, MarkerTiming, Profile, ReferenceTimestamp, SamplingInterval,
    StaticSchemaMarker, StaticSchemaMarkerField, StringHandle, ThreadHandle, Timestamp, WeightType,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{Category, Events, Query, each_result};
use crate::model::{State, ThreadId};
use crate::report::printable;
use crate::store::Stored;

const MS: i64 = 1_000_000;
/// Of samples and waits, and of the frames of each thread's distinct stacks. A browser cannot load more.
const MAX_EVENTS: usize = 3_000_000;
const MAX_FRAMES: usize = 30_000_000;
const COLOURS: [CategoryColor; Category::ALL.len()] = {
    use CategoryColor::*;
    [Green, LightBlue, Yellow, Magenta, Purple, Orange, Blue, Gray]
};

/// A thread's state, or a mark.
struct Note {
    name: StringHandle,
    category: CategoryHandle,
    fields: [StringHandle; 2],
}

const fn field(key: &'static str, label: &'static str) -> StaticSchemaMarkerField {
    StaticSchemaMarkerField {
        key,
        label,
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }
}

impl StaticSchemaMarker for Note {
    const UNIQUE_MARKER_TYPE_NAME: &str = "State";
    const LOCATIONS: MarkerLocations = MarkerLocations::MARKER_CHART
        .union(MarkerLocations::MARKER_TABLE)
        .union(MarkerLocations::TIMELINE_OVERVIEW);
    const CHART_LABEL: Option<&str> = Some("{marker.data.object}");
    const TABLE_LABEL: Option<&str> = Some("{marker.data.object}");
    const FIELDS: &[StaticSchemaMarkerField] = &[field("object", "On"), field("waker", "Ended by")];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        self.category
    }

    fn string_field_value(&self, index: u32) -> StringHandle {
        self.fields[index as usize]
    }

    fn number_field_value(&self, _: u32) -> f64 {
        unreachable!("no field is a number")
    }
}

fn at(time_ns: i64) -> Timestamp {
    Timestamp::from_nanos_since_reference(time_ns.max(0) as u64)
}

fn during(span: &Range<i64>) -> MarkerTiming {
    MarkerTiming::Interval(at(span.start), at(span.end))
}

struct Trace {
    profile: Profile,
    categories: Vec<CategoryHandle>,
}

impl Trace {
    fn note(&mut self, name: &str, category: Category, fields: [&str; 2]) -> Note {
        let mut text = |text| self.profile.intern_string(&printable(text));
        Note { name: text(name), category: self.categories[category as usize], fields: fields.map(text) }
    }

    /// Each thread's handle, and the CPU time that its whole milliseconds still owe.
    fn add_threads(&mut self, events: &Events) -> FxHashMap<ThreadId, (ThreadHandle, i64)> {
        let (profile, mut processes) = (&mut self.profile, FxHashMap::default());
        let mut threads = Vec::from_iter(events.threads());
        threads.sort_by_key(|thread| thread.start_ns);
        FxHashMap::from_iter(threads.into_iter().map(|thread| {
            let life = events.shared(thread.start_ns..thread.end_ns);
            let process = *processes.entry(thread.process_id).or_insert_with(|| {
                let rank = if thread.rank >= 0 { format!("rank {}: ", thread.rank) } else { String::new() };
                let node = events.stored().job.as_ref().map(|_| format!(" on {}", events.stored().node()));
                let name = format!("{rank}{}{}", thread.process, node.unwrap_or_default());
                profile.add_process(&printable(&name), thread.pid.max(0) as u32, at(life.start))
            });
            let handle = profile.add_thread(
                process,
                thread.tid.max(0) as u32,
                at(life.start),
                thread.tid == thread.pid,
            );
            profile.set_thread_name(handle, &printable(&thread.name));
            profile.set_thread_end_time(handle, at(life.end));
            profile.set_thread_samples_weight_type(handle, WeightType::TracingMs);
            profile.set_thread_show_markers_in_timeline(handle, true);
            (thread.thread_id, (handle, MS / 2))
        }))
    }

    fn add(&mut self, events: &Events) -> Result<()> {
        let (mut threads, mut stacks, mut places) =
            (self.add_threads(events), FxHashMap::default(), FxHashMap::default());
        events.each(|event| {
            let Some((thread, owed_ns)) = threads.get_mut(&event.thread.thread_id) else { return Ok(()) };
            let stack = *stacks.entry((*thread, event.place())).or_insert_with(|| {
                let frames: &Vec<FrameInfo> = places.entry(event.place()).or_insert_with(|| {
                    Vec::from_iter(events.frames(&event).iter().rev().map(|frame| FrameInfo {
                        frame: Frame::Label(self.profile.intern_string(&printable(&frame.function))),
                        category_pair: self.categories[Category::of_code(frame) as usize].into(),
                        flags: FrameFlags::empty(),
                    }))
                });
                self.profile.intern_stack_frames(*thread, frames.iter().cloned())
            });
            if let Some(wait) = event.wait {
                let note =
                    self.note(event.state.name(), event.category, [wait.subject(), &events.waker(wait)]);
                let marker = self.profile.add_marker(*thread, during(&event.span), note);
                self.profile.set_marker_stack(*thread, marker, stack);
            } else {
                let (cpu, due_ns) =
                    (CpuDelta::from_nanos(event.weight_ns as u64), *owed_ns + event.weight_ns);
                self.profile.add_sample(*thread, at(event.span.start), stack, cpu, (due_ns / MS) as i32);
                *owed_ns = due_ns % MS;
            }
            Ok(())
        })?;
        events.stays(|thread, span| {
            let note = self.note(State::Running.name(), Category::Running, [""; 2]);
            self.profile.add_marker(threads[&thread].0, during(&span), note);
        })?;
        let (stored, longest) =
            (events.stored(), events.threads().max_by_key(|thread| thread.end_ns - thread.start_ns));
        for mark in &stored.run.marks {
            let time_ns = mark.time_ns + stored.offset_ns();
            if let Some(thread) = longest.filter(|_| events.span().contains(&time_ns)) {
                let note = self.note("mark", Category::Idle, [&mark.label, ""]);
                self.profile.add_marker(
                    threads[&thread.thread_id].0,
                    MarkerTiming::Instant(at(time_ns)),
                    note,
                );
            }
        }
        Ok(())
    }
}

fn check_size(results: &[Stored], query: &Query) -> Result<()> {
    let (mut count, mut frames) = (0, 0);
    let fits = each_result(results, query, |events| {
        let mut seen = FxHashSet::default();
        events.each(|event| {
            count += 1;
            frames += if seen.insert((event.thread.thread_id, event.stack_id)) { events.depth(&event) } else { 0 };
            ensure!(
                count <= MAX_EVENTS && frames <= MAX_FRAMES,
                "too much for a browser to load. Narrow it with --from, --to or --process, or use --format pprof"
            );
            Ok(())
        })
    });
    fits.map(drop)
}

pub fn write(results: &[Stored], query: &Query, out: &mut impl Write) -> Result<Vec<String>> {
    check_size(results, query)?;
    let start_ns = results.iter().map(|result| result.run.zero_unix_ns()).min().unwrap_or(0);
    let start =
        ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(start_ns.max(0) as u64));
    let rate_hz = results.iter().map(|result| result.run.settings.frequency_hz).max().unwrap_or(0).max(1);
    let name = results.first().map_or_default(|result| result.argument().to_string_lossy());
    let mut profile = Profile::new(&printable(&name), start, SamplingInterval::from_hz(rate_hz as f32));
    profile.set_symbolicated(true);
    let categories = Category::ALL
        .iter()
        .zip(COLOURS)
        .map(|(category, colour)| profile.add_category(category.name(), colour))
        .collect();
    let mut trace = Trace { profile, categories };
    let notes = each_result(results, query, |events| trace.add(events))?;
    serde_json::to_writer(out, &trace.profile).map_err(io::Error::from)?;
    Ok(notes)
}
