//! The target's processes, each with its address space as of the event in hand.

use std::rc::Rc;

use profiler_common::ledger::SLICE_NS;
use profiler_common::wire::{Footprint, Report, kind};
use rustc_hash::FxHashMap;

use super::generated::Generated;
use super::modules::{Module, Modules};
use super::space::AddressSpace;
use super::text;
use crate::kernel::clock;
use crate::kernel::identity::User;
use crate::kernel::patience::within_reason;
use crate::kernel::proc::{self, Mapping};
use crate::model::{ProcessId, Residence, Text, Thread};

/// Memory that does not change still has a row at each checkpoint.
const STEADY_GAP_NS: i64 = 1_500_000_000;

#[derive(Clone, Default)]
struct Process {
    id: ProcessId,
    name: Text,
    rank: Option<i32>,
    uid: u32,
    /// What an exec has mapped. Whose it is to read is known only once the exec is done.
    unclaimed: Option<Vec<(Mapping, u64)>>,
    space: AddressSpace,
    /// When its mappings were last read from `/proc`.
    read_ns: u64,
    is_unread: bool,
    threads: usize,
    /// Its last row.
    residence: Residence,
}

impl Process {
    /// A process with no id is a command that has yet to exec.
    fn is_followed(&self) -> bool {
        self.threads > 0 || self.id == ProcessId::NONE
    }

    fn claim(&mut self, ids: (u32, u32), modules: &mut Modules) {
        for (mapping, time_ns) in self.unclaimed.take().into_iter().flatten() {
            self.map(ids, &mapping, time_ns, modules);
        }
    }

    /// `ids` are the process's and one of its threads'.
    fn map(&mut self, (pid, tid): (u32, u32), mapping: &Mapping, time_ns: u64, modules: &mut Modules) {
        if let Some(unclaimed) = &mut self.unclaimed {
            return unclaimed.push((mapping.clone(), time_ns));
        }
        let module = modules.open(mapping, User { uid: self.uid, tid }, clock::unix_ns(time_ns));
        if module.is_generated() {
            self.space.generated.get_or_insert_with(|| Generated::new(pid, None)).locate();
        }
        self.space.map(mapping, module);
    }
}

#[derive(Default)]
pub struct Processes {
    by_pid: FxHashMap<u32, Process>,
    count: i32,
    modules: Modules,
}

impl Processes {
    /// Follows a command's mappings, which it makes before the probes see it as a target.
    pub fn expect(&mut self, pid: u32) {
        self.by_pid.insert(pid, Process { unclaimed: Some(Vec::new()), ..Process::default() });
    }

    /// Adds a thread to its process, and returns the columns that come from there.
    pub fn join(&mut self, kind: u32, report: &Report) -> Thread {
        let is_new = kind == kind::EXECUTED || (kind == kind::BORN && report.tid == report.pid);
        let source = match kind {
            kind::BORN if is_new => {
                self.by_pid.get(&report.parent_pid).cloned().map(|parent| Process { threads: 0, ..parent })
            }
            kind::EXECUTED => self.by_pid.remove(&report.pid),
            _ => self.by_pid.remove(&report.pid).filter(Process::is_followed),
        };
        let mut process = source.unwrap_or_default();
        if let Some(parent) = process.space.generated.take_if(|generated| generated.pid != report.pid) {
            process.space.generated = Some(Generated::new(report.pid, Some(parent)));
        }
        // However recently its parent or its last program was read, it has not been.
        process.read_ns = if is_new { 0 } else { process.read_ns };
        if is_new || process.id == ProcessId::NONE {
            let leader = (report.tid != report.pid).then(|| proc::name(report.pid)).flatten();
            (process.id, process.name) =
                (ProcessId(self.count), leader.map_or_else(|| text(&report.name), Text::from));
            (self.count, process.residence, process.uid) =
                (self.count + 1, Residence::default(), report.uid as u32);
            if kind != kind::BORN || report.parent_pid == 0 {
                let tid = report.tid;
                // A program that has only just begun has nothing to be stuck on.
                let rank = if kind == kind::EXECUTED {
                    proc::rank(tid)
                } else {
                    within_reason(report.pid, move || proc::rank(tid)).flatten()
                };
                process.rank = rank.or(process.rank);
            }
        }
        process.claim((report.pid, report.tid), &mut self.modules);
        if process.space.is_empty() {
            read_mappings(&mut process, report.pid, report.tid, &mut self.modules);
        }
        process.threads += 1;
        let (pid, rank) = (report.pid as i32, process.rank.unwrap_or(-1));
        let columns =
            Thread { process_id: process.id, pid, process: process.name.clone(), rank, ..Thread::default() };
        self.by_pid.insert(report.pid, process);
        columns
    }

