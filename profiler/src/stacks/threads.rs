//! Follows each thread, and turns the differences between its reports into rows of the ledger.

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::Zeroable;
use profiler_common::ledger::Ledger;
use profiler_common::state::wants_cpu;
use profiler_common::wire::{Capture, Occasion, Report, ThreadKey};
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalogue::Catalogue;
use super::processes::Processes;
use super::waits::{self, Notes, Place};
use super::{Origin, text};
use crate::collect::RawStack;
use crate::model::{Activity, Entry, LockId, Part, ProcessId, Rows, StackId, State, Thread, ThreadId, Wait};

/// An open wait that began too late for a census to take its stack has a row only from this length.
const STACKLESS_WAIT_NS: u64 = 5_000_000;
/// Checkpoints without news after which a thread counts as gone, and then as many until it is forgotten.
const SILENT_CHECKPOINTS: u32 = 3;

pub struct Tracked {
    pub row: Thread,
    origin: Origin,
    /// As last reported. Its tallies are in the result; the time since its last switch is not.
    ledger: Ledger,
    seen_ns: u64,
    silent_checkpoints: u32,
    missed_switches: u32,
    /// A wake-up that the thread caught before it could block, and that says nothing about the present wait.
    spent_wake_ns: u64,
    /// The start of the latest run or wait that has ended and has its own rows.
    settled_ns: u64,
    pub notes: Notes,
    /// The stacks from which it has submitted block I/O, by fingerprint.
    pub submissions: FxHashMap<u64, StackId>,
    /// The fingerprint and the stack of the last wait.
    pub last_wait: (u64, StackId),
    /// A sleeper's stack, and when it was read. The thread may have moved meanwhile.
    pub unconfirmed: Option<(u64, Box<RawStack>)>,
    /// The start and the place of a wait in progress.
    pub asleep_at: Option<(u64, Place)>,
}

impl Tracked {
    /// Takes in a report, unless a later one has overtaken it.
    pub fn update(&mut self, time_ns: u64, report: &Report, part: &mut Part) -> bool {
        let (old, new) = (&self.ledger, &report.ledger);
        if !self.row.alive || new.since_ns < old.since_ns {
            return false;
        }
        for ((&state, before), after) in State::ALL.iter().zip(&old.tallies).zip(&new.tallies) {
            if after.count > before.count || after.duration_ns > before.duration_ns {
                let entry = self.entry(
                    state,
                    old.since_ns,
                    new.since_ns,
                    after.duration_ns.saturating_sub(before.duration_ns),
                );
                part.ledger
                    .settled
                    .push(Entry { count: after.count.saturating_sub(before.count) as i64, ..entry });
            }
        }
        self.ledger = *new;
        self.seen_ns = self.seen_ns.max(time_ns).max(new.since_ns);
        self.silent_checkpoints = 0;
        self.missed_switches = report.missed_switches;
        self.row.allowed_cpus = report.allowed_cpus as i32;
        (self.row.name, self.row.end_ns) = (text(&report.name), self.origin.since(self.seen_ns));
        true
    }

    /// A wake-up from before the switch-out counts only if the kernel still has the thread as runnable.
    pub fn note_raw_state(&mut self, raw_state: u32) {
        if self.ledger.woken_ns <= self.ledger.since_ns && !wants_cpu(raw_state) {
            self.spent_wake_ns = self.ledger.woken_ns;
        }
    }

    pub fn end(&mut self, processes: &mut Processes, catalogue: &mut Catalogue, part: &mut Part) {
        self.add_open_state(catalogue, part, true);
        processes.leave(&mut self.row);
        (self.row.alive, self.silent_checkpoints, self.unconfirmed) = (false, 0, None);
        part.threads.settled.push(self.row.clone());
    }

    pub fn add_ended_wait(&mut self, capture: &Capture, place: &Place, rows: &mut Vec<Wait>) {
        self.last_wait = (capture.occasion.fingerprint, place.stack_id);
        self.settled_ns = capture.occasion.absence.start_ns;
        self.add_waits(&capture.occasion, capture.header.cpu as i32, place, rows);
    }

    pub fn add_ended_run(&mut self, run: Range<u64>, rows: &mut Vec<Activity>) {
        self.settled_ns = run.start;
        self.add_run(run, rows);
    }

    fn add_run(&self, run: Range<u64>, rows: &mut Vec<Activity>) {
        let (time_ns, end_ns) = (self.origin.on_grid(run.start), self.origin.on_grid(run.end));
        rows.extend((end_ns > time_ns).then_some(Activity {
            time_ns,
            duration_ns: end_ns - time_ns,
            thread_id: self.row.thread_id,
        }));
    }

