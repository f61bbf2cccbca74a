//! Works out the unwind rule of x86-64 code that has none, by following what its instructions do to the stack:
//! from the start of its function if that is known, and otherwise onwards to a return.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register as Named,
};
use rustc_hash::FxHashSet;

use super::Binary;
use super::cfi::{FRAME_POINTER, Recipe, Register, Rule, STACK_POINTER};
use super::code::{SIGNAL_RETURN, ends_in_call};
use crate::model::Ending;

const MAX_STEPS: usize = 4000;
/// How much code on each side of an address is looked at.
const REACH_BYTES: u64 = 8 << 10;
/// The DWARF number of each general register, in the order of their encoding.
const NUMBERS: [Register; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
const CALLEE_SAVED: [Register; 6] = [3, 6, 12, 13, 14, 15];
/// The registers of the kernel's signal context, in its order, and its offset from the stack pointer.
const SIGNAL_CONTEXT: [Register; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
const SIGNAL_CONTEXT_OFFSET: i64 = 40;
/// `xor ebp, ebp; pop rdi; call r9`, by which musl starts a thread.
const THREAD_START: [u8; 6] = [0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1];
/// A program's entry code makes its one call within this many bytes.
const ENTRY_BYTES: u64 = 32;

/// What a register holds, in terms of the registers where the walk began.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    Unknown,
    Sum(Register, i64),
    /// What was in memory at that sum.
    Loaded(Register, i64),
}

impl Value {
    fn plus(self, more: i64) -> Self {
        if let Self::Sum(register, offset) = self {
            Self::Sum(register, offset.wrapping_add(more))
        } else {
            Self::Unknown
        }
    }
}

#[derive(Clone)]
struct State {
    address: u64,
    registers: [Value; 16],
    /// Places on the stack, and the saved registers that were put there.
    stored: Vec<(Value, Value)>,
    /// The stack pointer at each call that was passed, and its target if that is known.
    calls: Vec<(Value, u64)>,
}

const SP: usize = STACK_POINTER as usize;

fn number(register: Named) -> Option<usize> {
    register.is_gpr().then(|| NUMBERS[register.full_register().number()].into())
}

impl State {
    fn new(address: u64) -> Self {
        let registers = std::array::from_fn(|register| Value::Sum(register as Register, 0));
        Self { address, registers, stored: Vec::new(), calls: Vec::new() }
    }

    fn get(&self, register: Named) -> Value {
        number(register)
            .filter(|_| register.is_gpr64())
            .map_or(Value::Unknown, |number| self.registers[number])
    }

    fn place(&self, instruction: &Instruction) -> Value {
        let base =
            if instruction.memory_index() == Named::None { instruction.memory_base() } else { Named::None };
        self.get(base).plus(instruction.memory_displacement64() as i64)
    }

    fn load(&self, place: Value) -> Value {
        match (self.stored.iter().find(|(other, _)| *other == place), place) {
            (Some(&(_, value)), _) => value,
            (None, Value::Sum(register, offset)) => Value::Loaded(register, offset),
            _ => Value::Unknown,
        }
    }

    fn store(&mut self, place: Value, value: Value) {
        self.stored.retain(|(other, _)| *other != place);
        if matches!(place, Value::Sum(..))
            && matches!(value, Value::Sum(register, 0) if CALLEE_SAVED.contains(&register))
        {
            self.stored.push((place, value));
        }
    }

    fn execute(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        let operand = |index| match instruction.op_kind(index) {
            OpKind::Register => self.get(instruction.op_register(index)),
            OpKind::Memory => self.load(self.place(instruction)),
            _ => Value::Unknown,
        };
        let (sp, bp, amount) = (
            self.registers[SP],
            self.get(Named::RBP),
            instruction.try_immediate(1).map(|amount| amount as i64),
        );
        let (first, second, place) = (operand(0), operand(1), self.place(instruction));
        let result = match (instruction.mnemonic(), amount) {
            (Mnemonic::Mov, _) => second,
            (Mnemonic::Lea, _) => place,
            (Mnemonic::Add, Ok(amount)) => first.plus(amount),
            (Mnemonic::Sub, Ok(amount)) => first.plus(amount.wrapping_neg()),
            (Mnemonic::Pop, _) => self.load(sp),
            _ => Value::Unknown,
        };
        for used in factory.info(instruction).used_registers() {
            if let Some(number) = number(used.register())
                && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::None)
            {
                let is_result =
                    instruction.op0_register().is_gpr64() && instruction.op0_register() == used.register();
                self.registers[number] = if is_result { result } else { Value::Unknown };
            }
        }
        match instruction.mnemonic() {
            Mnemonic::Call => {
                let clobbered = (0..16).filter(|register| !CALLEE_SAVED.contains(register));
                clobbered.for_each(|register| self.registers[usize::from(register)] = Value::Unknown);
                self.registers[SP] = sp;
                self.calls.push((sp, instruction.near_branch_target()));
            }
            Mnemonic::Leave => {
                (self.registers[SP], self.registers[usize::from(FRAME_POINTER)]) = (bp.plus(8), self.load(bp))
            }
            Mnemonic::Mov if instruction.op0_kind() == OpKind::Memory => self.store(place, second),
            Mnemonic::Push => {
                self.registers[SP] = sp.plus(-8);
                self.store(sp.plus(-8), first);
            }
            _ if instruction.is_stack_instruction() && instruction.op0_register() != Named::RSP => {
                self.registers[SP] = sp.plus(instruction.stack_pointer_increment().into());
            }
            _ => {}
        }
    }

    /// For a walk that began at the function's start, where the stack pointer was at the return address.
    fn rule_here(&self) -> Option<Rule> {
        let depth = |value| if let Value::Sum(STACK_POINTER, offset) = value { Some(offset) } else { None };
        // A frame pointer holds even where a loop has moved the stack pointer.
        let (base, offset) = [FRAME_POINTER, STACK_POINTER].into_iter().find_map(|register| {
            Some((register, depth(self.registers[usize::from(register)]).filter(|&offset| offset <= 0)?))
        })?;
        let saved = CALLEE_SAVED
            .into_iter()
            .filter(|&register| self.registers[usize::from(register)] != Value::Sum(register, 0));
        let recipe = |register| {
            let place = self.stored.iter().find(|(_, value)| *value == Value::Sum(register, 0));
            let offset = place.and_then(|&(place, _)| depth(place));
            (register, offset.map_or(Recipe::Undefined, |offset| Recipe::AtCfa(offset.wrapping_sub(8))))
        };
        Some(Rule::called(base, 8i64.wrapping_sub(offset), saved.map(recipe)))
    }

    /// For a walk that has come to a return.
    fn rule_at_start(&self, is_leaf: impl Fn(u64) -> bool) -> Option<Rule> {
        let Value::Sum(base, offset) = self.registers[SP].plus(8) else { return None };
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
        (offset >= 8 && !is_misaligned).then(|| Rule::called(base, offset, CALLEE_SAVED.map(recipe)))
    }
}

