//! Walks a copy of a user stack, and says why the walk ended.

mod x86_64;

use std::rc::Rc;

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location, Value};
use profiler_common::wire::{Capture, user_part};

use self::x86_64 as arch;
use self::x86_64::{FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER};
use super::frames::Site;
use crate::binary::cfi::{Recipe, Register, Rule};
use crate::model::{Ending, FrameId};

/// No copy holds more, except by a loop through forged signal frames.
const MAX_FRAMES: usize = 1 << 17;
const MAX_EXPRESSION_STEPS: u32 = 100;

/// What the walk needs to know about a process's code.
pub trait Code {
    fn site(&mut self, address: u64) -> Option<Rc<Site>>;
    /// Whether a call ends just before an address. `None` for mapped code that cannot be read.
    fn follows_call(&mut self, address: u64) -> Option<bool>;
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
pub fn walk(capture: &Capture, bytes: &[u8], code: &mut impl Code, frames: &mut Vec<FrameId>) -> Walk {
    let mut cursor = Cursor { capture, bytes, registers: arch::by_number(&capture.registers).map(Some) };
    let mut guessed = false;
    // A return address may lie past the end of its function, so it is looked up inside its call.
    let mut is_return_address = false;
    let mut callee: Option<Rc<Site>> = None;
    let ending = loop {
        let Some(ip) = cursor.get(RETURN_ADDRESS) else { break cursor.out_of_reach() };
        let is_leaf = cursor.get(STACK_POINTER) == Some(capture.registers.sp) && ip == capture.registers.ip;
        let mut site = code.site(ip.wrapping_sub(is_return_address.into()));
        if is_leaf
            && arch::is_in_call(&capture.registers)
            && site.as_ref().is_none_or(|site| site.rule.is_none())
        {
            // The system call may have been its function's last instruction.
            site = code.site(ip.wrapping_sub(1));
        }
        let Some(site) = site else { break if ip == 0 { Ending::Unreadable } else { Ending::UnknownCode } };
        if let Some(callee) = callee.replace(site.clone()).filter(|_| is_return_address) {
            code.restore(&callee, &site, frames);
        }
        frames.push(site.frame);
        let stepped = match &site.rule {
            _ if frames.len() > MAX_FRAMES => Err(Ending::TooDeep),
            Some(rule) => cursor.step(rule),
            None if cursor.is_at_entry() || (is_leaf && arch::is_newborn(&capture.registers)) => {
                Err(Ending::FirstFrame)
            }
            None => cursor.guess(site.module_has_cfi, code).inspect(|()| guessed = true),
        };
        match stepped {
            Ok(()) => is_return_address = !site.rule.as_ref().is_some_and(|rule| rule.is_signal_frame),
            Err(ending) => break ending,
        }
    };
    Walk { ending, guessed }
}

/// The registers of one frame.
struct Cursor<'a> {
    capture: &'a Capture,
    bytes: &'a [u8],
    registers: [Option<u64>; arch::REGISTERS],
}

impl Cursor<'_> {
    fn get(&self, register: Register) -> Option<u64> {
        *self.registers.get(usize::from(register))?
    }

    fn read(&self, address: u64) -> Option<u64> {
        let at = usize::try_from(address.checked_sub(self.capture.stack_base)?).ok()?;
        Some(u64::from_ne_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    fn out_of_reach(&self) -> Ending {
        if self.capture.user_part == user_part::CAPPED { Ending::TooDeep } else { Ending::Unreadable }
    }

    /// The dynamic loader's entry code has no unwind data, but runs at the very top of the stack.
    fn is_at_entry(&self) -> bool {
        self.get(STACK_POINTER).is_some_and(|sp| sp.abs_diff(self.capture.start_stack) <= 16)
    }

    fn step(&mut self, rule: &Rule) -> Result<(), Ending> {
        if rule.saved.contains(&(RETURN_ADDRESS, Recipe::Undefined)) {
            return Err(Ending::FirstFrame);
        }
        let cfa = self.evaluate(&rule.cfa, None).ok_or(self.out_of_reach())?;
        let mut caller = self.registers;
        (caller[usize::from(STACK_POINTER)], caller[usize::from(RETURN_ADDRESS)]) = (Some(cfa), None);
        for (register, recipe) in &rule.saved {
            if let Some(value) = caller.get_mut(usize::from(*register)) {
                *value = self.evaluate(recipe, Some(cfa));
            }
        }
        // `vfork` keeps its return address in a register, so the stack pointer may stay where it is.
        let place = |registers: &[Option<u64>]| {
            (registers[usize::from(STACK_POINTER)], registers[usize::from(RETURN_ADDRESS)])
        };
        let (old, new) = (place(&self.registers), place(&caller));
        if new == old || (new.0 < old.0 && !rule.is_signal_frame) {
            return Err(Ending::Unreadable);
        }
        self.registers = caller;
        Ok(())
    }

    /// Crosses a frame that has no unwind data, if there is good evidence of its caller.
    fn guess(&mut self, module_has_cfi: bool, code: &mut impl Code) -> Result<(), Ending> {
        let sp = self.get(STACK_POINTER).ok_or(Ending::NoUnwindData)?;
        let fp = self.get(FRAME_POINTER).filter(|&fp| fp >= sp && fp % 8 == 0);
        // In a file that has unwind data, the gaps are start-up stubs and system-call wrappers, with tiny frames.
        let slot = arch::first_return_slot(sp);
        let is_stub = module_has_cfi
            && fp != Some(sp)
            && self.read(slot).and_then(|to| code.follows_call(to)) == Some(true);
        let (slot, caller_fp) = match fp {
            _ if is_stub => (slot, self.get(FRAME_POINTER)),
            Some(fp) => (fp.wrapping_add(8), self.read(fp)),
            None => return Err(Ending::NoUnwindData),
        };
        let to = self
            .read(slot)
            .filter(|&to| is_stub || code.follows_call(to) != Some(false))
            .ok_or(Ending::NoUnwindData)?;
        for (register, value) in
            [(STACK_POINTER, Some(slot + 8)), (FRAME_POINTER, caller_fp), (RETURN_ADDRESS, Some(to))]
        {
            self.registers[usize::from(register)] = value;
        }
        Ok(())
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

#[cfg(test)]
mod tests;
