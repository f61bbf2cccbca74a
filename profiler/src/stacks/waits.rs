//! From a thread's stay off the CPU to rows of the `waits` table.

use profiler_common::ledger::RUNNABLE;
use profiler_common::state;
use profiler_common::wire::{Capture, Occasion, user_part};

use super::Origin;
use crate::kernel::calls;
use crate::model::{StackId, State, Text, ThreadId, Wait, Waker};

/// Where a thread waited.
#[derive(Clone, Default)]
pub struct Place {
    pub stack_id: StackId,
    syscall: Text,
    object: Text,
}

impl Place {
    pub fn new(capture: &Capture, stack_id: StackId) -> Self {
        let registers = &capture.registers;
        let known = !registers.is_32_bit()
            && !matches!(capture.user_part, user_part::KERNEL_THREAD | user_part::MISSED);
        match calls::call(registers.call).filter(|_| known) {
            Some(call) => Self {
                stack_id,
                syscall: call.name().into(),
                object: calls::object(call, registers.arguments()[0]).into(),
            },
            None => Self::at(stack_id),
        }
    }

    pub fn at(stack_id: StackId) -> Self {
        Self { stack_id, ..Self::default() }
    }
}

/// What ended the wait that began at `wait_start_ns`.
#[derive(Clone, Copy, Default)]
pub struct Wake {
    pub wait_start_ns: u64,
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
    wake: Wake,
    common: Wait,
) -> impl Iterator<Item = Wait> {
    let absence = occasion.absence;
    let wake = if wake.wait_start_ns == absence.start_ns { wake } else { Wake::default() };
    // A thread that was preempted in a call was not waiting for that call's object.
    let object = if absence.reason == RUNNABLE { Text::default() } else { place.object.clone() };
    let common = Wait { stack_id: place.stack_id, syscall: place.syscall.clone(), object, ..common };
    let blocked = Wait {
        time_ns: origin.since(absence.start_ns),
        reason: State::from_index(absence.reason),
        task_state: state::letter(absence.raw_state).into(),
        raw_state: absence.raw_state as i32,
        duration_ns: absence.blocked_ns as i64,
        weight_ns: occasion.blocked_weight_ns as i64,
        waker: wake.waker,
        waker_thread_id: wake.thread_id,
        waker_stack_id: wake.stack_id,
        ..common.clone()
    };
    let runnable = Wait {
        time_ns: origin.since(absence.start_ns + absence.blocked_ns),
        reason: State::Runnable,
        task_state: state::letter(0).into(),
        duration_ns: absence.runnable_ns as i64,
        weight_ns: occasion.runnable_weight_ns as i64,
        ..common
    };
    [blocked, runnable].into_iter().filter(|wait| wait.weight_ns > 0)
}
