//! A task's saved user registers on AArch64.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

/// Nothing below the stack pointer is in use.
pub const RED_ZONE_BYTES: u64 = 0;

/// The system calls that the probes look into.
pub const FCNTL: u64 = 25;
pub const FLOCK: u64 = 32;
pub const FUTEX: u64 = 98;
pub const FUTEX_WAITV: u64 = 449;

/// Where [`Registers`] has the first two arguments of a system call.
pub const CALL_ARGUMENTS: [usize; 2] = [offset_of!(Registers, first_argument), 8];
/// Where it has the first four of a function that has just been called, and the result of one that returns.
pub const PARAMETERS: [usize; 4] = [0, 8, 16, 24];
pub const RESULT: usize = 0;
/// Where it has the address that a call returns to, unless that is on top of the stack.
pub const LINK: Option<usize> = Some(8 * 30);
/// What a call puts on the stack.
pub const CALL_BYTES: i64 = 0;

pub type CallNumber = i32;

/// The start of the kernel's `struct pt_regs`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Registers {
    pub x: [u64; 31],
    pub sp: u64,
    pub ip: u64,
    /// `pstate`.
    pub mode: u64,
    /// `x0` as a system call began. Its result goes there.
    pub first_argument: u64,
    /// The system call in progress, or -1 after an interrupt or a fault.
    pub call: CallNumber,
    unused: u32,
}

impl Registers {
    /// The arguments of the system call in progress.
    pub fn arguments(&self) -> [u64; 6] {
        [self.first_argument, self.x[1], self.x[2], self.x[3], self.x[4], self.x[5]]
    }

    /// The register at one of the offsets above.
    pub fn at(&self, offset: usize) -> u64 {
        bytemuck::cast_slice(core::slice::from_ref(self))[offset / 8]
    }

    /// Whether the task runs 32-bit code (`PSR_MODE32_BIT`), with other calls and other frames.
    pub fn is_32_bit(&self) -> bool {
        self.mode & 0x10 != 0
    }
}

/// Whether a system call is `execve` or `execveat`.
#[inline(always)]
pub fn is_exec(call: u64) -> bool {
    call == 221 || call == 281
}

#[inline(always)]
pub fn is_kernel_mode(mode: u64) -> bool {
    mode & 0xf != 0
}
