//! The second argument of the `futex` system call.

pub const WAIT: u32 = 0;
pub const LOCK_PI: u32 = 6;
pub const UNLOCK_PI: u32 = 7;
pub const WAIT_BITSET: u32 = 9;
pub const WAIT_REQUEUE_PI: u32 = 11;
pub const LOCK_PI2: u32 = 13;
/// Without this flag, the word may be in memory that several processes share.
pub const PRIVATE: u32 = 128;
pub const CLOCK_REALTIME: u32 = 256;
/// Set in the word of a robust or priority-inheriting mutex that has waiters. The rest is the owner's id.
pub const WAITERS: u32 = 1 << 31;
pub const OWNER_MASK: u32 = (1 << 30) - 1;

/// The operation without its flags.
#[inline(always)]
pub fn command(operation: u32) -> u32 {
    operation & 0x7f
}
