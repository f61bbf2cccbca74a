//! The scheduler's hooks. They run at every switch on the node, so the usual path only adds to counters.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::{btf_tracepoint, kprobe};
use aya_ebpf::programs::{BtfTracePointContext, ProbeContext};
use profiler_common::arch::is_exec;
use profiler_common::ledger::{RUNNABLE, RUNNING, SLICE_NS};
use profiler_common::state::{State, bits};
use profiler_common::wire::{Counter, Occasion, Run, kind, user_part};
use profiler_common::{grid, sampler};

use crate::capture::{Extent, Request};
use crate::maps::{Channel, Cpu, STACK_RING, config, count, frozen_ns, header, now_ns, origin_ns, random};
use crate::task::Task;
use crate::thread::Thread;
use crate::{counters, files, idle, sightings};

/// Under a crowded CPU, one in this many repeats of a wait still gets its own stack.
const FRESH_STACK_EVERY: u32 = 16;

#[btf_tracepoint(function = "sched_switch")]
fn sched_switch(context: BtfTracePointContext) {
    let (previous, next) = (Task::from_argument(context.arg(1)), Task::from_argument(context.arg(2)));
    if counters::are_on() && (Thread::of(previous).is_some() || !Thread::is_absent(next)) {
        counters::turn(previous, next);
    }
    let mut time_ns = 0;
    if let Some(thread) = Thread::of(previous) {
        time_ns = now_ns();
        switch_out(&context, previous, thread, time_ns);
    } else if previous.host_tid() == 0 {
        idle::end(next);
    }
    if let Some(thread) = Thread::of(next)
        && frozen_ns() == 0
    {
        switch_in(previous, next, thread, if time_ns == 0 { now_ns() } else { time_ns });
    }
}

#[inline(always)]
fn switch_out(context: &BtfTracePointContext, task: Task, thread: &mut Thread, now_ns: u64) {
    let preempted = context.arg::<u64>(0) as u8 != 0;
    let raw_state = task.raw_state();
    let dead = raw_state & bits::DEAD != 0 && !preempted;
    if frozen_ns() != 0 {
        // A task that has been reaped is invisible to the last census.
        if dead {
            thread.end(frozen_ns());
        }
        return;
    }
    if thread.stack_due != 0 {
        send_wait(context.as_ptr(), thread, Extent::none(user_part::MISSED), now_ns);
    }
    if thread.report.ledger.state != RUNNING {
        count(Counter::MissedSwitches);
        let start_ns = thread.report.ledger.assume_switch_in(now_ns);
        thread.ticket.leave(start_ns);
    }
    let slice_over = close_slice(task, thread, now_ns);
    // A preempted task stays runnable, whatever its state says.
    let state = if preempted { RUNNABLE } else { task.off_cpu_state(raw_state) };
    send_run(thread, now_ns);
    thread.report.ledger.switch_out(now_ns, state, raw_state);
    thread.ticket.released = 0;
    if !dead {
        thread.ticket.enter(task, state, now_ns);
    }
    if dead {
        thread.check_switches(task);
        thread.note_exit(task);
        thread.end(now_ns);
    } else if slice_over {
        thread.check_switches(task);
        thread.send(kind::SLICE, now_ns);
    }
}

#[inline(always)]
fn send_run(thread: &Thread, now_ns: u64) {
    let (start_ns, origin_ns, shift) = (thread.report.ledger.since_ns, origin_ns(), config!(grid_shift));
    if grid::snap(start_ns.wrapping_sub(origin_ns), shift)
        != grid::snap(now_ns.wrapping_sub(origin_ns), shift)
    {
        let run = Run { header: header(kind::RUN, now_ns), thread: thread.report.key, start_ns };
        if STACK_RING.output_untyped::<Run>(&run, BPF_RB_NO_WAKEUP.into()).is_err() {
            count(Counter::LostRuns);
        }
    }
}

