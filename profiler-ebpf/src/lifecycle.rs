//! Hooks on the ways into the target: a fork, an exec, a move between cgroups.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::debug;
use profiler_common::config::scope;
use profiler_common::wire::{Header, kind};

use crate::counters;
use crate::maps::{THREAD_RING, config, frozen_ns, header, now_ns};
use crate::scope::{is_chosen, is_in_cgroup, is_in_hierarchy};
use crate::task::Task;
use crate::thread::Thread;

/// Unlike `sched_process_fork`, this sees io_uring's workers too.
#[btf_tracepoint(function = "task_newtask")]
fn task_newtask(context: BtfTracePointContext) {
    let child = Task::from_argument(context.arg(0));
    let parent_pid = Thread::of(Task::current()).map_or(0, |parent| parent.report.pid);
    let wanted = match config!(scope) {
        scope::ALL => true,
        scope::CGROUP => is_in_cgroup(child),
        _ => parent_pid != 0,
    };
    if wanted && frozen_ns() == 0 {
        Thread::begin(child, kind::BORN, parent_pid, now_ns());
    }
}

#[btf_tracepoint(function = "sched_process_exec")]
fn sched_process_exec(context: BtfTracePointContext) {
    let task = Task::from_argument(context.arg(0));
    if frozen_ns() != 0 {
        return;
    }
    let now_ns = now_ns();
    if counters::are_on() {
        counters::turn(task, task);
    }
    if let Some(thread) = Thread::of(task) {
        thread.report.allowed_cpus = task.allowed_cpus();
        thread.end_program(now_ns);
    } else if config!(scope) != scope::COMMAND || !is_chosen(task) {
        return;
    }
    debug!(&context, "task {} is a new program", task.host_tid());
    Thread::begin(task, kind::EXECUTED, 0, now_ns);
}

/// Fires once for a whole process. The task that it names joins at once; a census sees to the rest.
#[btf_tracepoint(function = "cgroup_attach_task")]
fn cgroup_attach_task(context: BtfTracePointContext) {
    let task = Task::from_argument(context.arg(2));
    if frozen_ns() != 0 || !is_in_hierarchy(context.arg(0)) {
        return;
    }
    let (inside, tracked) = (is_in_cgroup(task), Thread::of(task).is_some());
    if inside == tracked {
        return;
    }
    debug!(&context, "task {} crossed the edge of the target cgroup", task.host_tid());
    let now_ns = now_ns();
    if inside && !task.is_zombie() && Thread::is_absent(task) {
        Thread::begin(task, kind::ADOPTED, 0, now_ns);
    }
    // If this is lost, the next checkpoint's census does the work.
    _ = THREAD_RING.output_untyped::<Header>(&header(kind::MOVED, now_ns), BPF_RB_FORCE_WAKEUP.into());
}
