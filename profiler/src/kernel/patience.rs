//! Reads that need another process's address-space lock. A thread that is stuck on a dead mount can hold
//! that lock for ever, and such a process is just the kind that we are asked about.

use std::sync::Mutex;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(1);

/// The processes on which a read is overdue. Each costs one parked thread, and is not asked again meanwhile.
static STUCK: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// `None` if the process does not let `read` finish in good time.
pub fn within_reason<T: Send + 'static>(pid: u32, read: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    if STUCK.lock().ok()?.contains(&pid) {
        return None;
    }
    let (sender, answer) = mpsc::channel();
    let reader = move || {
        _ = sender.send(read());
        _ = STUCK.lock().map(|mut stuck| stuck.retain(|&other| other != pid));
    };
    thread::Builder::new().name("profiler-read".to_owned()).spawn(reader).ok()?;
    answer.recv_timeout(PATIENCE).ok().or_else(|| {
        let mut stuck = STUCK.lock().ok()?;
        // With the list locked, the reader has either answered or has yet to take the process off it.
        answer.try_recv().inspect_err(|_| stuck.push(pid)).ok()
    })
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
        while STUCK.lock().unwrap().contains(&1) {
            thread::yield_now();
        }
        assert_eq!(std::iter::repeat_with(|| within_reason(1, || 7)).take(100).flatten().next(), Some(7));
    }
}
