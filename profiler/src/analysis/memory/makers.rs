//! Whose an allocation is.

use crate::analysis::library::{is_system, names, starts_with};
use crate::analysis::site::Spot;
use crate::analysis::source::Source;
use crate::model::{Ending, Frame, StackId, Text};

const ALLOCATOR_MODULES: [&str; 3] = ["libjemalloc", "libtcmalloc", "libmimalloc"];
/// The parts of allocators that are compiled into a program.
const ALLOCATOR_FUNCTIONS: [&str; 6] =
    ["operator new", "__rust_", "__rdl_", "_rjem_", "je_", "tikv_jemalloc"];
/// Where the system's libraries allocate what they mean to keep: buffers, locales, threads' storage, loaded files.
const KEEPERS: [&str; 14] = [
    "_IO_file_doallocate",
    "_IO_doallocbuf",
    "pthread_create",
    "_dl_",
    "dlopen",
    "setlocale",
    "tzset",
    "localtime",
    "__tz_",
    "getpw",
    "getgr",
    "__cxa_",
    "std::rt::",
    "std::io::stdio",
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Maker {
    /// The first frame outside the allocator and the system's libraries.
    pub spot: Spot,
    /// What that called.
    pub callee: Text,
    pub stack: Vec<Text>,
    /// Whether a library keeps it for itself.
    pub is_kept: bool,
}

impl Maker {
    pub fn of(source: &Source, stack: StackId) -> Self {
        let frames = Vec::from_iter(source.whole_frames_of(stack));
        let is_allocator = |frame: &Frame| {
            starts_with(&frame.module, &ALLOCATOR_MODULES)
                || starts_with(frame.function.trim_start_matches('<'), &ALLOCATOR_FUNCTIONS)
        };
        // The probe is in the allocator, whatever that is called.
        let first = frames
            .iter()
            .position(|frame| !frame.inlined)
            .map_or(0, |leaf| leaf + 1)
            .min(frames.len().saturating_sub(1));
        let own = (first..frames.len()).find(|&depth| {
            !is_system(frames[depth]) && !is_allocator(frames[depth]) && &*frames[depth].function != "_start"
        });
        let (depth, inner) = (own.unwrap_or(first), &frames[..own.unwrap_or(frames.len())]);
        let keeps = |frame: &&Frame| starts_with(frame.function.trim_start_matches("__GI_"), &KEEPERS);
        Self {
            spot: frames.get(depth).map_or_default(|frame| Spot::of(frame)),
            callee: frames[..depth].last().map_or_default(|frame| frame.function.clone()),
            stack: names(source.stack(stack), frames[depth..].iter().copied()),
            is_kept: inner.iter().any(keeps)
                || (own.is_none() && source.stack(stack).ending == Ending::FirstFrame),
        }
    }
}
