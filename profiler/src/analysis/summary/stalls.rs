//! Findings about time off the CPU. Most such time harms nobody, so the work is to tell which does.
//!
//! - Waiting for a CPU, a disk or the kernel always holds a thread up.
//! - A wait that another target thread ends is explained by what that thread was doing.
//! - A sleep, or a wait for the world outside, counts only as far as no thread was running meanwhile.
//! - A wait that never ended counts only for what no other wait explains.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::tally::Tally;
use super::{Finding, Quality};
use crate::analysis::library::{Site, place};
use crate::analysis::source::{Source, Weight};
use crate::analysis::threads::StateTimes;
use crate::analysis::units::{count, duration, share};
use crate::model::{StackId, State, Text, Thread, Wait, Waker};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Forced,
    Chosen,
    Unended,
}

fn kind(wait: &Wait) -> Option<Kind> {
    match wait.reason {
        State::Running | State::Runnable | State::Idle => None,
        State::Disk | State::Sync | State::PageFault | State::Kernel | State::FileLock => Some(Kind::Forced),
        _ if wait.waker == Waker::Thread || wait.reason == State::Child => None,
        _ if wait.cpu < 0 => Some(Kind::Unended),
        // An early wake-up leaves no waker, and a futex has no other source but a timeout.
        State::Futex if wait.waker == Waker::Unknown => None,
        _ => Some(Kind::Chosen),
    }
}

#[derive(Default)]
struct Stall {
    weight: Weight,
    longest_ns: i64,
    function: Text,
    calls: Tally<Text>,
    callers: Tally<Vec<Text>>,
}

#[derive(Default)]
pub struct Stalls {
    /// By kind, reason and place.
    stalls: FxHashMap<(Kind, State, String), Stall>,
    /// By thread name.
    runnable: Tally<Text>,
}

impl Stalls {
    pub fn add_state(&mut self, thread: &Thread, state: State, weight: Weight) {
        if state == State::Runnable {
            self.runnable.add(thread.name.clone(), weight.time_ns);
        }
    }

    pub fn add(&mut self, source: &Source, quality: &mut Quality) -> Result<()> {
        let mut by_stack = FxHashMap::<(Kind, State, StackId), (Weight, i64, Text)>::default();
        source.waits(|wait, _, weight| {
            quality.waits += 1;
            quality.add_stack(source.stack(wait.stack_id).ending, 1);
            if let Some(kind) = kind(wait) {
                let sums = by_stack.entry((kind, wait.reason, wait.stack_id));
                let (sum, longest_ns, _) =
                    sums.or_insert_with(|| (Weight::default(), 0, wait.syscall.clone()));
                *sum += weight;
                *longest_ns = wait.duration_ns.min(weight.time_ns).max(*longest_ns);
            }
        })?;
        for ((kind, reason, stack), (weight, longest_ns, call)) in by_stack {
            let Some(Site { function: frame, callers, .. }) = Site::of(source, stack) else { continue };
            let stall = self.stalls.entry((kind, reason, place(frame))).or_default();
            stall.weight += weight;
            (stall.longest_ns, stall.function) = (stall.longest_ns.max(longest_ns), frame.function.clone());
            stall.calls.add(call, weight.time_ns);
            stall.callers.add(callers, weight.time_ns);
        }
        Ok(())
    }

    /// The findings, and all the time off the CPU that held the target up. `unused_ns` is the wall time
    /// in which no thread can have run.
    pub fn findings(self, times: &StateTimes, unused_ns: i64) -> (Vec<Finding>, i64) {
        let sum = |kind| {
            self.stalls
                .iter()
                .filter(|(key, _)| key.0 == kind)
                .map(|(_, stall)| stall.weight.time_ns)
                .sum::<i64>()
        };
        let (forced_ns, runnable_ns) = (sum(Kind::Forced), times.time_ns(State::Runnable));
        let chosen_ns = sum(Kind::Chosen).min(unused_ns);
        let unended_ns = sum(Kind::Unended).min(unused_ns - chosen_ns - forced_ns - runnable_ns).max(0);
        let mut findings = Vec::new();
        for ((kind, reason, place), stall) in &self.stalls {
            let time_ns = stall.weight.time_ns;
            let (gain_ns, ending) = match kind {
                Kind::Forced => (time_ns, ""),
                Kind::Chosen => (time_ns.min(chosen_ns), ""),
                Kind::Unended => (time_ns.min(unended_ns), ", still waiting at the end"),
            };
            let call =
                stall.calls.top().filter(|(call, _)| !call.is_empty()).map(|(call, _)| format!(" in {call}"));
            let waits = count(stall.weight.count.round() as u64, "wait");
            let mut evidence = vec![format!(
                "{waits}{}, the longest {}{ending}",
                call.unwrap_or_default(),
                duration(stall.longest_ns)
            )];
            let callers = stall.callers.top().filter(|(callers, _)| !callers.is_empty());
            evidence.extend(callers.map(|(callers, _)| format!("called from {}", callers.join(" < "))));
            let (title, function) =
                (format!("{} in {place}, {}", doing(*reason), duration(time_ns)), stall.function.to_string());
            findings.extend((gain_ns > 0).then_some(Finding {
                kind: "wait",
                title,
                evidence,
                function,
                time_ns,
                gain_ns,
                next: "--view waits",
            }));
        }
        findings.extend(self.runnable.top().filter(|_| runnable_ns > 0).map(|(name, time_ns)| {
            let mean = duration(runnable_ns / times.count(State::Runnable).max(1));
            Finding {
                kind: "runnable",
                title: format!("Waiting for a CPU, {}", duration(runnable_ns)),
                evidence: vec![format!(
                    "{mean} at a time; {} of it in threads named {name}",
                    share(time_ns, runnable_ns)
                )],
                function: String::new(),
                time_ns: runnable_ns,
                gain_ns: runnable_ns,
                next: "--view threads",
            }
        }));
        (findings, runnable_ns + forced_ns + chosen_ns + unended_ns)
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
        State::FileLock => "Waiting for a file lock",
        State::AsyncIo => "Waiting for asynchronous I/O",
        State::Stopped => "Stopped",
        State::Kernel => "Blocked inside the kernel",
        _ => "Waiting",
    }
}
