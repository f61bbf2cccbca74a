//! Gives each distinct stack an id and a row, the first time that it is met.

use std::rc::Rc;

use profiler_common::wire::{Capture, user_part};
use rustc_hash::{FxHashMap, FxHashSet};

use super::forgetting::Ids;
use super::frames::{Frames, Site};
use super::kernel_frames::{self, Role};
use super::lock_kinds::Clues;
use super::space::AddressSpace;
use super::tail_calls;
use super::unwind::{self, Code, Walk};
use crate::binary::code;
use crate::binary::listing::Heat;
use crate::collect::RawStack;
use crate::model::{Ending, FrameId, Lines, Part, Stack, StackId, put};

/// A module's index, and an offset or an address in it.
type Location = (usize, u64);

#[derive(Default)]
pub struct Catalogue {
    frames: Frames,
    sites: FxHashMap<Location, Rc<Site>>,
    /// By a caller's frame and its callee's function.
    restored: FxHashMap<(FrameId, Location), Box<[FrameId]>>,
    /// By a function and the jump that leaves it.
    restored_frames: FxHashMap<(Location, Option<u64>), FrameId>,
    kernel: FxHashMap<u64, (Role, FrameId)>,
    /// By a hash that is wide enough never to collide, so that old stacks need not stay in memory.
    stacks: FxHashMap<u128, StackId>,
    /// By stack id.
    clues: Vec<Clues>,
    new_stacks: Vec<Stack>,
    ids: Ids,
    heat: Heat,
}

/// One process's code, as the unwinder asks about it.
struct ProcessCode<'a> {
    catalogue: &'a mut Catalogue,
    space: &'a AddressSpace,
}

impl Code for ProcessCode<'_> {
    fn site(&mut self, address: u64) -> Option<Rc<Site>> {
        let (module, offset) = self.space.find(address)?;
        let Catalogue { sites, frames, .. } = self.catalogue;
        Some(
            sites
                .entry((module.index, offset))
                .or_insert_with(|| Rc::new(frames.add_site(module, offset)))
                .clone(),
        )
    }

    fn follows_call(&mut self, address: u64) -> Option<bool> {
        let Some((module, offset)) = self.space.find(address.wrapping_sub(1)) else { return Some(false) };
        let before = (offset + 1).saturating_sub(code::MAX_CALL_BYTES)..offset + 1;
        Some(code::ends_in_call(&module.binary.as_ref()?.read(before)?))
    }

    fn restore(&mut self, callee: &Site, caller: &Site, stack: &mut Vec<FrameId>) {
        let Some(function) = &callee.function else { return };
        let Catalogue { restored, restored_frames, frames, .. } = self.catalogue;
        stack.extend_from_slice(restored.entry((caller.frame, function.key())).or_insert_with(|| {
            let hops = tail_calls::between(callee, caller, self.space).unwrap_or_default();
            let frame = |(function, jump): &tail_calls::Hop| {
                *restored_frames
                    .entry((function.key(), *jump))
                    .or_insert_with(|| frames.add_restored(function, *jump))
            };
            hops.iter().map(frame).collect()
        }));
    }
}

impl Catalogue {
    pub fn stack(&mut self, raw: &RawStack, space: Option<&AddressSpace>) -> StackId {
        let mut frames = self.kernel_frames(&raw.capture, false);
        let without_user_part = |ending| Walk { ending, guessed: false };
        let walk = match (raw.capture.user_part, space) {
            (user_part::KERNEL_THREAD | user_part::FOREIGN, _) => without_user_part(Ending::KernelOnly),
            (user_part::EXEC, _) => without_user_part(Ending::Exec),
            (user_part::EXIT, _) => without_user_part(Ending::Exit),
            (user_part::WHOLE | user_part::CAPPED, _) if raw.capture.registers.is_32_bit() => {
                without_user_part(Ending::Bits32)
            }
            (user_part::WHOLE | user_part::CAPPED, Some(space)) => unwind::walk(
                &raw.capture,
                &raw.bytes,
                &mut ProcessCode { catalogue: self, space },
                &mut frames,
            ),
            _ => without_user_part(Ending::Missed),
        };
        self.heat.add(&frames, &self.frames.rows);
        self.intern(frames, walk)
    }

