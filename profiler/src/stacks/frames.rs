//! The `frames` table as it grows: names an address by the symbol tables.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::forgetting::Ids;
use super::modules::Module;
use crate::binary::cfi::Rule;
use crate::binary::code::Surroundings;
use crate::binary::names::function_name;
use crate::kernel::symbols::SYMBOLS;
use crate::model::{Frame, FrameId, Inlined, Text, put};

const UNKNOWN: &str = "[unknown]";
const KERNEL: &str = "[kernel]";

/// One address in a module.
#[derive(Default)]
pub struct Site {
    pub frame: FrameId,
    pub rule: Option<Rule>,
    pub module_has_cfi: bool,
    /// The function around it, if unwind data tells.
    pub function: Option<Function>,
    pub address: u64,
    pub code: Surroundings,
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
    /// Each symbol that was met, and its function's name.
    names: FxHashMap<Text, (Text, Text)>,
    /// The frames to look up in each module's debug data.
    pub located: FxHashMap<usize, (Rc<Module>, Vec<FrameId>)>,
    pub inlined: Inlined,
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

    pub fn add_site(&mut self, module: &Rc<Module>, file_offset: u64) -> Site {
        let Some((binary, address)) =
            module.binary.as_ref().and_then(|binary| Some((binary, binary.address_of(file_offset)?)))
        else {
            let frame = self.describe(module, None, file_offset);
            return Site { frame: self.add(frame), ..Site::default() };
        };
        let (frame, cfi, code) =
            (self.add_located(module, address, false), binary.cfi(), binary.surroundings(address));
        if code.is_at_pause() {
            self.pauses.insert(frame);
        }
        let function = cfi
            .and_then(|cfi| cfi.function(address))
            .map(|code| Function { module: module.clone(), start: code.start });
        Site {
            frame,
            rule: cfi.and_then(|cfi| cfi.rule(address)),
            module_has_cfi: cfi.is_some(),
            function,
            address,
            code,
        }
    }

    /// A function that left by a tail call: at that jump, if it is known which.
    pub fn add_restored(&mut self, function: &Function, jump: Option<u64>) -> FrameId {
        match jump {
            Some(address) => self.add_located(&function.module, address, true),
            None => {
                let frame = self.describe(&function.module, Some(function.start), function.start);
                self.add(Frame { restored: true, ..frame })
            }
        }
    }

    fn add_located(&mut self, module: &Rc<Module>, address: u64, restored: bool) -> FrameId {
        let frame = self.describe(module, Some(address), address);
        let id = self.add(Frame { restored, ..frame });
        self.located.entry(module.index).or_insert_with(|| (module.clone(), Vec::new())).1.push(id);
        id
    }

    fn describe(&mut self, module: &Module, address: Option<u64>, offset: u64) -> Frame {
        let located = module.binary.as_ref().zip(address);
        let (symbol, function) = match located.and_then(|(binary, address)| binary.symbols().find(address)) {
            Some(symbol) => self.names(symbol),
            None => match located.and_then(|(binary, address)| binary.cfi()?.function(address)) {
                Some(code) => (Text::default(), format!("{}+{:#x}", module.name, code.start).into()),
                None if module.name.starts_with('[') => (Text::default(), module.name.clone()),
                None => (Text::default(), format!("[{}]", module.name).into()),
            },
        };
        let (name, path, build_id) = (module.name.clone(), module.path.clone(), module.build_id.clone());
        Frame { module: name, path, build_id, offset: offset as i64, function, symbol, ..Frame::default() }
    }

    pub fn add_kernel(&mut self, address: u64) -> FrameId {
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
        self.inlined.retain(|id, _| kept.contains(id));
        self.unknown.take_if(|id| !kept.contains(id));
        self.names.clear();
    }
}
