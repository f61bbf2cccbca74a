//! Works out the unwind rule of code that has none, by following what its instructions do to the stack:
//! from the start of its function if that is known, and otherwise onwards to a return.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::Binary;
use super::arch::code::{SIGNAL_RETURN, THREAD_START, call_ending, flows, is_emulated};
use super::arch::frames::{
    ARGUMENTS, CALL_BYTES, FRAME_POINTER, LINK, REGISTERS, RESTORED, STACK_POINTER, signal_context,
};
use super::arch::inference::execute;
use super::cfi::{Recipe, Register, Rule};
use super::code::{Flow, Target};
use crate::model::Ending;

const MAX_STEPS: usize = 4000;
/// How much code on each side of an address is looked at.
const REACH_BYTES: u64 = 8 << 10;
/// A program's entry code makes its one call within this many bytes.
const ENTRY_BYTES: u64 = 32;

/// What a register holds, in terms of the registers where the walk began.
#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Unknown,
    Sum(Register, i64),
    /// What was in memory at that sum.
    Loaded(Register, i64),
}

impl Value {
    pub fn plus(self, more: i64) -> Self {
        if let Self::Sum(register, offset) = self {
            Self::Sum(register, offset.wrapping_add(more))
        } else {
            Self::Unknown
        }
    }
}

#[derive(Clone)]
pub struct State {
    pub address: u64,
    pub registers: [Value; REGISTERS],
    /// Places on the stack, and the saved registers that were put there.
    stored: Vec<(Value, Value)>,
    /// The stack pointer at each call that was passed, and its target.
    calls: Vec<(Value, Target)>,
}

pub const SP: usize = STACK_POINTER as usize;

impl State {
    fn new(address: u64) -> Self {
        let registers = std::array::from_fn(|register| Value::Sum(register as Register, 0));
        Self { address, registers, stored: Vec::new(), calls: Vec::new() }
    }

    pub fn load(&self, place: Value) -> Value {
        match (self.stored.iter().find(|(other, _)| *other == place), place) {
            (Some(&(_, value)), _) => value,
            (None, Value::Sum(register, offset)) => Value::Loaded(register, offset),
            _ => Value::Unknown,
        }
    }

    pub fn store(&mut self, place: Value, value: Value) {
        self.stored.retain(|(other, _)| *other != place);
        if matches!(place, Value::Sum(..))
            && matches!(value, Value::Sum(register, 0) if RESTORED.contains(&register))
        {
            self.stored.push((place, value));
        }
    }

    fn call(&mut self, target: Target) {
        let is_kept =
            |register| register == STACK_POINTER || (RESTORED.contains(&register) && register != LINK);
        (0..)
            .zip(&mut self.registers)
            .filter(|(register, _)| !is_kept(*register))
            .for_each(|(_, value)| *value = Value::Unknown);
        self.calls.push((self.registers[SP], target));
    }

    /// For a walk that began at the function's start.
    fn rule_here(&self) -> Option<Rule> {
        let depth = |value| if let Value::Sum(STACK_POINTER, offset) = value { Some(offset) } else { None };
        // A frame pointer holds even where a loop has moved the stack pointer.
        let (base, offset) = [FRAME_POINTER, STACK_POINTER].into_iter().find_map(|register| {
            Some((register, depth(self.registers[usize::from(register)]).filter(|&offset| offset <= 0)?))
        })?;
        let saved = RESTORED
            .into_iter()
            .filter(|&register| self.registers[usize::from(register)] != Value::Sum(register, 0));
        let recipe = |register| {
            let place = self.stored.iter().find(|(_, value)| *value == Value::Sum(register, 0));
            let offset = place.and_then(|&(place, _)| depth(place));
            (
                register,
                offset.map_or(Recipe::Undefined, |offset| Recipe::AtCfa(offset.wrapping_sub(CALL_BYTES))),
            )
        };
        Some(Rule::called(base, CALL_BYTES.wrapping_sub(offset), saved.map(recipe)))
    }

    /// For a walk that has come to a return.
    fn rule_at_start(&self, is_leaf: impl Fn(Target) -> bool) -> Option<Rule> {
        let Value::Sum(base, offset) = self.registers[SP].plus(CALL_BYTES) else { return None };
        // A call needs an aligned stack, unless the compiler knows its target to be a leaf. If it seems to have had
        // none, it never returned, and we have run on into the next function.
        let is_misaligned = self.calls.iter().any(|&(sp, target)| {
            matches!(sp, Value::Sum(other, at) if other == base && offset.wrapping_sub(at) % 16 != 0)
                && !is_leaf(target)
        });
        let recipe = |register: Register| match self.registers[usize::from(register)] {
            Value::Loaded(other, at) if other == base => (register, Recipe::AtCfa(at.wrapping_sub(offset))),
            Value::Sum(other, more) => (register, Recipe::Register(other, more)),
            _ => (register, Recipe::Undefined),
        };
        let saved = RESTORED.map(recipe);
        let is_sound = offset >= CALL_BYTES && !is_misaligned && !saved.contains(&(LINK, Recipe::Undefined));
        is_sound.then(|| Rule::called(base, offset, saved))
    }
}

/// Bytes of code, and the address of the first.
pub struct Code<'a>(pub &'a [u8], pub u64);

