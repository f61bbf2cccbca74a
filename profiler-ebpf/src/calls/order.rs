//! The order in which locks are taken. Each combination is sent once, for as long as its locks last.

use aya_ebpf::btf_maps::{Array, LruHashMap};
use aya_ebpf::macros::btf_map;
use profiler_common::calls::role;
use profiler_common::wire::{Counter, Detail, Order, kind};

use super::{Hit, send, send_change};
use crate::maps::{config, count, header, now_ns, opaque, scatter};
use crate::task::Task;
use crate::thread::Thread;

const LINE_BITS: u32 = 16;
const LINE_BYTES: u64 = 256;
/// Memory of more lines than this renews every lock of its process.
const MAX_LINES: u64 = 16;

/// Hashes of the combinations that were sent. The loader sets the size.
#[btf_map]
static ORDERS: LruHashMap<u64, u8, 1> = LruHashMap::new();

/// By a hash of a process and a line of its memory: how often that was renewed, or 0 if it never had such a lock.
/// The line at address 0 stands for them all.
#[btf_map]
static GENERATIONS: Array<u32, { 1 << LINE_BITS }> = Array::new();

#[inline(always)]
fn generation(task: Task, address: u64) -> Option<&'static mut u32> {
    let line = scatter((address / LINE_BYTES) ^ u64::from(task.host_pid()) << 42, LINE_BITS);
    // SAFETY: a map value. A race still leaves it changed.
    GENERATIONS.get_ptr_mut(line).map(|generation| unsafe { &mut *generation })
}

#[inline(always)]
pub fn lock_of(hit: Hit) -> u64 {
    hit.parameter(0) | u64::from(hit.cookie & role::SHARED != 0)
}

/// A hash of the lock that is asked for and those that are held, if that is news. Otherwise 0.
#[inline(always)]
pub fn new_order(hit: Hit, thread: &Thread) -> u64 {
    let (wanted, held) = (lock_of(hit), &thread.calls.held);
    if held.iter().fold(0, |any, lock| any | lock) == 0 {
        return 0;
    }
    let mix = |hash: u64, &lock: &u64| {
        let generation = generation(hit.task, lock).map_or(0, |generation| {
            *generation |= 1;
            *generation
        });
        (hash.rotate_left(23) ^ lock ^ u64::from(generation) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    let hash = held.iter().chain(&[wanted, 0]).fold(hit.task.memory(), mix) | 1;
    if ORDERS.get_ptr(&hash).is_some() { 0 } else { hash }
}

/// At the start of a call that waits for a lock. It counts as held at once: the thread does nothing else meanwhile.
#[inline(always)]
pub fn take(hit: Hit, thread: &mut Thread, new_order: u64) {
    let wanted = lock_of(hit);
    if new_order != 0 {
        let order = Order {
            header: header(kind::ORDER, now_ns()),
            thread: thread.report.key,
            wanted,
            held: thread.calls.held,
        };
        if send(&order, Counter::LostOrders) {
            _ = ORDERS.insert(&new_order, &0, 0);
        }
    }
    hold(thread, wanted);
}

#[inline(always)]
pub fn hold(thread: &mut Thread, lock: u64) {
    match thread.calls.held.iter_mut().find(|place| **place == 0) {
        Some(place) => *place = lock,
        None => count(Counter::LostOrders),
    }
}

#[inline(always)]
pub fn release(hit: Hit, thread: &mut Thread) {
    let lock = hit.parameter(0);
    thread.calls.held.iter_mut().rfind(|place| **place & !1 == lock).into_iter().for_each(|place| *place = 0);
}

/// Memory has been allocated, or a lock made or destroyed there.
#[inline(always)]
pub fn renew(task: Task, thread: &Thread, address: u64, bytes: u64) {
    if config!(lock_order) == 0 {
        return;
    }
    let lines = (address % LINE_BYTES + bytes).div_ceil(LINE_BYTES);
    let (start, lines) = if lines > MAX_LINES { (0, 1) } else { (address, lines) };
    let mut had_locks = 0;
    for line in (0..MAX_LINES).take_while(|&line| line < opaque(lines)) {
        if let Some(generation) = generation(task, start + line * LINE_BYTES) {
            had_locks |= *generation;
            *generation = generation.wrapping_add((*generation & 1) << 1);
        }
    }
    if had_locks != 0 {
        send_change(
            kind::RENEWED,
            thread,
            Detail { address, bytes, ..Detail::default() },
            Counter::LostOrders,
        );
    }
}
