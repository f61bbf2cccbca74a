//! Tells work from spinning. OpenMP's runtimes are stripped, so the evidence is which library a stack ends in,
//! which exported function led there, and whether the innermost code has a `pause` instruction.

use crate::model::{Construct, Effort, Frame};

/// The libraries that a runtime calls in turn.
const LIBRARIES: [&str; 6] = ["libc.so", "libc-", "libpthread", "librt", "ld-", "[vdso]"];
/// Parts of the names of OpenMP's ways into a lock.
const LOCKING: [&str; 4] = ["critical", "_lock", "ordered_start", "atomic"];
/// Calls that only tell the program something.
const INQUIRIES: [&str; 3] = ["omp_get_", "omp_in_", "omp_set_num"];
/// How far into a runtime its spinning loop may be, counting from the leaf.
const SPIN_DEPTH: usize = 2;

fn is_library(frame: &Frame) -> bool {
    frame.kernel || LIBRARIES.iter().any(|name| frame.module.starts_with(name))
}

/// `frames` are leaf first. `has_pause` is asked only about OpenMP's.
pub fn classify(frames: &[&Frame], has_pause: impl Fn(&Frame) -> bool) -> (Effort, Construct) {
    let has = |frames: &[&Frame], parts: &[&str]| {
        frames.iter().any(|frame| parts.iter().any(|part| frame.function.contains(part)))
    };
    if let Some(call) =
        frames.iter().rev().find_map(|frame| frame.mpi_call()).filter(|call| !call.starts_with("MPI_Wti"))
    {
        let is_polling = !frames[0].kernel || has(frames, &["sched_yield", "poll", "futex"]);
        let is_copying = has(&frames[..frames.len().min(2)], &["memcpy", "memmove"]);
        let is_work =
            call.starts_with("MPI_Init") || call.starts_with("MPI_File") || is_copying || !is_polling;
        return (if is_work { Effort::Overhead } else { Effort::Spin }, Construct::Mpi);
    }
    let inner = &frames[..frames.iter().take_while(|frame| is_library(frame) || frame.is_openmp()).count()];
    let own = || inner.iter().filter(|frame| frame.is_openmp());
    // A region's body that ends by jumping to `memset` or the like has left the stack.
    let called = inner.iter().take_while(|frame| !frame.is_openmp()).last();
    let is_foreign =
        called.is_some_and(|frame| frame.function.starts_with("mem") || frame.function.starts_with("__mem"));
    if own().next().is_none()
        || is_foreign
        || own().any(|frame| INQUIRIES.iter().any(|start| frame.function.starts_with(start)))
    {
        return (Effort::Effective, Construct::None);
    }
    let is_spinning = own().filter(|frame| !frame.restored).take(SPIN_DEPTH).any(|frame| has_pause(frame));
    let construct = match own().next_back() {
        Some(entry) if has(&[entry], &LOCKING) && !entry.function.contains("_end") => Construct::OpenMpLock,
        _ if inner.len() == frames.len() && is_spinning => Construct::OpenMpIdle,
        _ => Construct::OpenMp,
    };
    (if is_spinning { Effort::Spin } else { Effort::Overhead }, construct)
}