#[inline(always)]
fn switch_in(previous: Task, task: Task, thread: &mut Thread, now_ns: u64) {
    if thread.report.ledger.state == RUNNING {
        // Its switch-out was missed, as can happen while another tracer detaches. A run is nearly always
        // shorter than the absence after it, so the error is least if that began at once.
        count(Counter::MissedSwitches);
        let ledger = &mut thread.report.ledger;
        let state = if ledger.woken_ns > ledger.since_ns { State::Other } else { State::Runnable };
        ledger.switch_out(ledger.since_ns, state as u32, 0);
    } else if thread.report.ledger.woken_ns == thread.woken_early_ns {
        // The waker found it still on its CPU, though the switch may have been timed just before.
        let ledger = &mut thread.report.ledger;
        ledger.woken_ns = ledger.woken_ns.min(ledger.since_ns);
    }
    if thread.report.ledger.awaits_waking() && thread.report.ledger.since_ns != thread.report.ledger.start_ns
    {
        count(Counter::MissedWakeUps);
    }
    let absence = thread.report.ledger.absence(now_ns);
    thread.ticket.leave(absence.start_ns + absence.blocked_ns);
    // Drawn before the thresholds can move, so that the waker came to the same answer.
    let mut weigh = |dial: usize, duration_ns| {
        if thread.keeps_all() { duration_ns } else { thread.waits.dials[dial].take(duration_ns) }
    };
    let blocked_weight_ns = weigh(sampler::BLOCKED, absence.blocked_ns);
    let runnable_weight_ns = weigh(sampler::RUNNABLE, absence.runnable_ns);
    if blocked_weight_ns | runnable_weight_ns != 0 {
        let released = thread.ticket.released.into();
        thread.wait =
            Occasion { absence, blocked_weight_ns, runnable_weight_ns, released, ..Occasion::default() };
        thread.stack_due = 1;
        if let Some(cpu) = Cpu::current() {
            cpu.stack_due = 1;
        }
    }
    if runnable_weight_ns != 0 {
        sightings::send(kind::OCCUPANT, previous, thread.report.key, absence.start_ns, now_ns);
    }
    let slice_over = close_slice(task, thread, now_ns);
    thread.report.ledger.switch_in(now_ns);
    if slice_over {
        thread.send(kind::SLICE, now_ns);
    }
}

/// Whether this switch ends a slice. A state that outlasted a slice by itself gets one of its own.
#[inline(always)]
fn close_slice(task: Task, thread: &mut Thread, now_ns: u64) -> bool {
    if now_ns < thread.reported_ns + SLICE_NS {
        return false;
    }
    thread.submitted_from = 0;
    thread.waits.next_slice(random());
    thread.releases.next_slice(random());
    thread.contentions.next_slice(random());
    thread.report.allowed_cpus = task.allowed_cpus();
    // In an exec the name already belongs to the next program.
    if !is_exec(task.registers().call()) {
        (thread.report.name, thread.report.footprint) = (task.name(), task.footprint());
    }
    let since_ns = thread.report.ledger.since_ns;
    if since_ns > thread.reported_ns && now_ns >= since_ns + SLICE_NS {
        thread.send(kind::SLICE, since_ns);
    }
    true
}

