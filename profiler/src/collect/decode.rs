//! Turns the kernel's records into events, and puts them in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use profiler_common::wire::{Capture, Header, ONE_PERIOD, Page, Report, Run, kind};
use tokio::sync::Notify;

use super::event::{Batch, Event, RawStack, take};
use crate::kernel::perf::Notice;
use crate::model::Loss;

/// Stacks that would take the backlog past this are dropped, and counted.
const MAX_BACKLOG_BYTES: usize = 256 << 20;
/// A page that has waited this long for its stack has lost it.
const PAGE_LIFE_NS: u64 = 100_000_000;

pub type Events = Vec<(u64, Event)>;

#[derive(Default)]
pub struct Decoder {
    pub period_ns: u64,
    moved: Arc<Notify>,
    pub events: Events,
    /// Those whose stack is yet to come.
    pages: Vec<Page>,
    /// Stack bytes that have been copied since the last batch.
    bytes: usize,
    backlog_bytes: Arc<AtomicUsize>,
}

impl Decoder {
    pub fn new(period_ns: u64, moved: Arc<Notify>) -> Self {
        Self { period_ns, moved, ..Self::default() }
    }

    /// Returns the record's time.
    pub fn record(&mut self, mut bytes: &[u8]) -> Option<u64> {
        let whole = bytes;
        let Header { kind, time_ns, .. } = take(&mut bytes)?;
        let event = match kind {
            kind::SAMPLE => self.stack(whole, Loss::Samples, |stack, period_ns| Event::Sample {
                weight_ns: period_ns * stack.capture.occasion.periods / ONE_PERIOD,
                stack,
            })?,
            kind::WAIT => self.stack(whole, Loss::Waits, |stack, _| Event::Wait(stack))?,
            kind::WAKE => self.stack(whole, Loss::Wakers, |stack, _| Event::Wake(stack))?,
            kind::CONTENTION => self.stack(whole, Loss::Contentions, |stack, _| Event::Contention(stack))?,
            kind::RUN => {
                take(&mut { whole }).map(|Run { thread, start_ns, .. }| Event::Run { thread, start_ns })?
            }
            kind::SUBMISSION => self.stack(whole, Loss::Sightings, |stack, _| Event::Submission(stack))?,
            kind::TICK | kind::OCCUPANT | kind::STRANGER | kind::IDLE_END => {
                Event::Sighting(Box::new(take(&mut { whole })?), self.period_ns)
            }
            kind::FAULT => self.stack(whole, Loss::Counts, |stack, _| Event::Fault(stack))?,
            kind::OVERFLOW => self.stack(whole, Loss::Counts, |stack, _| Event::Overflow(stack))?,
            kind::COUNTS => Event::Counts(Box::new(take(&mut { whole })?)),
            kind::CALLER => self.stack(whole, Loss::Counts, |stack, _| Event::Caller(stack))?,
            kind::ALLOCATED | kind::FREED | kind::UNMAPPED | kind::RENEWED => {
                Event::Change(Box::new(take(&mut { whole })?))
            }
            kind::ORDER => Event::Order(Box::new(take(&mut { whole })?)),
            kind::CALL => Event::Call(Box::new(take(&mut { whole })?)),
            kind::FILE => Event::File(Box::new(take(&mut { whole })?)),
            kind::SLOW_REQUEST => Event::SlowRequest(Box::new(take(&mut { whole })?)),
            kind::PAGE => {
                self.pages.extend(take::<Page>(&mut { whole }));
                return Some(time_ns);
            }
            kind::MOVED => {
                self.moved.notify_one();
                return Some(time_ns);
            }
            _ => Event::Report { kind, report: Box::new(take::<Report>(&mut bytes)?) },
        };
        self.events.push((time_ns, event));
        Some(time_ns)
    }

    fn stack(
        &mut self,
        mut bytes: &[u8],
        loss: Loss,
        event: fn(Box<RawStack>, u64) -> Event,
    ) -> Option<Event> {
        let capture: Capture = take(&mut bytes)?;
        let is_own =
            |page: &mut Page| (page.thread, page.header.time_ns) == (capture.thread, capture.header.time_ns);
        let pages: Vec<_> =
            self.pages.extract_if(.., is_own).map(|page| (page.address, page.bytes.to_vec())).collect();
        if self.backlog_bytes.load(Ordering::Relaxed) > MAX_BACKLOG_BYTES {
            return Some(Event::Lost(loss, 1));
        }
        let bytes = bytes.get(..capture.stack_bytes as usize)?.to_vec();
        self.bytes += size_of::<Capture>() + bytes.len() + pages.len() * size_of::<Page>();
        Some(event(Box::new(RawStack { capture, bytes, pages }), self.period_ns))
    }

    pub fn notice(&mut self, time_ns: u64, notice: Notice) {
        let event = match notice {
            Notice::Mapped { pid, mapping } => Event::Mapped { pid, mapping: Box::new(mapping) },
            Notice::Exec { pid } => Event::Exec { pid },
            Notice::Lost { records } => Event::Lost(Loss::Mappings, records),
            Notice::Throttled => Event::Lost(Loss::Throttles, 1),
        };
        self.events.push((time_ns, event));
    }

    pub fn batch(&mut self, cut_ns: u64) -> Batch {
        self.events.sort_by_key(|&(time_ns, _)| time_ns);
        let later = self.events.split_off(self.events.partition_point(|&(time_ns, _)| time_ns <= cut_ns));
        self.pages.retain(|page| page.header.time_ns + PAGE_LIFE_NS > cut_ns);
        let bytes = std::mem::take(&mut self.bytes);
        self.backlog_bytes.fetch_add(bytes, Ordering::Relaxed);
        Batch {
            events: std::mem::replace(&mut self.events, later),
            bytes,
            backlog_bytes: self.backlog_bytes.clone(),
        }
    }
}
