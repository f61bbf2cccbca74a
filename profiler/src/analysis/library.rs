//! Tells the program's own code, which its user can change, from the system's.

use super::grouping::source_line;
use super::source::Source;
use crate::model::{Frame, StackId};

const SYSTEM_MODULES: [&str; 9] =
    ["libc.so", "libc-", "ld-", "libpthread", "libm.so", "libstdc++", "libc++", "libgcc_s", "["];
/// Standard libraries that are compiled into the program.
const SYSTEM_PREFIXES: [&str; 7] =
    ["std::", "core::", "alloc::", "__gnu_cxx::", "__gthread_", "pthread_", "__pthread_"];
const SYSTEM_SOURCES: [&str; 2] = ["/usr/include/", "/rustc/"];

pub fn is_system(frame: &Frame) -> bool {
    let starts_with = |text: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    frame.kernel
        || starts_with(&frame.module, &SYSTEM_MODULES)
        || starts_with(frame.function.trim_start_matches('<'), &SYSTEM_PREFIXES)
        || starts_with(&frame.file, &SYSTEM_SOURCES)
}

/// The frames from the innermost one of the program's own code, or failing that the innermost in user
/// space, or failing that the innermost below the scheduler.
pub fn own_frames<'a>(source: &'a Source, stack: StackId) -> impl Iterator<Item = &'a Frame> + Clone {
    let frames = source.frames_of(stack);
    let first = (frames.clone().position(|frame| !is_system(frame)))
        .or_else(|| frames.clone().position(|frame| !frame.kernel))
        .or_else(|| frames.clone().position(|frame| !is_scheduler(frame)));
    frames.skip(first.unwrap_or(0))
}

/// Every wait ends in these.
pub fn is_scheduler(frame: &Frame) -> bool {
    frame.kernel && (frame.function.contains("schedule") || &*frame.function == "finish_task_switch")
}

/// `solve (solver.c:19)`.
pub fn place(frame: &Frame) -> String {
    source_line(frame)
        .map_or_else(|| frame.function.to_string(), |line| format!("{} ({line})", frame.function))
}
