//! From a thread's stay off the CPU to rows of the `waits` table.

use profiler_common::arch::Registers;
use profiler_common::ledger::RUNNABLE;
use profiler_common::wire::{Capture, Object, Occasion, user_part};
use profiler_common::{futex, state};

use super::Origin;
use super::files::Named;
use super::lock_kinds::{self, Clues};
use super::locks::Known;
use crate::kernel::patience::within_reason;
use crate::kernel::{calls, proc};
use crate::model::{FileKind, LockId, LockKind, StackId, State, Text, ThreadId, Wait, Waker};

/// Where a thread waited, and on what.
#[derive(Clone, Default)]
pub struct Place {
    pub stack_id: StackId,
    syscall: Text,
    object: Text,
    pub lock_id: LockId,
    lock_kind: LockKind,
    /// The futex call, if this kind of lock can name its owner.
    call: Option<Box<(Object, Registers)>>,
    pub owner: ThreadId,
    opens_pipe: bool,
}

impl Place {
    pub fn new(capture: &Capture, stack_id: StackId, clues: Clues, lock: Option<Known>) -> Self {
        let (registers, object) = (&capture.registers, &capture.object);
        let known = !registers.is_32_bit()
            && !matches!(capture.user_part, user_part::KERNEL_THREAD | user_part::MISSED);
        let Some(call) = calls::call(registers).filter(|_| known) else { return Self::at(stack_id) };
        let place = Self { syscall: call.into(), opens_pipe: clues.opens_pipe, ..Self::at(stack_id) };
        let Some(Known { id, name }) = lock else {
            // A thread that was preempted in a call was not waiting for that call's object.
            let waited = capture.occasion.absence.reason != RUNNABLE;
            return Self {
                object: if waited {
                    calls::object(call, registers.arguments()[0]).into()
                } else {
                    Text::default()
                },
                ..place
            };
        };
        let lock_kind =
            if object.inode != 0 { LockKind::FileLock } else { clues.futex_kind(object, registers, &name) };
        let call =
            lock_kinds::owner(lock_kind, object, registers, &[1; 5]).map(|_| Box::new((*object, *registers)));
        Self {
            object: if name.is_empty() { format!("{:#x}", object.address).into() } else { name },
            lock_id: id,
            lock_kind,
            call,
            ..place
        }
    }

    pub fn at(stack_id: StackId) -> Self {
        Self { stack_id, ..Self::default() }
    }

    pub fn is_shared(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.0.operation & futex::PRIVATE == 0)
    }

    /// The owner's own id, by the lock's words as the probe read them.
    pub fn owner_when_captured(&self) -> Option<u32> {
        let (object, registers) = self.call.as_deref()?;
        lock_kinds::owner(self.lock_kind, object, registers, &object.words)
    }

    /// The same, by the words as they are now. `None` if they cannot be read.
    pub fn owner_now(&self, pid: u32, tid: u32) -> Option<Option<u32>> {
        let (object, registers) = self.call.as_deref()?;
        let (address, length) = (object.address & !7, size_of_val(&object.words));
        let bytes = within_reason(pid, move || proc::read_memory(tid, address, length))?;
        Some(lock_kinds::owner(
            self.lock_kind,
            object,
            registers,
            &bytemuck::try_pod_read_unaligned(&bytes).ok()?,
        ))
    }
}

/// Whether the wait was for the futex or the file in its system call, rather than a CPU or a kernel lock.
pub fn is_on_lock(capture: &Capture) -> bool {
    matches!(State::from_index(capture.occasion.absence.reason), State::Futex | State::FileLock)
}

/// What is known about a thread's waits from other records. Each comes with the start of the wait that it is about.
#[derive(Default)]
pub struct Notes {
    pub wake: (u64, Wake),
    /// Until the record that it belongs to has come.
    pub caller: StackId,
    /// Whether what it last unmapped was known to us.
    pub unmapped_heap: bool,
    /// This one comes with its own time.
    pub overflow: (u64, StackId),
    pub file: (u64, Named),
    pub occupant: (u64, (ThreadId, Text)),
    /// A waker from outside the target.
    pub stranger: (u64, (ThreadId, Text)),
}

fn about<T: Clone + Default>((noted_ns, note): &(u64, T), start_ns: u64) -> T {
    if *noted_ns == start_ns { note.clone() } else { T::default() }
}

/// What ended a wait.
#[derive(Clone, Copy, Default)]
pub struct Wake {
    pub waker: Waker,
    pub thread_id: ThreadId,
    pub stack_id: StackId,
}

pub fn repeats(capture: &Capture) -> bool {
    capture.user_part == user_part::REPEATED
}

/// A row for the blocked part and one for the runnable part, each if it has a weight. `common` gives
/// the thread, the CPU and whether the wait was clipped.
pub fn rows(
    origin: Origin,
    occasion: &Occasion,
    place: &Place,
    notes: &Notes,
    common: Wait,
) -> impl Iterator<Item = Wait> {
    let absence = occasion.absence;
    let (wake, file) = (about(&notes.wake, absence.start_ns), about(&notes.file, absence.start_ns));
    let (occupant_thread_id, occupant) = about(&notes.occupant, absence.start_ns);
    let Place { stack_id, syscall, object, lock_id, lock_kind, owner, .. } = place.clone();
    let absence_ns = (absence.blocked_ns + absence.runnable_ns) as i64;
    let common = Wait { absence_ns, stack_id, syscall, object, lock_id, lock_kind, ..common };
    let blocked = Wait {
        time_ns: origin.since(absence.start_ns),
        reason: State::from_index(absence.reason),
        owner_thread_id: owner,
        task_state: state::letter(absence.raw_state).into(),
        raw_state: absence.raw_state as i32,
        duration_ns: absence.blocked_ns as i64,
        weight_ns: occasion.blocked_weight_ns as i64,
        file: file.name,
        file_kind: if place.opens_pipe { FileKind::Pipe } else { file.kind },
        file_system: file.file_system,
        waker: wake.waker,
        waker_name: if wake.waker == Waker::Outside {
            about(&notes.stranger, absence.start_ns).1
        } else {
            Text::default()
        },
        waker_thread_id: wake.thread_id,
        waker_stack_id: wake.stack_id,
        ..common.clone()
    };
    let runnable = Wait {
        time_ns: origin.since(absence.start_ns + absence.blocked_ns),
        reason: State::Runnable,
        occupant,
        occupant_thread_id,

        task_state: state::letter(0).into(),
        duration_ns: absence.runnable_ns as i64,
        weight_ns: occasion.runnable_weight_ns as i64,
        ..common
    };
    [blocked, runnable].into_iter().filter(|wait| wait.weight_ns > 0)
}
