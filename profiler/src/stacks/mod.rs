//! From raw events to rows: follows processes and their address spaces, unwinds and names each stack,
//! and turns the threads' cumulative reports into the ledger.

mod catalogue;
mod kernel_frames;
mod modules;
mod processes;
mod space;
mod threads;
mod unwind;
mod waits;

use std::collections::BTreeMap;

use profiler_common::wire::{Glimpse, Report, kind};

use self::catalogue::Catalogue;
use self::processes::Processes;
use self::threads::{Threads, Tracked};
use self::waits::{Place, Wake};
use crate::collect::{Event, RawStack};
use crate::model::{Lines, Loss, Part, Sample, StackId, Target, ThreadId, Waker};

/// Converts the probes' clock to time since the start of the recording.
#[derive(Clone, Copy)]
struct Origin(u64);

impl Origin {
    fn since(self, time_ns: u64) -> i64 {
        time_ns.saturating_sub(self.0) as i64
    }
}

pub struct Assembler {
    origin: Origin,
    processes: Processes,
    threads: Threads,
    catalogue: Catalogue,
    part: Part,
    lost: BTreeMap<Loss, u64>,
}

impl Assembler {
    pub fn new(origin_ns: u64, target: &Target) -> Self {
        let mut processes = Processes::default();
        if let Target::Command { pid, .. } = target {
            processes.expect(*pid);
        }
        let origin = Origin(origin_ns);
        let (part, lost) = Default::default();
        Self { origin, processes, threads: Threads::new(origin), catalogue: Catalogue::default(), part, lost }
    }

    /// Takes the next event. A checkpoint yields a part.
    pub fn take(&mut self, time_ns: u64, event: Event) -> Option<Part> {
        match event {
            Event::Report { kind, report } => self.report(time_ns, kind, &report),
            Event::Glimpse(glimpse) => self.glimpse(&glimpse.0, &glimpse.1),
            Event::Sample { stack, weight_ns } => self.sample(&stack, weight_ns),
            Event::Wait(stack) => self.wait(&stack),
            Event::Wake(stack) => self.wake(&stack),
            Event::Sleeper(stack) => {
                if let Some(thread) = self.threads.get(stack.capture.thread) {
                    thread.unconfirmed = Some((time_ns, stack));
                }
            }
            Event::Outside { cpu, weight_ns } => self.threads.add_outside(cpu, weight_ns),
            Event::Mapped { pid, mapping } => self.processes.map(pid, &mapping),
            Event::Exec { pid } => self.processes.exec(pid),
            Event::Lost(loss, count) => {
                self.lose(loss, count);
                if matches!(loss, Loss::Mappings | Loss::CpuRestarts) {
                    self.threads.living().for_each(|thread| self.processes.reread(thread, time_ns));
                }
            }
            Event::Checkpoint { end_ns, lost } => return Some(self.checkpoint(end_ns, lost)),
        }
        None
    }

    /// Reads debug data for every frame, which is slow. `None` if there is none.
    pub fn into_lines(self) -> Option<Lines> {
        self.catalogue.into_lines(self.processes.modules())
    }

    fn lose(&mut self, loss: Loss, count: u64) {
        *self.lost.entry(loss).or_default() += count;
    }

    fn report(&mut self, time_ns: u64, kind: u32, report: &Report) {
        let thread = self.threads.get_or_begin(report, || self.processes.join(kind, report));
        if thread.update(time_ns, report, &report.name, &mut self.part) {
            self.processes.note_name(&thread.row);
            if kind == kind::ENDED {
                thread.end(&mut self.processes, &mut self.catalogue, &mut self.part);
            }
        }
    }

    fn glimpse(&mut self, glimpse: &Glimpse, report: &Report) {
        if !report.ledger.is_balanced() {
            // Caught in a switch, so it is reporting for itself.
            return;
        }
        let time_ns = glimpse.header.time_ns;
        let thread = self.threads.get_or_begin(report, || self.processes.join(kind::ADOPTED, report));
        if !thread.update(time_ns, report, &glimpse.name, &mut self.part) {
            return;
        }
        self.processes.note_name(&thread.row);
        thread.note_raw_state(glimpse.raw_state as u32);
        if let Some((_, stack)) = thread.unconfirmed.take_if(|(read_ns, _)| *read_ns <= time_ns)
            && stack.capture.occasion.absence.start_ns == report.ledger.since_ns
        {
            let stack_id = self.catalogue.stack(&stack, self.processes.space(thread.row.pid));
            thread.asleep_at = Some((report.ledger.since_ns, Place::new(&stack.capture, stack_id)));
        }
    }

    fn sample(&mut self, stack: &RawStack, weight_ns: u64) {
        let Some(thread) = self.threads.get(stack.capture.thread) else { return self.lose(Loss::Samples, 1) };
        self.part.samples.settled.push(Sample {
            time_ns: self.origin.since(stack.capture.header.time_ns),
            thread_id: thread.row.thread_id,
            cpu: stack.capture.header.cpu as i32,
            stack_id: self.catalogue.stack(stack, self.processes.space(thread.row.pid)),
            weight_ns: weight_ns as i64,
        });
    }

    fn wait(&mut self, stack: &RawStack) {
        let Some(thread) = self.threads.get(stack.capture.thread) else { return self.lose(Loss::Waits, 1) };
        if !waits::repeats(&stack.capture) || thread.last_wait_stack == StackId::NONE {
            thread.last_wait_stack = self.catalogue.stack(stack, self.processes.space(thread.row.pid));
        }
        let place = Place::new(&stack.capture, thread.last_wait_stack);
        thread.add_waits(
            &stack.capture.occasion,
            stack.capture.header.cpu as i32,
            &place,
            &mut self.part.waits.settled,
        );
    }

    fn wake(&mut self, stack: &RawStack) {
        let capture = &stack.capture;
        let (waker, thread_id, stack_id) =
            match (kernel_frames::interrupt(capture), self.threads.get(capture.thread)) {
                (Some(interrupt), _) => (interrupt, ThreadId::NONE, self.catalogue.interrupt_stack(capture)),
                (None, None) => (Waker::Outside, ThreadId::NONE, self.catalogue.stack(stack, None)),
                (None, Some(Tracked { row, .. })) => {
                    (Waker::Thread, row.thread_id, self.catalogue.stack(stack, self.processes.space(row.pid)))
                }
            };
        if let Some(wakee) = self.threads.get(capture.occasion.wakee) {
            wakee.wake =
                Wake { wait_start_ns: capture.occasion.absence.start_ns, waker, thread_id, stack_id };
        }
    }

    fn checkpoint(&mut self, end_ns: u64, lost_in_kernel: Vec<(Loss, u64)>) -> Part {
        self.threads.checkpoint(end_ns, &mut self.processes, &mut self.catalogue, &mut self.part);
        self.processes.forget_ended();
        let mut lost = self.lost.clone();
        for (loss, count) in
            lost_in_kernel.into_iter().chain([(Loss::Switches, self.threads.missed_switches())])
        {
            *lost.entry(loss).or_default() += count;
        }
        let mut part = std::mem::take(&mut self.part);
        (part.frames.settled, part.stacks.settled) = self.catalogue.take_new();
        Part { duration_ns: self.origin.since(end_ns), lost: lost.into_iter().collect(), ..part }
    }
}
