//! Gives each distinct frame and stack an id and a row, the first time that it is met.

use std::rc::Rc;

use profiler_common::wire::{Capture, user_part};
use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel_frames::{self, Role};
use super::modules::{Module, Modules};
use super::space::AddressSpace;
use super::unwind::{self, Code, Site, Walk};
use crate::binary::names::function_name;
use crate::binary::{SourceFrame, code};
use crate::collect::RawStack;
use crate::kernel::symbols::SYMBOLS;
use crate::model::{Ending, Frame, FrameId, Lines, Stack, StackId, Text};

const UNKNOWN: &str = "[unknown]";
const KERNEL: &str = "[kernel]";

#[derive(Default)]
pub struct Catalogue {
    frames: Frames,
    /// By module and file offset.
    sites: FxHashMap<(usize, u64), Rc<Site>>,
    kernel: FxHashMap<u64, (Role, FrameId)>,
    unknown: Option<FrameId>,
    /// By a hash that is wide enough never to collide, so that old stacks need not stay in memory.
    stacks: FxHashMap<u128, StackId>,
    new_stacks: Vec<Stack>,
    frames_written: usize,
}

#[derive(Default)]
struct Frames {
    rows: Vec<Frame>,
    /// Each symbol that was met, and its function's name.
    names: FxHashMap<Text, (Text, Text)>,
}

impl Frames {
    fn add(&mut self, frame: Frame) -> FrameId {
        let frame_id = FrameId(self.rows.len() as i32);
        self.rows.push(Frame { frame_id, ..frame });
        frame_id
    }

    fn names(&mut self, symbol: &str) -> (Text, Text) {
        if let Some(names) = self.names.get(symbol) {
            return names.clone();
        }
        let names: (Text, Text) = (symbol.into(), function_name(symbol).into());
        self.names.entry(names.0.clone()).or_insert(names).clone()
    }

    fn add_user(&mut self, module: &Module, file_offset: u64) -> Site {
        let located =
            module.binary.as_ref().and_then(|binary| Some((binary, binary.address_of(file_offset)?)));
        let cfi = located.and_then(|(binary, _)| binary.cfi());
        let address = located.map_or(file_offset, |(_, address)| address);
        let (symbol, function) = match located.and_then(|(binary, _)| binary.symbol(address)) {
            Some(symbol) => self.names(symbol),
            None => match cfi.and_then(|cfi| cfi.function_start(address)) {
                Some(start) => (Text::default(), format!("{}+{start:#x}", module.name).into()),
                None if module.name.starts_with('[') => (Text::default(), module.name.clone()),
                None => (Text::default(), format!("[{}]", module.name).into()),
            },
        };
        let (name, path, build_id) = (module.name.clone(), module.path.clone(), module.build_id.clone());
        let frame = Frame {
            module: name,
            path,
            build_id,
            offset: address as i64,
            function,
            symbol,
            ..Frame::default()
        };
        Site {
            frame: self.add(frame),
            rule: cfi.and_then(|cfi| cfi.rule(address)),
            module_has_cfi: cfi.is_some(),
        }
    }

    fn add_kernel(&mut self, address: u64) -> FrameId {
        let frame = match SYMBOLS.find(address) {
            Some((found, offset)) => {
                let (symbol, function) = self.names(found.name);
                Frame {
                    module: found.module.into(),
                    offset: offset as i64,
                    function,
                    symbol,
                    ..Frame::default()
                }
            }
            None => Frame { module: KERNEL.into(), function: KERNEL.into(), ..Frame::default() },
        };
        self.add(Frame { kernel: true, ..frame })
    }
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
                .or_insert_with(|| Rc::new(frames.add_user(module, offset)))
                .clone(),
        )
    }

    fn follows_call(&mut self, address: u64) -> Option<bool> {
        let Some((module, offset)) = self.space.find(address.wrapping_sub(1)) else { return Some(false) };
        let before = (offset + 1).saturating_sub(code::MAX_CALL_BYTES)..offset + 1;
        Some(code::ends_in_call(&module.binary.as_ref()?.read(before)?))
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
            let unknown = Frame { module: UNKNOWN.into(), function: UNKNOWN.into(), ..Frame::default() };
            frames.push(*self.unknown.get_or_insert_with(|| self.frames.add(unknown)));
        }
        let words: Vec<i32> =
            frames.iter().map(|frame| frame.0).chain([ending as i32, guessed.into()]).collect();
        let next_id = StackId(self.stacks.len() as i32);
        *self.stacks.entry(xxhash_rust::xxh3::xxh3_128(bytemuck::cast_slice(&words))).or_insert_with(|| {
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

    /// The rows that were added since the last call.
    pub fn take_new(&mut self) -> (Vec<Frame>, Vec<Stack>) {
        let written = std::mem::replace(&mut self.frames_written, self.frames.rows.len());
        (self.frames.rows[written..].to_vec(), std::mem::take(&mut self.new_stacks))
    }

    /// Reads debug data a module at a time. `None` if no module has any.
    pub fn into_lines(mut self, modules: &Modules) -> Option<Lines> {
        let mut by_module = vec![Vec::new(); modules.all.len()];
        self.sites.iter().for_each(|(&(module, _), site)| by_module[module].push(site.frame));
        let (mut inlined, mut files) = (FxHashMap::default(), FxHashSet::<Text>::default());
        for (module, mut ids) in modules.all.iter().zip(by_module).filter(|(_, ids)| !ids.is_empty()) {
            ids.sort_unstable();
            let addresses: Vec<u64> =
                ids.iter().map(|id| self.frames.rows[id.index()].offset as u64).collect();
            let found =
                module.binary.as_ref().map(|binary| binary.source_frames(&addresses)).unwrap_or_default();
            for (id, source) in ids.into_iter().zip(found).filter(|(_, source)| !source.is_empty()) {
                inlined.insert(id, self.frames.add_source(id, source, &mut files));
            }
        }
        (!inlined.is_empty()).then_some(Lines { frames: self.frames.rows, inlined })
    }
}

impl Frames {
    /// Amends a frame, and adds those inlined into it. Returns their ids, innermost first.
    fn add_source(
        &mut self,
        id: FrameId,
        mut source: Vec<SourceFrame>,
        files: &mut FxHashSet<Text>,
    ) -> Vec<FrameId> {
        // glibc's functions often show as inlined into an alias of themselves.
        if let [outer, inner, ..] = &source[..]
            && outer.symbol.strip_prefix("__GI_") == Some(&inner.symbol)
        {
            source.remove(0);
        }
        let mut inlined = Vec::new();
        for (depth, found) in source.into_iter().enumerate() {
            let file = files.get(found.file.as_str()).cloned().unwrap_or_else(|| found.file.into());
            files.insert(file.clone());
            let mut frame =
                Frame { file, line: found.line as i32, inlined: depth > 0, ..self.rows[id.index()].clone() };
            // The symbol table has the name that callers use, where debug data may have a private alias.
            if (frame.inlined || frame.symbol.is_empty()) && !found.symbol.is_empty() {
                (frame.symbol, frame.function) = self.names(&found.symbol);
            }
            if frame.inlined {
                inlined.insert(0, self.add(frame));
            } else {
                self.rows[id.index()] = frame;
            }
        }
        inlined
    }
}
