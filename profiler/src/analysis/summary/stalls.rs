//! Findings about time off the CPU. Most such time harms nobody, so the work is to tell which does.
//!
//! - Waiting for a CPU, a disk or the kernel always holds a thread up.
//! - A wait that another target thread ends is explained by what that thread was doing, and a wait for
//!   a lock by its holder. Those are the findings of `threading`.
//! - A sleep, or a wait for the world outside, counts only as far as no thread was running meanwhile.
//! - A wait that never ended counts only for what no other wait explains.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Finding, Quality, Scale};
use crate::analysis::site::{Site, Spot};
use crate::analysis::source::{Source, Weight};
use crate::analysis::tally::Tally;
use crate::analysis::threads::StateTimes;
use crate::analysis::units::{count, duration, share};
use crate::analysis::{View, files};
use crate::model::{Construct, FileKind, StackId, State, Text, Wait, Waker};

/// Stands for any reason, in the key of a stall on files.
const ON_FILE: State = State::Running;
const LONG_WAIT_NS: i64 = 8_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Forced,
    Chosen,
    Unended,
}

fn kind(wait: &Wait) -> Option<Kind> {
    match wait.reason {
        State::Running | State::Runnable | State::Idle => None,
        _ if wait.lock_kind.has_holder() => None,
        _ if wait.file_kind == FileKind::File => Some(Kind::Forced),
        State::Disk | State::Sync | State::PageFault | State::Kernel => Some(Kind::Forced),
        _ if wait.waker == Waker::Thread || wait.reason == State::Child => None,
        _ if wait.is_open() => Some(Kind::Unended),
        // An early wake-up leaves no waker, and a futex has no other source but a timeout.
        State::Futex if wait.waker == Waker::Unknown => None,
        _ => Some(Kind::Chosen),
    }
}

#[derive(Default)]
struct Sums {
    weight: Weight,
    longest_ns: i64,
    /// At most this much of it passed with no thread running.
    idle_ns: i64,
    /// From the first wait's start to the last one's end.
    hull: Option<Range<i64>>,
}

impl Sums {
    fn add(&mut self, other: Self) {
        self.weight += other.weight;
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        self.idle_ns += other.idle_ns;
        self.hull = self
            .hull
            .take()
            .into_iter()
            .chain(other.hull)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    }
}

#[derive(Default)]
struct Stall {
    sums: Sums,
    functions: Tally<Text>,
    files: Tally<Text>,
    calls: Tally<Text>,
    callers: Tally<Vec<Text>>,
}

#[derive(Default)]
pub struct Stalls {
    /// By kind, reason and place.
    stalls: FxHashMap<(Kind, State, String), Stall>,
    /// Time in the run queue after a wait for a lock, which counts for that lock.
    runnable_for_locks_ns: i64,
}

impl Stalls {
    pub fn add(&mut self, source: &Source, quality: &mut Quality, times: &mut StateTimes) -> Result<()> {
        let running = source.running()?;
        let mut by_stack = FxHashMap::<(Kind, State, StackId, Text), (Sums, Text)>::default();
        let has_mpi = source.stacks.iter().any(|stack| stack.construct == Construct::Mpi);
        source.waits(|wait, _, weight| {
            times.add_wait(wait, weight);
            quality.waits += 1;
            quality.add_stack(source.stack(wait.stack_id).ending, 1);
            if wait.reason == State::Runnable && wait.lock_kind.has_holder() {
                self.runnable_for_locks_ns += weight.time_ns;
            }
            // MPI has findings of its own, and its launchers and helpers poll all the time.
            let is_mpis = has_mpi
                && (wait.reason == State::Poll || source.stack(wait.stack_id).construct == Construct::Mpi);
            if let Some(kind) = kind(wait).filter(|&kind| kind == Kind::Forced || !is_mpis) {
                let span = wait.time_ns..wait.time_ns + wait.duration_ns;
                // The grid is too coarse to tell what went on during a short wait.
                let idle_ns = if wait.duration_ns >= LONG_WAIT_NS {
                    running.idle_within_ns(span.clone())
                } else {
                    weight.time_ns
                };
                let sums = Sums {
                    weight,
                    longest_ns: wait.duration_ns.min(weight.time_ns),
                    idle_ns,
                    hull: Some(span),
                };
                let file = if wait.file_kind == FileKind::File { wait.file.clone() } else { Text::default() };
                by_stack
                    .entry((kind, wait.reason, wait.stack_id, file))
                    .or_insert_with(|| (Sums::default(), wait.syscall.clone()))
                    .0
                    .add(sums);
            }
        })?;
        let mut by_place = FxHashMap::<_, Sums>::default();
        for ((kind, reason, stack, file), (sums, call)) in by_stack {
            let Some(Site { function: frame, callers, .. }) = Site::of(source, stack) else { continue };
            // One call on a file can wait for several reasons, and come from many places.
            let (call, place) = (files::operation(source, reason, &call, stack), Spot::of(frame).to_string());
            let key = if file.is_empty() { (kind, reason, place) } else { (kind, ON_FILE, call.to_string()) };
            let callers =
                if file.is_empty() { callers } else { [vec![frame.function.clone()], callers].concat() };
            let stall = self.stalls.entry(key.clone()).or_default();
            stall.functions.add(frame.function.clone(), sums.weight.time_ns);
            stall.files.add(file, sums.weight.time_ns);
            stall.calls.add(call, sums.weight.time_ns);
            stall.callers.add(callers, sums.weight.time_ns);
            by_place.entry(key).or_default().add(sums);
        }
        for (key, sums) in by_place {
            // Threads that sleep side by side cover the same idle time.
            let idle_ns = sums.idle_ns.min(running.idle_within_ns(sums.hull.clone().unwrap_or_default()));
            self.stalls.entry(key).or_default().sums.add(Sums { idle_ns, ..sums });
        }
        Ok(())
    }

