//! Loads the probes, points them at the target, and turns what they send into events in time order.

mod census;
mod counters;
mod decode;
mod drain;
mod event;
mod node;
mod pace;
mod probes;
mod sizing;
mod watch;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use profiler_common::wire::Counter;
use tokio::sync::Notify;

use self::counters::Counters;
use self::drain::Drain;
pub use self::event::{Batch, Event, RawStack};
use self::node::Node;
use self::pace::Pace;
use self::probes::Probes;
pub use self::sizing::Sizes;
pub use self::watch::Shared as Watch;
pub use self::windows::StackWindows;
use crate::kernel::{clock, cpus, support};
use crate::model::{Extras, Loss, Settings, Target, Text};

/// Things that can be unavailable.
pub const WAIT_STACKS: &str = "wait stacks";
pub const USER_STACKS: &str = "user stacks";
pub const KERNEL_LOCKS: &str = "kernel locks";
pub const BLOCK_IO: &str = "block I/O";
pub const KERNEL_NAMES: &str = "kernel names";

/// How long the last census waits for threads that have been reaped but have yet to leave their CPU.
const EXIT_PATIENCE: Duration = Duration::from_millis(500);
/// A census adopts the children of the last one's finds, so a deep tree with wrapped ids needs several.
const MAX_ADOPTION_ROUNDS: usize = 32;

/// A slow call shows where it ran only if it has a sample.
const REGION_FREQUENCY_HZ: u32 = 1987;

/// What comes from the probes, and the little that goes back.
pub struct Stream {
    pub batches: Receiver<Batch>,
    pub windows: StackWindows,
    /// Each counter's name, and what one count of it is worth.
    pub counters: Vec<(Text, f64)>,
    pub watch: Option<Watch>,
}

/// A recording in progress.
pub struct Collection {
    probes: Probes,
    drain: Drain,
    node: Node,
    /// Some of the target's processes.
    pids: Vec<u32>,
    /// The moment from which times count, by the probes' clock and by the wall.
    pub origin: (u64, SystemTime),
    pub cpus: Vec<u32>,
    pub settings: Settings,
    /// If any calls are watched.
    pub watch: Option<Watch>,
    /// Notified when a process crosses the edge of the target cgroup: call [`adopt`](Self::adopt).
    pub moved: Arc<Notify>,
}

impl Collection {
    pub fn start(
        target: &Target,
        frequency_hz: Option<u32>,
        is_paused: bool,
        extras: &Extras,
    ) -> Result<(Self, Stream)> {
        let cpus = cpus::online()?;
        let pace = Pace::new(
            frequency_hz.or((!extras.regions.is_empty()).then_some(REGION_FREQUENCY_HZ)),
            cpus.len(),
        );
        let mut counters = Counters::choose(extras)?;
        let counter_names = counters.names();
        let mut probes = Probes::load(target, cpus.len(), extras, counter_names.len())?;
        let settings = Settings {
            extras: extras.clone(),
            ..pace.settings(probes.wait_hook.as_deref().unwrap_or_default())
        };
        probes.open_counters(&mut counters, &cpus, frequency_hz.map(|_| settings.frequency_hz.into()))?;
        let watch = extras.watches_calls().then(|| probes.watch(extras)).transpose()?;
        let (sender, batches) = mpsc::channel();
        let moved = Arc::new(Notify::new());
        let drain =
            Drain::start(probes.take_outputs()?, pace, &cpus, sender, moved.clone(), watch.is_some())?;
        let (mut node, pids) = (
            Node::new(&cpus, counters, extras.counters),
            Vec::from_iter(if let Target::Command { pid, .. } = target { Some(*pid) } else { None }),
        );
        node.measure(&mut probes, &pids, false)?;
        let origin = (clock::now_ns(), SystemTime::now());
        let mut collection =
            Self { probes, drain, node, pids, origin, cpus, settings, watch: watch.clone(), moved };
        collection.drain.add(vec![(origin.0, Event::Paused(is_paused))]);
        collection.probes.open_gate(origin.0)?;
        if !matches!(target, Target::Command { .. }) {
            collection.adopt()?;
        }
        if let Target::Processes { pids } = target {
            ensure!(collection.live_threads()? > 0, "no such process: PID {} has exited", pids[0]);
            collection.probes.forget_chosen(pids)?;
        }
        let windows = collection.probes.take_windows()?;
        Ok((collection, Stream { batches, windows, counters: counter_names, watch }))
    }

