//! Reads the output of the task iterator, and fetches the stacks of the sleepers that it found.

use profiler_common::wire::{Capture, Glimpse, Header, Report, kind};

use super::event::{Event, RawStack, take};
use super::node::MAX_PROCESSES;
use crate::kernel::patience::within_reason;
use crate::kernel::{clock, proc};

/// Few enough to read well within our patience.
const READS_AT_ONCE: usize = 256;

#[derive(Default)]
pub struct Tally {
    pub threads: u64,
    pub adopted: u64,
    pub sleepers: u64,
    /// Some of the processes.
    pub pids: Vec<u32>,
}

pub fn parse(mut output: &[u8]) -> (Vec<(u64, Event)>, Tally) {
    let (mut events, mut tally) = (Vec::new(), Tally::default());
    let (mut ids, mut sleepers) = ((0, 0), Vec::new());
    while let Some(header) = take::<Header>(&mut { output }) {
        if header.kind == kind::ADOPTED && take::<Header>(&mut output).is_some() {
            tally.adopted += 1;
        } else if header.kind == kind::GLIMPSE
            && let Some((glimpse, report)) = take::<Glimpse>(&mut output).zip(take::<Report>(&mut output))
        {
            ids = (report.pid, report.tid);
            tally.threads += 1;
            if report.pid == report.tid && tally.pids.len() < MAX_PROCESSES {
                tally.pids.push(report.pid);
            }
            events.push((header.time_ns, Event::Glimpse(Box::new((glimpse, report)))));
        } else if header.kind == kind::FILE
            && let Some(file) = take(&mut output)
        {
            events.push((header.time_ns, Event::File(Box::new(file))));
        } else if let Some(capture) = take::<Capture>(&mut output) {
            sleepers.push((ids, capture));
        } else {
            break;
        }
    }
    tally.sleepers = sleepers.len() as u64;
    for batch in sleepers.chunk_by(|a, b| a.0.0 == b.0.0).flat_map(|process| process.chunks(READS_AT_ONCE)) {
        let ranges: Vec<_> = batch
            .iter()
            .map(|&((_, tid), ref capture)| (tid, capture.stack_base, capture.stack_bytes as usize))
            .collect();
        let read = move || {
            ranges
                .into_iter()
                .map(|(tid, base, length)| proc::read_memory(tid, base, length))
                .collect::<Vec<_>>()
        };
        let mut stacks = within_reason(batch[0].0.0, read).into_iter().flatten();
        let read_ns = clock::now_ns();
        // With no bytes, a stack still has its kernel frames and its leaf.
        let stack = |&(_, capture): &(_, Capture)| {
            Box::new(RawStack { capture, bytes: stacks.next().unwrap_or_default(), pages: Vec::new() })
        };
        events.extend(batch.iter().map(stack).map(|stack| (read_ns, Event::Sleeper(stack))));
    }
    (events, tally)
}