    /// The interrupt's own frames, without those of the task that it landed on.
    pub fn interrupt_stack(&mut self, capture: &Capture) -> StackId {
        let frames = self.kernel_frames(capture, true);
        self.intern(frames, Walk { ending: Ending::KernelOnly, guessed: false })
    }

    pub fn missed_stack(&mut self) -> StackId {
        self.intern(Vec::new(), Walk { ending: Ending::Missed, guessed: false })
    }

    /// What a stack says about locks.
    pub fn clues(&self, stack: StackId) -> Clues {
        self.clues[stack.index()]
    }

    fn kernel_frames(&mut self, capture: &Capture, only_interrupt: bool) -> Vec<FrameId> {
        let addresses: Vec<u64> = kernel_frames::addresses(capture).collect();
        let mut known = |&address: &u64| {
            self.kernel.entry(address).or_insert_with(|| (kernel_frames::role(address), FrameId::NONE)).0
        };
        let roles: Vec<Role> = addresses.iter().map(&mut known).collect();
        let entry = roles.iter().position(|&role| role == Role::InterruptEntry).filter(|_| only_interrupt);
        let kept = addresses
            .iter()
            .take(entry.map_or(usize::MAX, |entry| entry + 1))
            .skip(kernel_frames::own_frames(&roles));
        let frame = |address: &u64| {
            let (_, frame) = self.kernel.get_mut(address)?;
            if *frame == FrameId::NONE {
                *frame = self.frames.add_kernel(*address);
            }
            Some(*frame)
        };
        kept.filter_map(frame).collect()
    }

    fn intern(&mut self, mut frames: Vec<FrameId>, Walk { ending, guessed }: Walk) -> StackId {
        if frames.is_empty() {
            frames.push(self.frames.unknown());
        }
        let words: Vec<i32> =
            frames.iter().map(|frame| frame.0).chain([ending as i32, guessed.into()]).collect();

        *self.stacks.entry(xxhash_rust::xxh3::xxh3_128(bytemuck::cast_slice(&words))).or_insert_with(|| {
            let rows = frames.iter().map(|id| &self.frames.rows[id.index()]);
            let next_id = StackId(self.ids.take());
            put(&mut self.clues, next_id.index(), Clues::new(rows, self.frames.pauses.contains(&frames[0])));
            let mut stack = Stack {
                stack_id: next_id,
                complete: ending.is_complete(),
                ending,
                guessed,
                ..Stack::default()
            };
            stack.set_frames(frames, &self.frames.rows);
            self.new_stacks.push(stack);
            next_id
        })
    }

    /// Hands over the rows that were added since the last call.
    pub fn take_new(&mut self, with_lines: bool, part: &mut Part) {
        if with_lines {
            self.frames.add_new_lines();
            self.new_stacks
                .iter_mut()
                .for_each(|stack| stack.add_inlined(&self.frames.inlined, &self.frames.rows));
        }
        (part.frames.settled, part.stacks.settled) =
            (self.frames.take_changed(), std::mem::take(&mut self.new_stacks));
    }

    /// Frees these stacks and all but those frames, and gives each a blank row.
    pub fn forget(&mut self, stacks: &FxHashSet<StackId>, kept: &FxHashSet<FrameId>, part: &mut Part) {
        self.stacks.retain(|_, id| !stacks.contains(id));
        for &stack_id in stacks {
            self.ids.free(stack_id.0);
            part.stacks.settled.push(Stack { stack_id, ..Stack::default() });
        }
        self.sites.retain(|_, site| kept.contains(&site.frame));
        self.restored.clear();
        self.restored_frames.retain(|_, frame| kept.contains(frame));
        self.kernel.retain(|_, (_, frame)| kept.contains(frame));
        self.frames.keep_only(kept);
        part.frames.settled.extend(self.frames.take_changed());
    }

    pub fn into_lines(self) -> Lines {
        self.frames.into_lines(&self.heat)
    }
}
