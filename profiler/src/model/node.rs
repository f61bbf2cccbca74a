//! The tables about the whole node: its block I/O and its counters.

use super::column::Column;
use super::table::{table, vocabulary};
use super::{ColumnInfo, Row, StackId, Text, ThreadId};

table! {
    /// One row is the exact sum of the block requests of one kind that completed for one owner on one
    /// device, in about half a second. It covers the whole node.
    Io in "io" {
        /// The start of the interval.
        time_ns: i64,
        /// Its end.
        end_ns: i64,
        /// The owner if it is a thread of the target, or -1.
        thread_id: ThreadId,
        /// The owner's process id, or -1.
        pid: i32,
        /// The owner's name: a process, a kernel thread in brackets, `outside` or `unknown`.
        process: Text,
        /// The disk, partition or volume.
        device: Text,
        /// Whether a volume or an array sits on the device, and has these bytes too. Leave such rows out of sums.
        lower: bool,
        /// What was asked of the device.
        operation: Operation,
        /// Whether a kernel thread wrote it from the page cache. The owner is then the last to dirty the file, if that was seen.
        writeback: bool,
        /// Requests, after merging and splitting.
        requests: i64,
        /// Their size.
        bytes: i64,
        /// Their time from submission until they went to the driver.
        queued_ns: i64,
        /// Their time from then until completion.
        device_ns: i64,
        /// Requests by size. Element `i` counts those of up to `512 << i` bytes that are not in an earlier one.
        sizes: Vec<i64>,
        /// The same by latency, up to `1024 << i` ns. Requests that began before the recording are left out.
        latencies: Vec<i64>,
    }
}

table! {
    /// One row is a slow block request. The slowest in every 100 ms is always here, with a few others.
    Request in "requests" {
        /// When it was submitted.
        time_ns: i64,
        /// As in `io`.
        thread_id: ThreadId,
        /// As in `io`.
        pid: i32,
        /// As in `io`.
        process: Text,
        /// As in `io`.
        device: Text,
        /// As in `io`.
        lower: bool,
        /// As in `io`.
        operation: Operation,
        /// As in `io`.
        writeback: bool,
        /// Its size.
        bytes: i64,
        /// Its time until it went to the driver.
        queued_ns: i64,
        /// Its time from then until completion.
        device_ns: i64,
        /// A recent stack of its thread that submitted from the same instruction and depth, or -1.
        stack_id: StackId,
    }
}

table! {
    /// One row is one figure about the node for about half a second, or two for power. A count of zero has no row.
    Reading in "system" {
        /// The start of the interval.
        time_ns: i64,
        /// Its end.
        end_ns: i64,
        /// What it is about: see [the list](io.md#the-system-table).
        subject: Text,
        /// The CPU, or -1.
        cpu: i32,
        /// Which disk, interface, process, cgroup, sleep state or energy domain. Otherwise empty.
        name: Text,
        /// What was measured, with its unit.
        metric: Text,
        /// The amount in the interval; for `memory_bytes`, `swap_bytes` and `khz`, the level at its end.
        value: i64,
    }
}

impl Reading {
    /// Levels are averaged over time, where the rest are added.
    pub fn is_level(&self) -> bool {
        ["memory_bytes", "swap_bytes", "khz"].contains(&&*self.metric)
    }
}

vocabulary! {
    /// What is asked of a block device.
    Operation {
        Read = "read", "A read.";
        Write = "write", "A write.";
        Flush = "flush", "A request to empty the device's cache. `/proc/diskstats` counts it as a write.";
        Discard = "discard", "A discard or an erase.";
    }
}

vocabulary! {
    /// What a descriptor or a path leads to.
    FileKind {
        None = "", "Nothing.";
        File = "file", "A file, a directory or a block device.";
        Pipe = "pipe", "A pipe or a FIFO.";
        Socket = "socket", "A socket.";
        Device = "device", "A terminal or other character device, or an object such as an eventfd.";
    }
}
