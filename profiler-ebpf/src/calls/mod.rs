//! The uprobe: one program for every function that is watched. Its cookie says which kind that is.

mod heap;
mod order;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_RING_SIZE};
use aya_ebpf::helpers::bpf_ringbuf_query;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use profiler_common::arch::{CALL_BYTES, LINK, PARAMETERS, RESULT};
use profiler_common::calls::role;
use profiler_common::config::heap::OFF;
use profiler_common::wire::{
    Call, Change, Counter, Detail, Detour, Detours, MAX_HELD, MAX_REGIONS, Occasion, kind,
};

use crate::capture::{Extent, Request};
use crate::maps::{
    CALL_RING, Channel, config, count, frozen_ns, header, map_pointer, now_ns, opaque, wake_flags,
};
use crate::task::{Task, read_user};
use crate::thread::Thread;

/// A thread's calls in progress.
#[repr(C)]
pub struct Calls {
    pub detours: Detours,
    region_starts_ns: [u64; MAX_REGIONS],
    /// A bit for each region that it is in.
    pub regions: u64,
    /// The library's function that it is in: its cookie, and what it is to make or to take.
    cookie: u64,
    pending: Detail,
    held: [u64; MAX_HELD],
}

#[inline(always)]
pub fn are_watched() -> bool {
    config!(heap) != OFF || config!(lock_order) != 0 || config!(regions) != 0
}

/// How many eighths of the ring are in use.
#[inline(always)]
fn eighths_full() -> u64 {
    // SAFETY: the pointer is to a ring.
    let query = |what: u32| unsafe { bpf_ringbuf_query(map_pointer(&CALL_RING), what.into()) };
    8 * query(BPF_RB_AVAIL_DATA) / query(BPF_RB_RING_SIZE).max(1)
}

#[inline(always)]
fn send<T: 'static>(record: &T, loss: Counter) -> bool {
    let is_sent = CALL_RING.output_untyped::<T>(record, wake_flags(&CALL_RING)).is_ok();
    if !is_sent {
        count(loss);
    }
    is_sent
}

#[inline(always)]
fn send_change(kind: u32, thread: &Thread, memory: Detail, loss: Counter) {
    send(&Change { header: header(kind, now_ns()), thread: thread.report.key, memory }, loss);
}

/// The registers at a probe.
#[derive(Clone, Copy)]
struct Hit {
    task: Task,
    cookie: u64,
}

impl Hit {
    #[inline(always)]
    fn parameter(self, index: usize) -> u64 {
        self.task.registers().word(PARAMETERS[index])
    }

    #[inline(always)]
    fn result(self) -> u64 {
        self.task.registers().word(RESULT)
    }

    /// The same at a function's start and at its end, and never 0.
    #[inline(always)]
    fn depth(self) -> u64 {
        match self.task.registers().sp() {
            _ if self.cookie & role::MARKER != 0 => 1,
            sp if self.cookie & role::RETURNED != 0 => sp - CALL_BYTES as u64,
            sp => sp,
        }
    }

    /// Whether it is inside the call that a detour is for.
    #[inline(always)]
    fn is_within(self, detour: &Detour) -> bool {
        self.depth() < detour.stack_pointer
    }

    #[inline(always)]
    fn detour(self) -> Detour {
        let registers = self.task.registers();
        Detour {
            stack_pointer: self.depth(),
            return_address: LINK.map_or_else(|| read_user(registers.sp()), |link| registers.word(link)),
        }
    }
}

#[uprobe]
fn watched_call(context: ProbeContext) {
    // SAFETY: the context is that of a probe.
    let hit = Hit { task: Task::current(), cookie: unsafe { bpf_get_attach_cookie(context.as_ptr()) } };
    let Some(thread) = Thread::of(hit.task).filter(|_| frozen_ns() == 0) else { return };
    let order = match hit.cookie & role::MASK {
        role::REGION | role::REGION_END => return region(hit, thread),
        // What the allocator does for itself is its own business.
        _ if hit.is_within(&thread.calls.detours[MAX_REGIONS]) => return,
        role::RETURN => return finish(hit, thread),
        role::UNLOCK => return order::release(hit, thread),
        role::RENEW => return order::renew(hit.task, thread, hit.parameter(0), 1),
        role::FREE => return heap::free(hit.task, thread, hit.parameter(0)),
        role::UNMAP => return heap::unmap(thread, hit.parameter(0), hit.parameter(1)),
        role::TRY_LOCK => {
            return begin(hit, thread, Detail { address: order::lock_of(hit), ..Detail::default() });
        }
        role::LOCK => order::new_order(hit, thread),
        _ if heap::allocate(hit, thread) => 0,
        _ => return,
    };
    let is_lock = hit.cookie & role::MASK == role::LOCK;
    // The last of the ring is kept for the records that stacks belong to.
    if opaque((!is_lock || order != 0).into()) != 0 && eighths_full() < 7 {
        let (header, occasion) = (header(kind::CALLER, now_ns()), &Occasion::default());
        let request = Request {
            header,
            thread: thread.report.key,
            occasion,
            extent: Extent::of(hit.task),
            subject: hit.task,
        };
        request.send(context.as_ptr(), Channel::Calls);
    }
    if is_lock {
        order::take(hit, thread, order);
    }
}

/// Notes a function of the library's until it returns.
#[inline(always)]
fn begin(hit: Hit, thread: &mut Thread, pending: Detail) {
    let (calls, detour) = (&mut thread.calls, hit.detour());
    // One that another has jumped to returns where that does, and its frame has the kernel's address already.
    if calls.detours[MAX_REGIONS].stack_pointer != detour.stack_pointer {
        calls.detours[MAX_REGIONS] = detour;
    }
    (calls.cookie, calls.pending) = (hit.cookie, pending);
}

#[inline(always)]
fn finish(hit: Hit, thread: &mut Thread) {
    if core::mem::take(&mut thread.calls.detours[MAX_REGIONS].stack_pointer) == 0 {
        return;
    }
    match thread.calls.cookie & role::MASK {
        role::TRY_LOCK if hit.result() as u32 == 0 => order::hold(thread, thread.calls.pending.address),
        role::TRY_LOCK => {}
        _ => heap::allocated(hit, thread),
    }
}

/// A call that a region makes to itself is part of the outer one.
#[inline(always)]
fn region(hit: Hit, thread: &mut Thread) {
    let (index, calls) = ((hit.cookie >> role::REGION_SHIFT) as usize % MAX_REGIONS, &mut thread.calls);
    if hit.is_within(&calls.detours[index]) {
        return;
    }
    if hit.cookie & role::MASK == role::REGION {
        (calls.detours[index], calls.region_starts_ns[index]) = (hit.detour(), now_ns());
        calls.regions |= 1 << index;
    } else if core::mem::take(&mut calls.detours[index].stack_pointer) != 0 {
        calls.regions &= !(1 << index);
        let (header, start_ns) = (header(kind::CALL, now_ns()), calls.region_starts_ns[index]);
        send(&Call { header, thread: thread.report.key, start_ns, region: index as u64 }, Counter::LostCalls);
    }
}
