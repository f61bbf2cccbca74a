//! The registers and the calling convention of x86-64.

use profiler_common::arch::Registers;
use syscalls::Sysno;

pub const REGISTERS: usize = 17;

/// The registers by DWARF number.
pub fn by_number(r: &Registers) -> [u64; REGISTERS] {
    [
        r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, r.sp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15,
        r.ip,
    ]
}

/// The first place at or above the stack pointer where a call can have left its return address:
/// the stack is 16-byte aligned just before a call.
pub fn first_return_slot(stack_pointer: u64) -> u64 {
    stack_pointer | 8
}

/// Whether this is a new thread that has yet to leave the call that made it, and so has no frames.
pub fn is_newborn(registers: &Registers) -> bool {
    (registers.call == Sysno::clone as u64 || registers.call == Sysno::clone3 as u64) && registers.ax == 0
}

/// Whether the saved instruction pointer is just past a system call, rather than on an instruction that has yet to run.
pub fn is_in_call(registers: &Registers) -> bool {
    registers.call as i64 >= 0
}
