//! The registers and the calling convention of x86-64.

pub use profiler_common::arch::CALL_BYTES;
use profiler_common::arch::Registers;

use crate::binary::cfi::{Recipe, Register};

pub const REGISTERS: usize = 17;
pub const FRAME_POINTER: Register = 6;
pub const STACK_POINTER: Register = 7;
pub const INSTRUCTION_POINTER: Register = 16;
/// The column in which unwind data has the return address, and where that is if it says nothing.
pub const LINK: Register = 16;
pub const UNSAVED_LINK: Recipe = Recipe::AtCfa(-8);
/// The registers that a function must put back before it returns.
pub const RESTORED: [Register; 6] = [3, 6, 12, 13, 14, 15];
/// Those of the first four arguments.
pub const ARGUMENTS: [Register; 4] = [5, 4, 1, 2];
pub const VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// The registers of the kernel's signal context, in its order, and its offset from the stack pointer.
pub fn signal_context() -> (Vec<Register>, i64) {
    (vec![8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16], 40)
}

/// The registers by DWARF number.
pub fn by_number(r: &Registers) -> [u64; REGISTERS] {
    [
        r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, r.sp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15,
        r.ip,
    ]
}

/// What Go saves in a frame of this size.
pub fn saved_by_go(bytes: i64) -> Option<(Register, Recipe)> {
    (bytes > 0).then_some((FRAME_POINTER, Recipe::AtCfa(-16)))
}

/// The lock that `pthread_spin_lock` is spinning on. It stays in the argument's register.
pub fn spinlock(registers: &Registers) -> u64 {
    registers.di
}
