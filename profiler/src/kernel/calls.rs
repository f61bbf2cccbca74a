//! What it means to block in each system call. They go by name, since each architecture has only some.

use profiler_common::arch::{CALL_ARGUMENTS, RESULT, Registers};
use profiler_common::config::{CALLS, argument};
use profiler_common::state::State;
use syscalls::Sysno;

const REASONS: [(State, &str); 11] = [
    (State::Futex, "futex futex_waitv futex_wait futex_requeue semop semtimedop"),
    (State::Sleep, "nanosleep clock_nanosleep"),
    (State::Poll, "poll ppoll select pselect6 epoll_wait epoll_pwait epoll_pwait2"),
    (State::Read, "read readv pread64 preadv preadv2 getdents64 msgrcv mq_timedreceive"),
    (
        State::Write,
        "write writev pwrite64 pwritev pwritev2 msgsnd mq_timedsend sendfile splice tee vmsplice copy_file_range",
    ),
    (State::Network, "accept accept4 connect recvfrom recvmsg recvmmsg sendto sendmsg sendmmsg"),
    (State::Sync, "fsync fdatasync sync syncfs sync_file_range msync"),
    (State::Child, "wait4 waitid vfork clone clone3"),
    (State::Signal, "pause rt_sigsuspend rt_sigtimedwait"),
    (State::FileLock, "flock fcntl"),
    (State::AsyncIo, "io_uring_enter io_getevents io_pgetevents"),
];
/// How calls name their file, where their reason does not tell.
const FILES: [(u8, &str); 4] = [
    (argument::NONE, "msgrcv msgsnd sync msync"),
    (argument::DESCRIPTOR, "fstat fstatfs ftruncate fallocate fchmod fchown lseek ioctl readahead fadvise64"),
    (
        argument::FIRST_PATH,
        "open creat stat lstat statfs access truncate rename mkdir rmdir unlink readlink chdir chmod",
    ),
    (
        argument::SECOND_PATH,
        "openat openat2 newfstatat fstatat statx faccessat faccessat2 renameat renameat2 mkdirat unlinkat readlinkat",
    ),
];

fn name(number: usize) -> Option<&'static str> {
    Some(Sysno::new(number)?.name())
}

fn find<T: Copy>(table: &[(T, &str)], call: &str) -> Option<T> {
    table.iter().find(|(_, names)| names.split(' ').any(|name| name == call)).map(|&(value, _)| value)
}

/// The call that a task is in.
pub fn call(registers: &Registers) -> Option<&'static str> {
    name(usize::try_from(registers.call).ok()?)
}

/// Whether this is a new thread that has yet to leave the call that made it, and so has no frames.
pub fn is_newborn(registers: &Registers) -> bool {
    matches!(call(registers), Some("clone" | "clone3")) && registers.at(RESULT) == 0
}

/// Whether that call gives it a stack of its own. Unwind data then describes its parent's frames.
pub fn has_new_stack(registers: &Registers) -> bool {
    call(registers) == Some("clone3") || registers.at(CALL_ARGUMENTS[1]) != 0
}

/// The table from which the probes take a blocked thread's reason.
pub fn reasons() -> [u8; CALLS] {
    std::array::from_fn(|number| name(number).map_or(State::Other, reason) as u8)
}

fn reason(call: &str) -> State {
    find(&REASONS, call).unwrap_or(State::Other)
}

/// The table of how each call names its file.
pub fn files() -> [u8; CALLS] {
    std::array::from_fn(|number| name(number).map_or(argument::NONE, file_argument))
}

fn file_argument(call: &str) -> u8 {
    find(&FILES, call).unwrap_or_else(|| match reason(call) {
        State::Read | State::Write | State::Network | State::Sync | State::FileLock => argument::DESCRIPTOR,
        _ => argument::NONE,
    })
}

/// The descriptor that a call waits on, or nothing.
pub fn object(call: &str, first_argument: u64) -> String {
    let takes_descriptor =
        file_argument(call) == argument::DESCRIPTOR || call.starts_with("epoll_") || call == "io_uring_enter";
    if takes_descriptor { format!("fd {}", first_argument as i32) } else { String::new() }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_that_of_a_call() {
        let names = REASONS.iter().map(|(_, names)| names).chain(FILES.iter().map(|(_, names)| names));
        let unknown = names.flat_map(|names| names.split(' ')).filter(|name| name.parse::<Sysno>().is_err());
        // AArch64's name for `newfstatat`.
        assert_eq!(Vec::from_iter(unknown), ["fstatat"]);
    }
}
