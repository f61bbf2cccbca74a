//! Forked processes: the command, held back until the probes are live, and the witness of signals.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;

use anyhow::Result;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::wait::waitpid;
use nix::unistd::{self, ForkResult, Pid};

/// Runs `body` in a child, which ends when it returns. The caller must have no other thread.
fn fork(body: impl FnOnce()) -> Result<Pid> {
    // SAFETY: with one thread, the child may do anything that the parent could.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            body();
            // SAFETY: ends the child without running the parent's destructors.
            unsafe { libc::_exit(127) }
        }
    }
}

/// Closes every descriptor from `first` up.
fn close_from(first: RawFd) {
    // SAFETY: callers hold no such descriptor that they use again.
    unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, 0) };
}

/// A command that has a process id, but has not yet been executed. If dropped, it never is.
pub struct Held {
    pub pid: Pid,
    go: PipeWriter,
    failure: PipeReader,
}

impl Held {
    pub fn new(mut command: Command) -> Result<Self> {
        let ((mut wait, go), (failure, mut fail)) = (io::pipe()?, io::pipe()?);
        let pid = fork(|| {
            // SAFETY: this is the child's copy, and the child never drops `go`.
            unsafe { libc::close(go.as_raw_fd()) };
            if wait.read_exact(&mut [0]).is_ok() {
                _ = fail.write(&command.exec().raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
            }
        })?;
        Ok(Self { pid, go, failure })
    }

    pub fn release(mut self) -> io::Result<()> {
        // If a signal has killed it already, waiting for it will tell.
        _ = self.go.write(&[0]);
        let mut errno = [0; 4];
        match self.failure.read_exact(&mut errno) {
            Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno))),
            Err(_) => Ok(()),
        }
    }
}

/// An idle member of our process group. A signal that reached it too came from the terminal, or was
/// sent to the whole group or job, so the command has had it already.
pub struct Witness {
    pid: Pid,
    line: UnixStream,
}

impl Witness {
    pub fn new() -> Result<Self> {
        let (line, far_end) = UnixStream::pair()?;
        let mask = SigSet::all().thread_swap_mask(signal::SigmaskHow::SIG_BLOCK)?;
        let pid = fork(|| {
            _ = unistd::dup2_stdin(&far_end);
            close_from(1);
            let mut number = [0];
            while unistd::read(io::stdin(), &mut number) == Ok(1) {
                let seen = Signal::try_from(i32::from(number[0])).is_ok_and(arrives);
                _ = unistd::write(io::stdin(), &[seen.into()]);
            }
        });
        mask.thread_set_mask()?;
        Ok(Self { pid: pid?, line })
    }

    pub fn also_received(&mut self, signal: Signal) -> bool {
        let mut seen = [0];
        self.line.write_all(&[signal as u8]).and_then(|()| self.line.read_exact(&mut seen)).is_ok()
            && seen == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        _ = signal::kill(self.pid, Signal::SIGKILL);
        _ = waitpid(self.pid, None);
    }
}

/// Takes a blocked signal. A batch system signals a job's processes one by one, so this waits a moment.
fn arrives(signal: Signal) -> bool {
    let patience = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };
    // SAFETY: the set and the timeout are valid, and the call allows a null `info`.
    unsafe { libc::sigtimedwait(SigSet::from(signal).as_ref(), ptr::null_mut(), &patience) > 0 }
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and a null new action only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Turns a fresh process into a collector: no inherited descriptors, room for many of its own, no
/// terminal, and enough priority to keep up on a busy node. With `leave_parent`, the parent sees it exit.
pub fn detach(leave_parent: bool) -> Result<()> {
    close_from(3);
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    // SAFETY: neither call touches memory. sudo hangs up its pseudo-terminal as soon as the parent is gone.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, 0, -10);
        signal::signal(Signal::SIGHUP, SigHandler::SigIgn)?;
    }
    if leave_parent {
        unistd::daemon(true, false)?;
    } else {
        unistd::setsid()?;
    }
    Ok(())
}
