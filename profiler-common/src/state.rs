//! What a thread is doing, and how the kernel's view of a blocked task maps to a reason.

/// Bits of `task_struct.__state`, the same on every kernel since 4.14.
pub mod bits {
    pub const INTERRUPTIBLE: u32 = 0x1;
    pub const UNINTERRUPTIBLE: u32 = 0x2;
    pub const STOPPED: u32 = 0x4;
    pub const TRACED: u32 = 0x8;
    pub const PARKED: u32 = 0x40;
    pub const DEAD: u32 = 0x80;
    pub const WAKEKILL: u32 = 0x100;
    pub const WAKING: u32 = 0x200;
    pub const NOLOAD: u32 = 0x400;
    pub const NEW: u32 = 0x800;
    /// Since 6.1.
    pub const FROZEN: u32 = 0x8000;
}

macro_rules! states {
    ($($variant:ident = $name:literal, $meaning:literal;)*) => {
        /// Running, runnable, or the reason for which a thread is blocked.
        #[repr(u8)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum State {
            #[default]
            $(#[doc = $meaning] $variant,)*
        }

        impl State {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name that results and reports use.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

states! {
    Running = "running", "On a CPU, in user or kernel code.";
    Runnable = "runnable", "Ready to run, and waiting for a CPU.";
    Futex = "futex", "On a lock, condition variable, semaphore, barrier or join.";
    Read = "read", "Reading a pipe, socket, terminal or remote file.";
    Poll = "poll", "In `poll`, `select` or `epoll_wait`.";
    Sleep = "sleep", "In a timed sleep.";
    Write = "write", "Writing to a pipe, socket or file that is not ready for more.";
    Network = "network", "In a socket call.";
    Disk = "disk", "On I/O that the kernel counts as iowait.";
    Sync = "sync", "In `fsync` or one of its relatives.";
    PageFault = "page-fault", "In a page fault.";
    Child = "child", "Until a child process exits or, after `vfork`, execs.";
    Signal = "signal", "Until a signal arrives.";
    FileLock = "file-lock", "In `flock` or `fcntl`.";
    AsyncIo = "async-io", "On io_uring or AIO completions.";
    Stopped = "stopped", "Stopped by a signal, a debugger or the freezer.";
    Idle = "idle", "A kernel thread with nothing to do.";
    Kernel = "kernel", "In any other uninterruptible wait, such as on a kernel lock.";
    Other = "other", "In any other interruptible wait.";
}

pub const STATES: usize = State::ALL.len();

impl State {
    pub fn from_index(index: u32) -> Self {
        Self::ALL.get(index as usize).copied().unwrap_or(Self::Other)
    }

    pub fn is_blocked(self) -> bool {
        !matches!(self, Self::Running | Self::Runnable)
    }
}

/// Whether a task in this raw state needs only a CPU.
#[inline(always)]
pub fn wants_cpu(raw_state: u32) -> bool {
    raw_state & !(bits::WAKING | bits::NEW) == 0
}

/// The letter that `/proc` shows for a raw state.
pub fn letter(raw_state: u32) -> &'static str {
    [
        (bits::TRACED, "t"),
        (bits::STOPPED, "T"),
        (bits::PARKED, "P"),
        (bits::NOLOAD, "I"),
        (bits::UNINTERRUPTIBLE | bits::FROZEN, "D"),
        (bits::INTERRUPTIBLE, "S"),
    ]
    .into_iter()
    .find_map(|(mask, letter)| (raw_state & mask != 0).then_some(letter))
    .unwrap_or("R")
}

/// What the kernel knows of a task as it blocks.
#[derive(Clone, Copy)]
pub struct Blocking {
    pub raw_state: u32,
    pub in_iowait: bool,
    pub kernel_thread: bool,
    /// The [`State`] that its system call suggests; `PageFault` outside any call.
    pub suggested: u8,
}

impl Blocking {
    /// The reason, as the index of a [`State`].
    #[inline(always)]
    pub fn reason(self) -> u32 {
        let suggests = |state: State| self.suggested == state as u8;
        let uninterruptible =
            self.raw_state & (bits::UNINTERRUPTIBLE | bits::NOLOAD) == bits::UNINTERRUPTIBLE;
        // Plain sleeps come first: they are the hot path.
        if self.raw_state & 0xff == bits::INTERRUPTIBLE && !self.kernel_thread && !self.in_iowait {
            return if suggests(State::PageFault) { State::Other as u32 } else { self.suggested.into() };
        }
        let state = if self.raw_state & (bits::STOPPED | bits::TRACED | bits::FROZEN) != 0 {
            State::Stopped
        } else if self.kernel_thread {
            match (uninterruptible, self.in_iowait) {
                (false, _) => State::Idle,
                (true, true) => State::Disk,
                (true, false) => State::Kernel,
            }
        } else if suggests(State::AsyncIo) || suggests(State::Sync) || suggests(State::PageFault) {
            // Before iowait, which io_uring sets with no disk in sight.
            return self.suggested.into();
        } else if self.in_iowait {
            State::Disk
        } else if suggests(State::Read) || suggests(State::Write) {
            return self.suggested.into();
        } else if suggests(State::Child) && self.raw_state & bits::WAKEKILL != 0 {
            State::Child
        } else {
            State::Kernel
        };
        state as u32
    }
}

#[cfg(test)]
mod tests {
    use super::bits::*;
    use super::*;

    const FREEZABLE: u32 = 0x2000;

    #[test]
    fn reasons_and_letters_follow_the_masks() {
        use State::*;
        for (raw_state, in_iowait, kernel_thread, suggested, reason, shown) in [
            (INTERRUPTIBLE | FREEZABLE, false, false, Futex, Futex, "S"),
            (UNINTERRUPTIBLE, false, false, Futex, Kernel, "D"),
            (UNINTERRUPTIBLE | NOLOAD, true, true, Read, Idle, "I"),
            (UNINTERRUPTIBLE, true, true, Read, Disk, "D"),
            (PARKED, false, true, Read, Idle, "P"),
            (STOPPED | WAKEKILL, false, false, Sleep, Stopped, "T"),
            (TRACED, false, false, PageFault, Stopped, "t"),
            (UNINTERRUPTIBLE | WAKEKILL | FREEZABLE, false, false, Child, Child, "D"),
            (INTERRUPTIBLE, true, false, AsyncIo, AsyncIo, "S"),
            (UNINTERRUPTIBLE, true, false, Read, Disk, "D"),
            (UNINTERRUPTIBLE, true, false, PageFault, PageFault, "D"),
            (UNINTERRUPTIBLE | NOLOAD, false, false, Read, Read, "I"),
        ] {
            let blocking = Blocking { raw_state, in_iowait, kernel_thread, suggested: suggested as u8 };
            assert_eq!(State::from_index(blocking.reason()), reason, "{raw_state:#x}");
            assert_eq!(letter(raw_state), shown);
        }
    }

    #[test]
    fn names_round_trip() {
        for &state in State::ALL {
            assert_eq!(State::from_name(state.name()), Some(state));
            assert_eq!(State::from_index(state as u32), state);
        }
    }
}
