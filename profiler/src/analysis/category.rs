//! The few meanings that time can have. Every picture gives each its own colour and pattern.

use super::library::is_system;
use crate::model::{FileKind, Frame, LockKind, State, Wait};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Category {
    /// In the program's own code, or in any code where a picture does not tell them apart.
    #[default]
    Running,
    Library,
    Kernel,
    /// Waiting on a CPU.
    Spin,
    Runnable,
    Lock,
    Io,
    Idle,
}

/// An amount for each category.
pub type ByCategory<T> = [T; Category::ALL.len()];

impl Category {
    pub const ALL: [Self; 8] = [
        Self::Running,
        Self::Library,
        Self::Kernel,
        Self::Spin,
        Self::Runnable,
        Self::Lock,
        Self::Io,
        Self::Idle,
    ];

    pub fn name(self) -> &'static str {
        ["running", "library", "kernel", "spin", "runnable", "lock", "io", "idle"][self as usize]
    }

    pub fn is_on_cpu(self) -> bool {
        self <= Self::Spin
    }

    pub fn of_code(frame: &Frame) -> Self {
        match (frame.kernel, is_system(frame)) {
            (true, _) => Self::Kernel,
            (_, true) => Self::Library,
            _ => Self::Running,
        }
    }

    /// The ledger cannot tell a contended futex from one that is parked on.
    pub(super) fn of_state(state: State) -> Self {
        match state {
            State::Running => Self::Running,
            State::Runnable => Self::Runnable,
            State::FileLock | State::Kernel => Self::Lock,
            State::Read
            | State::Write
            | State::Network
            | State::Disk
            | State::Sync
            | State::PageFault
            | State::AsyncIo => Self::Io,
            _ => Self::Idle,
        }
    }

    pub(super) fn of_wait(wait: &Wait) -> Self {
        match wait.reason {
            State::Futex if wait.lock_kind.has_holder() || wait.lock_kind == LockKind::Barrier => Self::Lock,
            _ if wait.file_kind == FileKind::File => Self::Io,
            reason => Self::of_state(reason),
        }
    }

    /// The one with the largest amount, if any has some. Of equals, the first.
    pub(super) fn largest<T: Copy + Default + PartialOrd>(amounts: &[T]) -> Option<Self> {
        let some = Self::ALL.into_iter().zip(amounts).filter(|(_, amount)| **amount > T::default());
        some.reduce(|best, next| if next.1 > best.1 { next } else { best }).map(|(category, _)| category)
    }
}
