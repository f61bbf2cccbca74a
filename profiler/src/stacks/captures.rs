//! A row for each kind of captured stack.

use profiler_common::wire::{Capture, MAX_WINDOWS, PAGE_BYTES, user_part};

use super::lock_kinds::{self, Clues};
use super::waits::{self, Place, Wake};
use super::{Assembler, kernel_frames};
use crate::binary::arch::frames::spinlock;
use crate::collect::RawStack;
use crate::kernel::patience::within_reason;
use crate::kernel::proc;
use crate::model::{
    Contention, LockId, LockKind, Loss, Release, Sample, StackId, State, Thread, ThreadId, Waker,
};

impl Assembler {
    pub(super) fn stack_of(&mut self, stack: &RawStack, thread: &Thread) -> StackId {
        let (stack_id, needed) = self.catalogue.stack(stack, self.processes.space(thread.pid));
        if !needed.is_empty() || stack.capture.user_part == user_part::CAPPED {
            self.windows.learn(stack.capture.thread, &needed);
        }
        stack_id
    }

    /// The thread of a capture. If it is unknown, the capture is lost.
    pub(super) fn thread_of(&mut self, capture: &Capture, loss: Loss) -> Option<Thread> {
        let thread = self.threads.get(capture.thread).map(|thread| thread.row.clone());
        thread.or_else(|| {
            self.lose(loss, 1);
            None
        })
    }

    pub(super) fn sample(&mut self, stack: &RawStack, weight_ns: u64) {
        let capture = &stack.capture;
        let Some(thread) = self.thread_of(capture, Loss::Samples) else { return };
        let stack_id = self.stack_of(stack, &thread);
        if capture.user_part != user_part::EXEC {
            let time_ns = self.origin.since(capture.header.time_ns);
            self.part.resident.settled.extend(self.processes.residence(
                &thread,
                time_ns,
                &capture.occasion.footprint,
            ));
        }
        self.seen.add_tick(
            capture.header.cpu,
            capture.kernel_frames > 0,
            weight_ns,
            thread.pid as u32,
            thread.process.clone(),
            true,
        );
        let (lock_kind, lock_id, contended) =
            self.lock_of_sample(capture, &thread, self.catalogue.clues(stack_id));
        self.part.samples.settled.push(Sample {
            time_ns: self.origin.since(capture.header.time_ns),
            thread_id: thread.thread_id,
            cpu: capture.header.cpu as i32,
            stack_id,
            weight_ns: weight_ns as i64,
            lock_kind,
            lock_id,
            contended,
        });
    }

    fn lock_of_sample(
        &mut self,
        capture: &Capture,
        thread: &Thread,
        clues: Clues,
    ) -> (LockKind, LockId, bool) {
        let space = self.processes.space(thread.pid);
        if capture.object.address != 0
            && let Some(lock) = self.locks.find(&capture.object, clues.is_join(capture), thread, space)
        {
            return (clues.futex_kind(&capture.object, &capture.registers, &lock.name), lock.id, true);
        }
        let (kind, contended) = clues.running_kind(capture.occasion.kernel_lock);
        let lock = (contended && clues.is_in_spinlock())
            .then(|| self.locks.word(spinlock(&capture.registers), true, thread, space));
        (kind, lock.map_or(LockId::NONE, |lock| lock.id), contended)
    }

    /// The place of a wait whose stack is known.
    fn place(&mut self, capture: &Capture, thread: &Thread, stack_id: StackId) -> Place {
        let (clues, space) = (self.catalogue.clues(stack_id), self.processes.space(thread.pid));
        let lock = waits::is_on_lock(capture)
            .then(|| self.locks.find(&capture.object, clues.is_join(capture), thread, space));
        Place::new(capture, stack_id, clues, lock.flatten())
    }

    /// A sleeper's far pages can still be read. They count only if it has not stirred meanwhile.
    fn add_far_pages(&mut self, stack: &mut RawStack, thread: &Thread) {
        while stack.pages.len() < MAX_WINDOWS
            && let pages @ [_, ..] =
                &self.catalogue.missing_pages(stack, self.processes.space(thread.pid))[..]
        {
            let (tid, pages, base) = (thread.tid as u32, pages.to_vec(), stack.capture.stack_base);
            let read = move || {
                let read = |address| (address, proc::read_memory(tid, address, PAGE_BYTES as usize));
                (Vec::from_iter(pages.into_iter().map(read)), read(base).1)
            };
            match within_reason(thread.pid as u32, read) {
                Some((pages, near)) if !near.is_empty() && stack.bytes.starts_with(&near) => {
                    stack.pages.extend(pages)
                }
                _ => return,
            }
        }
    }

