//! What x86-64 instructions do to the registers and the stack.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Named};

use super::code::{flow, instructions};
use super::frames::FRAME_POINTER;
use crate::binary::cfi::Register;
use crate::binary::code::Flow;
use crate::binary::inference::{SP, State, Value};

/// The DWARF number of each general register, in the order of their encoding.
const NUMBERS: [Register; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

fn number(register: Named) -> Option<usize> {
    register.is_gpr().then(|| NUMBERS[register.full_register().number()].into())
}

fn get(state: &State, register: Named) -> Value {
    number(register).filter(|_| register.is_gpr64()).map_or(Value::Unknown, |number| state.registers[number])
}

fn place(state: &State, instruction: &Instruction) -> Value {
    let base =
        if instruction.memory_index() == Named::None { instruction.memory_base() } else { Named::None };
    get(state, base).plus(instruction.memory_displacement64() as i64)
}

/// Runs the first instruction of `bytes`, unless it is a call or a return. Returns its length.
pub fn execute(state: &mut State, bytes: &[u8]) -> Option<(u64, Flow)> {
    let instruction = &instructions(bytes, state.address).next()?;
    let outcome = (instruction.len() as u64, flow(instruction));
    if matches!(outcome.1, Flow::Call(_) | Flow::Return) {
        return Some(outcome);
    }
    let (sp, bp, place) = (state.registers[SP], get(state, Named::RBP), place(state, instruction));
    let [first, second] = [0, 1].map(|index| match instruction.op_kind(index) {
        OpKind::Register => get(state, instruction.op_register(index)),
        OpKind::Memory => state.load(place),
        _ => Value::Unknown,
    });
    let result = match (instruction.mnemonic(), instruction.try_immediate(1).map(|amount| amount as i64)) {
        (Mnemonic::Mov, _) => second,
        (Mnemonic::Lea, _) => place,
        (Mnemonic::Add, Ok(amount)) => first.plus(amount),
        (Mnemonic::Sub, Ok(amount)) => first.plus(amount.wrapping_neg()),
        (Mnemonic::Pop, _) => state.load(sp),
        _ => Value::Unknown,
    };
    for used in InstructionInfoFactory::new().info(instruction).used_registers() {
        if let Some(number) = number(used.register())
            && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::None)
        {
            let is_result =
                instruction.op0_register().is_gpr64() && instruction.op0_register() == used.register();
            state.registers[number] = if is_result { result } else { Value::Unknown };
        }
    }
    match instruction.mnemonic() {
        Mnemonic::Leave => {
            (state.registers[SP], state.registers[usize::from(FRAME_POINTER)]) = (bp.plus(8), state.load(bp))
        }
        Mnemonic::Mov if instruction.op0_kind() == OpKind::Memory => state.store(place, second),
        Mnemonic::Push => {
            state.registers[SP] = sp.plus(-8);
            state.store(sp.plus(-8), first);
        }
        _ if instruction.is_stack_instruction() && instruction.op0_register() != Named::RSP => {
            state.registers[SP] = sp.plus(instruction.stack_pointer_increment().into());
        }
        _ => {}
    }
    Some(outcome)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::binary::arch::frames::STACK_POINTER;
    use crate::binary::cfi::{Recipe, Rule};
    use crate::binary::inference::Code;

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