/// Runs in the waker, possibly before the wakee has been switched out.
#[btf_tracepoint(function = "sched_waking")]
fn sched_waking(context: BtfTracePointContext) {
    let subject = Task::from_argument(context.arg(0));
    let Some(wakee) = Thread::of(subject).filter(|_| frozen_ns() == 0) else { return };
    let now_ns = now_ns();
    wakee.report.ledger.woken_ns = now_ns;
    if !wakee.report.ledger.is_blocked() {
        wakee.woken_early_ns = now_ns;
        return;
    }
    let charge_ns = wakee.ticket.wake(now_ns);
    let blocked_ns = now_ns.saturating_sub(wakee.report.ledger.since_ns);
    let mut blocked_weight_ns = wakee.waits.dials[sampler::BLOCKED].weigh(blocked_ns);
    if wakee.keeps_all() {
        blocked_weight_ns = blocked_ns;
    } else if blocked_weight_ns != 0 && wakee.repeating == magnitude(blocked_ns) {
        blocked_weight_ns = 0;
    }
    if charge_ns | blocked_weight_ns == 0 {
        return;
    }
    let task = Task::current();
    let mut waker = Thread::of(task);
    let release_weight_ns = waker.as_mut().map_or(0, |waker| waker.releases.dials[0].take(charge_ns));
    if release_weight_ns | blocked_weight_ns == 0 {
        return;
    }
    if waker.is_none() {
        sightings::send(kind::STRANGER, task, wakee.report.key, wakee.report.ledger.since_ns, now_ns);
    }
    let (thread, extent) = match &waker {
        Some(waker) if wakee.keeps_all() && release_weight_ns == 0 && wakee.repeating != 0 => {
            (waker.report.key, Extent::none(user_part::FOREIGN))
        }
        Some(waker) => (waker.report.key, Extent::of(task)),
        None => (0, Extent::none(user_part::FOREIGN)),
    };
    if release_weight_ns != 0
        && let Some(waker) = waker
        && let Some(cpu) = Cpu::current()
    {
        cpu.spend(extent.cost(), now_ns);
        waker.releases.spend(extent.cost(), cpu.is_crowded(now_ns), random());
    }
    let (absence, wakee) = (wakee.report.ledger.absence(now_ns), wakee.report.key);
    let occasion = &Occasion { absence, wakee, blocked_weight_ns, release_weight_ns, ..Occasion::default() };
    let request = Request { header: header(kind::WAKE, now_ns), thread, occasion, extent, subject };
    if !request.send(context.as_ptr(), Channel::Stacks) {
        count(Counter::LostWakers);
    }
}

/// The first moment after a switch at which the new task's memory can be read. Since Linux 6.16.
#[btf_tracepoint(function = "sched_exit_tp")]
fn sched_exit_tp(context: BtfTracePointContext) {
    take_due_stack(context.as_ptr());
}

/// The same moment on older kernels.
#[kprobe]
fn finish_task_switch(context: ProbeContext) {
    take_due_stack(context.as_ptr());
}

#[inline(always)]
fn take_due_stack(context: *mut c_void) {
    let Some(cpu) = Cpu::current().filter(|cpu| cpu.stack_due != 0) else { return };
    cpu.stack_due = 0;
    let task = Task::current();
    let Some(thread) = Thread::of(task).filter(|thread| thread.stack_due != 0) else { return };
    let now_ns = thread.report.ledger.since_ns;
    let crowded = cpu.is_crowded(now_ns);
    let place = fingerprint(task, thread.wait.absence.blocked_ns);
    let repeats = crowded && place == thread.last_wait && !random().is_multiple_of(FRESH_STACK_EVERY);
    let extent = if repeats { Extent::none(user_part::REPEATED) } else { Extent::of(task) };
    thread.wait.fingerprint = place;
    thread.repeating = if repeats { magnitude(thread.wait.absence.blocked_ns) } else { 0 };
    if thread.wait.blocked_weight_ns != 0 {
        files::send(task, thread.report.key, thread.wait.absence.start_ns, now_ns);
    }
    cpu.spend(extent.cost(), now_ns);
    thread.waits.spend(extent.cost(), crowded, random());
    thread.last_wait = if send_wait(context, thread, extent, now_ns) { place } else { 0 };
}

/// Equal for two lengths that share a power of two, and never 0.
#[inline(always)]
fn magnitude(duration_ns: u64) -> u64 {
    [1, 2, 4, 8, 16].into_iter().fold(duration_ns >> 16 | 1, |bits, shift| bits | bits >> shift)
}

/// Equal for two waits of one magnitude, at the same instruction and stack depth.
#[inline(always)]
fn fingerprint(task: Task, blocked_ns: u64) -> u64 {
    task.registers().fingerprint().wrapping_add(magnitude(blocked_ns) << 20)
}

#[inline(always)]
fn send_wait(context: *mut c_void, thread: &mut Thread, extent: Extent, now_ns: u64) -> bool {
    thread.stack_due = 0;
    let request = Request {
        header: header(kind::WAIT, now_ns),
        thread: thread.report.key,
        occasion: &thread.wait,
        extent,
        subject: Task::current(),
    };
    let sent = request.send(context, Channel::Stacks);
    if !sent {
        count(Counter::LostWaits);
    }
    sent
}