    pub fn leave(&mut self, thread: &mut Thread) {
        self.name_process(thread);
        if let Some(process) = self.by_pid.get_mut(&(thread.pid as u32)) {
            process.threads = process.threads.saturating_sub(1);
        }
    }

    fn of(&mut self, thread: &Thread) -> Option<&mut Process> {
        self.by_pid.get_mut(&(thread.pid as u32)).filter(|process| process.id == thread.process_id)
    }

    /// A process goes by the name of its main thread.
    pub fn note_name(&mut self, thread: &Thread) {
        if let Some(process) = self.of(thread).filter(|_| thread.tid == thread.pid) {
            process.name = thread.name.clone();
        }
    }

    pub fn name_process(&mut self, thread: &mut Thread) {
        if let Some(process) = self.of(thread) {
            thread.process = process.name.clone();
        }
    }

    pub fn space(&self, pid: i32) -> Option<&AddressSpace> {
        self.by_pid.get(&(pid as u32)).map(|process| &process.space)
    }

    /// The kernel reports the mappings of every process. Those of others are dropped unopened.
    pub fn map(&mut self, pid: u32, mapping: &Mapping, time_ns: u64) {
        if let Some(process) = self.by_pid.get_mut(&pid).filter(|process| process.is_followed()) {
            process.map((pid, pid), mapping, time_ns, &mut self.modules);
        }
    }

    pub fn exec(&mut self, pid: u32) {
        if let Some(process) = self.by_pid.get_mut(&pid) {
            (process.space, process.read_ns, process.unclaimed) =
                (AddressSpace::default(), 0, Some(Vec::new()));
        }
    }

    /// Makes up for notices of mappings that were lost at `lost_ns`, and for a reading that was overdue.
    pub fn reread(&mut self, thread: &Thread, lost_ns: u64) {
        if let Some(process) = self
            .by_pid
            .get_mut(&(thread.pid as u32))
            .filter(|process| process.read_ns < lost_ns || process.is_unread || process.unclaimed.is_some())
        {
            process.claim((thread.pid as u32, thread.tid as u32), &mut self.modules);
            read_mappings(process, thread.pid as u32, thread.tid as u32, &mut self.modules);
        }
    }

    pub fn take_new_modules(&mut self) -> Vec<Rc<Module>> {
        std::mem::take(&mut self.modules.new)
    }

    /// A row for a process's memory, if it is time for one.
    pub fn residence(&mut self, thread: &Thread, time_ns: i64, footprint: &Footprint) -> Option<Residence> {
        let bytes = |pages: u32| i64::from(pages) * procfs::page_size() as i64;
        let (last, is_exit) = (&mut self.of(thread)?.residence, footprint.resident == 0);
        let row = Residence {
            time_ns,
            thread_id: thread.thread_id,
            resident_bytes: if is_exit { -1 } else { bytes(footprint.resident) },
            anonymous_bytes: bytes(footprint.anonymous),
            peak_bytes: bytes(footprint.peak.max(footprint.resident)).max(last.peak_bytes),
            out_of_memory: footprint.was_killed != 0,
        };
        let gap_ns = if (row.resident_bytes, row.peak_bytes) == (last.resident_bytes, last.peak_bytes) {
            STEADY_GAP_NS
        } else {
            SLICE_NS as i64
        };
        let is_due = match is_exit {
            true => row.peak_bytes > last.peak_bytes || (row.out_of_memory && !last.out_of_memory),
            false => last.peak_bytes == 0 || time_ns >= last.time_ns + gap_ns,
        };
        is_due.then(|| row.clone_into(last)).map(|()| row)
    }

    pub fn forget_lines(&self) {
        self.modules.forget_lines();
    }

    pub fn forget_ended(&mut self) {
        self.by_pid.retain(|_, process| process.is_followed());
        let mapped = self.by_pid.values().flat_map(|process| process.space.modules());
        self.modules.sweep(&mapped.map(|module| module.index).collect());
    }
}

fn read_mappings(process: &mut Process, pid: u32, tid: u32, modules: &mut Modules) {
    process.read_ns = clock::now_ns();
    let mappings = within_reason(pid, move || proc::mappings(tid));
    process.is_unread = mappings.is_none();
    for mapping in mappings.into_iter().flatten() {
        process.map((pid, tid), &mapping, process.read_ns, modules);
    }
}
