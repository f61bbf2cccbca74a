//! The one table that `profiler export` makes of a result.

use super::column::Column;
use super::table::table;
use super::{ColumnInfo, Row, State, Text};

table! {
    /// This table is not in a result: `profiler export` writes it. One row is a CPU sample or a sampled wait. Add up `seconds`, not rows.
    Tidy in "export" {
        /// Seconds from the start of the result or job, until the sample or the start of the wait.
        time: f64,
        /// The node.
        host: Text,
        /// The MPI rank, or -1.
        rank: i32,
        /// The process's name.
        process: Text,
        /// Its id.
        pid: i32,
        /// The thread's name.
        thread: Text,
        /// Its id.
        tid: i32,
        /// The CPU that it ran on, or next ran on, or -1.
        cpu: i32,
        /// `running`, `runnable`, or the reason for blocking.
        state: State,
        /// What that means: `running`, `spin`, `runnable`, `lock`, `io` or `idle`.
        category: Text,
        /// For a sample, the innermost function, as in `hotspots`. For a wait, the program's own function that waited, as in `waits`.
        function: Text,
        /// Its module.
        module: Text,
        /// Its source file, or empty.
        file: Text,
        /// Its source line, or 0.
        line: i32,
        /// The file, lock or descriptor that it waited on, or empty.
        wait_object: Text,
        /// The name of the task that ended the wait, or the kind of interrupt, or empty.
        waker: Text,
        /// The functions, leaf first, joined by ` < `.
        stack: Text,
        /// The length of this one wait in seconds; 0 for a sample.
        length: f64,
        /// The time that the row stands for.
        seconds: f64,
    }
}