    fn add_waits(&self, occasion: &Occasion, cpu: i32, place: &Place, rows: &mut Vec<Wait>) {
        let began_unseen = self.ledger.start_ns == occasion.absence.start_ns
            && State::from_index(occasion.absence.reason).is_blocked();
        let common =
            Wait { thread_id: self.row.thread_id, cpu, clipped: began_unseen || cpu < 0, ..Wait::default() };
        rows.extend(waits::rows(self.origin, occasion, place, &self.notes, common));
    }

    fn entry(&self, state: State, from_ns: u64, to_ns: u64, duration_ns: u64) -> Entry {
        let (time_ns, end_ns) = (self.origin.since(from_ns), self.origin.since(to_ns));
        Entry {
            time_ns,
            end_ns,
            thread_id: self.row.thread_id,
            state,
            duration_ns: duration_ns as i64,
            count: 1,
        }
    }

    /// Rows for the time from the last switch until the thread was last seen.
    fn add_open_state(&self, catalogue: &mut Catalogue, part: &mut Part, is_final: bool) {
        fn list<T>(rows: &mut Rows<T>, is_final: bool) -> &mut Vec<T> {
            if is_final { &mut rows.settled } else { &mut rows.provisional }
        }
        let (ledger, waits) = (list(&mut part.ledger, is_final), list(&mut part.waits, is_final));
        let woken_ns = if self.ledger.woken_ns == self.spent_wake_ns { 0 } else { self.ledger.woken_ns };
        let absence = Ledger { woken_ns, ..self.ledger }.absence(self.seen_ns);
        let (state, woken_ns) = (State::from_index(self.ledger.state), absence.start_ns + absence.blocked_ns);
        let awake = if state.is_blocked() { State::Runnable } else { state };
        for (state, from_ns, to_ns) in [(state, absence.start_ns, woken_ns), (awake, woken_ns, self.seen_ns)]
        {
            if to_ns > from_ns {
                ledger.push(self.entry(state, from_ns, to_ns, to_ns - from_ns));
            }
        }
        let place = match &self.asleep_at {
            // It has ended since the thread was last seen.
            _ if self.settled_ns >= absence.start_ns => return,
            _ if state == State::Running => {
                return self.add_run(absence.start_ns..self.seen_ns, list(&mut part.activity, is_final));
            }
            Some((start_ns, place)) if *start_ns == absence.start_ns => place.clone(),
            _ if self.seen_ns - absence.start_ns >= STACKLESS_WAIT_NS => Place::at(catalogue.missed_stack()),
            _ => return,
        };
        let (blocked_weight_ns, runnable_weight_ns) = (absence.blocked_ns, absence.runnable_ns);
        self.add_waits(
            &Occasion { absence, blocked_weight_ns, runnable_weight_ns, ..Occasion::default() },
            -1,
            &place,
            waits,
        );
    }
}

pub struct Threads {
    origin: Origin,
    /// Those that have ended stay a while, for records that come late.
    by_key: FxHashMap<ThreadKey, Tracked>,
    /// By the id that a thread knows itself by: within its process, and for shared locks within any.
    by_own_tid: FxHashMap<(ProcessId, u32), ThreadId>,
    count: i32,
    missed_by_forgotten: u64,
    last_checkpoint_ns: u64,
    /// The first thread of each process.
    by_pid: FxHashMap<u32, ThreadId>,
    outside_id: Option<ThreadId>,
    /// Sampled time beyond our PID namespace since the last checkpoint, by CPU.
    outside_ns: BTreeMap<u32, u64>,
}

impl Threads {
    pub fn new(origin: Origin) -> Self {
        let (by_key, by_own_tid, by_pid, outside_ns) = Default::default();
        Self {
            origin,
            by_key,
            by_own_tid,
            by_pid,
            count: 0,
            missed_by_forgotten: 0,
            last_checkpoint_ns: origin.start_ns,
            outside_id: None,
            outside_ns,
        }
    }

    pub fn get(&mut self, key: ThreadKey) -> Option<&mut Tracked> {
        self.by_key.get_mut(&key)
    }

    /// `join` gives a new thread the columns that come from its process.
    pub fn get_or_begin(&mut self, report: &Report, join: impl FnOnce() -> Thread) -> &mut Tracked {
        self.by_key.entry(report.key).or_insert_with(|| {
            let start_ns = report.ledger.start_ns;
            self.count += 1;
            let row = Thread {
                thread_id: ThreadId(self.count - 1),
                tid: report.tid as i32,
                host_pid: report.host_pid as i32,
                host_tid: report.host_tid as i32,
                start_ns: self.origin.since(start_ns),
                alive: true,
                ..join()
            };
            self.by_pid.entry(report.pid).or_insert(row.thread_id);
            self.by_own_tid.extend(
                [row.process_id, ProcessId::NONE].map(|process| ((process, report.own_tid), row.thread_id)),
            );
            Tracked {
                row,
                origin: self.origin,
                ledger: Ledger { start_ns, since_ns: start_ns, ..Ledger::zeroed() },
                seen_ns: start_ns,
                silent_checkpoints: 0,
                missed_switches: 0,
                spent_wake_ns: 0,
                settled_ns: 0,
                notes: Notes::default(),
                submissions: FxHashMap::default(),
                last_wait: (0, StackId::NONE),
                unconfirmed: None,
                asleep_at: None,
            }
        })
    }

