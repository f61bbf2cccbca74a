//! Reads the output of the task iterator, and fetches the stacks of the sleepers that it found.

use profiler_common::wire::{Capture, Glimpse, Header, Report, kind};

use super::event::{Event, RawStack, take};
use crate::kernel::{clock, proc};

#[derive(Default)]
pub struct Tally {
    pub threads: u64,
    pub adopted: u64,
    pub sleepers: u64,
}

pub fn parse(mut output: &[u8]) -> (Vec<(u64, Event)>, Tally) {
    let (mut events, mut tally) = (Vec::new(), Tally::default());
    let mut tid = 0;
    while let Some(header) = take::<Header>(&mut { output }) {
        if header.kind == kind::ADOPTED && take::<Header>(&mut output).is_some() {
            tally.adopted += 1;
        } else if header.kind == kind::GLIMPSE
            && let Some((glimpse, report)) = take::<Glimpse>(&mut output).zip(take::<Report>(&mut output))
        {
            tid = report.tid;
            tally.threads += 1;
            events.push((header.time_ns, Event::Glimpse(Box::new((glimpse, report)))));
        } else if let Some(capture) = take::<Capture>(&mut output) {
            let bytes = proc::read_memory(tid, capture.stack_base, capture.stack_bytes as usize);
            tally.sleepers += 1;
            events.push((clock::now_ns(), Event::Sleeper(Box::new(RawStack { capture, bytes }))));
        } else {
            break;
        }
    }
    (events, tally)
}
