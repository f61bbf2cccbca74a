//! Where x86-64 instructions lead.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register,
};
use profiler_common::arch::Registers;

use crate::binary::code::{Flow, Target};

/// `mov rax, 15; syscall`, by which a signal's handler returns.
pub const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// `xor ebp, ebp; pop rdi; call r9`, by which musl starts a thread.
pub const THREAD_START: &[u8] = &[0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1];
const PAUSE: [u8; 2] = [0xf3, 0x90];

pub fn instructions(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter()
}

pub(super) fn flow(instruction: &Instruction) -> Flow {
    let target = match instruction.near_branch_target() {
        _ if instruction.is_ip_rel_memory_operand() => Target::Slot(instruction.ip_rel_memory_address()),
        0 => Target::Unknown,
        address => Target::Address(address),
    };
    match (instruction.mnemonic(), instruction.flow_control()) {
        (Mnemonic::Pause, _) => Flow::Pause,
        (Mnemonic::Hlt, _) => Flow::Stop,
        (Mnemonic::Call, _) => Flow::Call(target),
        (Mnemonic::Ret, _) => Flow::Return,
        (_, FlowControl::Next | FlowControl::Call) => Flow::Next,
        (_, FlowControl::UnconditionalBranch | FlowControl::IndirectBranch) => Flow::Jump(target),
        (_, FlowControl::ConditionalBranch) => Flow::Branch(instruction.near_branch_target()),
        _ => Flow::Stop,
    }
}

/// Each instruction's address, and where it leads.
pub fn flows(bytes: &[u8], address: u64) -> impl Iterator<Item = (u64, Flow)> {
    instructions(bytes, address).map(|instruction| (instruction.ip(), flow(&instruction)))
}

/// The call that these few bytes end in, as those before any true return address do.
pub fn call_ending(bytes: &[u8], end: u64) -> Option<Target> {
    // The usual lengths come first: the tail of a call can read as another.
    [5, 6, 2, 3, 4, 7, 8].into_iter().find_map(|length| {
        let instruction =
            instructions(&bytes[bytes.len().checked_sub(length)?..], end.wrapping_sub(length as u64))
                .next()?;
        if let Flow::Call(target) = flow(&instruction)
            && instruction.len() == length
        {
            Some(target)
        } else {
            None
        }
    })
}

/// Whether an instruction is a `pause` or comes just after one, given the code before it and from it on.
pub fn is_at_pause(before: &[u8], from: &[u8], _: bool) -> bool {
    before.ends_with(&PAUSE) || from.starts_with(&PAUSE)
}

/// The slot that the stub at an address jumps through. `stubs` is the table from `start` on, with entries of `size` bytes.
pub fn stub_slot(stubs: &[u8], start: u64, size: u64, address: u64) -> Option<u64> {
    let offset = (address - start) / size * size;
    let mut code = flows(stubs.get(offset as usize..)?, start + offset);
    if let (_, Flow::Jump(Target::Slot(slot))) = code.find(|(_, flow)| *flow != Flow::Next)? {
        Some(slot)
    } else {
        None
    }
}

/// Whether a probe on the first instruction of `bytes` is cheap: the kernel does for itself what these do. Any
/// other it has the CPU run as a single step, which in a virtual machine takes ten times as long.
pub fn is_emulated(bytes: &[u8]) -> bool {
    matches!(bytes, [0x50..=0x57 | 0x70..=0x7f | 0x90 | 0xe8 | 0xe9 | 0xeb, ..] | [0x41, 0x50..=0x57, ..] | [0x0f, 0x80..=0x8f, ..])
}

/// The addresses that the instruction at the start of `bytes` reads or writes, apart from the stack.
pub fn accesses(bytes: &[u8], r: &Registers) -> Vec<u64> {
    let general = [
        r.ax, r.cx, r.dx, r.bx, r.sp, r.bp, r.si, r.di, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15,
    ];
    let value = |register: Register, _, _| match register {
        Register::DS | Register::ES | Register::CS => Some(0),
        _ => general.get((register as usize).checked_sub(Register::RAX as usize)?).copied(),
    };
    let (instruction, mut factory) =
        (instructions(bytes, r.ip).next().unwrap_or_default(), InstructionInfoFactory::new());
    factory
        .info(&instruction)
        .used_memory()
        .iter()
        .filter_map(|memory| memory.virtual_address(0, value))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_calls_from_other_code() {
        assert_eq!(call_ending(&[0x90, 0x90, 0x90, 0xe8, 1, 0, 0, 0], 8), Some(Target::Address(9)));
        assert_eq!(call_ending(&[0x90, 0x90, 0x90, 0x90, 0x90, 0x41, 0xff, 0xd5], 8), Some(Target::Unknown));
        assert_eq!(call_ending(&[0x90, 0x90, 0x90, 0xe9, 1, 2, 3, 4], 8), None);
        assert_eq!(call_ending(&[0xe8, 1, 2, 3, 4, 0x48, 0x89, 0xc7], 8), None);
    }
}
