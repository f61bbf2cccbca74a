//! The tables about memory, and about the calls that uprobes watch.

use super::column::Column;
use super::table::table;
use super::{ColumnInfo, Row, StackId, Text, ThreadId};

table! {
    /// One row is a process's memory at one moment: every 100 ms while that changes, and otherwise about every two seconds.
    Residence in "resident" {
        /// When it was read.
        time_ns: i64,
        /// One of its threads.
        thread_id: ThreadId,
        /// What it had in RAM, shared pages too; -1 in a row that only gives the peak at an exit.
        resident_bytes: i64,
        /// How much of that was of no file.
        anonymous_bytes: i64,
        /// The most that it has had.
        peak_bytes: i64,
        /// Whether the kernel killed it then, for want of memory.
        out_of_memory: bool,
    }
}

table! {
    /// One row is a sampled allocation or, with negative amounts, its end. The sum of `weight_bytes` up to a time
    /// estimates what was allocated then. What a process has as it exits has no end.
    Allocation in "allocations" {
        /// When it was made, or ended.
        time_ns: i64,
        /// When it was made.
        allocated_ns: i64,
        /// The thread that made it.
        thread_id: ThreadId,
        /// The code that made it.
        stack_id: StackId,
        /// Its size.
        bytes: i64,
        /// The bytes that it stands for.
        weight_bytes: i64,
        /// Whether it is the program's own call of `mmap`.
        mapped: bool,
    }
}

table! {
    /// One row is the first time that a lock was waited for while certain others were held.
    Order in "orders" {
        /// When that was.
        time_ns: i64,
        /// The thread.
        thread_id: ThreadId,
        /// The code that asked for it.
        stack_id: StackId,
        /// Those that were held, and then the one that was asked for. A lock at the address of an old one has a new number.
        locks: Vec<i64>,
        /// Their names, or else their addresses.
        names: Vec<Text>,
        /// Whether each was for reading.
        shared: Vec<bool>,
    }
}

impl Order {
    /// Each is sent only once, so a live window keeps this many, however old.
    pub const MAX_LIVE: usize = 1 << 16;
}

table! {
    /// One row is a call of a `--region`. Each wait in it has a row in `waits`.
    Call in "calls" {
        /// When it began.
        time_ns: i64,
        /// The thread.
        thread_id: ThreadId,
        /// The region, as it was named.
        region: Text,
        /// How long it took.
        duration_ns: i64,
        /// How many calls it stands for: 1, unless `--max-size` has thinned the result.
        count: i64,
    }
}
