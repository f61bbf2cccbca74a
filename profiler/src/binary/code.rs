//! Questions about machine code.

use std::ops::Range;
use std::sync::Arc;

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, Register};
use profiler_common::arch::Registers;

use super::Binary;

/// The longest call instruction that compilers emit.
const MAX_CALL_BYTES: u64 = 8;
/// `mov rax, 15; syscall`, by which a signal's handler returns.
pub(super) const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// Whether these bytes end in a call, as those before any true return address do.
pub fn ends_in_call(bytes: &[u8]) -> bool {
    (bytes.len().saturating_sub(MAX_CALL_BYTES as usize)..bytes.len()).any(|start| {
        let instruction = Decoder::new(64, &bytes[start..], DecoderOptions::NONE).decode();
        start + instruction.len() == bytes.len() && instruction.mnemonic() == Mnemonic::Call
    })
}

pub const MAX_INSTRUCTION_BYTES: u64 = 15;

/// The addresses that the instruction at the start of `bytes` reads or writes, apart from the stack.
pub fn accesses(bytes: &[u8], registers: &Registers) -> Vec<u64> {
    let instruction = Decoder::with_ip(64, bytes, registers.ip, DecoderOptions::NONE).decode();
    let r = registers;
    let general = [
        r.ax, r.cx, r.dx, r.bx, r.sp, r.bp, r.si, r.di, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15,
    ];
    let value = |register: Register, _, _| match register {
        Register::DS | Register::ES | Register::CS => Some(0),
        _ => general.get((register as usize).checked_sub(Register::RAX as usize)?).copied(),
    };
    InstructionInfoFactory::new()
        .info(&instruction)
        .used_memory()
        .iter()
        .filter_map(|memory| memory.virtual_address(0, value))
        .collect()
}

/// Longer functions are not searched for their tail calls.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;
const PAUSE: [u8; 2] = [0xf3, 0x90];
const MAX_STUB_BYTES: u64 = 16;

/// Where a call or a jump leads.
#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    /// An address in the same file.
    Local(u64),
    /// A symbol that the dynamic loader looks up.
    Import(Arc<str>),
}

/// A jump out of a function.
pub struct Exit {
    pub address: u64,
    /// `None` for a jump through a register.
    pub to: Option<Destination>,
}

/// The code around an address: room for a call that ends with it, and the byte after.
#[derive(Clone, Copy, Default)]
pub struct Surroundings([u8; 9]);

impl Surroundings {
    /// Whether the address is on a `pause` or just after one, where a spinning thread is mostly found.
    pub fn is_at_pause(&self) -> bool {
        self.0[5..7] == PAUSE || self.0[7..] == PAUSE
    }

    /// Whether the code could be read, and the address is not the last byte of a call.
    pub fn lacks_call(&self) -> bool {
        self.0[3] != 0xe8 && self.0 != [0; 9] && !ends_in_call(&self.0[..8])
    }
}

impl Binary {
    pub fn surroundings(&self, address: u64) -> Surroundings {
        let bytes = self.read_at(address.saturating_sub(7)..address.saturating_add(2));
        let bytes = bytes.filter(|_| !self.headers.is_32_bit).and_then(|bytes| bytes.try_into().ok());
        Surroundings(bytes.unwrap_or_default())
    }

    /// Whether a return address can point to this offset in the file: a call ends there, or a signal's return begins.
    pub fn can_return_to(&self, offset: u64) -> Option<bool> {
        let (start, end) =
            (offset.saturating_sub(MAX_CALL_BYTES), offset.saturating_add(SIGNAL_RETURN.len() as u64));
        let bytes = self.file.read(start..end.min(self.file.metadata.len()))?;
        let (before, after) = bytes.split_at_checked((offset - start) as usize)?;
        Some(ends_in_call(before) || after == SIGNAL_RETURN)
    }

    /// Where the call whose last byte is at `address` leads, if the code says.
    pub fn callee(&self, address: u64, code: Surroundings) -> Option<Destination> {
        let [_, _, first, second, displacement @ .., _] = code.0;
        let target = address.wrapping_add(1).wrapping_add_signed(i32::from_le_bytes(displacement).into());
        match (first, second) {
            (_, 0xe8) => self.past_stub(target),
            (0xff, 0x15) => self.imports().slot(target),
            _ => None,
        }
    }

    pub fn has_pause(&self, function: Range<u64>) -> bool {
        let bytes =
            self.read_at(function.start..function.end.min(function.start.saturating_add(MAX_FUNCTION_BYTES)));
        let mut code =
            Decoder::new(64, bytes.as_deref().unwrap_or_default(), DecoderOptions::NONE).into_iter();
        code.any(|instruction| instruction.mnemonic() == Mnemonic::Pause)
    }

    /// The ways in which a function ends by jumping to another.
    pub fn exits(&self, function: Range<u64>) -> Vec<Exit> {
        let bytes = Some(function.clone())
            .filter(|code| code.end - code.start <= MAX_FUNCTION_BYTES)
            .and_then(|code| self.read_at(code));
        let bytes = bytes.unwrap_or_default();
        let exit = |instruction: iced_x86::Instruction| {
            let to = match instruction.flow_control() {
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
                    if !function.contains(&instruction.near_branch_target()) =>
                {
                    self.past_stub(instruction.near_branch_target())
                }
                FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
                    self.imports().slot(instruction.ip_rel_memory_address())
                }
                FlowControl::IndirectBranch => None,
                _ => return None,
            };
            Some(Exit { address: instruction.ip(), to })
        };
        Decoder::with_ip(64, &bytes, function.start, DecoderOptions::NONE)
            .into_iter()
            .filter_map(exit)
            .collect()
    }

    /// Follows a stub of the procedure linkage table, which is one jump through the global offset table.
    pub(super) fn past_stub(&self, address: u64) -> Option<Destination> {
        if !self.is_stub(address) {
            return Some(Destination::Local(address));
        }
        let bytes = self.read_at(address..address.checked_add(MAX_STUB_BYTES)?)?;
        let mut code = Decoder::with_ip(64, &bytes, address, DecoderOptions::NONE).into_iter();
        let jump = code.find(|instruction| instruction.flow_control() != FlowControl::Next)?;
        jump.is_ip_rel_memory_operand().then(|| self.imports().slot(jump.ip_rel_memory_address()))?
    }

    /// The start of the stub that an address is in.
    fn stub(&self, address: u64) -> Option<u64> {
        let (stubs, bytes) = self.headers.stubs.iter().find(|(stubs, _)| stubs.from(address).is_some())?;
        Some(address - (address - stubs.address) % bytes)
    }

    pub fn is_stub(&self, address: u64) -> bool {
        self.stub(address).is_some()
    }

    /// `memcpy@plt`. Some stubs serve no one function.
    pub(super) fn stub_name(&self, address: u64) -> Option<String> {
        Some(match self.past_stub(self.stub(address)?).filter(|_| !self.headers.is_32_bit) {
            Some(Destination::Import(symbol)) => format!("{symbol}@plt"),
            _ => format!("{}@plt", self.path.file_name()?.display()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_calls_from_other_code() {
        assert!(ends_in_call(&[0x90, 0x90, 0x90, 0xe8, 1, 2, 3, 4]));
        assert!(ends_in_call(&[0x90, 0x90, 0x90, 0x90, 0x90, 0x41, 0xff, 0xd5]));
        assert!(!ends_in_call(&[0x90, 0x90, 0x90, 0xe9, 1, 2, 3, 4]));
        assert!(!ends_in_call(&[0xe8, 1, 2, 3, 4, 0x48, 0x89, 0xc7]));
    }
}
