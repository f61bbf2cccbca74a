//! What the collector hears from the kernel.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::Pod;
use profiler_common::block::{Account, Slow, Totals};
use profiler_common::wire::{
    Call, Capture, Change, Counts, File, Glimpse, Order, Report, Sighting, ThreadKey,
};

use crate::kernel::meters::Meter;
use crate::kernel::placement::Pages;
use crate::kernel::proc::Mapping;
use crate::model::Loss;

pub struct RawStack {
    pub capture: Capture,
    /// The user stack, from `capture.stack_base` up.
    pub bytes: Vec<u8>,
    /// Further pages of it, each with its address.
    pub pages: Vec<(u64, Vec<u8>)>,
}

pub enum Event {
    /// `kind` is one of [`profiler_common::wire::kind`].
    Report {
        kind: u32,
        report: Box<Report>,
    },
    Glimpse(Box<(Glimpse, Report)>),
    Sample {
        stack: Box<RawStack>,
        weight_ns: u64,
    },
    Wait(Box<RawStack>),
    Wake(Box<RawStack>),
    Contention(Box<RawStack>),
    /// A stay on a CPU, which has just ended.
    Run {
        thread: ThreadKey,
        start_ns: u64,
    },
    /// A wait in progress. Its time is when the bytes had been read.
    Sleeper(Box<RawStack>),
    Submission(Box<RawStack>),
    Fault(Box<RawStack>),
    /// Where a counter overflowed. The counts with the same time belong to it.
    Overflow(Box<RawStack>),
    Counts(Box<Counts>),
    /// The code that makes the thread's next allocation or order.
    Caller(Box<RawStack>),
    Change(Box<Change>),
    Order(Box<Order>),
    Call(Box<Call>),
    Placed {
        pid: u32,
        pages: Pages,
    },
    /// With the sampling period of the moment.
    Sighting(Box<Sighting>, u64),
    File(Box<File>),
    SlowRequest(Box<Slow>),
    /// What the node's meters have done since `from_ns`.
    Measured {
        from_ns: u64,
        values: Vec<(Meter, u64)>,
    },
    Io {
        from_ns: u64,
        accounts: Vec<(Account, Totals)>,
    },
    Mapped {
        pid: u32,
        mapping: Box<Mapping>,
    },
    /// The process's old address space is gone.
    Exec {
        pid: u32,
    },
    /// A command that is about to be executed joins the target.
    Expected {
        pid: u32,
    },
    Paused(bool),
    Marked(String),
    /// A loss that user space noticed.
    Lost(Loss, u64),
    /// The end of a part, with the probes' own totals of what they lost.
    Checkpoint {
        end_ns: u64,
        lost: Vec<(Loss, u64)>,
    },
}

/// Events with their times, in order. Its stack bytes count against the backlog until it is dropped.
pub struct Batch {
    pub events: Vec<(u64, Event)>,
    pub(super) bytes: usize,
    pub(super) backlog_bytes: Arc<AtomicUsize>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.backlog_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// Takes a record off the front of `bytes`, if they are long enough.
pub(super) fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    bytes.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
