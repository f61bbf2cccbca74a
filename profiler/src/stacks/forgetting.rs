//! Keeps a live recording's memory bounded. A stack, frame or lock that no row of the window names is
//! forgotten, and its id goes to a new one. The window hears of that through a blank row.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Assembler;
use crate::model::{FrameId, LockId, Order, Part, StackId};

const SWEEP_EVERY_NS: i64 = 10_000_000_000;

/// Hands out small ids, and those that were freed before any new one.
#[derive(Default)]
pub struct Ids {
    count: i32,
    free: Vec<i32>,
}

impl Ids {
    pub fn after(count: usize) -> Self {
        Self { count: count as i32, free: Vec::new() }
    }

    pub fn take(&mut self) -> i32 {
        self.free.pop().unwrap_or_else(|| {
            self.count += 1;
            self.count - 1
        })
    }

    pub fn free(&mut self, id: i32) {
        self.free.push(id);
    }
}

/// For each id in use, the end of the last part that named it.
pub struct Ages {
    window_ns: i64,
    swept_ns: i64,
    stacks: FxHashMap<StackId, (i64, Vec<FrameId>)>,
    locks: FxHashMap<LockId, i64>,
    orders: Vec<StackId>,
}

impl Ages {
    pub fn new(window_ns: i64) -> Self {
        Self {
            window_ns,
            swept_ns: 0,
            stacks: FxHashMap::default(),
            locks: FxHashMap::default(),
            orders: Vec::new(),
        }
    }

    /// `held` are the ids that threads keep for rows yet to come.
    fn note(&mut self, part: &Part, held: impl Iterator<Item = (StackId, LockId)>) {
        let now_ns = part.duration_ns;
        self.stacks.extend(
            part.stacks.settled.iter().map(|stack| (stack.stack_id, (now_ns, stack.frame_ids.clone()))),
        );
        self.locks.extend(part.locks.settled.iter().map(|lock| (lock.lock_id, now_ns)));
        let waits = part.waits.settled.iter().chain(&part.waits.provisional);
        let locks = waits
            .map(|row| row.lock_id)
            .chain(part.samples.settled.iter().map(|row| row.lock_id))
            .chain(part.releases.settled.iter().map(|row| row.lock_id))
            .chain(part.contentions.settled.iter().map(|row| row.lock_id));
        self.orders.extend(part.orders.settled.iter().map(|order| order.stack_id));
        self.orders.drain(..self.orders.len().saturating_sub(Order::MAX_LIVE));
        let mut keep = |stack| _ = self.stacks.entry(stack).and_modify(|(used_ns, _)| *used_ns = now_ns);
        part.each_stack(&mut keep);
        self.orders.iter().copied().for_each(&mut keep);
        for (stack, lock) in locks.map(|lock| (StackId::NONE, lock)).chain(held) {
            keep(stack);
            self.locks.entry(lock).and_modify(|used_ns| *used_ns = now_ns);
        }
    }
}

impl Assembler {
    pub(super) fn forget_old(&mut self, part: &mut Part) {
        let Some(ages) = &mut self.ages else { return };
        ages.note(part, self.threads.held());
        if part.duration_ns < ages.swept_ns + SWEEP_EVERY_NS.min(ages.window_ns) {
            return;
        }
        ages.swept_ns = part.duration_ns;
        // The window has dropped every part that ended by then.
        let horizon_ns = part.duration_ns - ages.window_ns;
        let old_stacks: FxHashSet<_> =
            ages.stacks.extract_if(|_, (used_ns, _)| *used_ns <= horizon_ns).map(|(id, _)| id).collect();
        let old_locks =
            ages.locks.extract_if(|_, used_ns| *used_ns <= horizon_ns).map(|(id, _)| id).collect();
        let kept_frames = ages.stacks.values().flat_map(|(_, frames)| frames).copied().collect();
        self.catalogue.forget(&old_stacks, &kept_frames, part);
        self.locks.forget(&old_locks, part);
        self.processes.forget_lines();
    }
}
