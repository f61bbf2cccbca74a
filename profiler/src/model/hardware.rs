//! The tables about the CPU's counters and the memory system.

use super::column::Column;
use super::table::table;
use super::{ColumnInfo, Row, StackId, Text, ThreadId};

/// The events that have a meaning of their own.
pub mod event {
    pub const PAGE_FAULTS: &str = "page-faults";
    pub const CYCLES: &str = "cycles";
    pub const INSTRUCTIONS: &str = "instructions";
    pub const BRANCH_MISSES: &str = "branch-misses";
    pub const CACHE_MISSES: &str = "cache-misses";

    /// The ways in which CPUs count their pipeline's slots: each event, and how it adds to the slots that were
    /// retiring, bound by the front end, bound by the back end, and lost to bad speculation.
    pub const TOP_DOWN: [&[(&str, [i64; 4])]; 4] = [
        // Intel, from Ice Lake and Tremont.
        &[
            ("topdown-retiring", [1, 0, 0, 0]),
            ("topdown-fe-bound", [0, 1, 0, 0]),
            ("topdown-be-bound", [0, 0, 1, 0]),
            ("topdown-bad-spec", [0, 0, 0, 1]),
        ],
        // Intel, from Sandy Bridge.
        &[
            ("topdown-total-slots", [0, 0, 1, 0]),
            ("topdown-slots-issued", [0, 0, -1, 1]),
            ("topdown-slots-retired", [1, 0, 0, -1]),
            ("topdown-fetch-bubbles", [0, 1, -1, 0]),
            ("topdown-recovery-bubbles", [0, 0, -1, 1]),
        ],
        // AMD, from Zen 4.
        &[
            ("ex_ret_ops", [1, 0, 0, -1]),
            ("no_ops_from_frontend", [0, 1, 0, 0]),
            ("backend_stalls", [0, 0, 1, 0]),
            ("de_src_op_disp", [0, 0, 0, 1]),
        ],
        // Arm, from version 8.4.
        &[
            ("op_retired", [1, 0, 0, -1]),
            ("stall_slot_frontend", [0, 1, 0, 0]),
            ("stall_slot_backend", [0, 0, 1, 0]),
            ("op_spec", [0, 0, 0, 1]),
        ],
    ];
}

table! {
    /// One row is a sample of an event: a page fault, or the overflow of a counter. The sum of `count` is the total.
    Count in "counts" {
        /// When it was taken.
        time_ns: i64,
        /// The thread.
        thread_id: ThreadId,
        /// The CPU.
        cpu: i32,
        /// What it was running. What a thread had left as it ended has a stack that was `missed`.
        stack_id: StackId,
        /// `page-faults`, or the name of a counter.
        event: Text,
        /// How many events it stands for. A counter that had to share its place is scaled up.
        count: i64,
        /// For a page fault: a path, `[heap]`, `[stack]`, `[anonymous]` or `[unknown]`. Otherwise empty.
        mapping: Text,
        /// The size of that mapping at the time.
        mapping_bytes: i64,
    }
}

table! {
    /// One row is where a process's pages were at one moment. Only `--with counters` reads that.
    Placement in "placements" {
        /// When it was read.
        time_ns: i64,
        /// The process's first thread.
        thread_id: ThreadId,
        /// Its memory that was in RAM, huge pages included.
        resident_bytes: i64,
        /// How much of that was in huge pages, transparent or reserved.
        huge_bytes: i64,
        /// How much was on each NUMA node. Empty on a machine with one.
        node_bytes: Vec<i64>,
    }
}
