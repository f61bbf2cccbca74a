//! Reads that can block for ever: of a file on a dead mount, or of a process that is stuck on one with its
//! address space locked. Such a process is just the kind that we are asked about.

use std::os::unix::thread::JoinHandleExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::time::TimeSpec;
use nix::time::ClockId;

const PROCESS_PATIENCE: Duration = Duration::from_secs(1);
/// How long work on a file may stand still. Once one file hangs, many will, and each gets less.
const FILE_PATIENCE: Duration = Duration::from_secs(2);
const SHORT_PATIENCE: Duration = Duration::from_millis(200);
/// Work that goes on for this long is taken to be in a loop.
const LONGEST_WORK: Duration = Duration::from_secs(300);

#[derive(Clone, PartialEq)]
enum Subject {
    Process(u32),
    File(PathBuf),
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    Overdue,
    /// The work panicked, or had no thread.
    Broken,
}

/// What a read is overdue on. Each costs one parked thread, and is not asked again meanwhile.
static STUCK: Mutex<Vec<Subject>> = Mutex::new(Vec::new());

/// `None` if the process does not let `read` finish in good time.
pub fn within_reason<T: Send + 'static>(pid: u32, read: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    apart(Subject::Process(pid), read).ok()
}

/// Waits for work on a file as long as it gets anywhere.
pub fn on_file<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    apart(Subject::File(path.to_owned()), work)
}

fn apart<T: Send + 'static>(
    subject: Subject,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    let stuck = || STUCK.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let patience = match (&subject, &*stuck()) {
        (_, stuck) if stuck.contains(&subject) => return Err(Failure::Overdue),
        (Subject::Process(_), _) => PROCESS_PATIENCE,
        (_, stuck) if stuck.iter().any(|other| matches!(other, Subject::File(_))) => SHORT_PATIENCE,
        _ => FILE_PATIENCE,
    };
    let ((sender, answer), own, began) = (mpsc::channel(), subject.clone(), Instant::now());
    let worker = thread::Builder::new().name("profiler-read".to_owned()).spawn(move || {
        _ = sender.send(work());
        stuck().retain(|other| *other != own);
    });
    let (worker, mut used) = (worker.map_err(|_| Failure::Broken)?, None);
    // The first look finds how far it has come, and each later one whether it has moved since.
    for wait in [patience / 8].into_iter().chain(std::iter::repeat(patience)) {
        match answer.recv_timeout(wait) {
            Ok(answer) => return Ok(answer),
            Err(RecvTimeoutError::Disconnected) => return Err(Failure::Broken),
            Err(RecvTimeoutError::Timeout) => {}
        }
        let before = used.replace(cpu_time(&worker));
        if before == used || began.elapsed() > LONGEST_WORK {
            break;
        }
    }
    let mut stuck = stuck();
    // With the list locked, the worker has either answered or has yet to take its subject off it.
    answer.try_recv().map_err(|_| Failure::Overdue).inspect_err(|_| stuck.push(subject))
}

fn cpu_time(thread: &JoinHandle<()>) -> Option<TimeSpec> {
    let mut clock = 0;
    // SAFETY: the handle keeps the thread's id valid.
    let status = unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t(), &mut clock) };
    (status == 0).then(|| ClockId::from_raw(clock).now().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_process_is_given_up_on_until_it_moves() {
        let (release, stuck) = mpsc::channel::<()>();
        assert_eq!(within_reason(1, move || stuck.recv().is_ok()), None);
        assert_eq!(within_reason(1, || 7), None);
        drop(release);
        while STUCK.lock().unwrap().contains(&Subject::Process(1)) {
            thread::yield_now();
        }
        assert_eq!(std::iter::repeat_with(|| within_reason(1, || 7)).take(100).flatten().next(), Some(7));
    }
}
