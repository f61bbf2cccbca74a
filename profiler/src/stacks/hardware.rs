//! Rows for page faults, counters and the places of pages.

use profiler_common::wire::{Counts, Detail};

use super::Assembler;
use crate::collect::RawStack;
use crate::kernel::placement::Pages;
use crate::model::{Count, Loss, Placement, event};

impl Assembler {
    pub(super) fn fault(&mut self, stack: &RawStack) {
        let (capture, Detail { address, bytes, weight, tag }) =
            (&stack.capture, stack.capture.occasion.detail);
        let Some(thread) = self.thread_of(capture, Loss::Counts) else { return };
        let file = self.threads.get(capture.thread).map(|tracked| &tracked.notes.file);
        let mapping = match file.filter(|(time_ns, _)| *time_ns == capture.header.time_ns) {
            Some((_, file)) => file.name.clone(),
            None if bytes == 0 => "[unknown]".into(),
            None if tag != 0 => "[heap]".into(),
            None if capture.registers.sp.wrapping_sub(address) < bytes => "[stack]".into(),
            None => "[anonymous]".into(),
        };
        let row = Count {
            time_ns: self.origin.since(capture.header.time_ns),
            thread_id: thread.thread_id,
            cpu: capture.header.cpu as i32,
            stack_id: self.stack_of(stack, &thread),
            event: event::PAGE_FAULTS.into(),
            count: weight as i64,
            mapping,
            mapping_bytes: bytes as i64,
        };
        self.part.counts.settled.push(row);
    }

    pub(super) fn overflow(&mut self, stack: &RawStack) {
        let Some(thread) = self.thread_of(&stack.capture, Loss::Counts) else { return };
        let note = (stack.capture.header.time_ns, self.stack_of(stack, &thread));
        self.threads.get(stack.capture.thread).into_iter().for_each(|tracked| tracked.notes.overflow = note);
    }

    pub(super) fn counts(&mut self, Counts { header, thread, amounts }: &Counts) {
        let Some(thread) = self.threads.get(*thread) else { return self.lose(Loss::Counts, 1) };
        let (noted_ns, stack_id) = thread.notes.overflow;
        let common = Count {
            time_ns: self.origin.since(header.time_ns),
            thread_id: thread.row.thread_id,
            cpu: header.cpu as i32,
            stack_id: if noted_ns == header.time_ns { stack_id } else { self.catalogue.missed_stack() },
            ..Count::default()
        };
        let moved = self.counters.iter().zip(amounts).filter(|(_, amount)| **amount > 0);
        let row = |((name, scale), &amount): (&(_, f64), &u64)| Count {
            event: Clone::clone(name),
            count: (amount as f64 * scale) as i64,
            ..common.clone()
        };
        self.part.counts.settled.extend(moved.map(row));
    }

    pub(super) fn placed(&mut self, time_ns: u64, pid: u32, pages: Pages) {
        let Some(thread_id) = self.threads.first_living(pid) else { return };
        self.part.placements.settled.push(Placement {
            time_ns: self.origin.since(time_ns),
            thread_id,
            resident_bytes: pages.resident_bytes as i64,
            huge_bytes: pages.huge_bytes as i64,
            node_bytes: pages.node_bytes.into_iter().map(|bytes| bytes as i64).collect(),
        });
    }
}
