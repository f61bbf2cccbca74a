//! Tells the program's own code, which its user can change, from the system's.

use super::grouping::source_line;
use super::source::Source;
use crate::model::{Frame, StackId, Text};

const SYSTEM_MODULES: [&str; 9] =
    ["libc.so", "libc-", "ld-", "libpthread", "libm.so", "libstdc++", "libc++", "libgcc_s", "["];
/// Standard libraries that are compiled into the program.
const SYSTEM_PREFIXES: [&str; 7] =
    ["std::", "core::", "alloc::", "__gnu_cxx::", "__gthread_", "pthread_", "__pthread_"];
const SYSTEM_SOURCES: [&str; 2] = ["/usr/include/", "/rustc/"];
const CALLERS: usize = 3;

pub fn is_system(frame: &Frame) -> bool {
    let starts_with = |text: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    frame.kernel
        || starts_with(&frame.module, &SYSTEM_MODULES)
        || starts_with(frame.function.trim_start_matches('<'), &SYSTEM_PREFIXES)
        || starts_with(&frame.file, &SYSTEM_SOURCES)
}

/// Where a stack's time is charged: the innermost function of the program's own, or failing that the
/// innermost in user space, or failing that the innermost below the scheduler.
pub struct Site<'a> {
    /// Never an inlined one.
    pub function: &'a Frame,
    /// The program's innermost code, if that was inlined into the function.
    pub inlined: Option<&'a Frame>,
    /// The system code that it called.
    pub callee: Option<&'a Frame>,
    /// Its nearest few callers, innermost first.
    pub callers: Vec<Text>,
}

impl<'a> Site<'a> {
    pub fn of(source: &'a Source, stack: StackId) -> Option<Self> {
        let frames = source.frames_of(stack);
        let depth = (frames.clone().position(|frame| !is_system(frame)))
            .or_else(|| frames.clone().position(|frame| !frame.kernel))
            .or_else(|| frames.clone().position(|frame| !is_scheduler(frame)))
            .unwrap_or(0);
        let (callee, innermost) =
            (frames.clone().take(depth).filter(|frame| !frame.inlined).last(), frames.clone().nth(depth)?);
        let mut outer = frames.skip(depth).filter(|frame| !frame.inlined);
        // The program's code can be inlined into a library's template, as a closure is into `std::thread`.
        let function = outer.next().filter(|frame| !is_system(frame)).unwrap_or(innermost);
        let mut callers: Vec<Text> = Vec::new();
        for caller in outer.filter(|caller| !is_system(caller) && &*caller.function != "_start") {
            if callers.len() < CALLERS && caller.function != *callers.last().unwrap_or(&function.function) {
                callers.push(caller.function.clone());
            }
        }
        Some(Self {
            function,
            inlined: Some(innermost).filter(|frame| frame.frame_id != function.frame_id),
            callee,
            callers,
        })
    }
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
