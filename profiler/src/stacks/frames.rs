//! The `frames` table as it grows: names an address by the symbol tables.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::forgetting::Ids;
use super::modules::Module;
use crate::binary::Binary;
use crate::binary::cfi::Rule;
use crate::binary::code::Surroundings;
use crate::binary::names::function_name;
use crate::kernel::symbols;
use crate::model::{Ending, Frame, FrameId, Inlined, Text, put};

const UNKNOWN: &str = "[unknown]";
const KERNEL: &str = "[kernel]";

/// One address in a module.
#[derive(Default)]
pub struct Site {
    pub frame: FrameId,
    pub rule: Option<Rule>,
    /// Whether the rule comes from the instructions, for want of unwind data.
    pub is_inferred: bool,
    /// Whether it is one of Python's, which only call on, and need not keep a frame pointer.
    pub is_trampoline: bool,
    /// The function around it, if unwind data tells.
    pub function: Option<Function>,
    pub address: u64,
    pub code: Surroundings,
    /// The function that its call was last seen to reach with no tail call between.
    pub callee: Cell<Option<(usize, u64)>>,
}

impl Site {
    pub fn has_unwind_data(&self) -> bool {
        self.rule.is_some() && !self.is_inferred
    }
}

#[derive(Clone)]
pub struct Function {
    pub module: Rc<Module>,
    pub start: u64,
}

impl Function {
    pub fn key(&self) -> (usize, u64) {
        (self.module.index, self.start)
    }
}

#[derive(Default)]
pub struct Frames {
    pub rows: Vec<Frame>,
    /// Frames in which a thread is spinning, if they are its leaf.
    pub pauses: FxHashSet<FrameId>,
    /// Frames of OpenMP's runtime whose function has a spinning loop.
    pub spinners: FxHashSet<FrameId>,
    /// Each symbol that was met, and its function's name.
    names: FxHashMap<Text, (Text, Text)>,
    /// The frames to look up in each module's debug data.
    pub located: FxHashMap<usize, (Rc<Module>, Vec<FrameId>)>,
    pub inlined: Inlined,
    /// Whether a row has changed since it was handed over.
    pub is_amended: bool,
    ids: Ids,
    changed: Vec<FrameId>,
    unknown: Option<FrameId>,
}

impl Frames {
    pub fn add(&mut self, frame: Frame) -> FrameId {
        let frame_id = FrameId(self.ids.take());
        put(&mut self.rows, frame_id.index(), Frame { frame_id, ..frame });
        self.changed.push(frame_id);
        frame_id
    }

    /// Goes on from the rows of a result.
    pub fn from_rows(rows: Vec<Frame>) -> Self {
        Self { ids: Ids::after(rows.len()), rows, ..Self::default() }
    }

    pub fn amend(&mut self, frame_id: FrameId, frame: Frame) {
        let frame = Frame { frame_id, ..frame };
        self.is_amended |= self.rows[frame_id.index()] != frame;
        self.rows[frame_id.index()] = frame;
    }

    pub fn names(&mut self, symbol: &str) -> (Text, Text) {
        if let Some(names) = self.names.get(symbol) {
            return names.clone();
        }
        let names: (Text, Text) = (symbol.into(), function_name(symbol).into());
        self.names.entry(names.0.clone()).or_insert(names).clone()
    }

    pub fn unknown(&mut self) -> FrameId {
        let id = self.unknown.unwrap_or_else(|| {
            self.add(Frame { module: UNKNOWN.into(), function: UNKNOWN.into(), ..Frame::default() })
        });
        *self.unknown.insert(id)
    }

