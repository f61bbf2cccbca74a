//! Turns the kernel's records into events, and puts them in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use profiler_common::wire::{Capture, Header, ONE_PERIOD, PAGE_BYTES, Piece, Report, Run, ThreadKey, kind};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use super::event::{Batch, Event, RawStack, take};
use crate::kernel::perf::Notice;
use crate::model::Loss;

/// Stacks that would take the backlog past this are dropped, and counted.
const MAX_BACKLOG_BYTES: usize = 256 << 20;
/// A piece that has waited this long for its capture has lost it.
const PIECE_LIFE_NS: u64 = 1_000_000_000;

pub type Events = Vec<(u64, Event)>;
type Pieces = Vec<(Piece, Vec<u8>)>;

#[derive(Default)]
pub struct Decoder {
    pub period_ns: u64,
    moved: Arc<Notify>,
    pub events: Events,
    /// By thread and time, those whose capture is yet to come.
    pieces: FxHashMap<(ThreadKey, u64), Pieces>,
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
            kind::STACK | kind::PAGE => {
                let mut rest = whole;
                let piece: Piece = take(&mut rest)?;
                let bytes = rest.get(..piece.bytes as usize)?.to_vec();
                self.pieces.entry((piece.thread, time_ns)).or_default().push((piece, bytes));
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
        let pieces = self.pieces.remove(&(capture.thread, capture.header.time_ns)).unwrap_or_default();
        if self.backlog_bytes.load(Ordering::Relaxed) > MAX_BACKLOG_BYTES {
            return Some(Event::Lost(loss, 1));
        }
        let stack = Box::new(assemble(capture, pieces));
        self.bytes += size_of::<Capture>() + stack.bytes.len() + stack.pages.len() * PAGE_BYTES as usize;
        Some(event(stack, self.period_ns))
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
        self.pieces.retain(|&(_, time_ns), _| time_ns + PIECE_LIFE_NS > cut_ns);
        let bytes = std::mem::take(&mut self.bytes);
        self.backlog_bytes.fetch_add(bytes, Ordering::Relaxed);
        Batch {
            events: std::mem::replace(&mut self.events, later),
            bytes,
            backlog_bytes: self.backlog_bytes.clone(),
        }
    }
}

/// The pages that the probe could not read are left as zeroes.
fn assemble(capture: Capture, pieces: Pieces) -> RawStack {
    let (base, length) = (capture.stack_base, capture.stack_bytes as usize);
    let mut stack = RawStack { capture, bytes: Vec::new(), pages: Vec::new() };
    for (Piece { header, address, .. }, bytes) in pieces {
        if header.kind == kind::PAGE {
            stack.pages.push((address, bytes));
        } else if (address, bytes.len()) == (base, length) {
            stack.bytes = bytes;
        } else {
            stack.bytes.resize(length, 0);
            let to = stack.bytes.iter_mut().skip(address.saturating_sub(base) as usize);
            to.zip(bytes.iter().skip(base.saturating_sub(address) as usize))
                .for_each(|(to, byte)| *to = *byte);
        }
    }
    stack.bytes.resize(length, 0);
    stack
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn a_stack_with_holes_has_each_byte_that_was_read_in_its_place() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let (stack_base, stack_bytes) = (random.u64(..3 * PAGE_BYTES), random.u64(1..3 * PAGE_BYTES));
            let is_there: [bool; 6] = std::array::from_fn(|_| random.bool());
            let byte = |at: u64| if is_there[(at / PAGE_BYTES) as usize] { (at % 251 + 1) as u8 } else { 0 };
            let page = |number: u64| {
                let (header, address) =
                    (Header { kind: kind::STACK, ..Header::zeroed() }, number * PAGE_BYTES);
                (
                    Piece { header, address, ..Piece::zeroed() },
                    (address..address + PAGE_BYTES).map(byte).collect(),
                )
            };
            let pieces = (0..6).filter(|&number| is_there[number as usize]).map(page).collect();
            let stack = assemble(Capture { stack_base, stack_bytes, ..Capture::zeroed() }, pieces);
            assert!(stack.bytes.into_iter().eq((stack_base..stack_base + stack_bytes).map(byte)));
        }
    }
}