/// Bytes of code, and the address of the first.
pub struct Code<'a>(pub &'a [u8], pub u64);

impl Code<'_> {
    /// Follows every path from a state, until `conclude` is satisfied. That sees each instruction before it runs.
    fn explore(
        &self,
        start: State,
        mut conclude: impl FnMut(&State, Option<&Instruction>) -> Option<Rule>,
    ) -> Option<Rule> {
        let (mut paths, mut seen, mut factory) =
            (vec![start], FxHashSet::default(), InstructionInfoFactory::new());
        while let Some(mut state) = paths.pop().filter(|_| seen.len() < MAX_STEPS) {
            let rest = state
                .address
                .checked_sub(self.1)
                .and_then(|at| self.0.get(at as usize..))
                .filter(|rest| !rest.is_empty());
            let instruction =
                rest.map(|rest| Decoder::with_ip(64, rest, state.address, DecoderOptions::NONE).decode());
            if let Some(rule) = conclude(&state, instruction.as_ref()) {
                return Some(rule);
            }
            let Some(instruction) = instruction.filter(|_| seen.insert(state.address)) else { continue };
            state.execute(&instruction, &mut factory);
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            match instruction.flow_control() {
                _ if instruction.mnemonic() == Mnemonic::Hlt => {}
                FlowControl::ConditionalBranch => {
                    paths.extend([
                        State { address: target, ..state.clone() },
                        State { address: next, ..state },
                    ]);
                }
                FlowControl::UnconditionalBranch => paths.push(State { address: target, ..state }),
                FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => {
                    paths.push(State { address: next, ..state })
                }
                _ => {}
            }
        }
        None
    }

    /// The code is a whole function.
    pub fn rule_from_start(&self, address: u64) -> Option<Rule> {
        self.explore(State::new(self.1), |state, _| (state.address == address).then(|| state.rule_here())?)
    }

    pub fn rule_from_return(&self, address: u64) -> Option<Rule> {
        let mut start = State::new(address);
        let before = self.0.get(..address.checked_sub(self.1)? as usize)?;
        let target = match before.last_chunk::<5>() {
            Some(&[0xe8, ref distance @ ..]) => {
                address.wrapping_add_signed(i32::from_le_bytes(*distance).into())
            }
            _ => 0,
        };
        start.calls.extend(ends_in_call(before).then_some((start.registers[SP], target)));
        let returns = |state: &State, instruction: Option<&Instruction>| {
            (instruction?.mnemonic() == Mnemonic::Ret && state.calls.is_empty()).then(|| state.rule_here())?
        };
        let is_leaf = |target| self.explore(State::new(target), returns).is_some();
        self.explore(start, |state, instruction| {
            let instruction = instruction?;
            let is_tail_call = instruction.flow_control() == FlowControl::IndirectBranch
                && instruction.is_ip_rel_memory_operand();
            (instruction.mnemonic() == Mnemonic::Ret || is_tail_call).then(|| state.rule_at_start(is_leaf))?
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
        let bytes = self.read_at(near.clone()).filter(|_| !self.headers.is_32_bit)?;
        let (before, after) = bytes.split_at_checked((next - near.start) as usize)?;
        if after.starts_with(&SIGNAL_RETURN) {
            let saved = SIGNAL_CONTEXT
                .into_iter()
                .zip((0..).step_by(8))
                .map(|(register, at)| (register, Recipe::AtCfa(at)));
            let cfa = Recipe::Register(STACK_POINTER, SIGNAL_CONTEXT_OFFSET);
            return Some(Rule::Step { cfa, saved: saved.collect(), is_interruption: true });
        }
        let is_entry = self.headers.entry > 0
            && address.wrapping_sub(self.headers.entry) < ENTRY_BYTES
            && next > address;
        if is_entry || before.ends_with(&THREAD_START) {
            return Some(Rule::Last(Ending::FirstFrame));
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

#[cfg(test)]
mod tests {
    use super::*;

    const RBX: Register = 3;

    fn frame(rule: Option<Rule>) -> Option<(Recipe, Vec<(Register, Recipe)>)> {
        let Rule::Step { cfa, saved, .. } = rule? else { return None };
        let on_stack =
            saved.iter().filter(|(register, recipe)| *register < 16 && matches!(recipe, Recipe::AtCfa(_)));
        Some((cfa, on_stack.cloned().collect()))
    }

    #[test]
    fn both_directions_agree_on_a_plain_frame() {
        // push rbx; sub rsp, 32; mov rbx, rdi; call …; add rsp, 32; pop rbx; ret
        let code = [
            0x53, 0x48, 0x83, 0xec, 0x20, 0x48, 0x89, 0xfb, 0xe8, 0, 1, 0, 0, 0x48, 0x83, 0xc4, 0x20, 0x5b,
            0xc3,
        ];
        let (code, saved) = (Code(&code, 0), vec![(RBX, Recipe::AtCfa(-16))]);
        for (address, bytes, saved) in
            [(0, 8, vec![]), (13, 48, saved.clone()), (17, 16, saved), (18, 8, vec![])]
        {
            let expected = Some((Recipe::Register(STACK_POINTER, bytes), saved));
            assert_eq!(
                [code.rule_from_start(address), code.rule_from_return(address)].map(frame),
                [expected.clone(), expected]
            );
        }
    }

    #[test]
    fn a_frame_of_unknown_size_goes_by_its_pointer() {
        // push rbp; mov rbp, rsp; sub rsp, rdi; nop; leave; ret
        let code = Code(&[0x55, 0x48, 0x89, 0xe5, 0x48, 0x29, 0xfc, 0x90, 0xc9, 0xc3], 0);
        let expected = Some((Recipe::Register(FRAME_POINTER, 16), vec![(FRAME_POINTER, Recipe::AtCfa(-16))]));
        assert_eq!(
            [code.rule_from_start(7), code.rule_from_return(7)].map(frame),
            [expected.clone(), expected]
        );
    }

    #[test]
    fn the_function_after_a_call_that_never_returns_is_no_evidence() {
        // push rax; call …; and then another function: ret
        assert_eq!(Code(&[0x50, 0xe8, 0, 1, 0, 0, 0xc3], 0).rule_from_return(6), None);
    }
}
