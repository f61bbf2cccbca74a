//! The place in the program that a stack stands for.

use std::fmt;

use super::library::{is_scheduler, is_system, source_line};
use super::source::Source;
use crate::model::{Frame, Runtime, StackId, Text};

const CALLERS: usize = 3;
/// How far up to look for them, past a recursion.
const NEAREST_FRAMES: usize = 8;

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