    /// Of `idle_ns`, the wall time with no thread running, how much chosen and unended waits explain.
    fn explained_ns(&self, times: &StateTimes, idle_ns: i64) -> [i64; 2] {
        let chosen_ns = self.sum(Kind::Chosen).min(idle_ns);
        let rest_ns = idle_ns - chosen_ns - self.sum(Kind::Forced) - times.time_ns(State::Runnable);
        [chosen_ns, self.sum(Kind::Unended).min(rest_ns).max(0)]
    }

    fn sum(&self, kind: Kind) -> i64 {
        self.stalls.iter().filter(|(key, _)| key.0 == kind).map(|(_, stall)| stall.sums.weight.time_ns).sum()
    }

    pub fn runnable_ns(&self, times: &StateTimes) -> i64 {
        (times.time_ns(State::Runnable) - self.runnable_for_locks_ns).max(0)
    }

    /// All the time off the CPU that held the target up, apart from that for its own locks.
    pub fn stalled_ns(&self, times: &StateTimes, idle_ns: i64) -> i64 {
        self.runnable_ns(times)
            + self.sum(Kind::Forced)
            + self.explained_ns(times, idle_ns).iter().sum::<i64>()
    }

    /// `in_kernel_lock` says that a finding on a lock already explains the waits inside the kernel.
    pub fn findings(
        &self,
        times: &StateTimes,
        idle_ns: i64,
        scale: Scale,
        in_kernel_lock: bool,
    ) -> Vec<Finding> {
        let [chosen_ns, unended_ns] = self.explained_ns(times, idle_ns);
        let mut findings = Vec::new();
        for ((kind, reason, place), stall) in
            self.stalls.iter().filter(|((_, reason, _), _)| !in_kernel_lock || *reason != State::Kernel)
        {
            let time_ns = stall.sums.weight.time_ns;
            let (gain, ending) = match kind {
                Kind::Forced => (scale.of_active(time_ns), ""),
                Kind::Chosen => (scale.of_wall(stall.sums.idle_ns.min(time_ns).min(chosen_ns)), ""),
                Kind::Unended => (
                    scale.of_wall(stall.sums.idle_ns.min(time_ns).min(unended_ns)),
                    ", still waiting at the end",
                ),
            };
            let call = stall
                .calls
                .top()
                .filter(|(call, _)| !call.is_empty() && *reason != ON_FILE)
                .map(|(call, _)| format!(" in {call}"));
            let waits = count(stall.sums.weight.count.round() as u64, "wait");
            let mut evidence = vec![format!(
                "{waits}{}, the longest {}{ending}",
                call.unwrap_or_default(),
                duration(stall.sums.longest_ns)
            )];
            let callers = stall.callers.top().filter(|(callers, _)| !callers.is_empty());
            evidence.extend(callers.map(|(callers, _)| format!("called from {}", callers.join(" < "))));
            let file = stall.files.top().filter(|_| *reason == ON_FILE);
            let title = match file {
                Some((file, _)) if stall.files.iter().count() == 1 => {
                    format!("Waiting in {place} on {file}, {}", duration(time_ns))
                }
                Some(_) => format!(
                    "Waiting in {place} on {}, {}",
                    count(stall.files.iter().count() as u64, "file"),
                    duration(time_ns)
                ),
                None => format!("{} in {place}, {}", doing(*reason), duration(time_ns)),
            };
            if let Some((file, file_ns)) = file.filter(|&(_, file_ns)| file_ns < time_ns) {
                evidence.insert(0, format!("{} of it on {file}", share(file_ns, time_ns)));
            }
            let function = stall.functions.top().map_or_default(|(function, _)| function.clone());
            let (kind, next) = if file.is_some() { ("file", View::Files) } else { ("wait", View::Waits) };
            findings.extend((gain > 0.0).then_some(Finding {
                kind,
                title,
                evidence,
                function,
                time_ns,
                gain,
                next,
                object: file.map_or_default(|(file, _)| file.clone()),
            }));
        }
        findings
    }
}

fn doing(reason: State) -> &'static str {
    match reason {
        State::Sleep => "Sleeping",
        State::Read => "Waiting to read",
        State::Write => "Waiting to write",
        State::Poll => "Waiting for events",
        State::Network => "Waiting for the network",
        State::Disk => "Waiting for a disk",
        State::Sync => "Flushing to disk",
        State::PageFault => "Waiting for page faults",
        State::Signal => "Waiting for a signal",

        State::AsyncIo => "Waiting for asynchronous I/O",
        State::Stopped => "Stopped",
        State::Kernel => "Blocked inside the kernel",
        _ => "Waiting",
    }
}
