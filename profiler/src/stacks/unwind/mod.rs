//! Walks a copy of a user stack, and says why the walk ended.

mod memory;

use std::rc::Rc;

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location, Value};
use profiler_common::wire::Detour;

pub use self::memory::Memory;
use super::frames::Site;
use crate::binary::arch::frames::{
    CALL_BYTES, FRAME_POINTER, INSTRUCTION_POINTER, LINK, REGISTERS, STACK_POINTER, by_number,
};
use crate::binary::cfi::{Recipe, Register, Rule};
use crate::kernel::arch::cpu::without_signature;
use crate::kernel::calls;
use crate::model::{Ending, FrameId};

/// No copy holds more, except by a loop through forged signal frames.
const MAX_FRAMES: usize = 1 << 17;
const MAX_EXPRESSION_STEPS: u32 = 100;
/// A frame pointer further up than this is some other number.
const MAX_FRAME_BYTES: u64 = 1 << 30;
/// The frames that a C library has above `main`, or above a thread's function, are no larger.
const START_FRAME_BYTES: u64 = 160;

/// What the walk needs to know about a process's code.
pub trait Code {
    /// For a return address, `address` is the byte before it.
    fn site(&mut self, address: u64, is_return: bool) -> Option<Rc<Site>>;
    /// Whether a return address can point there. `None` for mapped code that cannot be read.
    fn can_return_to(&mut self, address: u64) -> Option<bool>;
    /// Appends the frames that tail calls took from between these two, innermost first.
    fn restore(&mut self, callee: &Site, caller: &Site, frames: &mut Vec<FrameId>);
}

#[derive(Debug, PartialEq)]
pub struct Walk {
    pub ending: Ending,
    /// Whether a frame was crossed without unwind data.
    pub guessed: bool,
}

/// Appends the user frames, leaf first.
pub fn walk(memory: &Memory, code: &mut impl Code, frames: &mut Vec<FrameId>) -> Walk {
    let leaf = &memory.capture().registers;
    let mut cursor = Cursor { memory, registers: by_number(leaf).map(Some) };
    let mut guessed = false;
    // A return address may lie past the end of its function, so it is looked up inside its call.
    let mut is_return = false;
    let mut callee: Option<Rc<Site>> = None;
    let ending = loop {
        let Some(ip) = cursor.get(INSTRUCTION_POINTER) else { break cursor.out_of_reach() };
        let mut site = code.site(ip.wrapping_sub(is_return.into()), is_return);
        if callee.is_none() && leaf.call >= 0 && site.as_ref().is_none_or(|site| !site.has_unwind_data()) {
            // The system call may have been its function's last instruction.
            site = code.site(ip.wrapping_sub(1), true);
        }
        let Some(site) = site else {
            break match ip {
                // Many libraries mark the base of a coroutine so.
                0 if memory.is_capped() && callee.is_some_and(|callee| callee.has_unwind_data()) => {
                    Ending::Coroutine
                }
                0 => Ending::Unreadable,
                _ => Ending::UnknownCode,
            };
        };
        let is_newborn = callee.is_none() && calls::is_newborn(leaf);
        if let Some(callee) = callee.replace(site.clone()).filter(|_| is_return) {
            code.restore(&callee, &site, frames);
        }
        frames.push(site.frame);
        let stepped = match &site.rule {
            _ if leaf.is_32_bit() => Err(Ending::Bits32),
            _ if frames.len() > MAX_FRAMES => Err(Ending::TooDeep),
            _ if is_newborn && calls::has_new_stack(leaf) => Err(Ending::FirstFrame),
            Some(rule) if site.has_unwind_data() => cursor.step(rule),
            Some(Rule::Last(ending)) => Err(*ending),
            _ if is_newborn || cursor.is_at_entry() => Err(Ending::FirstFrame),
            _ => cursor.guess(&site, code).inspect(|_| guessed = true),
        };
        match stepped {
            Ok(caller) => cursor = caller.past_detour(code),
            Err(ending) => break ending,
        }
        is_return = !site.rule.as_ref().is_some_and(Rule::is_interruption);
    };
    Walk { ending, guessed }
}

/// The first place at or above the stack pointer where a return address can be: frames are aligned to 16 bytes.
fn first_return_slot(stack_pointer: u64) -> u64 {
    stack_pointer | 8
}

/// The registers of one frame.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    memory: &'a Memory<'a>,
    registers: [Option<u64>; REGISTERS],
}

