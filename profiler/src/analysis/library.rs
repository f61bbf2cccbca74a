//! Tells the program's own code, which its user can change, from the system's.

use super::source::Source;
use crate::binary::names;
use crate::model::{Frame, Runtime, Stack, StackId, Text};

const SYSTEM_MODULES: [&str; 9] =
    ["libc.so", "libc-", "ld-", "libpthread", "libm.so", "libstdc++", "libc++", "libgcc_s", "["];
/// What MPI is made of, and Fortran's and the vector mathematics' libraries.
const CLUSTER_MODULES: [&str; 11] = [
    "libmpi",
    "libopen-",
    "libpmi",
    "mca_",
    "libucp.",
    "libucs.",
    "libuct.",
    "libfabric",
    "libevent",
    "libgfortran",
    "libmvec",
];
/// Standard libraries that are compiled into the program.
const SYSTEM_PREFIXES: [&str; 17] = [
    "std::",
    "__rustc::",
    "hashbrown::",
    "core::",
    "alloc::",
    "parking_lot",
    "lock_api::",
    "absl::",
    "__gnu_cxx::",
    "__gthread_",
    "__glibcxx_",
    "pthread_",
    "__pthread_",
    "___pthread_",
    "__lll_",
    "__futex_",
    "__new_sem_",
];
/// Parts of the names of the kernel's locking functions.
const KERNEL_LOCKING: [&str; 12] = [
    "spin_lock",
    "spin_rq_lock",
    "read_lock",
    "write_lock",
    "queued_",
    "down_",
    "__down",
    "rwsem",
    "mutex_",
    "osq_",
    "rtlock",
    "lock_text",
];
const SYSTEM_SOURCES: [&str; 2] = ["/usr/include/", "/rustc/"];

pub fn is_system(frame: &Frame) -> bool {
    if frame.runtime != Runtime::None {
        return frame.file.starts_with("node:") || frame.file.starts_with('<');
    }
    frame.kernel
        || starts_with(&frame.module, &SYSTEM_MODULES)
        || starts_with(&frame.module, &CLUSTER_MODULES)
        || frame.is_openmp()
        || is_standard(&frame.function, &frame.file)
}

/// Whether it is a standard library's code that is compiled into the program.
pub fn is_standard(function: &str, file: &str) -> bool {
    starts_with(function.trim_start_matches('<'), &SYSTEM_PREFIXES)
        || starts_with(file, &SYSTEM_SOURCES)
        || file.contains("/lib/rustlib/src/")
}

pub fn starts_with(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

/// Every wait ends in these.
pub fn is_scheduler(frame: &Frame) -> bool {
    frame.kernel && (frame.function.contains("schedule") || &*frame.function == "finish_task_switch")
}

/// The kernel function that asked for a kernel lock.
pub fn kernel_locker<'a>(source: &'a Source, stack: StackId) -> Option<&'a Frame> {
    source
        .frames_of(stack)
        .find(|frame| !frame.kernel || !KERNEL_LOCKING.iter().any(|part| frame.function.contains(part)))
}

/// A stack's functions, leaf first, without the leading frames that are `dull`.
pub fn functions(source: &Source, stack: StackId, dull: impl Fn(&Frame) -> bool) -> Vec<Text> {
    names(source.stack(stack), source.frames_of(stack).skip_while(|frame| dull(frame)))
}

/// The functions of some outermost frames of a stack, and its mark if it is cut short.
pub fn names<'a>(stack: &Stack, frames: impl Iterator<Item = &'a Frame>) -> Vec<Text> {
    frames.map(|frame| frame.function.clone()).chain((!stack.complete).then(|| stack.cut_mark())).collect()
}

/// A function's name with its parameters and template arguments.
pub fn full_name(frame: &Frame) -> Text {
    match frame.runtime {
        _ if frame.symbol.is_empty() => frame.function.clone(),
        Runtime::None => names::full_name(&frame.symbol).into(),
        _ => frame.symbol.clone(),
    }
}

/// `solver.c:19`.
pub fn source_line(frame: &Frame) -> Option<String> {
    short_line(&frame.file, frame.line)
}

pub fn short_line(file: &str, line: i32) -> Option<String> {
    (line > 0).then(|| format!("{}:{line}", file.rsplit('/').next().unwrap_or_default()))
}
