//! The instructions of a result's functions: from the result or, failing that, from the programs' files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::source::Source;
use crate::binary::{Binary, Search, sources};
use crate::model::{Frame, Instruction, Text};

/// A file's path and build id, and an address in it.
pub type Address = (Text, Text, i64);

pub fn address_of(frame: &Frame) -> Address {
    // A kernel frame's offset counts from its symbol.
    (if frame.kernel { &frame.symbol } else { &frame.path }.clone(), frame.build_id.clone(), frame.offset)
}

pub fn start_of(row: &Instruction) -> Address {
    (row.path.clone(), row.build_id.clone(), row.offset)
}

pub struct Code {
    /// By their first address.
    functions: BTreeMap<Address, Rc<[Instruction]>>,
    binaries: FxHashMap<(Text, Text), Option<Binary>>,
    /// The source files of what was read from the programs.
    pub sources: sources::Named,
}

impl Code {
    pub fn new(source: &Source) -> Result<Self> {
        let kept = source.stored.load::<Instruction>(&[])?;
        let functions = kept.chunk_by(|a, b| (a.start, &a.path) == (b.start, &b.path));
        let functions = functions.map(|rows| (start_of(&rows[0]), rows.into())).collect();
        Ok(Self { functions, binaries: FxHashMap::default(), sources: sources::Named::default() })
    }

    /// The function around a frame, if it is at hand.
    pub fn known(&self, frame: &Frame) -> Option<Rc<[Instruction]>> {
        let (path, build_id, offset) = &address_of(frame);
        let (_, rows) = self.functions.range(..=address_of(frame)).next_back()?;
        let last = rows.last().filter(|last| (&last.path, &last.build_id) == (path, build_id))?;
        (*offset < last.offset + i64::from(last.bytes)).then(|| rows.clone())
    }

    /// The same, or else from its file: in one of these directories, or at its old path.
    pub fn find(&mut self, frame: &Frame, directories: &[PathBuf]) -> Option<Rc<[Instruction]>> {
        self.known(frame).or_else(|| {
            let find =
                || Binary::find(frame, &Search { directories: directories.to_vec(), ..Search::default() });
            let binary = self
                .binaries
                .entry((frame.path.clone(), frame.build_id.clone()))
                .or_insert_with(find)
                .as_ref()?;
            let rows: Rc<[_]> =
                binary.instructions(frame, binary.function_around(frame.offset as u64)?).into();
            self.sources.add(binary, rows.iter().flat_map(|row| &row.files));
            self.functions.insert(start_of(rows.first()?), rows.clone());
            Some(rows)
        })
    }
}
