//! Gives each distinct stack an id and a row, the first time that it is met.

use std::rc::Rc;

use profiler_common::wire::{Capture, user_part};
use rustc_hash::{FxHashMap, FxHashSet};

use super::forgetting::Ids;
use super::frames::{Frames, Site};
use super::generated_frames::GeneratedFrames;
use super::kernel_frames::{self, Role};
use super::lock_kinds::Clues;
use super::space::AddressSpace;
use super::unwind::{self, Code, Memory, Walk};
use super::{effort, tail_calls};
use crate::binary::listing::Heat;
use crate::collect::RawStack;
use crate::kernel::symbols;
use crate::model::{Effort, Ending, FrameId, Lines, Part, Stack, StackId, put};

/// A module's index, and an offset or an address in it.
type Location = (usize, u64);

#[derive(Default)]
pub struct Catalogue {
    frames: Frames,
    sites: FxHashMap<Location, Rc<Site>>,
    generated: GeneratedFrames,
    /// Whether a return address can point there.
    returns: FxHashMap<Location, Option<bool>>,
    /// By a caller's frame and its callee's function.
    restored: FxHashMap<(FrameId, Location), Box<[FrameId]>>,
    /// By a function and the jump that leaves it.
    restored_frames: FxHashMap<(Location, Option<u64>), FrameId>,
    kernel: FxHashMap<u64, (Role, FrameId)>,
    /// The kernel's frames that serve uprobes.
    traps: FxHashSet<FrameId>,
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
    time_ns: u64,
}

impl Code for ProcessCode<'_> {
    fn site(&mut self, address: u64, is_return: bool) -> Option<Rc<Site>> {
        let (module, offset) = self.space.find(address)?;
        let Catalogue { sites, frames, generated, .. } = self.catalogue;
        if module.binary.is_none()
            && let Some(site) = generated.site(self.space, address, self.time_ns, frames)
        {
            return Some(site);
        }
        let add = || Rc::new(frames.add_site(module, offset, is_return));
        Some(sites.entry((module.index, offset)).or_insert_with(add).clone())
    }

    fn can_return_to(&mut self, address: u64) -> Option<bool> {
        let Some((module, offset)) = self.space.find(address.wrapping_sub(1)) else { return Some(false) };
        let (binary, offset) = (module.binary.as_ref()?, offset.checked_add(1)?);
        *self.catalogue.returns.entry((module.index, offset)).or_insert_with(|| binary.can_return_to(offset))
    }

    fn restore(&mut self, callee: &Site, caller: &Site, stack: &mut Vec<FrameId>) {
        let function = callee.function.as_ref();
        let Some(function) = function.filter(|function| caller.callee.get() != Some(function.key())) else {
            return;
        };
        let Catalogue { restored, restored_frames, frames, .. } = self.catalogue;
        let between = restored.entry((caller.frame, function.key())).or_insert_with(|| {
            let hops = tail_calls::between(callee, caller, self.space).unwrap_or_default();
            let frame = |(function, jump): &tail_calls::Hop| {
                *restored_frames
                    .entry((function.key(), *jump))
                    .or_insert_with(|| frames.add_restored(function, *jump))
            };
            hops.iter().map(frame).collect()
        });
        if between.is_empty() {
            caller.callee.set(Some(function.key()))
        }
        stack.extend_from_slice(between);
    }
}

impl Catalogue {
    /// Returns, too, the far pages that the probes should copy of this thread's stack from now on.
    pub fn stack(&mut self, raw: &RawStack, space: Option<&AddressSpace>) -> (StackId, Vec<u64>) {
        let mut frames = self.kernel_frames(&raw.capture, false);
        let is_probe = |id: &FrameId| self.traps.contains(id);
        // In a probe's trap, the registers are those of no place in the program.
        let (mut walk, needed) = if frames.iter().any(is_probe) {
            (Walk { ending: Ending::Probe, guessed: false }, Vec::new())
        } else {
            self.walk(raw, space, &mut frames)
        };
        if frames.last().is_some_and(|id| self.frames.rows[id.index()].is_uprobe()) {
            walk.ending = Ending::Probe;
        }
        self.heat.add(&frames, &self.frames.rows);
        (self.intern(frames, walk), needed)
    }

    /// The far pages that a stack lacks.
    pub fn missing_pages(&mut self, raw: &RawStack, space: Option<&AddressSpace>) -> Vec<u64> {
        let (walk, mut needed) = self.walk(raw, space, &mut Vec::new());
        needed.retain(|page| !walk.ending.is_complete() && raw.pages.iter().all(|(other, _)| other != page));
        needed
    }

    fn walk(
        &mut self,
        raw: &RawStack,
        space: Option<&AddressSpace>,
        frames: &mut Vec<FrameId>,
    ) -> (Walk, Vec<u64>) {
        let ending = match (raw.capture.user_part, space) {
            (user_part::KERNEL_THREAD | user_part::FOREIGN, _) => Ending::KernelOnly,
            (user_part::EXEC, _) => Ending::Exec,
            (user_part::EXIT, _) => Ending::Exit,
            (user_part::WHOLE | user_part::CAPPED, Some(space)) => {
                let (memory, time_ns) = (Memory::new(raw), raw.capture.header.time_ns);
                let walk =
                    unwind::walk(&memory, &mut ProcessCode { catalogue: self, space, time_ns }, frames);
                return (walk, memory.into_needed());
            }
            _ => Ending::Missed,
        };
        (Walk { ending, guessed: false }, Vec::new())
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
        let is_new_in_module =
            |address: &u64| !self.kernel.contains_key(address) && !symbols::is_core(*address);
        if addresses.iter().any(is_new_in_module) && symbols::refresh() {
            self.kernel.retain(|&address, _| symbols::is_core(address));
        }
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
                self.traps.extend(self.frames.rows[frame.index()].is_uprobe().then_some(*frame));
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
            let rows: Vec<_> = frames.iter().map(|id| &self.frames.rows[id.index()]).collect();
            let (effort, construct) =
                effort::classify(&rows, |frame| self.frames.spinners.contains(&frame.frame_id));
            let clues = Clues::new(rows.into_iter(), self.frames.pauses.contains(&frames[0]))
                .within(construct, effort);
            let next_id = StackId(self.ids.take());
            put(&mut self.clues, next_id.index(), clues);
            let mut stack = Stack {
                stack_id: next_id,
                effort: match ending {
                    Ending::Probe => Effort::Overhead,
                    _ if clues.is_spinning() => Effort::Spin,
                    _ => effort,
                },
                construct,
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
        self.generated.name_late(false, &mut self.frames);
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
        self.generated.keep_only(kept);
        self.returns.clear();
        self.restored.clear();
        self.restored_frames.retain(|_, frame| kept.contains(frame));
        self.kernel.retain(|_, (_, frame)| kept.contains(frame));
        self.traps.retain(|frame| kept.contains(frame));
        self.frames.keep_only(kept);
        part.frames.settled.extend(self.frames.take_changed());
    }

    pub fn into_lines(mut self) -> Lines {
        self.generated.name_late(true, &mut self.frames);
        self.frames.into_lines(&self.heat)
    }
}