    pub(super) fn sleeper_place(&mut self, stack: &mut RawStack, thread: &Thread) -> Place {
        if stack.capture.user_part == user_part::CAPPED {
            self.add_far_pages(stack, thread);
        }
        let stack_id = self.stack_of(stack, thread);
        self.place(&stack.capture, thread, stack_id)
    }

    pub(super) fn wait(&mut self, stack: &RawStack) {
        let capture = &stack.capture;
        let Some(thread) = self.thread_of(capture, Loss::Waits) else { return };
        let last = self.threads.get(capture.thread).map(|tracked| tracked.last_wait);
        let repeated = last.filter(|&(fingerprint, _)| {
            waits::repeats(capture) && fingerprint == capture.occasion.fingerprint
        });
        let stack_id = repeated.map_or_else(|| self.stack_of(stack, &thread), |(_, stack_id)| stack_id);
        let mut place = self.place(capture, &thread, stack_id);
        if capture.occasion.released == 0 && capture.occasion.blocked_weight_ns > 0 {
            place.owner = self.threads.by_own_tid(&thread, place.owner_when_captured(), place.is_shared());
        }
        let is_fault = State::from_index(capture.occasion.absence.reason) == State::PageFault
            && capture.occasion.blocked_weight_ns > 0;
        let faulted = self
            .processes
            .space(thread.pid)
            .filter(|_| is_fault)
            .and_then(|space| self.faults.file(&capture.registers, &thread, space));
        if let Some(tracked) = self.threads.get(capture.thread) {
            faulted
                .into_iter()
                .for_each(|file| tracked.notes.file = (capture.occasion.absence.start_ns, file));
            tracked.add_ended_wait(capture, &place, &mut self.part.waits.settled);
        }
    }

    pub(super) fn wake(&mut self, stack: &RawStack) {
        let (capture, occasion) = (&stack.capture, &stack.capture.occasion);
        let thread = self.threads.get(capture.thread).map(|tracked| tracked.row.clone());
        let (waker, thread_id, stack_id) = match (kernel_frames::interrupt(capture), &thread) {
            (Some(interrupt), _) => (interrupt, ThreadId::NONE, self.catalogue.interrupt_stack(capture)),
            (None, None) => (Waker::Outside, ThreadId::NONE, self.catalogue.stack(stack, None).0),
            (None, Some(thread)) => (Waker::Thread, thread.thread_id, self.stack_of(stack, thread)),
        };
        let Some(wakee) = self.threads.get(occasion.wakee) else { return };
        // A release is drawn by other odds, so to use its stack for the wait too would bias the wakers.
        if occasion.blocked_weight_ns > 0 {
            wakee.notes.wake = (occasion.absence.start_ns, Wake { waker, thread_id, stack_id });
        }
        // With no kernel names an interrupt cannot be ruled out, but the probe did see the thread in its futex call.
        let is_release = waker == Waker::Thread || (waker == Waker::Unknown && capture.object.address != 0);
        if let Some(thread) = thread.filter(|_| occasion.release_weight_ns > 0 && is_release)
            && let Some(lock) =
                self.locks.find(&capture.object, false, &wakee.row, self.processes.space(wakee.row.pid))
        {
            let stack_id = if waker == Waker::Thread { stack_id } else { self.stack_of(stack, &thread) };
            let (time_ns, weight_ns) =
                (self.origin.since(capture.header.time_ns), occasion.release_weight_ns as i64);
            self.part.releases.settled.push(Release {
                time_ns,
                thread_id: thread.thread_id,
                lock_id: lock.id,
                stack_id,
                weight_ns,
            });
        }
    }

    pub(super) fn submission(&mut self, stack: &RawStack) {
        let Some(thread) = self.thread_of(&stack.capture, Loss::Sightings) else { return };
        let stack_id = self.stack_of(stack, &thread);
        if let Some(tracked) = self.threads.get(stack.capture.thread) {
            tracked.submissions.insert(stack.capture.occasion.fingerprint, stack_id);
        }
    }

    pub(super) fn contention(&mut self, stack: &RawStack) {
        let occasion = &stack.capture.occasion;
        let Some(thread) = self.thread_of(&stack.capture, Loss::Contentions) else { return };
        let row = Contention {
            time_ns: self.origin.since(occasion.absence.start_ns),
            thread_id: thread.thread_id,
            lock_id: self.locks.kernel(occasion.kernel_lock, &thread),
            lock_kind: lock_kinds::kernel_kind(occasion.kernel_lock),
            duration_ns: occasion.absence.blocked_ns as i64,
            weight_ns: occasion.blocked_weight_ns as i64,
            stack_id: self.stack_of(stack, &thread),
        };
        self.part.contentions.settled.push(row);
    }
}
