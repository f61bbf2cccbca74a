//! Puts uprobes on the files and threads that turn up, and makes rows of what they send.

use std::collections::BTreeMap;

use profiler_common::calls::role;
use profiler_common::wire::{self, Change, Report, kind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Assembler;
use super::heap::Heap;
use crate::binary::names::function_name;
use crate::collect::{RawStack, Watch};
use crate::model::{Allocation, Call, Loss, Order, ProcessId, StackId, Target, Text};

#[derive(Default)]
struct Process {
    host_pid: u32,
    heap: Heap,
    /// By address: each lock's number and name.
    locks: BTreeMap<u64, (i64, Text)>,
    /// Each as its locks' numbers, and whether they were shared.
    orders: FxHashSet<(Vec<i64>, Vec<bool>)>,
}

pub struct Watching {
    watch: Watch,
    regions: Vec<Text>,
    /// Whether the target started under our eyes, and so is expected to have no calls missing.
    is_command: bool,
    processes: FxHashMap<ProcessId, Process>,
    locks: i64,
}

impl Watching {
    pub fn new(watch: Watch, target: &Target) -> Self {
        let regions = watch.lock().extras.regions.iter().map(|name| name.as_str().into()).collect();
        Self {
            watch,
            regions,
            is_command: matches!(target, Target::Command { .. }),
            processes: FxHashMap::default(),
            locks: 0,
        }
    }
}

impl Assembler {
    pub(super) fn watch_new_files(&mut self) {
        for module in self.processes.take_new_modules() {
            let (Some(watching), Some(binary)) = (&self.watching, &module.binary) else { continue };
            let tids = self.threads.living().map(|thread| thread.tid as u32);
            if watching.watch.lock().add_file(&binary.file, |extras| binary.points(extras), tids)
                && watching.is_command
            {
                self.lose(Loss::LateProbes, 1);
            }
        }
    }

    pub(super) fn watch_thread(&mut self, time_ns: u64, kind: u32, &Report { pid, tid, .. }: &Report) {
        let Some(mut watch) = self.watching.as_ref().map(|watching| watching.watch.lock()) else { return };
        match kind {
            kind::BORN => {
                watch.add_thread(tid, time_ns);
                if pid == tid {
                    watch.add_process(pid);
                }
            }
            kind::ADOPTED => watch.add_thread(tid, 0),
            kind::EXECUTED => watch.forget_command(tid),
            _ => {}
        }
    }

    /// At a checkpoint.
    pub(super) fn forget_watched(&mut self) {
        let Some(Watching { watch, processes, .. }) = &mut self.watching else { return };
        let (mut watch, living) =
            (watch.lock(), FxHashSet::from_iter(self.threads.living().map(|thread| thread.process_id)));
        for (_, process) in processes.extract_if(|id, _| !living.contains(id)) {
            watch.forget_allocations(process.host_pid, process.heap.addresses());
        }
        // An order with a lock that has gone cannot come again.
        for Process { locks, orders, .. } in
            processes.values_mut().filter(|process| !process.orders.is_empty())
        {
            let numbers = FxHashSet::from_iter(locks.values().map(|&(number, _)| number));
            orders.retain(|(locks, _)| locks.iter().all(|lock| numbers.contains(lock)));
        }
        let pids = FxHashSet::from_iter(self.threads.living().map(|thread| thread.pid as u32));
        watch.keep_processes(|pid| pids.contains(&pid));
        self.lost.insert(Loss::Unwatched, watch.failures);
    }

    pub(super) fn caller(&mut self, stack: &RawStack) {
        let Some(thread) = self.thread_of(&stack.capture, Loss::Counts) else { return };
        let stack_id = self.stack_of(stack, &thread);
        self.threads
            .get(stack.capture.thread)
            .into_iter()
            .for_each(|tracked| tracked.notes.caller = stack_id);
    }

    pub(super) fn change(&mut self, Change { header, thread, memory }: &Change) {
        let (Some(watching), Some(thread)) = (&mut self.watching, self.threads.get(*thread)) else {
            return self.lose(Loss::Allocations, 1);
        };
        let process = watching.processes.entry(thread.row.process_id).or_default();
        let (time_ns, rows) = (self.origin.since(header.time_ns), &mut self.part.allocations.settled);
        process.host_pid = thread.row.host_pid as u32;
        match header.kind {
            // What is moved may be a file's.
            kind::ALLOCATED if memory.tag == role::REMAP && !thread.notes.unmapped_heap => {}
            kind::ALLOCATED => {
                let noted = Some(std::mem::take(&mut thread.notes.caller)).filter(|&id| id != StackId::NONE);
                let row = Allocation {
                    time_ns,
                    allocated_ns: time_ns,
                    thread_id: thread.row.thread_id,
                    stack_id: noted.unwrap_or_else(|| self.catalogue.missed_stack()),
                    bytes: memory.bytes as i64,
                    weight_bytes: memory.weight as i64,
                    mapped: memory.tag != 0,
                };
                process.heap.allocate(memory.address, row, rows);
            }
            kind::FREED => process.heap.free(memory.address, time_ns, rows),
            kind::UNMAPPED => {
                let before = rows.len();
                process.heap.unmap(memory.address, memory.bytes, time_ns, rows);
                thread.notes.unmapped_heap = rows.len() > before;
            }
            _ => process
                .locks
                .extract_if(memory.address..memory.address.saturating_add(memory.bytes), |_, _| true)
                .for_each(drop),
        }
    }

    pub(super) fn order(&mut self, wire::Order { header, thread, wanted, held }: &wire::Order) {
        let (Some(watching), Some(thread)) = (&mut self.watching, self.threads.get(*thread)) else {
            return self.lose(Loss::Orders, 1);
        };
        let (process, space) = (
            watching.processes.entry(thread.row.process_id).or_default(),
            self.processes.space(thread.row.pid),
        );
        let noted = Some(std::mem::take(&mut thread.notes.caller)).filter(|&id| id != StackId::NONE);
        // A recursive lock that is taken again waits for nobody.
        if held.iter().any(|held| held | 1 == wanted | 1) {
            return;
        }
        let mut row = Order {
            time_ns: self.origin.since(header.time_ns),
            thread_id: thread.row.thread_id,
            ..Order::default()
        };
        for lock in held.iter().chain([wanted]).filter(|&&lock| lock != 0) {
            let (number, name) = process.locks.entry(lock & !1).or_insert_with_key(|&address| {
                watching.locks += 1;
                let symbol = space.and_then(|space| space.variable(address));
                (
                    watching.locks,
                    symbol.map_or_else(|| format!("{address:#x}"), |symbol| function_name(&symbol)).into(),
                )
            });
            row.locks.push(*number);
            row.names.push(name.clone());
            row.shared.push(lock & 1 == 1);
        }
        if process.orders.insert((row.locks.clone(), row.shared.clone())) {
            self.part
                .orders
                .settled
                .push(Order { stack_id: noted.unwrap_or_else(|| self.catalogue.missed_stack()), ..row });
        }
    }

    pub(super) fn call(&mut self, wire::Call { header, thread, start_ns, region }: &wire::Call) {
        let region = self.watching.as_ref().and_then(|watching| watching.regions.get(*region as usize));
        let (Some(region), Some(thread)) = (region, self.threads.get(*thread)) else {
            return self.lose(Loss::Calls, 1);
        };
        self.part.calls.settled.push(Call {
            time_ns: self.origin.since(*start_ns),
            thread_id: thread.row.thread_id,
            region: region.clone(),
            duration_ns: header.time_ns.saturating_sub(*start_ns) as i64,
            count: 1,
        });
    }
}