    /// What this machine cannot measure, and why.
    pub fn unavailable(&self) -> BTreeMap<String, String> {
        let names = support::kernel_names();
        let errors = [
            (WAIT_STACKS, self.probes.wait_hook.as_ref().err()),
            (USER_STACKS, self.probes.user_stacks.as_ref().err()),
            (KERNEL_LOCKS, self.probes.kernel_locks.as_ref().err()),
            (BLOCK_IO, self.probes.block_io.as_ref().err()),
            (KERNEL_NAMES, names.as_ref().err()),
        ];
        errors
            .into_iter()
            .filter_map(|(what, error)| Some((what.to_owned(), format!("{:#}", error?))))
            .chain(self.node.counters.unavailable.clone())
            .collect()
    }

    /// Reads the node's meters.
    pub fn measure(&mut self, is_last: bool) -> Result<()> {
        if self.settings.extras.counters {
            // Only a census finds the processes whose pages are to be placed.
            self.census()?;
        }
        self.drain.add(self.node.measure(&mut self.probes, &self.pids, is_last)?);
        Ok(())
    }

    /// Adds a command that is about to be executed, or forgets the id of one that has ended.
    pub fn set_chosen(&mut self, pid: u32, is_chosen: bool) -> Result<()> {
        if !is_chosen {
            return self.probes.forget_chosen(&[pid]);
        }
        self.drain.add(vec![(clock::now_ns(), Event::Expected { pid })]);
        self.watch.iter().for_each(|watch| watch.lock().add_command(pid));
        self.probes.choose(pid)
    }

    /// Every total is read first, so that no row has time from both sides.
    pub fn set_paused(&mut self, is_paused: bool) -> Result<()> {
        self.measure(true)?;
        self.census()?;
        self.drain.add(vec![(clock::now_ns(), Event::Paused(is_paused))]);
        Ok(())
    }

    pub fn mark(&mut self, label: String) {
        self.drain.add(vec![(clock::now_ns(), Event::Marked(label))]);
    }

    /// Brings the set of target threads up to date.
    pub fn adopt(&mut self) -> Result<()> {
        for _ in 0..MAX_ADOPTION_ROUNDS {
            if self.census()?.adopted == 0 {
                break;
            }
        }
        Ok(())
    }

    pub fn live_threads(&self) -> Result<u64> {
        // In this order, a thread that comes and goes between the two reads cannot hide a living one.
        let ended = self.probes.count(Counter::ThreadsEnded)?;
        Ok(self.probes.count(Counter::ThreadsBegun)?.saturating_sub(ended))
    }

    /// Looks at every thread, and ends the current part. Returns how many there are.
    pub fn checkpoint(&mut self) -> Result<u64> {
        let tally = self.census()?;
        // A sleeper's stack is trusted only once a later census finds it still in the same wait.
        if tally.sleepers > 0 {
            self.census()?;
        }
        self.end_part(clock::now_ns()).map(|()| tally.threads)
    }

    /// Stops the clock, and ends the last part. Dropping the collection then unloads the probes.
    pub fn finish(&mut self) -> Result<()> {
        if self.live_threads()? > 0 {
            self.census()?;
        }
        let end_ns = self.probes.freeze()?;
        self.measure(true)?;
        let deadline = Instant::now() + EXIT_PATIENCE;
        while self.census()?.threads < self.live_threads()? && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.end_part(end_ns)?;
        self.drain.stop();
        Ok(())
    }

    fn census(&mut self) -> Result<census::Tally> {
        let (events, tally) = census::parse(&self.probes.run_census()?);
        self.drain.add(events);
        self.pids.clone_from(&tally.pids);
        Ok(tally)
    }

    fn end_part(&mut self, end_ns: u64) -> Result<()> {
        let lost = [
            (Loss::Samples, Counter::LostSamples),
            (Loss::Waits, Counter::LostWaits),
            (Loss::Wakers, Counter::LostWakers),
            (Loss::Activity, Counter::LostRuns),
            (Loss::Contentions, Counter::LostKernelLocks),
            (Loss::Holders, Counter::UnqueuedWaits),
            (Loss::Requests, Counter::LostRequests),
            (Loss::Sightings, Counter::LostSightings),
            (Loss::Counts, Counter::LostCounts),
            (Loss::Allocations, Counter::LostAllocations),
            (Loss::Orders, Counter::LostOrders),
            (Loss::Calls, Counter::LostCalls),
            (Loss::Reports, Counter::LostReports),
            (Loss::Threads, Counter::LostThreads),
            (Loss::Switches, Counter::MissedSwitches),
            (Loss::WakeUps, Counter::MissedWakeUps),
        ];
        let skipped = |loss| if loss == Loss::Requests { self.probes.skipped_requests() } else { 0 };
        let lost =
            lost.into_iter().map(|(loss, counter)| Ok((loss, self.probes.count(counter)? + skipped(loss))));
        self.drain
            .add(vec![(clock::now_ns(), Event::Checkpoint { end_ns, lost: lost.collect::<Result<_>>()? })]);
        Ok(())
    }
}
