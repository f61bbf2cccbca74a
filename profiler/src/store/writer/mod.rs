//! Writes a whole result, part by part.

mod fitting;

use std::any::Any;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::RUN_FILE;
use super::directory::lock;
use super::parts::Draft;
use super::table::TableWriter;
use crate::binary::sources;
use crate::model::{Cost, EachTable, Frame, InPart, Lines, Loss, Part, Row, Rows, Run, Stack};

pub struct Writer {
    root: PathBuf,
    run: Run,
    max_bytes: Option<u64>,
    tables: Tables,
    frame_count: usize,
    /// Tells `resolve` that the result is still being written.
    _lock: File,
}

/// A [`TableWriter`] for each table.
#[derive(Default)]
struct Tables(Vec<Box<dyn Any>>);

impl Tables {
    fn of<T: Row + 'static>(&mut self) -> &mut TableWriter<T> {
        self.0.iter_mut().find_map(|table| table.downcast_mut()).expect("every table has a writer")
    }

    fn add<T: Row + 'static>(&mut self, settled: Vec<T>) -> Result<()> {
        self.of().add(&Rows { settled, provisional: Vec::new() })
    }
}

struct Creating<'a>(&'a mut Tables, &'a Path, &'a Run);

impl EachTable for Creating<'_> {
    fn visit<T: InPart>(&mut self) -> Result<()> {
        TableWriter::<T>::create(self.1, &self.2.recording).map(|table| self.0.0.push(Box::new(table)))
    }
}

struct Adding<'a>(&'a mut Tables, &'a Part);

impl EachTable for Adding<'_> {
    fn visit<T: InPart>(&mut self) -> Result<()> {
        self.0.of().add(T::of(self.1))
    }
}

impl Writer {
    /// Makes an empty directory into an empty, incomplete result.
    pub fn create(root: &Path, mut run: Run) -> Result<Self> {
        Loss::ALL.iter().for_each(|loss| _ = run.lost.entry(loss.name().to_owned()).or_default());
        run.tables = Part::TABLES.iter().map(|&table| table.to_owned()).collect();
        let mut tables = Tables::default();
        Part::each_table(&mut Creating(&mut tables, root, &run))?;
        let writer =
            Self { root: root.to_owned(), max_bytes: None, tables, frame_count: 0, _lock: lock(root)?, run };
        write_run(root, &writer.run)?;
        Ok(writer)
    }

    /// Keeps the result under a size, as far as thinning can.
    pub fn within(self, max_bytes: Option<u64>) -> Self {
        Self { max_bytes, ..self }
    }

    /// A table is written before those that refer to it, so that a kill leaves no dangling id.
    pub fn add(&mut self, part: &Part, cost: Cost) -> Result<()> {
        Part::each_table(&mut Adding(&mut self.tables, part))?;
        self.frame_count += part.frames.settled.len();
        self.run.advance(part, cost);
        self.fit(false)?;
        write_run(&self.root, &self.run)
    }

    /// Adds the lines and the code. Old frames keep their ids, so the result is sound after each file.
    pub fn finish(mut self, lines: Lines, complete: bool, cost: impl FnOnce() -> Cost) -> Result<()> {
        let Lines { frames, inlined, instructions, sources, modules } = lines;
        if !frames.is_empty() {
            self.tables.add(frames[self.frame_count..].to_vec())?;
            self.tables
                .of::<Frame>()
                .rewrite(&[], |rows| rows.iter().map(|row| frames[row.frame_id.index()].clone()).collect())?;
            self.tables.of::<Stack>().rewrite(&["functions"], |mut stacks| {
                stacks.iter_mut().for_each(|stack| stack.add_inlined(&inlined, &frames));
                stacks
            })?;
        }
        self.tables.add(instructions)?;
        self.tables.add(modules)?;
        // Debug data can name any path, so these are read here, with the user's rights.
        self.tables.add(sources::stamp(sources))?;
        self.fit(true)?;
        write_run(&self.root, &Run { complete, cost: cost(), ..self.run })
    }
}

fn write_run(root: &Path, run: &Run) -> Result<()> {
    Draft::write(root, root.join(RUN_FILE), |file| {
        Ok(writeln!(file, "{}", serde_json::to_string_pretty(run)?)?)
    })?
    .publish()
}
