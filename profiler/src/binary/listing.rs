//! A function's instructions with their source lines, and the choice of the functions that a result keeps.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Binary;
use super::arch::listing::disassemble;
use super::code::{Destination, Flow};
use super::names::function_name;
use crate::model::{Frame, FrameId, Instruction, Text};

/// What a stack adds to each of its innermost frames. A holder or a waiter is a few frames above the leaf.
const HEAT_BY_DEPTH: [u64; 6] = [8, 2, 2, 1, 1, 1];
/// A function is kept if it has one part in this many of the heat, and the budget has room.
const WARM_PARTS: u64 = 1000;
const BUDGET_BYTES: u64 = 64 << 10;
/// With one part in this many, it is kept anyway.
const HOT_PARTS: u64 = 50;
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

/// How much each frame is likely to be looked at.
#[derive(Default)]
pub struct Heat(Vec<u64>);

impl Heat {
    /// Counts one capture of a stack. `frames` is the whole table.
    pub fn add(&mut self, stack: &[FrameId], frames: &[Frame]) {
        self.0.resize(frames.len(), 0);
        let user = stack.iter().filter(|id| !frames[id.index()].kernel && !frames[id.index()].inlined);
        user.zip(HEAT_BY_DEPTH).for_each(|(id, heat)| self.0[id.index()] += heat);
    }

    /// A test of whether some frames together are warm enough to hold a function that is kept.
    pub fn is_warm(&self) -> impl Fn(&[FrameId]) -> bool {
        let all: u64 = self.0.iter().sum();
        move |ids| ids.iter().filter_map(|id| self.0.get(id.index())).sum::<u64>() * WARM_PARTS >= all
    }
}

pub struct Function<'a> {
    pub binary: &'a Binary,
    /// One of its frames.
    pub frame: &'a Frame,
    pub extent: Range<u64>,
}

/// The functions whose code is worth its room, hottest first.
pub fn hottest<'a>(heat: &Heat, frames: impl Iterator<Item = (&'a Binary, &'a Frame)>) -> Vec<Function<'a>> {
    let (mut functions, all) = (FxHashMap::default(), heat.0.iter().sum::<u64>());
    for (binary, frame) in frames {
        if let Some(&heat @ 1..) = heat.0.get(frame.frame_id.index())
            && let Some(extent) = binary.function_around(frame.offset as u64)
        {
            let key = (&frame.path, &frame.build_id, extent.start);
            functions.entry(key).or_insert((0, Function { binary, frame, extent })).0 += heat;
        }
    }
    let mut functions: Vec<(u64, Function)> = functions.into_values().collect();
    functions.sort_unstable_by_key(|(heat, function)| Reverse((*heat, function.frame.frame_id)));
    let mut spent_bytes = 0;
    functions.retain(|(heat, Function { extent, .. })| {
        let bytes = extent.end - extent.start;
        let fits = heat * WARM_PARTS >= all && spent_bytes + bytes <= BUDGET_BYTES;
        spent_bytes += if fits { bytes } else { 0 };
        fits || heat * HOT_PARTS >= all
    });
    functions.into_iter().map(|(_, function)| function).collect()
}

impl Binary {
    /// The addresses of the function at an address, unless it is too long to list.
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let extent = self.symbols().extent(address).or_else(|| self.function(address));
        extent.filter(|extent| extent.end.saturating_sub(extent.start) <= MAX_FUNCTION_BYTES)
    }

    /// `frame` is any that lies in the function.
    pub fn instructions(&self, frame: &Frame, extent: Range<u64>) -> Vec<Instruction> {
        let bytes = self.read_at(extent.clone()).unwrap_or_default();
        let decoded =
            disassemble(&self.headers, &bytes, extent.start, |flow| self.destination_name(flow, &extent));
        let mut next = extent.start as i64;
        let row = |(bytes, text): (usize, String)| {
            next = next.wrapping_add(bytes as i64);
            Instruction {
                offset: next.wrapping_sub(bytes as i64),
                start: extent.start as i64,
                path: frame.path.clone(),
                build_id: frame.build_id.clone(),
                bytes: bytes as i32,
                text: text.into(),
                ..Instruction::default()
            }
        };
        let mut rows: Vec<Instruction> = decoded.into_iter().map(row).collect();
        self.add_sources(rows.iter_mut().collect());
        rows
    }

    /// Gives instructions their functions and lines.
    pub fn add_sources(&self, rows: Vec<&mut Instruction>) {
        let addresses: Vec<u64> = rows.iter().map(|row| row.offset as u64).collect();
        let (mut names, mut files) =
            (FxHashMap::<String, Text>::default(), FxHashMap::<String, Text>::default());
        for (row, sources) in rows.into_iter().zip(self.source_frames(&addresses)) {
            for source in sources.into_iter().rev() {
                let name =
                    names.entry(source.symbol).or_insert_with_key(|symbol| function_name(symbol).into());
                row.functions.push(name.clone());
                row.files
                    .push(files.entry(source.file).or_insert_with_key(|file| file.as_str().into()).clone());
                row.lines.push(source.line as i32);
            }
        }
    }

    /// The function that an instruction calls, or leaves its own for.
    fn destination_name(&self, flow: Flow, own: &Range<u64>) -> Option<String> {
        let target = if let Flow::Call(target) = flow { target } else { flow.exit_from(own)? };
        match self.destination(target)? {
            Destination::Local(address) => self.symbol(address).as_deref().map(function_name),
            Destination::Import(symbol) => Some(function_name(&symbol)),
        }
    }
}
