//! Writes a whole result, part by part.

mod fitting;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::RUN_FILE;
use super::directory::lock;
use super::parts::Draft;
use super::table::TableWriter;
use crate::binary::sources;
use crate::model::{
    Activity, Contention, Cost, Entry, Frame, Instruction, Io, Lines, Lock, Loss, ModuleFile, Part, Reading,
    Release, Request, Rows, Run, Sample, SourceFile, Stack, Thread, Wait,
};

pub struct Writer {
    root: PathBuf,
    run: Run,
    max_bytes: Option<u64>,
    frames: TableWriter<Frame>,
    frame_count: usize,
    stacks: TableWriter<Stack>,
    threads: TableWriter<Thread>,
    ledger: TableWriter<Entry>,
    samples: TableWriter<Sample>,
    waits: TableWriter<Wait>,
    activity: TableWriter<Activity>,
    locks: TableWriter<Lock>,
    releases: TableWriter<Release>,
    contentions: TableWriter<Contention>,
    io: TableWriter<Io>,
    requests: TableWriter<Request>,
    system: TableWriter<Reading>,
    instructions: TableWriter<Instruction>,
    sources: TableWriter<SourceFile>,
    modules: TableWriter<ModuleFile>,
    /// Tells `resolve` that the result is still being written.
    _lock: File,
}

impl Writer {
    /// Makes an empty directory into an empty, incomplete result.
    pub fn create(root: &Path, mut run: Run) -> Result<Self> {
        Loss::ALL.iter().for_each(|loss| _ = run.lost.entry(loss.name().to_owned()).or_default());
        let name = &run.recording;
        let writer = Self {
            root: root.to_owned(),
            max_bytes: None,
            frames: TableWriter::create(root, name)?,
            frame_count: 0,
            stacks: TableWriter::create(root, name)?,
            threads: TableWriter::create(root, name)?,
            ledger: TableWriter::create(root, name)?,
            samples: TableWriter::create(root, name)?,
            waits: TableWriter::create(root, name)?,
            activity: TableWriter::create(root, name)?,
            locks: TableWriter::create(root, name)?,
            releases: TableWriter::create(root, name)?,
            contentions: TableWriter::create(root, name)?,
            io: TableWriter::create(root, name)?,
            requests: TableWriter::create(root, name)?,
            system: TableWriter::create(root, name)?,
            instructions: TableWriter::create(root, name)?,
            sources: TableWriter::create(root, name)?,
            modules: TableWriter::create(root, name)?,
            _lock: lock(root)?,
            run,
        };
        write_run(root, &writer.run)?;
        Ok(writer)
    }

    /// Keeps the result under a size, as far as thinning can.
    pub fn within(self, max_bytes: Option<u64>) -> Self {
        Self { max_bytes, ..self }
    }

    /// A table is written before those that refer to it, so that a kill leaves no dangling id.
    pub fn add(&mut self, part: &Part, cost: Cost) -> Result<()> {
        self.frames.add(&part.frames)?;
        self.frame_count += part.frames.settled.len();
        self.stacks.add(&part.stacks)?;
        self.threads.add(&part.threads)?;
        self.locks.add(&part.locks)?;
        self.ledger.add(&part.ledger)?;
        self.samples.add(&part.samples)?;
        self.waits.add(&part.waits)?;
        self.activity.add(&part.activity)?;
        self.releases.add(&part.releases)?;
        self.contentions.add(&part.contentions)?;
        self.io.add(&part.io)?;
        self.requests.add(&part.requests)?;
        self.system.add(&part.system)?;
        self.run.advance(part, cost);
        self.fit(false)?;
        write_run(&self.root, &self.run)
    }

    /// Adds the lines and the code. Old frames keep their ids, so the result is sound after each file.
    pub fn finish(mut self, lines: Lines, complete: bool, cost: impl FnOnce() -> Cost) -> Result<()> {
        let Lines { frames, inlined, instructions, sources, modules } = lines;
        if !frames.is_empty() {
            self.frames
                .add(&Rows { settled: frames[self.frame_count..].to_vec(), provisional: Vec::new() })?;
            self.frames
                .rewrite(&[], |rows| rows.iter().map(|row| frames[row.frame_id.index()].clone()).collect())?;
            self.stacks.rewrite(&["functions"], |mut stacks| {
                stacks.iter_mut().for_each(|stack| stack.add_inlined(&inlined, &frames));
                stacks
            })?;
        }
        self.instructions.add(&Rows { settled: instructions, provisional: Vec::new() })?;
        self.modules.add(&Rows { settled: modules, provisional: Vec::new() })?;
        // Debug data can name any path, so these are read here, with the user's rights.
        self.sources.add(&Rows { settled: sources::stamp(sources), provisional: Vec::new() })?;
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
