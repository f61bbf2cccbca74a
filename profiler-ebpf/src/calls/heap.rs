//! Allocations. Each is drawn as it is asked for, and only those that were drawn are followed.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::btf_maps::{HashMap, PerCpuArray};
use aya_ebpf::macros::btf_map;
use profiler_common::calls::{role, weigh};
use profiler_common::config::heap::{EVERY, OFF};
use profiler_common::wire::{Counter, Detail, MAX_REGIONS, kind};

use super::{Hit, begin, eighths_full, order, send_change};
use crate::maps::{config, count, random, scatter};
use crate::task::{Task, read_user};
use crate::thread::Thread;

const SITE_BITS: u32 = 10;
const PROT_WRITE: u64 = 2;
const MAP_ANONYMOUS: u64 = 0x20;
const MAP_STACK: u64 = 0x2_0000;

/// The drawn allocations that are still there, by process and address. The loader sets the size.
#[btf_map]
static LIVE: HashMap<[u64; 2], u8, 1, { BPF_F_NO_PREALLOC as usize }> = HashMap::new();

/// How much has been allocated from each place, by a hash of its address.
#[btf_map]
static SITES: PerCpuArray<u64, { 1 << SITE_BITS }> = PerCpuArray::new();

/// At the start of a function that allocates. True if it is drawn.
#[inline(always)]
pub fn allocate(hit: Hit, thread: &mut Thread) -> bool {
    let (role, [first, second, third, fourth]) =
        (hit.cookie & role::MASK, [0, 1, 2, 3].map(|index| hit.parameter(index)));
    let bytes = match role {
        role::MALLOC => first,
        role::CALLOC => first.wrapping_mul(second),
        role::POSIX_MEMALIGN | role::REMAP => third,
        _ => second,
    };
    match role {
        role::REALLOC => free(hit.task, thread, first),
        role::REMAP => unmap(thread, first, second),
        _ => {}
    }
    let is_mapping = role == role::MAP || role == role::REMAP;
    begin(hit, thread, Detail { address: first, bytes, weight: 0, tag: if is_mapping { role } else { 0 } });
    let site = scatter(thread.calls.detours[MAX_REGIONS].return_address, SITE_BITS);
    thread.calls.pending.weight = match config!(heap) {
        OFF => 0,
        // Files, reserved addresses and threads' stacks are no part of the heap.
        _ if role == role::MAP
            && (third & PROT_WRITE == 0 || fourth & (MAP_ANONYMOUS | MAP_STACK) != MAP_ANONYMOUS) =>
        {
            0
        }
        mode if mode == EVERY || is_mapping => bytes,
        // SAFETY: a map value. A race only blurs the interval.
        _ => SITES.get_ptr_mut(site).map(|site| unsafe { &mut *site }).map_or(0, |site_bytes| {
            let before = core::mem::replace(site_bytes, site_bytes.wrapping_add(bytes));
            weigh(bytes, before, eighths_full() >= 4, random())
        }),
    };
    thread.calls.pending.weight != 0
}

/// At its return.
#[inline(always)]
pub fn allocated(hit: Hit, thread: &Thread) {
    let pending = thread.calls.pending;
    let address = match hit.result() {
        status if thread.calls.cookie & role::MASK != role::POSIX_MEMALIGN => status,
        status if status as u32 == 0 => read_user(pending.address),
        _ => 0,
    };
    if address as i64 <= 0 {
        return;
    }
    order::renew(hit.task, thread, address, pending.bytes);
    if pending.weight == 0 {
        return;
    }
    if config!(heap) != EVERY
        && pending.tag == 0
        && LIVE.insert(&[hit.task.host_pid().into(), address], &0, 0).is_err()
    {
        return count(Counter::LostAllocations);
    }
    send_change(kind::ALLOCATED, thread, Detail { address, ..pending }, Counter::LostAllocations);
}

#[inline(always)]
pub fn free(task: Task, thread: &Thread, address: u64) {
    let key = [task.host_pid().into(), address];
    // A look-up takes no lock, and nearly all fail.
    let is_followed =
        || config!(heap) == EVERY || (LIVE.get_ptr(&key).is_some() && LIVE.remove(&key).is_ok());
    if address != 0 && config!(heap) != OFF && is_followed() {
        send_change(kind::FREED, thread, Detail { address, ..Detail::default() }, Counter::LostAllocations);
    }
}

#[inline(always)]
pub fn unmap(thread: &Thread, address: u64, bytes: u64) {
    if config!(heap) != OFF {
        send_change(
            kind::UNMAPPED,
            thread,
            Detail { address, bytes, ..Detail::default() },
            Counter::LostAllocations,
        );
    }
}
