//! The task iterator. It adopts targets that no hook has met, and reports on threads that never switch.

use core::ffi::c_void;

use aya_ebpf::bindings::{seq_file, task_struct};
use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::{bpf_get_task_stack, bpf_seq_write};
use aya_ebpf::macros::btf_map;
use profiler_common::config::{argument, scope};
use profiler_common::ledger::RUNNING;
use profiler_common::state::bits;
use profiler_common::wire::{Capture, File, Glimpse, Occasion, kind};

use crate::capture::{Extent, KERNEL_BYTES, Request};
use crate::files;
use crate::maps::{config, frozen_ns, header, now_ns};
use crate::scope::{is_chosen, is_in_cgroup};
use crate::task::Task;
use crate::thread::Thread;

/// `struct bpf_iter__task`.
#[repr(C)]
struct Context {
    /// `struct bpf_iter_meta` starts with the output file.
    meta: *const *mut seq_file,
    task: *mut task_struct,
}

/// Too large for the stack. Only one census runs at a time.
#[btf_map]
static SLEEPER: Array<Capture, 1> = Array::new();

#[btf_map]
static SLEEPERS_FILE: Array<File, 1> = Array::new();

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn census(context: &Context) -> i32 {
    if !context.task.is_null() {
        // SAFETY: the kernel passes a valid `meta`.
        visit(unsafe { *context.meta }, Task(context.task));
    }
    0
}

#[inline(always)]
fn visit(output: *mut seq_file, task: Task) {
    let frozen_ns = frozen_ns();
    let now_ns = if frozen_ns == 0 { now_ns() } else { frozen_ns };
    let Some(thread) = Thread::of(task) else {
        // A task is listed just before its fork's hook runs.
        let is_settled = task.raw_state() & bits::NEW == 0 && !task.is_exiting();
        if frozen_ns == 0 && is_settled && Thread::is_absent(task) && belongs(task) {
            Thread::begin(task, kind::ADOPTED, 0, now_ns);
            write(output, &header(kind::ADOPTED, now_ns));
        }
        return;
    };
    if config!(scope) == scope::CGROUP && !task.is_exiting() && !is_in_cgroup(task) {
        return thread.end(now_ns);
    }
    let glimpse = Glimpse {
        header: header(kind::GLIMPSE, now_ns),
        name: task.name(),
        raw_state: task.raw_state(),
        allowed_cpus: task.allowed_cpus(),
        footprint: task.footprint(),
    };
    write(output, &glimpse);
    write(output, &thread.report);
    let ledger = &thread.report.ledger;
    if frozen_ns == 0 && ledger.state != RUNNING && ledger.since_ns != thread.described_ns {
        describe_sleeper(output, task, thread, now_ns);
    }
}

#[inline(always)]
fn belongs(task: Task) -> bool {
    match config!(scope) {
        scope::ALL => true,
        scope::CGROUP => is_in_cgroup(task),
        scope => {
            Thread::of(task.leader()).is_some()
                || Thread::of(task.parent()).is_some()
                || (scope == scope::PROCESSES && is_chosen(task))
        }
    }
}

/// User space reads the stack bytes itself: another task's memory is out of a probe's reach.
#[inline(always)]
fn describe_sleeper(output: *mut seq_file, task: Task, thread: &mut Thread, now_ns: u64) {
    // SAFETY: nothing else uses this map value.
    let Some(capture) = SLEEPER.get_ptr_mut(0).map(|capture| unsafe { &mut *capture }) else { return };
    let occasion = &Occasion { absence: thread.report.ledger.absence(now_ns), ..Occasion::default() };
    let request = Request {
        header: header(kind::SLEEPER, now_ns),
        thread: thread.report.key,
        occasion,
        extent: Extent::of(task),
        subject: task,
    };
    request.describe(task, capture);
    // SAFETY: nothing else uses this map value.
    if let Some(file) = SLEEPERS_FILE.get_ptr_mut(0).map(|file| unsafe { &mut *file })
        && files::argument(task) == argument::DESCRIPTOR
    {
        files::begin(file, thread.report.key, occasion.absence.start_ns, now_ns);
        files::describe(files::of(task), file);
        write(output, file);
    }
    // SAFETY: the buffer has this size.
    let kernel_bytes =
        unsafe { bpf_get_task_stack(task.0, capture.kernel.as_mut_ptr().cast(), KERNEL_BYTES, 0) };
    capture.kernel_frames = kernel_bytes.max(0) as u32 / 8;
    // When the output buffer is full, the kernel drops this task's records and visits it again.
    if write(output, capture) {
        thread.described_ns = occasion.absence.start_ns;
    }
}

#[inline(always)]
fn write<T>(output: *mut seq_file, record: &T) -> bool {
    // SAFETY: the record has this size.
    unsafe { bpf_seq_write(output, (&raw const *record).cast::<c_void>(), size_of::<T>() as u32) == 0 }
}