impl Cursor<'_> {
    fn get(&self, register: Register) -> Option<u64> {
        *self.registers.get(usize::from(register))?
    }

    fn read(&self, address: u64) -> Option<u64> {
        self.memory.read(address)
    }

    fn out_of_reach(&self) -> Ending {
        if self.memory.is_capped() { Ending::TooDeep } else { Ending::Unreadable }
    }

    /// The dynamic loader's entry code has no unwind data, but runs at the very top of the stack.
    fn is_at_entry(&self) -> bool {
        self.get(STACK_POINTER).is_some_and(|sp| sp.abs_diff(self.memory.capture().start_stack) <= 16)
    }

    /// Puts back the return address of a call whose return a uprobe awaits.
    fn past_detour(mut self, code: &mut impl Code) -> Self {
        let is_here = |detour: &&Detour| {
            detour.stack_pointer != 0
                && self.get(STACK_POINTER) == detour.stack_pointer.checked_add_signed(CALL_BYTES)
        };
        let mut addresses = self
            .memory
            .capture()
            .detours
            .iter()
            .filter(is_here)
            .map(|detour| without_signature(detour.return_address))
            .peekable();
        if addresses.peek().is_some()
            && let Some(address) = self
                .get(INSTRUCTION_POINTER)
                .into_iter()
                .chain(addresses)
                .find(|&address| code.can_return_to(address) == Some(true))
        {
            self.registers[usize::from(INSTRUCTION_POINTER)] = Some(address);
        }
        self
    }

    fn step(&self, rule: &Rule) -> Result<Self, Ending> {
        let (cfa, saved) = match rule {
            Rule::Step { cfa, saved, .. } => (self.evaluate(cfa, None).ok_or(self.out_of_reach())?, saved),
            Rule::Last(ending) => return Err(*ending),
        };
        let mut caller = *self;
        caller.registers[usize::from(STACK_POINTER)] = Some(cfa);
        caller.registers[usize::from(INSTRUCTION_POINTER)] = None;
        for (register, recipe) in saved {
            if let Some(value) = caller.registers.get_mut(usize::from(*register)) {
                *value = self.evaluate(recipe, Some(cfa));
            }
        }
        let ip = &mut caller.registers[usize::from(INSTRUCTION_POINTER)];
        *ip = ip.map(without_signature);
        // `vfork` keeps its return address in a register, so the stack pointer may stay where it is.
        let [old, new] =
            [self, &caller].map(|frame| (frame.get(STACK_POINTER), frame.get(INSTRUCTION_POINTER)));
        if new == old || (new.0 < old.0 && !rule.is_interruption()) {
            Err(Ending::Unreadable)
        } else {
            Ok(caller)
        }
    }

    /// Crosses a frame that has no unwind data, if there is good evidence of its caller.
    fn guess(&self, site: &Site, code: &mut impl Code) -> Result<Self, Ending> {
        let sp = self.get(STACK_POINTER).ok_or(Ending::NoUnwindData)?;
        let is_on_stack = |fp: &u64| {
            fp.is_multiple_of(8)
                && fp.wrapping_sub(sp) < MAX_FRAME_BYTES
                && (self.memory.is_capped() || self.memory.has(*fp))
        };
        let fp = self.get(FRAME_POINTER).filter(is_on_stack);
        let by_pointer =
            Rule::called(FRAME_POINTER, 16, [(FRAME_POINTER, Recipe::AtCfa(-16)), (LINK, Recipe::AtCfa(-8))]);
        let by_slot = |slot: u64| {
            Rule::called(STACK_POINTER, slot.wrapping_sub(sp) as i64 + 8, [(LINK, Recipe::AtCfa(-8))])
        };
        let trampoline = (site.is_trampoline && fp != Some(sp)).then(|| by_slot(first_return_slot(sp)));
        let mut ending = Ending::NoUnwindData;
        for rule in site.rule.iter().chain(&trampoline).chain(fp.map(|_| &by_pointer)) {
            let Ok(caller) = self.step(rule) else { continue };
            match caller.get(INSTRUCTION_POINTER) {
                Some(to) if rule.is_interruption() || code.can_return_to(to) != Some(false) => {
                    return Ok(caller);
                }
                // A far page may hold the answer, and the next rule would then be a worse one.
                None if self.memory.is_capped() => return Err(Ending::TooDeep),
                None => ending = Ending::Unreadable,
                Some(_) => {}
            }
        }
        // The code that calls `main` never returns, which leaves no trace of its frame's size but what is above it.
        let leads_to_start = |slot: &u64| {
            let to = self.memory.has(*slot).then(|| self.read(*slot)).flatten().map(without_signature);
            let caller =
                to.filter(|&to| code.can_return_to(to) == Some(true)).and_then(|to| code.site(to - 1, true));
            caller.is_some_and(|caller| caller.rule == Some(Rule::Last(Ending::FirstFrame)))
        };
        let mut slots = (first_return_slot(sp)..sp.saturating_add(START_FRAME_BYTES)).step_by(16);
        self.step(&by_slot(slots.find(leads_to_start).ok_or(ending)?))
    }

    fn evaluate(&self, recipe: &Recipe, cfa: Option<u64>) -> Option<u64> {
        match recipe {
            Recipe::Undefined => None,
            Recipe::Register(register, offset) => Some(self.get(*register)?.wrapping_add_signed(*offset)),
            Recipe::Cfa(offset) => Some(cfa?.wrapping_add_signed(*offset)),
            Recipe::AtCfa(offset) => self.read(cfa?.wrapping_add_signed(*offset)),
            Recipe::Expression(bytes) => self.run(bytes, cfa),
            Recipe::AtExpression(bytes) => self.read(self.run(bytes, cfa)?),
        }
    }

    fn run(&self, expression: &[u8], cfa: Option<u64>) -> Option<u64> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation = Expression(EndianSlice::new(expression, LittleEndian)).evaluation(encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        cfa.into_iter().for_each(|cfa| evaluation.set_initial_value(cfa));
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.get(register.0)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.read(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().last()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests;
