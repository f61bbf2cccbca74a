//! A result with the tables that every view needs in memory, so that many questions can share them.

use std::sync::{Mutex, OnceLock};

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;

use super::Filter;
use super::library::full_name;
use crate::model::{Frame, FrameId, Stack, StackId, Text, Thread};
use crate::store::Stored;

/// In a damaged table, a higher id than this is itself damage.
const MAX_PATCHED_ID: usize = 1 << 23;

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
        let mut stacks: Vec<Stack> = stored.load(&["function", "module", "functions"])?;
        let mut frames: Vec<Frame> = stored.load(&[])?;
        let in_order = frames.iter().enumerate().all(|(index, frame)| frame.frame_id.index() == index)
            && stacks.iter().enumerate().all(|(index, stack)| stack.stack_id.index() == index)
            && stacks.iter().flat_map(|stack| &stack.frame_ids).all(|id| id.index() < frames.len());
        if !in_order {
            let shown = stored.directory.display();
            stored.fault(anyhow!("{shown} is damaged: parts of its stacks or frames are missing"))?;
            patch(&mut stacks, &mut frames);
        }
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

/// Puts a stand-in wherever a stack or a frame is missing.
fn patch(stacks: &mut Vec<Stack>, frames: &mut Vec<Frame>) {
    fn fill<T>(rows: &mut Vec<T>, id: fn(&T) -> usize, stand_in: impl Fn(i32) -> T) {
        for row in std::mem::take(rows) {
            if (rows.len()..MAX_PATCHED_ID).contains(&id(&row)) {
                rows.extend((rows.len()..id(&row)).map(|id| stand_in(id as i32)).chain([row]));
            }
        }
    }
    let name = Text::from("[damaged]");
    let frame = |id| Frame {
        frame_id: FrameId(id),
        function: name.clone(),
        module: name.clone(),
        ..Frame::default()
    };
    fill(frames, |frame| frame.frame_id.index(), frame);
    let lost = FrameId(frames.len() as i32);
    frames.push(frame(lost.0));
    fill(
        stacks,
        |stack| stack.stack_id.index(),
        |id| Stack { stack_id: StackId(id), frame_ids: vec![lost], ..Stack::default() },
    );
    let ids = stacks.iter_mut().flat_map(|stack| &mut stack.frame_ids);
    ids.filter(|id| id.index() > lost.index()).for_each(|id| *id = lost);
}
