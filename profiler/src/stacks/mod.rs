//! From raw events to rows: follows processes and their address spaces, unwinds and names each stack,
//! and turns the threads' cumulative reports into the ledger.

mod captures;
mod catalogue;
mod effort;
mod files;
mod forgetting;
mod frames;
mod generated;
mod generated_frames;
mod hardware;
mod heap;
mod kernel_frames;
mod lines;
mod lock_kinds;
mod locks;
mod modules;
mod node;
mod pauses;
mod processes;
mod resolve;
mod space;
mod tail_calls;
mod threads;
mod unwind;
mod waits;
mod watching;

use std::collections::BTreeMap;

use profiler_common::grid;
use profiler_common::wire::{Glimpse, Report, kind};

use self::catalogue::Catalogue;
use self::forgetting::Ages;
use self::locks::Locks;
use self::processes::Processes;
pub use self::resolve::{Resolved, resolve};
use self::threads::Threads;
use crate::collect::{Event, StackWindows, Watch};
use crate::model::{Lines, Loss, Mark, Part, Target, Text};

/// A name from the kernel: any bytes, up to a zero.
fn text(bytes: &[u8]) -> Text {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// Converts the probes' clock to time since the start of the recording.
#[derive(Clone, Copy)]
struct Origin {
    start_ns: u64,
    grid_shift: u32,
}

impl Origin {
    fn since(self, time_ns: u64) -> i64 {
        time_ns.saturating_sub(self.start_ns) as i64
    }

    fn on_grid(self, time_ns: u64) -> i64 {
        grid::snap(self.since(time_ns) as u64, self.grid_shift) as i64
    }
}

pub struct Assembler {
    origin: Origin,
    processes: Processes,
    threads: Threads,
    catalogue: Catalogue,
    windows: StackWindows,
    counters: Vec<(Text, f64)>,
    watching: Option<watching::Watching>,
    pauses: pauses::Pauses,
    locks: Locks,
    faults: files::Faults,
    seen: node::Seen,
    /// Whether time beyond our PID namespace is a row of `threads`.
    has_outside_row: bool,
    part: Part,
    lost: BTreeMap<Loss, u64>,
    /// Only a live recording forgets.
    ages: Option<Ages>,
}

impl Assembler {
    /// A live recording has a window. Its parts come with their lines.
    pub fn new(
        origin_ns: u64,
        cpus: usize,
        target: &Target,
        window_ns: Option<i64>,
        windows: StackWindows,
        counters: Vec<(Text, f64)>,
        watch: Option<Watch>,
    ) -> Self {
        let mut processes = Processes::default();
        if let Target::Command { pid, .. } = target {
            processes.expect(*pid);
        }
        let origin = Origin { start_ns: origin_ns, grid_shift: grid::shift_for(cpus) };
        let (seen, has_outside_row) =
            (node::Seen::new(), *target == Target::All && crate::kernel::proc::is_in_own_pid_namespace());
        let (catalogue, locks, faults, part, lost) = Default::default();
        Self {
            origin,
            processes,
            threads: Threads::new(origin),
            catalogue,
            windows,
            counters,
            watching: watch.map(|watch| watching::Watching::new(watch, target)),
            pauses: pauses::Pauses::default(),
            locks,
            faults,
            seen,
            has_outside_row,
            part,
            lost,
            ages: window_ns.map(Ages::new),
        }
    }

    /// Takes the next event. A checkpoint yields a part.
    pub fn take(&mut self, time_ns: u64, event: Event) -> Option<Part> {
        match event {
            Event::Report { kind, report } => self.report(time_ns, kind, &report),
            Event::Glimpse(glimpse) => self.glimpse(&glimpse.0, &glimpse.1),
            Event::Sample { stack, weight_ns } => self.sample(&stack, weight_ns),
            Event::Wait(stack) => self.wait(&stack),
            Event::Wake(stack) => self.wake(&stack),
            Event::Contention(stack) => self.contention(&stack),
            Event::Run { thread, start_ns } => {
                if let Some(thread) = self.threads.get(thread) {
                    thread.add_ended_run(start_ns..time_ns, &mut self.part.activity.settled);
                }
            }
            Event::Sleeper(stack) => {
                if let Some(thread) = self.threads.get(stack.capture.thread) {
                    thread.unconfirmed = Some((time_ns, stack));
                }
            }
            Event::Submission(stack) => self.submission(&stack),
            Event::Fault(stack) => self.fault(&stack),
            Event::Overflow(stack) => self.overflow(&stack),
            Event::Counts(counts) => self.counts(&counts),
            Event::Placed { pid, pages } => self.placed(time_ns, pid, pages),
            Event::Caller(stack) => self.caller(&stack),
            Event::Change(change) => self.change(&change),
            Event::Order(order) => self.order(&order),
            Event::Call(call) => self.call(&call),
            Event::Sighting(sighting, period_ns) => self.sighting(&sighting, period_ns),
            Event::File(file) => {
                if let Some(thread) = self.threads.get(file.thread) {
                    thread.notes.file = (file.start_ns, files::name(&file));
                }
            }
            Event::SlowRequest(slow) => self.slow_request(&slow),
            Event::Measured { from_ns, values } => self.measured(from_ns, time_ns, values),
            Event::Io { from_ns, accounts } => self.io(from_ns, time_ns, accounts),
            Event::Mapped { pid, mapping } => self.processes.map(pid, &mapping, time_ns),
            Event::Exec { pid } => self.processes.exec(pid),
            Event::Expected { pid } => self.processes.expect(pid),
            Event::Paused(is_paused) => self.pauses.set(is_paused, self.origin.since(time_ns)),
            Event::Marked(label) => self.part.marks.push(Mark { time_ns: self.origin.since(time_ns), label }),
            Event::Lost(loss, count) => {
                self.lose(loss, count);
                if matches!(loss, Loss::Mappings | Loss::CpuRestarts) {
                    self.threads.living().for_each(|thread| self.processes.reread(thread, time_ns));
                }
            }
            Event::Checkpoint { end_ns, lost } => return Some(self.checkpoint(end_ns, lost)),
        }
        self.watch_new_files();
        None
    }

    /// Reads debug data for every frame that has had none, which is slow.
    pub fn into_lines(self) -> Lines {
        self.catalogue.into_lines()
    }

    fn lose(&mut self, loss: Loss, count: u64) {
        *self.lost.entry(loss).or_default() += count;
    }

    fn report(&mut self, time_ns: u64, kind: u32, report: &Report) {
        // An adopted thread can be switching as its first report is copied.
        let mut report = *report;
        if matches!(kind, kind::ADOPTED | kind::BORN) {
            (report.ledger.since_ns, report.ledger.tallies) = (report.ledger.start_ns, Default::default());
        }
        let report = &report;
        self.watch_thread(time_ns, kind, report);
        let thread = self.threads.get_or_begin(report, || self.processes.join(kind, report));
        if thread.update(time_ns, report, &mut self.part) {
            self.processes.note_name(&thread.row);
            // At an exec, the last slice's figures are stale.
            if kind == kind::SLICE || (kind == kind::ENDED && report.footprint.resident == 0) {
                self.part.resident.settled.extend(self.processes.residence(
                    &thread.row,
                    self.origin.since(time_ns),
                    &report.footprint,
                ));
            }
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
        if !thread.update(
            time_ns,
            &Report { name: glimpse.name, allowed_cpus: glimpse.allowed_cpus, ..*report },
            &mut self.part,
        ) {
            return;
        }
        self.processes.note_name(&thread.row);
        self.processes.reread(&thread.row, 0);
        self.part.resident.settled.extend(self.processes.residence(
            &thread.row,
            self.origin.since(time_ns),
            &glimpse.footprint,
        ));
        thread.note_raw_state(glimpse.raw_state);
        let confirmed =
            thread.unconfirmed.take_if(|(read_ns, _)| *read_ns <= time_ns).map(|(_, stack)| stack);
        let (row, since_ns, known) = (thread.row.clone(), report.ledger.since_ns, thread.asleep_at.take());
        let place = match confirmed.filter(|stack| stack.capture.occasion.absence.start_ns == since_ns) {
            Some(mut stack) => Some(self.sleeper_place(&mut stack, &row)),
            None => known.filter(|(start_ns, _)| *start_ns == since_ns).map(|(_, place)| place),
        };
        let Some(mut place) = place else { return };
        // The lock can change hands while the thread sleeps on.
        if let Some(owner) = place.owner_now(report.pid, report.tid) {
            place.owner = self.threads.by_own_tid(&row, owner, place.is_shared());
        }
        if let Some(thread) = self.threads.get(report.key) {
            thread.asleep_at = Some((since_ns, place));
        }
    }

    fn checkpoint(&mut self, end_ns: u64, lost_in_kernel: Vec<(Loss, u64)>) -> Part {
        self.threads.checkpoint(end_ns, &mut self.processes, &mut self.catalogue, &mut self.part);
        self.processes.forget_ended();
        self.forget_watched();
        let mut lost = self.lost.clone();
        for (loss, count) in
            lost_in_kernel.into_iter().chain([(Loss::Switches, self.threads.missed_switches())])
        {
            *lost.entry(loss).or_default() += count;
        }
        let mut part = std::mem::take(&mut self.part);
        (part.duration_ns, part.lost) = (self.origin.since(end_ns), lost.into_iter().collect());
        self.catalogue.take_new(self.ages.is_some(), &mut part);
        part.locks.settled = std::mem::take(&mut self.locks.new_rows);
        self.pauses.apply(&mut part);
        self.forget_old(&mut part);
        part
    }
}
