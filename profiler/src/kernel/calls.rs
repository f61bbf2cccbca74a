//! What it means to block in each system call.

use profiler_common::config::CALLS;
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

/// The descriptor that a call waits on, or nothing.
pub fn object(call: Sysno, argument: u64) -> String {
    use Sysno::*;
    match (call, reason(call)) {
        (msgrcv | msgsnd | sync | msync | io_getevents | io_pgetevents, _) => String::new(),
        (epoll_wait | epoll_pwait | epoll_pwait2, _)
        | (_, State::Read | State::Write | State::Network | State::Sync | State::FileLock | State::AsyncIo) =>
        {
            format!("fd {}", argument as i32)
        }
        _ => String::new(),
    }
}
