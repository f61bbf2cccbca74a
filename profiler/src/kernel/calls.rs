//! What it means to block in each system call.

use profiler_common::config::{CALLS, argument};
use profiler_common::state::State;
use syscalls::Sysno;

pub fn call(number: u64) -> Option<Sysno> {
    Sysno::new(usize::try_from(number).ok()?)
}

/// The table from which the probes take a blocked thread's reason.
pub fn reasons() -> [u8; CALLS] {
    std::array::from_fn(|number| Sysno::new(number).map_or(State::Other, reason) as u8)
}

fn reason(call: Sysno) -> State {
    use Sysno::*;
    match call {
        futex | futex_waitv | futex_wait | futex_requeue | semop | semtimedop => State::Futex,
        nanosleep | clock_nanosleep => State::Sleep,
        poll | ppoll | select | pselect6 | epoll_wait | epoll_pwait | epoll_pwait2 => State::Poll,
        read | readv | pread64 | preadv | preadv2 | getdents64 | msgrcv | mq_timedreceive => State::Read,
        write | writev | pwrite64 | pwritev | pwritev2 | msgsnd | mq_timedsend => State::Write,
        sendfile | splice | tee | vmsplice | copy_file_range => State::Write,
        accept | accept4 | connect | recvfrom | recvmsg | recvmmsg | sendto | sendmsg | sendmmsg => {
            State::Network
        }
        fsync | fdatasync | sync | syncfs | sync_file_range | msync => State::Sync,
        wait4 | waitid | vfork | clone | clone3 => State::Child,
        pause | rt_sigsuspend | rt_sigtimedwait => State::Signal,
        flock | fcntl => State::FileLock,
        io_uring_enter | io_getevents | io_pgetevents => State::AsyncIo,
        _ => State::Other,
    }
}

/// The table of how each call names its file.
pub fn files() -> [u8; CALLS] {
    std::array::from_fn(|number| Sysno::new(number).map_or(argument::NONE, file_argument))
}

fn file_argument(call: Sysno) -> u8 {
    use Sysno::*;
    match (call, reason(call)) {
        (msgrcv | msgsnd | sync | msync, _) => argument::NONE,
        (
            fstat | fstatfs | ftruncate | fallocate | fchmod | fchown | lseek | ioctl | readahead | fadvise64,
            _,
        )
        | (_, State::Read | State::Write | State::Network | State::Sync | State::FileLock) => {
            argument::DESCRIPTOR
        }
        (
            open | creat | stat | lstat | statfs | access | truncate | rename | mkdir | rmdir | unlink
            | readlink | chdir | chmod,
            _,
        ) => argument::FIRST_PATH,
        (
            openat | openat2 | newfstatat | statx | faccessat | faccessat2 | renameat | renameat2 | mkdirat
            | unlinkat | readlinkat,
            _,
        ) => argument::SECOND_PATH,
        _ => argument::NONE,
    }
}

/// The descriptor that a call waits on, or nothing.
pub fn object(call: Sysno, first_argument: u64) -> String {
    use Sysno::*;
    let takes_descriptor = file_argument(call) == argument::DESCRIPTOR
        || matches!(call, epoll_wait | epoll_pwait | epoll_pwait2 | io_uring_enter);
    if takes_descriptor { format!("fd {}", first_argument as i32) } else { String::new() }
}
