//! A result with the tables that every view needs in memory, so that many questions can share them.

use std::sync::{Mutex, OnceLock};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::Filter;
use super::library::full_name;
use crate::model::{Frame, Stack, Text, Thread};
use crate::store::Stored;

pub struct Dataset {
    pub(super) stored: Stored,
    pub(super) threads: Vec<Thread>,
    /// These two are in order of id.
    pub(super) stacks: Vec<Stack>,
    pub(super) frames: Vec<Frame>,
    full_frames: OnceLock<Vec<Frame>>,
    /// CPU time by stack, under the last filter on time and tasks that was asked for.
    pub(super) cpu_by_stack: Mutex<Option<(Filter, Vec<i64>)>>,
}

impl Dataset {
    pub fn load(stored: Stored) -> Result<Self> {
        let mut threads: Vec<Thread> = stored.load(&[])?;
        // Threads that ended before their process was renamed have its old name.
        threads.sort_by_key(|thread| thread.end_ns);
        let names: FxHashMap<_, _> =
            threads.iter().map(|thread| (thread.process_id, thread.process.clone())).collect();
        threads.iter_mut().for_each(|thread| thread.process = names[&thread.process_id].clone());
        let stacks: Vec<Stack> = stored.load(&["function", "module", "functions"])?;
        let frames: Vec<Frame> = stored.load(&[])?;
        let in_order = frames.iter().enumerate().all(|(index, frame)| frame.frame_id.index() == index)
            && stacks.iter().enumerate().all(|(index, stack)| stack.stack_id.index() == index)
            && stacks.iter().flat_map(|stack| &stack.frame_ids).all(|id| id.index() < frames.len());
        ensure!(
            in_order,
            "{} is damaged: parts of its stacks or frames are missing",
            stored.directory.display()
        );
        Ok(Self {
            stored,
            threads,
            stacks,
            frames,
            full_frames: OnceLock::new(),
            cpu_by_stack: Mutex::default(),
        })
    }

    pub fn into_frames(self) -> Vec<Frame> {
        self.frames
    }

    /// The frames, with their functions' full names.
    pub(super) fn full_frames(&self) -> &[Frame] {
        let mut names = FxHashMap::<(Text, Text), Text>::default();
        let renamed = |frame: &Frame| {
            let full = names
                .entry((frame.symbol.clone(), frame.function.clone()))
                .or_insert_with(|| full_name(frame));
            Frame { function: full.clone(), ..frame.clone() }
        };
        self.full_frames.get_or_init(|| self.frames.iter().map(renamed).collect())
    }
}
