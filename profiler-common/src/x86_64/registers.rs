//! A task's saved user registers on x86-64.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

/// Bytes below the stack pointer that a function may use, and that unwind rules may point into.
pub const RED_ZONE_BYTES: u64 = 128;

/// The system calls that the probes look into.
pub const FCNTL: u64 = 72;
pub const FLOCK: u64 = 73;
pub const FUTEX: u64 = 202;
pub const FUTEX_WAITV: u64 = 449;

/// Where [`Registers`] has the first two arguments of a system call.
pub const CALL_ARGUMENTS: [usize; 2] = [offset_of!(Registers, di), offset_of!(Registers, si)];
/// Where it has the first four of a function that has just been called, and the result of one that returns.
pub const PARAMETERS: [usize; 4] = [
    offset_of!(Registers, di),
    offset_of!(Registers, si),
    offset_of!(Registers, dx),
    offset_of!(Registers, cx),
];
pub const RESULT: usize = offset_of!(Registers, ax);
/// Where it has the address that a call returns to, unless that is on top of the stack.
pub const LINK: Option<usize> = None;
/// What a call puts on the stack.
pub const CALL_BYTES: i64 = 8;

pub type CallNumber = i64;

/// The kernel's `struct pt_regs`, whose layout the ptrace ABI fixes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Registers {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub bp: u64,
    pub bx: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub ax: u64,
    pub cx: u64,
    pub dx: u64,
    pub si: u64,
    pub di: u64,
    /// The system call in progress, or -1 after an interrupt or a fault.
    pub call: CallNumber,
    pub ip: u64,
    /// `cs`.
    pub mode: u64,
    pub flags: u64,
    pub sp: u64,
    pub ss: u64,
}

impl Registers {
    /// The arguments of the system call in progress.
    pub fn arguments(&self) -> [u64; 6] {
        [self.di, self.si, self.dx, self.r10, self.r8, self.r9]
    }

    /// The register at one of the offsets above.
    pub fn at(&self, offset: usize) -> u64 {
        bytemuck::cast_slice(core::slice::from_ref(self))[offset / 8]
    }

    /// Whether the task runs 32-bit code (`__USER32_CS`), with other calls and other frames.
    pub fn is_32_bit(&self) -> bool {
        self.mode as u16 == 0x23
    }
}

/// Whether a system call is `execve` or `execveat`.
#[inline(always)]
pub fn is_exec(call: u64) -> bool {
    call == 59 || call == 322
}

#[inline(always)]
pub fn is_kernel_mode(mode: u64) -> bool {
    mode & 3 == 0
}
