//! The `source` view: one function's lines and instructions, each with its time.

mod tables;
mod text;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Address, Code, address_of, start_of};
use super::source::Source;
use super::tally::Tally;
use super::{Fold, Query};
use crate::model::{Frame, FrameId, Instruction, LockId, Release, SourceFile, StackId, Text};

#[derive(Clone, Copy, Default)]
struct Times {
    /// In the function's own instructions, inlined ones too.
    self_ns: i64,
    total_ns: i64,
    wait_ns: i64,
    /// Other threads' waiting for the locks that it released.
    caused_ns: i64,
}

impl Times {
    fn add(&mut self, other: Self) {
        self.self_ns += other.self_ns;
        self.total_ns += other.total_ns;
        self.wait_ns += other.wait_ns;
        self.caused_ns += other.caused_ns;
    }

    /// A thread can wait all day and do no harm, so that only breaks ties.
    fn heat(&self) -> (i64, i64) {
        (self.total_ns + self.caused_ns, self.wait_ns)
    }
}

/// A function, a file and a line.
type Line = (Text, Text, i32);

fn line_of(frame: &Frame) -> Line {
    (frame.function.clone(), frame.file.clone(), frame.line)
}

#[derive(Default)]
struct Function {
    times: Times,
    lines: FxHashMap<Line, Times>,
    /// Each with a frame that is there.
    addresses: BTreeMap<Address, (Times, Frame)>,
    instructions: BTreeMap<Address, Instruction>,
}

pub struct Listing<'a> {
    query: &'a Query,
    /// All that the filter may mean, by name and module. The hottest is shown.
    functions: BTreeMap<(Text, Text), Function>,
    files: FxHashMap<Text, SourceFile>,
    /// The query's, and then those that the recordings were given.
    source_directories: Vec<PathBuf>,
}

impl<'a> Listing<'a> {
    pub fn new(query: &'a Query) -> Self {
        Self {
            query,
            functions: BTreeMap::new(),
            files: FxHashMap::default(),
            source_directories: query.source_directories.clone(),
        }
    }

    fn add_stack(&mut self, source: &Source, stack: &[FrameId], is_subject: &[bool], times: Times) {
        let frames: Vec<&Frame> = stack.iter().map(|&id| source.frame(id)).collect();
        // In a recursion, each function, line and address counts once.
        let (mut names, mut lines, mut addresses) =
            (FxHashSet::default(), FxHashSet::default(), FxHashSet::default());
        for depth in (0..frames.len()).filter(|&depth| is_subject[stack[depth].index()]) {
            let (frame, inlined) =
                (frames[depth], frames[..depth].iter().rev().take_while(|frame| frame.inlined).count());
            let times = Times { self_ns: if inlined == depth { times.total_ns } else { 0 }, ..times };
            let name = (frame.function.clone(), frame.module.clone());
            let function = self.functions.entry(name.clone()).or_default();
            if names.insert(name) {
                function.times.add(times);
            }
            for frame in frames[depth - inlined..=depth]
                .iter()
                .filter(|frame| frame.line > 0 && lines.insert(line_of(frame)))
            {
                function.lines.entry(line_of(frame)).or_default().add(times);
            }
            if addresses.insert(address_of(frame)) {
                function
                    .addresses
                    .entry(address_of(frame))
                    .or_insert_with(|| (Times::default(), frame.clone()))
                    .0
                    .add(times);
            }
        }
    }

    /// Takes the code from the result or, failing that, from the program's file.
    fn add_code(&mut self, source: &Source) -> Result<()> {
        self.source_directories.extend(source.stored.run.settings.source_directories.iter().map(Into::into));
        source.scan(&[], |rows: &[SourceFile]| {
            self.files.extend(rows.iter().map(|row| (row.file.clone(), row.clone())))
        })?;
        let mut code = Code::new(source)?;
        for Function { addresses, instructions, .. } in self.functions.values_mut() {
            for (address, (_, frame)) in addresses.iter().filter(|(_, (_, frame))| !frame.kernel) {
                if !instructions.range(..=address).next_back().is_some_and(|(_, row)| covers(row, address)) {
                    let rows = code.find(frame, &self.query.binary_directories).unwrap_or_default();
                    instructions.extend(rows.iter().map(|row| (start_of(row), row.clone())));
                }
            }
        }
        code.sources.rows.into_iter().for_each(|row| _ = self.files.entry(row.file.clone()).or_insert(row));
        Ok(())
    }
}

fn covers(row: &Instruction, (path, build_id, offset): &Address) -> bool {
    (&row.path, &row.build_id) == (path, build_id)
        && (row.offset..row.offset + i64::from(row.bytes)).contains(offset)
}

impl Fold for Listing<'_> {
    fn add(&mut self, source: &Source) -> Result<()> {
        let mut by_stack = FxHashMap::<StackId, Times>::default();
        for (stack, time_ns) in source.cpu_by_stack()? {
            by_stack.entry(stack).or_default().total_ns = time_ns;
        }
        source
            .waits(|wait, _, weight| by_stack.entry(wait.stack_id).or_default().wait_ns += weight.time_ns)?;
        let mut releases = Tally::<(LockId, StackId)>::default();
        source.scan(&[], |rows: &[Release]| {
            let is_kept = |row: &&Release| {
                source.span().contains(&row.time_ns) && source.keeps(row.thread_id, row.stack_id).is_some()
            };
            rows.iter()
                .filter(is_kept)
                .for_each(|row| releases.add((row.lock_id, row.stack_id), row.weight_ns));
        })?;
        if releases.total() > 0 {
            let mut held = FxHashSet::default();
            source.all_waits(|wait| held.extend(wait.lock_kind.has_holder().then_some(wait.lock_id)))?;
            for (&(_, stack), time_ns) in releases.iter().filter(|((lock, _), _)| held.contains(lock)) {
                by_stack.entry(stack).or_default().caused_ns += time_ns;
            }
        }
        let is_subject = source.filter.subjects(source.short_frames());
        for (stack, times) in by_stack {
            self.add_stack(source, &source.stack(stack).frame_ids, &is_subject, times);
        }
        self.add_code(source)
    }
}
