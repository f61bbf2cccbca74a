//! Adds names and lines to the frames of a stored result, from files that the recording did not have.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::frames::Frames;
use crate::binary::{Binary, sources};
use crate::model::{Frame, FrameId, Instruction, Lines, Runtime, Text};

/// What one module gained, in frames.
pub struct Resolved {
    pub module: Text,
    pub named: usize,
    pub lined: usize,
    pub unnamed: usize,
}

/// Returns all of the instructions, but only the new sources and modules.
pub fn resolve(
    rows: Vec<Frame>,
    mut instructions: Vec<Instruction>,
    mut find: impl FnMut(&Frame) -> Option<Binary>,
) -> (Lines, Vec<Resolved>) {
    let done: FxHashSet<_> =
        rows.iter().filter(|row| row.inlined).map(|row| (&row.path, &row.build_id, row.offset)).collect();
    let mut by_file = BTreeMap::<_, Vec<FrameId>>::new();
    for row in rows
        .iter()
        .filter(|row| row.path.starts_with('/') && row.runtime == Runtime::None && row.file.is_empty())
    {
        if !done.contains(&(&row.path, &row.build_id, row.offset)) {
            by_file.entry((row.path.clone(), row.build_id.clone())).or_default().push(row.frame_id);
        }
    }
    let (mut frames, mut named) = (Frames::from_rows(rows), sources::Named::default());
    let (mut modules, mut outcomes) = (Vec::new(), Vec::new());
    for ((path, build_id), ids) in by_file {
        let count = |frames: &Frames, lacks: fn(&Frame) -> bool| {
            ids.iter().filter(|id| lacks(&frames.rows[id.index()])).count()
        };
        let (first, nameless) =
            (frames.rows[ids[0].index()].clone(), count(&frames, |row| row.symbol.is_empty()));
        if let Some(binary) = find(&first) {
            let placed: Vec<FrameId> = ids.iter().copied().filter(|&id| frames.rename(id, &binary)).collect();
            frames.add_lines(&binary, &placed);
            let is_own = |row: &&mut Instruction| (&row.path, &row.build_id) == (&path, &build_id);
            binary.add_sources(
                instructions.iter_mut().filter(is_own).filter(|row| row.lines.is_empty()).collect(),
            );
            named.add(&binary, frames.files_of(&ids));
            named.add(&binary, instructions.iter_mut().filter(is_own).flat_map(|row| &row.files));
            modules.push(binary.describe(&path));
        }
        let (unnamed, lined) =
            (count(&frames, |row| row.symbol.is_empty()), count(&frames, |row| !row.file.is_empty()));
        outcomes.push(Resolved { module: first.module, named: nameless - unnamed, lined, unnamed });
    }
    (Lines { instructions, sources: named.rows, modules, ..frames.amendments() }, outcomes)
}

impl Frames {
    /// Says whether the frame is at an instruction that ran, and so can have a line.
    fn rename(&mut self, id: FrameId, binary: &Binary) -> bool {
        let mut frame = self.rows[id.index()].clone();
        if frame.unread {
            let address = binary.address_of(frame.offset as u64).filter(|_| binary.headers.has_code());
            let Some(address) = address else { return false };
            (frame.offset, frame.unread) = (address as i64, false);
        }
        if frame.symbol.is_empty() {
            self.name(&mut frame, binary);
        }
        // A function that was put back stands at its start if the jump that left it is not known.
        let address = frame.offset as u64;
        let is_placed =
            !frame.restored || binary.function_around(address).is_some_and(|code| code.start != address);
        self.amend(id, frame);
        is_placed
    }
}
