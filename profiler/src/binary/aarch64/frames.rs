//! The registers and the calling convention of AArch64.

pub use profiler_common::arch::CALL_BYTES;
use profiler_common::arch::Registers;

use crate::binary::cfi::{Recipe, Register};

pub const REGISTERS: usize = 33;
pub const FRAME_POINTER: Register = 29;
pub const STACK_POINTER: Register = 31;
pub const INSTRUCTION_POINTER: Register = 32;
/// The column in which unwind data has the return address, and where that is if it says nothing.
pub const LINK: Register = 30;
pub const UNSAVED_LINK: Recipe = Recipe::Register(LINK, 0);
/// The registers that a function must put back before it returns.
pub const RESTORED: [Register; 12] = [19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30];
/// Those of the first four arguments.
pub const ARGUMENTS: [Register; 4] = [0, 1, 2, 3];
/// Its unwind data notes where a return address is signed.
pub const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// The registers of the kernel's signal context, in its order, and its offset from the stack pointer: past
/// the `siginfo`, the head of the `ucontext` and the fault's address.
pub fn signal_context() -> (Vec<Register>, i64) {
    ((0..=INSTRUCTION_POINTER).collect(), 128 + 176 + 8)
}

/// The registers by DWARF number.
pub fn by_number(registers: &Registers) -> [u64; REGISTERS] {
    std::array::from_fn(|number| registers.at(8 * number))
}

/// What Go saves in a frame of this size.
pub fn saved_by_go(bytes: i64) -> Option<(Register, Recipe)> {
    (bytes > 0).then_some((LINK, Recipe::AtCfa(-bytes)))
}

/// The lock that `pthread_spin_lock` is spinning on. If that calls out for its atomics, `x0` is the lock's value.
pub fn spinlock(registers: &Registers) -> u64 {
    if registers.x[0] > 1 { registers.x[0] } else { registers.x[19] }
}