    /// For a return address, `file_offset` is that of the byte before.
    pub fn add_site(&mut self, module: &Rc<Module>, file_offset: u64, is_return: bool) -> Site {
        let Some((binary, address)) =
            module.binary.as_ref().and_then(|binary| Some((binary, binary.address_of(file_offset)?)))
        else {
            self.ids_in(module);
            let (function, unread) = (whole_module(&module.name), module.path.starts_with('/'));
            let frame = Frame { function, offset: file_offset as i64, unread, ..frame_in(module) };
            return Site { frame: self.add(frame), ..Site::default() };
        };
        let (next, code, rule) =
            (address.saturating_add(is_return.into()), binary.surroundings(address), binary.rule(address));
        // No call left this return address: the maker of a coroutine put it there, as `makecontext` does.
        if is_return
            && !rule.as_ref().is_some_and(Rule::is_interruption)
            && code.lacks_call()
            && (binary.function(next).is_some_and(|function| function.start == next)
                || binary.symbol(next).is_some_and(|symbol| symbol.ends_with("make_fcontext")))
        {
            let frame = self.add_located(module, next, false);
            return Site { frame, rule: Some(Rule::Last(Ending::Coroutine)), ..Site::default() };
        }
        let frame = self.add_located(module, address, false);
        if code.is_at_pause(&self.rows[frame.index()].function) {
            self.pauses.insert(frame);
        }
        if self.rows[frame.index()].is_openmp()
            && binary.function(address).is_some_and(|code| binary.has_pause(code))
        {
            self.spinners.insert(frame);
        }
        let function =
            binary.function(address).map(|code| Function { module: module.clone(), start: code.start });
        let (is_inferred, rule) = (rule.is_none(), rule.or_else(|| binary.infer_rule(address, next)));
        Site { frame, rule, is_inferred, function, address, code, ..Site::default() }
    }

    /// A function that left by a tail call: at that jump, if it is known which.
    pub fn add_restored(&mut self, function: &Function, jump: Option<u64>) -> FrameId {
        match jump {
            Some(address) => self.add_located(&function.module, address, true),
            None => self.add_named(&function.module, function.start, true),
        }
    }

    fn ids_in(&mut self, module: &Rc<Module>) -> &mut Vec<FrameId> {
        &mut self.located.entry(module.index).or_insert_with(|| (module.clone(), Vec::new())).1
    }

    fn add_located(&mut self, module: &Rc<Module>, address: u64, restored: bool) -> FrameId {
        let id = self.add_named(module, address, restored);
        self.ids_in(module).push(id);
        id
    }

    fn add_named(&mut self, module: &Module, address: u64, restored: bool) -> FrameId {
        let mut frame = Frame { offset: address as i64, restored, ..frame_in(module) };
        module.binary.iter().for_each(|binary| self.name(&mut frame, binary));
        self.add(frame)
    }

    /// With no symbol, a function goes by its address.
    pub fn name(&mut self, frame: &mut Frame, binary: &Binary) {
        let address = frame.offset as u64;
        if let Some(symbol) = binary.symbol(address) {
            (frame.symbol, frame.function) = self.names(&symbol);
        } else if let Some(code) = binary.function(address) {
            frame.function = format!("{}+{:#x}", frame.module, code.start).into();
        } else if frame.function.is_empty() {
            frame.function = whole_module(&frame.module);
        }
    }

    pub fn add_kernel(&mut self, address: u64) -> FrameId {
        let frame = match symbols::find(address) {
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

    /// The rows that were added or freed since the last call.
    pub fn take_changed(&mut self) -> Vec<Frame> {
        self.changed.drain(..).map(|id| self.rows[id.index()].clone()).collect()
    }

    /// Blanks every other frame, and frees its id.
    pub fn keep_only(&mut self, kept: &FxHashSet<FrameId>) {
        for frame in
            self.rows.iter_mut().filter(|frame| !frame.module.is_empty() && !kept.contains(&frame.frame_id))
        {
            *frame = Frame { frame_id: frame.frame_id, ..Frame::default() };
            self.ids.free(frame.frame_id.0);
            self.changed.push(frame.frame_id);
        }
        self.pauses.retain(|id| kept.contains(id));
        self.spinners.retain(|id| kept.contains(id));
        self.inlined.retain(|id, _| kept.contains(id));
        self.unknown.take_if(|id| !kept.contains(id));
        self.names.clear();
    }
}

fn frame_in(module: &Module) -> Frame {
    Frame {
        module: module.name.clone(),
        path: module.path.clone(),
        build_id: module.build_id.clone(),
        ..Frame::default()
    }
}

/// The name for code of which nothing is known but its module.
fn whole_module(name: &Text) -> Text {
    if name.starts_with('[') { name.clone() } else { format!("[{name}]").into() }
}
