//! The tables about locks.

use super::column::Column;
use super::table::{table, vocabulary};
use super::{ColumnInfo, LockId, ProcessId, Row, StackId, Text, ThreadId};

table! {
    /// One row is a futex word, a locked file, or a kernel lock that has a name.
    Lock in "locks" {
        /// The key of this table.
        lock_id: LockId,
        /// The variable that holds it, the file's name, or the kernel's name for it. Empty on the heap or a stack.
        name: Text,
        /// The process whose memory it is in, or -1 if processes can share it.
        process_id: ProcessId,
        /// Its address, rounded down to 8 bytes; in shared memory its offset; for a file its inode; in the kernel 0.
        address: i64,
    }
}

table! {
    /// One row is a sampled release of a futex or a file lock that woke a waiter. Where the lock has no
    /// holder, as a condition variable has not, it is a signal.
    Release in "releases" {
        /// When it happened.
        time_ns: i64,
        /// The thread that released the lock.
        thread_id: ThreadId,
        /// The lock.
        lock_id: LockId,
        /// The code that released it.
        stack_id: StackId,
        /// The waiting that it stands for: that of all the lock's sleepers, since the release before.
        weight_ns: i64,
    }
}

table! {
    /// One row is a sampled wait on one of the kernel's own locks, whether it spun or slept.
    Contention in "contentions" {
        /// When it began.
        time_ns: i64,
        /// The thread that waited.
        thread_id: ThreadId,
        /// The lock if it has a name, or -1.
        lock_id: LockId,
        /// The lock's type.
        lock_kind: LockKind,
        /// The length of this wait.
        duration_ns: i64,
        /// The time that it stands for.
        weight_ns: i64,
        /// Where it waited.
        stack_id: StackId,
    }
}

vocabulary! {
    /// What a thread waited on.
    LockKind {
        None = "", "No lock.";
        Mutex = "mutex", "A pthread, C++ or Rust mutex, or one of libc's own.";
        PiMutex = "pi-mutex", "A mutex with priority inheritance.";
        RwLock = "rwlock", "A lock for readers and writers.";
        Spinlock = "spinlock", "`pthread_spin_lock`, or any other loop around a `pause` instruction.";
        Gil = "gil", "Python's global interpreter lock.";
        FileLock = "file-lock", "`flock`, or a POSIX or open-file lock.";
        Semaphore = "semaphore", "A POSIX semaphore.";
        Barrier = "barrier", "A pthread barrier.";
        Condition = "condition", "A condition variable, a future or a parked thread.";
        Join = "join", "Waiting for a thread to end.";
        Futex = "futex", "A futex of unknown kind.";
        KernelSpinlock = "kernel-spinlock", "A kernel lock that spins.";
        KernelMutex = "kernel-mutex", "A kernel mutex or real-time mutex.";
        KernelRwsem = "kernel-rwsem", "A kernel semaphore, usually for readers and writers.";
    }
}

impl Lock {
    pub fn is_shared(&self) -> bool {
        self.process_id == ProcessId::NONE
    }
}

impl LockKind {
    pub fn is_kernel(self) -> bool {
        matches!(self, Self::KernelSpinlock | Self::KernelMutex | Self::KernelRwsem)
    }

    /// Whether whoever releases it had been holding it. The rest have only a waker.
    pub fn has_holder(self) -> bool {
        !matches!(
            self,
            Self::None | Self::Semaphore | Self::Barrier | Self::Condition | Self::Join | Self::Futex
        )
    }
}
