//! The uses of the `bpf` system call that aya has no way to make.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;

const LINK_CREATE: i32 = 28;
const ATTACH_PERF_EVENT: u64 = 41;

/// # Safety
///
/// `words` must be the start of a `bpf_attr` for this command, with pointers that are valid for it.
unsafe fn bpf(command: i32, words: &[u64]) -> io::Result<i32> {
    // SAFETY: the caller's promise.
    Ok(Errno::result(unsafe { libc::syscall(libc::SYS_bpf, command, words.as_ptr(), size_of_val(words)) })?
        as i32)
}

fn number(descriptor: BorrowedFd) -> u64 {
    descriptor.as_raw_fd() as u64
}

/// Runs a program at each overflow of an event, for as long as the link is open.
pub fn link(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    // SAFETY: there are no pointers, and the new descriptor is ours.
    unsafe {
        Ok(OwnedFd::from_raw_fd(bpf(
            LINK_CREATE,
            &[number(program) | number(event) << 32, ATTACH_PERF_EVENT, cookie],
        )?))
    }
}

/// How often the kernel did not run a program, because it was running on that CPU already.
pub fn skips(program: BorrowedFd) -> Option<u64> {
    let facts = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", number(program))).ok()?;
    facts.lines().find_map(|line| line.strip_prefix("recursion_misses:"))?.trim().parse().ok()
}
