//! The kernel's part of a stack: which frames are only our own, and whether it ran in an interrupt.

use profiler_common::wire::{Capture, kind};

use crate::kernel::symbols::{self, SYMBOLS};
use crate::model::Waker;

/// The ways from a hook into a probe.
const TRACING: [&str; 12] = [
    "bpf_prog_run",
    "bpf_trace_run",
    "__bpf_trace_",
    "__traceiter_",
    "__probestub_",
    "trace_call_bpf",
    "kprobe_perf_func",
    "kprobe_dispatcher",
    "kprobe_ftrace_handler",
    "opt_pre_handler",
    "optimized_callback",
    "ftrace_regs_call",
];

/// The ways into an interrupt, hard or soft.
const INTERRUPT_ENTRIES: [&str; 14] = [
    "el0_interrupt",
    "el1_interrupt",
    "gic_handle_irq",
    "do_interrupt_handler",
    "call_on_irq_stack",
    "____do_softirq",
    "asm_sysvec_",
    "sysvec_",
    "__sysvec_",
    "asm_common_interrupt",
    "__common_interrupt",
    "handle_softirqs",
    "__do_softirq",
    "__softirqentry_text_start",
];

/// Functions in an interrupt's stack that tell where it came from.
const INTERRUPT_SOURCES: [(&str, Waker); 11] = [
    ("hrtimer_wakeup", Waker::Timer),
    ("__hrtimer_run_queues", Waker::Timer),
    ("call_timer_fn", Waker::Timer),
    ("blk_", Waker::Disk),
    ("bio_endio", Waker::Disk),
    ("nvme_", Waker::Disk),
    ("scsi_", Waker::Disk),
    ("net_rx_action", Waker::Network),
    ("__napi_poll", Waker::Network),
    ("sock_def_", Waker::Network),
    ("tcp_", Waker::Network),
];

/// What matters about a kernel frame, apart from its name.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Ordinary,
    /// No symbol: code that was loaded late, such as a probe.
    Nameless,
    Tracing,
    InterruptEntry,
}

fn name(address: u64) -> Option<&'static str> {
    symbols::find(address).map(|(symbol, _)| symbol.name)
}

/// A compiled probe is named by its hash, unlike `bpf_prog_load` and the kernel's other code.
fn is_program(name: &str) -> bool {
    let hash = name.strip_prefix("bpf_prog_").and_then(|rest| rest.get(..16));
    hash.is_some_and(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

pub fn role(address: u64) -> Role {
    let starts_with = |name: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match name(address) {
        None => Role::Nameless,
        Some(name) if starts_with(name, &TRACING) || is_program(name) => Role::Tracing,
        Some(name) if starts_with(name, &INTERRUPT_ENTRIES) => Role::InterruptEntry,
        Some(_) => Role::Ordinary,
    }
}

/// The frames' addresses, leaf first. A return address is moved back into its call.
pub fn addresses(capture: &Capture) -> impl Iterator<Item = u64> {
    let frames = capture.kernel.iter().take(capture.kernel_frames as usize).enumerate();
    frames.map(|(depth, &address)| {
        if depth == 0 && capture.header.kind == kind::SAMPLE { address } else { address.wrapping_sub(1) }
    })
}

/// How many frames at the leaf belong to a probe rather than to the code that it watched.
pub fn own_frames(roles: &[Role]) -> usize {
    let Some(last) = roles.iter().rposition(|&role| role == Role::Tracing) else { return 0 };
    // A kprobe's trampoline has no name.
    last + 1 + roles[last + 1..].iter().take_while(|&&role| role == Role::Nameless).count()
}

/// The interrupt that a wake-up ran in, if any. The task that it landed on is then a bystander.
pub fn interrupt(capture: &Capture) -> Option<Waker> {
    if SYMBOLS.are_hidden() || capture.kernel_frames == 0 {
        return Some(Waker::Unknown);
    }
    let entry = addresses(capture).position(|address| role(address) == Role::InterruptEntry)?;
    let source = |name: &str| {
        INTERRUPT_SOURCES.iter().find(|(prefix, _)| name.starts_with(prefix)).map(|&(_, waker)| waker)
    };
    Some(addresses(capture).take(entry).filter_map(name).find_map(source).unwrap_or(Waker::Interrupt))
}