impl Code<'_> {
    /// Follows every path from a state, until `conclude` is satisfied. That sees the state before each instruction.
    fn explore(&self, start: State, mut conclude: impl FnMut(&State, Flow) -> Option<Rule>) -> Option<Rule> {
        let (mut paths, mut seen) = (vec![start], FxHashSet::default());
        while let Some(before) = paths.pop().filter(|_| seen.len() < MAX_STEPS) {
            let (rest, mut state) =
                (before.address.checked_sub(self.1).and_then(|at| self.0.get(at as usize..)), before.clone());
            let (bytes, flow) = rest.and_then(|rest| execute(&mut state, rest)).unwrap_or((0, Flow::Stop));
            if let Some(rule) = conclude(&before, flow) {
                return Some(rule);
            }
            state.address = state.address.wrapping_add(bytes);
            match flow {
                _ if !seen.insert(before.address) => {}
                Flow::Branch(address) => paths.extend([State { address, ..state.clone() }, state]),
                Flow::Jump(Target::Address(address)) => paths.push(State { address, ..state }),
                Flow::Call(target) => {
                    state.call(target);
                    paths.push(state);
                }
                Flow::Next | Flow::Pause => paths.push(state),
                Flow::Jump(_) | Flow::Return | Flow::Stop => {}
            }
        }
        None
    }

    /// The code is the start of a function. The best place in it for a probe that reads this many arguments.
    pub fn place_for_probe(&self, arguments: usize) -> u64 {
        let (mut state, start) = (State::new(self.1), State::new(self.1));
        let is_intact = |state: &State| {
            ARGUMENTS[..arguments]
                .iter()
                .chain(&[STACK_POINTER])
                .all(|&kept| state.registers[usize::from(kept)] == start.registers[usize::from(kept)])
        };
        // A loop that leads back there would count as another call.
        let is_target = |address| {
            flows(self.0, self.1).any(|(_, flow)| {
                flow == Flow::Branch(address) || flow == Flow::Jump(Target::Address(address))
            })
        };
        while let Some(rest) = self
            .0
            .get((state.address - self.1) as usize..)
            .filter(|_| is_intact(&state) && !is_target(state.address))
        {
            if is_emulated(rest) {
                return state.address;
            }
            let Some((bytes, Flow::Next)) = execute(&mut state, rest) else { break };
            state.address += bytes;
        }
        self.1
    }

    /// The code is a whole function.
    pub fn rule_from_start(&self, address: u64) -> Option<Rule> {
        self.explore(State::new(self.1), |state, _| (state.address == address).then(|| state.rule_here())?)
    }

    pub fn rule_from_return(&self, address: u64) -> Option<Rule> {
        let mut start = State::new(address);
        let before = self.0.get(..address.checked_sub(self.1)? as usize)?;
        call_ending(before, address).into_iter().for_each(|target| start.call(target));
        let returns = |state: &State, flow| {
            (flow == Flow::Return && state.calls.is_empty()).then(|| state.rule_here())?
        };
        let is_leaf = |target| matches!(target, Target::Address(start) if self.explore(State::new(start), returns).is_some());
        self.explore(start, |state, flow| {
            matches!(flow, Flow::Return | Flow::Jump(Target::Slot(_)))
                .then(|| state.rule_at_start(is_leaf))?
        })
    }
}

impl Binary {
    /// `address` is in the instruction that was running, and `next` is where the code goes on.
    pub fn infer_rule(&self, address: u64, next: u64) -> Option<Rule> {
        let (segment, _) =
            self.headers.segments.iter().find(|(segment, _)| segment.from(address).is_some())?;
        let near =
            address.saturating_sub(REACH_BYTES).max(segment.address)..address.saturating_add(REACH_BYTES);
        let bytes = self.code_at(near.clone());
        let (before, after) = bytes.split_at_checked((next - near.start) as usize)?;
        // The thread is on its way to that system call, or in it.
        if after.starts_with(SIGNAL_RETURN) || (next > address && before.ends_with(SIGNAL_RETURN)) {
            let (registers, offset) = signal_context();
            let saved = registers
                .into_iter()
                .zip((0..).step_by(8))
                .map(|(register, at)| (register, Recipe::AtCfa(at)));
            let cfa = Recipe::Register(STACK_POINTER, offset);
            return Some(Rule::Step { cfa, saved: saved.collect(), is_interruption: true });
        }
        let is_entry = self.headers.entry > 0
            && address.wrapping_sub(self.headers.entry) < ENTRY_BYTES
            && next > address;
        if is_entry || before.ends_with(THREAD_START) {
            return Some(Rule::Last(Ending::FirstFrame));
        }
        if self.is_stub(address) && CALL_BYTES == 0 {
            return Some(Rule::called(STACK_POINTER, 0, []));
        }
        let symbols = self.symbols();
        // The rare part of a function is entered with its frame in place.
        let function = symbols
            .extent(address)
            .filter(|_| symbols.find(address).is_some_and(|name| !name.contains(".cold")));
        let Some(Range { start, end }) = function.filter(|function| function.start >= near.start) else {
            return Code(&bytes, near.start).rule_from_return(next);
        };
        let own = Code(
            &bytes[(start - near.start) as usize..((end - near.start) as usize).min(bytes.len())],
            start,
        );
        own.rule_from_start(next).or_else(|| own.rule_from_return(next))
    }
}
