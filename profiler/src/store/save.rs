//! Makes a live window into a result that starts where the window does.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Stored, Writer, create_directory};
use crate::binary::listing::{self, Heat};
use crate::binary::{Binary, Search, sources};
use crate::model::*;

/// Writes the next of `r000`, `r001`, … in the working directory.
pub fn save(window: &Stored) -> Result<PathBuf> {
    let part = cut(window)?;
    let start_unix_ns = window.run.start_unix_ns + window.from_ns;
    let run = Run {
        recording: format!("{}-{start_unix_ns}", window.run.host),
        start: humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(start_unix_ns as u64))
            .to_string(),
        start_unix_ns,
        complete: false,
        ..window.run.clone()
    };
    let directory = create_directory(None)?;
    let mut writer = Writer::create(&directory, run)?;
    writer.add(&part, window.run.cost)?;
    writer.finish(code(&part, window.run.start_unix_ns), true, || window.run.cost)?;
    Ok(directory)
}

/// The rows that pass, as `amend` leaves them.
fn kept<T: InPart>(window: &Stored, amend: impl FnMut(&mut T) -> bool) -> Result<Rows<T>> {
    let mut settled = window.load(&[])?;
    settled.retain_mut(amend);
    Ok(Rows { settled, provisional: Vec::new() })
}

/// A row that straddles the window's start keeps its share, as under `report --from`.
fn cut(window: &Stored) -> Result<Part> {
    let from_ns = window.from_ns;
    let share = |amount: &mut i64, span: Range<i64>| *amount = clip(*amount, span, &(from_ns..i64::MAX));
    let instant = |time_ns: &mut i64| std::mem::replace(time_ns, (*time_ns - from_ns).max(0)) >= from_ns;
    let span = |start_ns: &mut i64, end_ns: &mut i64, amounts: &mut [&mut i64]| {
        amounts.iter_mut().for_each(|amount| share(amount, *start_ns..*end_ns));
        instant(start_ns);
        instant(end_ns)
    };
    let stay = |time_ns: &mut i64, duration_ns: &mut i64, weight_ns: &mut i64| {
        let mut end_ns = *time_ns + *duration_ns;
        span(time_ns, &mut end_ns, &mut [duration_ns, weight_ns]) && *weight_ns > 0
    };
    let frames: Rows<Frame> = kept(window, |_| true)?;
    Ok(Part {
        duration_ns: window.run.duration_ns - from_ns,
        stacks: kept(window, |stack: &mut Stack| {
            stack.set_frames(stack.frame_ids.clone(), &frames.settled);
            true
        })?,
        frames,
        locks: kept(window, |_| true)?,
        // One that ended just before may still be a waker, or have a row that came late.
        threads: kept(window, |row: &mut Thread| {
            span(&mut row.start_ns, &mut row.end_ns, &mut []);
            true
        })?,
        ledger: kept(window, |row: &mut Entry| {
            span(&mut row.time_ns, &mut row.end_ns, &mut [&mut row.duration_ns, &mut row.count])
        })?,
        samples: kept(window, |row: &mut Sample| instant(&mut row.time_ns))?,
        waits: kept(window, |row: &mut Wait| {
            row.clipped |= row.time_ns < from_ns;
            stay(&mut row.time_ns, &mut row.duration_ns, &mut row.weight_ns)
        })?,
        activity: kept(window, |row: &mut Activity| {
            let mut weight_ns = row.duration_ns;
            stay(&mut row.time_ns, &mut row.duration_ns, &mut weight_ns)
        })?,
        releases: kept(window, |row: &mut Release| instant(&mut row.time_ns))?,
        contentions: kept(window, |row: &mut Contention| {
            stay(&mut row.time_ns, &mut row.duration_ns, &mut row.weight_ns)
        })?,
        io: kept(window, |row: &mut Io| {
            let sums = [&mut row.requests, &mut row.bytes, &mut row.queued_ns, &mut row.device_ns];
            let mut amounts: Vec<_> =
                sums.into_iter().chain(&mut row.sizes).chain(&mut row.latencies).collect();
            span(&mut row.time_ns, &mut row.end_ns, &mut amounts)
        })?,
        requests: kept(window, |row: &mut Request| instant(&mut row.time_ns))?,
        system: kept(window, |row: &mut Reading| {
            let amounts = usize::from(!row.is_level());
            span(&mut row.time_ns, &mut row.end_ns, &mut [&mut row.value][..amounts])
        })?,
        ..Part::default()
    })
}

/// The hot functions' code, from those files that the user can find at their paths.
fn code(part: &Part, start_unix_ns: i64) -> Lines {
    let (frames, mut heat) = (&part.frames.settled, Heat::default());
    let samples = part.samples.settled.iter().map(|row| row.stack_id);
    let waits = part.waits.settled.iter().map(|row| row.stack_id);
    for id in samples.chain(waits).chain(part.releases.settled.iter().map(|row| row.stack_id)) {
        part.stacks.settled.get(id.index()).into_iter().for_each(|stack| heat.add(&stack.frame_ids, frames));
    }
    let mut by_file = FxHashMap::<_, Vec<&Frame>>::default();
    for frame in frames.iter().filter(|frame| frame.path.starts_with('/')) {
        by_file.entry((&frame.path, &frame.build_id)).or_default().push(frame);
    }
    let files: Vec<(Binary, Vec<&Frame>)> = by_file
        .into_values()
        .filter_map(|frames| Some((Binary::find(frames[0], &Search::default(), start_unix_ns)?, frames)))
        .collect();
    let located =
        || files.iter().flat_map(|(binary, frames)| frames.iter().map(move |&frame| (binary, frame)));
    let (mut lines, mut named) = (Lines::default(), sources::Named::default());
    for function in listing::hottest(&heat, located()) {
        let instructions = function.binary.instructions(function.frame, function.extent);
        named.add(function.binary, instructions.iter().flat_map(|instruction| &instruction.files));
        lines.instructions.extend(instructions);
    }
    located().for_each(|(binary, frame)| named.add(binary, [&frame.file]));
    let modules = files.iter().map(|(binary, frames)| binary.describe(&frames[0].path)).collect();
    Lines { sources: named.rows, modules, ..lines }
}
