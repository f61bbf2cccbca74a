//! Makes a live window into a result that starts where the window does.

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
    writer.finish(code(&part), true, || window.run.cost)?;
    Ok(directory)
}

struct Loader<'a>(&'a Stored, Part);

impl EachTable for Loader<'_> {
    fn visit<T: InPart>(&mut self) -> Result<()> {
        T::of_mut(&mut self.1).settled = self.0.load(&[])?;
        Ok(())
    }
}

/// A row that straddles the window's start keeps its share, as under `report --from`.
fn cut(window: &Stored) -> Result<Part> {
    let mut loader = Loader(window, Part { duration_ns: window.run.duration_ns, ..Part::default() });
    Part::each_table(&mut loader)?;
    let mut part = loader.1;
    part.stacks
        .settled
        .iter_mut()
        .for_each(|stack| stack.set_frames(stack.frame_ids.clone(), &part.frames.settled));
    part.cut_out(std::slice::from_ref(&(0..window.from_ns)));
    Ok(part)
}

/// The hot functions' code, from those files that the user can find at their paths.
fn code(part: &Part) -> Lines {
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
        .filter_map(|frames| Some((Binary::find(frames[0], &Search::default())?, frames)))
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