    /// The thread that a lock names as its owner, as `waiter` would understand it.
    pub fn by_own_tid(&self, waiter: &Thread, tid: Option<u32>, is_shared: bool) -> ThreadId {
        let find = |process| self.by_own_tid.get(&(process, tid?)).copied();
        find(waiter.process_id).or_else(|| find(ProcessId::NONE).filter(|_| is_shared)).unwrap_or_default()
    }

    pub fn first_of_process(&self, pid: u32) -> Option<ThreadId> {
        self.by_pid.get(&pid).copied()
    }

    pub fn first_living(&self, pid: u32) -> Option<ThreadId> {
        self.living().filter(|thread| thread.pid == pid as i32).map(|thread| thread.thread_id).min()
    }

    pub fn living(&self) -> impl Iterator<Item = &Thread> {
        self.by_key.values().map(|thread| &thread.row).filter(|row| row.alive)
    }

    /// The stacks and locks that rows yet to come may name.
    pub fn held(&self) -> impl Iterator<Item = (StackId, LockId)> {
        self.by_key.values().flat_map(|thread| {
            let stacks = [thread.last_wait.1, thread.notes.wake.1.stack_id].into_iter();
            let stacks =
                stacks.chain(thread.submissions.values().copied()).map(|stack| (stack, LockId::NONE));
            stacks.chain(thread.asleep_at.iter().map(|(_, place)| (place.stack_id, place.lock_id)))
        })
    }

    pub fn missed_switches(&self) -> u64 {
        self.missed_by_forgotten
            + self.by_key.values().map(|thread| u64::from(thread.missed_switches)).sum::<u64>()
    }

    pub fn add_outside(&mut self, cpu: u32, weight_ns: u64) {
        *self.outside_ns.entry(cpu).or_default() += weight_ns;
    }

    /// Adds provisional rows for the living.
    pub fn checkpoint(
        &mut self,
        end_ns: u64,
        processes: &mut Processes,
        catalogue: &mut Catalogue,
        part: &mut Part,
    ) {
        self.by_key.retain(|_, thread| {
            thread.silent_checkpoints += 1;
            let is_silent = thread.silent_checkpoints > SILENT_CHECKPOINTS;
            if !thread.row.alive && is_silent {
                self.missed_by_forgotten += u64::from(thread.missed_switches);
                return false;
            } else if is_silent {
                // Its last report was lost.
                thread.end(processes, catalogue, part);
            } else if thread.row.alive {
                thread.add_open_state(catalogue, part, false);
                processes.name_process(&mut thread.row);
                part.threads.provisional.push(thread.row.clone());
            }
            true
        });
        part.threads.provisional.sort_by_key(|row| row.thread_id);
        let remembered: FxHashSet<ThreadId> =
            self.by_key.values().map(|thread| thread.row.thread_id).collect();
        self.by_own_tid.retain(|_, id| remembered.contains(id));
        self.by_pid.retain(|_, id| remembered.contains(id));
        self.add_outside_rows(end_ns, part);
        self.last_checkpoint_ns = end_ns;
    }

    fn add_outside_rows(&mut self, end_ns: u64, part: &mut Part) {
        if self.outside_id.is_none() && !self.outside_ns.is_empty() {
            self.outside_id = Some(ThreadId(self.count));
            self.count += 1;
        }
        let Some(thread_id) = self.outside_id else { return };
        let (time_ns, end_ns) = (self.origin.since(self.last_checkpoint_ns), self.origin.since(end_ns));
        for sampled_ns in std::mem::take(&mut self.outside_ns).into_values() {
            let duration_ns = (sampled_ns as i64).min(end_ns - time_ns);
            part.ledger.settled.push(Entry {
                time_ns,
                end_ns,
                thread_id,
                state: State::Running,
                duration_ns,
                count: 0,
            });
        }
        let (name, process) = ("outside".into(), "outside".into());
        let unknown = Thread { pid: -1, tid: -1, host_pid: -1, host_tid: -1, rank: -1, ..Thread::default() };
        part.threads.provisional.push(Thread { thread_id, name, process, end_ns, alive: true, ..unknown });
    }
}
