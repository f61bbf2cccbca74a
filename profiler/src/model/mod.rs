//! What a result holds. Knows neither the kernel nor the screen.

mod column;
mod locks;
mod node;
#[cfg(test)]
mod reference;
mod run;
mod table;
mod tables;

pub use profiler_common::state::State;

pub use self::column::{FrameId, LockId, ProcessId, StackId, Text, ThreadId};
pub use self::locks::*;
pub use self::node::*;
pub use self::run::{Cost, FORMAT, Loss, Run, Settings, Target};
pub use self::table::{ColumnInfo, RECORDING, Row};
pub use self::tables::*;

/// Rows that go to a table at a checkpoint.
pub struct Rows<T> {
    pub settled: Vec<T>,
    /// Living threads and open waits. The next checkpoint replaces them.
    pub provisional: Vec<T>,
}

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Self { settled: Vec::new(), provisional: Vec::new() }
    }
}

/// All that is new since the last checkpoint.
#[derive(Default)]
pub struct Part {
    /// The recording's length so far.
    pub duration_ns: i64,
    /// Totals since the start.
    pub lost: Vec<(Loss, u64)>,
    pub frames: Rows<Frame>,
    pub stacks: Rows<Stack>,
    pub threads: Rows<Thread>,
    pub ledger: Rows<Entry>,
    pub samples: Rows<Sample>,
    pub waits: Rows<Wait>,
    pub activity: Rows<Activity>,
    pub locks: Rows<Lock>,
    pub releases: Rows<Release>,
    pub contentions: Rows<Contention>,
    pub io: Rows<Io>,
    pub requests: Rows<Request>,
    pub system: Rows<Reading>,
}

/// What debug data adds to the frames that were written without it.
#[derive(Default)]
pub struct Lines {
    /// Every frame, by id: the old ones, amended, and then the inlined ones.
    pub frames: Vec<Frame>,
    /// For an old frame, those inlined into it, innermost first.
    pub inlined: rustc_hash::FxHashMap<FrameId, Vec<FrameId>>,
}
