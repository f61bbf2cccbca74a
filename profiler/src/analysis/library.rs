//! Tells the program's own code, which its user can change, from the system's.

use super::source::Source;
use crate::binary::names;
use crate::model::{Frame, Runtime, Stack, StackId, Text};
use std::fmt;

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
const SYSTEM_PREFIXES: [&str; 15] = [
    "std::",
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
const CALLERS: usize = 3;
/// How far up to look for them, past a recursion.
const NEAREST_FRAMES: usize = 8;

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

/// Where a stack's time is charged: the innermost function of the program's own, or failing that the
/// innermost in user space, or failing that the innermost below the scheduler.
pub struct Site<'a> {
    /// Never an inlined one.
    pub function: &'a Frame,
    /// The program's innermost code: the function, or what was inlined into it.
    pub innermost: &'a Frame,
    /// The system code that it called.
    pub callee: Option<&'a Frame>,
    /// Its nearest few callers, innermost first.
    pub callers: Vec<Text>,
}

impl<'a> Site<'a> {
    pub fn of(source: &'a Source, stack: StackId) -> Option<Self> {
        let frames = source.frames_of(stack);
        // Under a script that has names, its interpreter is one more library.
        let is_scripted = frames.clone().any(|frame| frame.runtime != Runtime::None && !is_system(frame));
        let is_system = |frame: &Frame| {
            is_system(frame) || (is_scripted && Runtime::of_module(&frame.module) != Runtime::None)
        };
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
        for caller in
            outer.filter(|caller| !is_system(caller) && &*caller.function != "_start").take(NEAREST_FRAMES)
        {
            if callers.len() < CALLERS && caller.function != *callers.last().unwrap_or(&function.function) {
                callers.push(caller.function.clone());
            }
        }
        Some(Self { function, innermost, callee, callers })
    }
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
    let frames = source.frames_of(stack).skip_while(|frame| dull(frame)).map(|frame| frame.function.clone());
    frames.chain(Some(source.stack(stack)).filter(|stack| !stack.complete).map(Stack::cut_mark)).collect()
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

/// A place in the code, by name. It reads `solve (solver.c:19)`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spot {
    pub function: Text,
    pub module: Text,
    /// Empty if there is no line.
    pub source: String,
}

impl Spot {
    pub fn of(frame: &Frame) -> Self {
        Self { source: source_line(frame).unwrap_or_default(), ..Self::function(frame) }
    }

    /// The function as a whole.
    pub fn function(frame: &Frame) -> Self {
        Self { function: frame.function.clone(), module: frame.module.clone(), source: String::new() }
    }
}

impl fmt::Display for Spot {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.source.is_empty() {
            write!(out, "{}", self.function)
        } else {
            write!(out, "{} ({})", self.function, self.source)
        }
    }
}
