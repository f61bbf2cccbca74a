//! Pieces of a user stack, each a record of its own.
//!
//! The verifier wants every reservation to have a constant size, and checks all that follows one again for each size. That
//! is most of our start-up time, so as little as possible happens between a reservation and its submission.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::helpers::{bpf_ringbuf_discard, bpf_ringbuf_reserve, bpf_ringbuf_submit};
use profiler_common::wire::{MAX_STACK_BYTES, PAGE_BYTES, Piece};

use crate::maps::{Channel, Ring, map_pointer, opaque};

const SENT: i32 = 0;
const UNREADABLE: i32 = 1;
const NO_ROOM: i32 = 2;
const BLOCK_BYTES: u64 = 16 * PAGE_BYTES;

/// Sends what is there of the current task's memory. False if the ring is full.
#[inline(always)]
pub fn send(channel: Channel, piece: &Piece) -> bool {
    let ring = channel.ring();
    let outcome = match piece.bytes {
        0..=0x800 => send_within::<0x800>(ring, piece),
        0x801..=0x2000 => send_within::<0x2000>(ring, piece),
        0x2001..=0x4000 => send_within::<0x4000>(ring, piece),
        0x4001..=0x8000 => send_within::<0x8000>(ring, piece),
        0x8001..=0x1_0000 => send_within::<0x1_0000>(ring, piece),
        0x1_0001..=0x4_0000 => send_within::<0x4_0000>(ring, piece),
        _ => send_within::<MAX_STACK_BYTES>(ring, piece),
    };
    // SAFETY: a reference. One absent page fails a whole read: page by page, only that page is missed.
    outcome == SENT || (outcome == UNREADABLE && unsafe { send_blocks(channel, piece) } != NO_ROOM)
}

#[inline(never)]
fn send_within<const ROOM_BYTES: u64>(ring: &Ring, piece: &Piece) -> i32 {
    write::<ROOM_BYTES>(ring, piece, piece.address, opaque(piece.bytes))
}

#[inline(always)]
fn write<const ROOM_BYTES: u64>(ring: &Ring, piece: &Piece, address: u64, bytes: u64) -> i32 {
    if bytes > ROOM_BYTES {
        return UNREADABLE;
    }
    // SAFETY: the reservation holds a `Piece` and `bytes` more, and is submitted or discarded once.
    unsafe {
        let record = bpf_ringbuf_reserve(map_pointer(ring), size_of::<Piece>() as u64 + ROOM_BYTES, 0);
        let Some(head) = record.cast::<Piece>().as_mut() else { return NO_ROOM };
        *head = Piece { address, bytes, ..*piece };
        if bpf_probe_read_user(record.byte_add(size_of::<Piece>()), bytes as u32, address as _) != 0 {
            bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP.into());
            return UNREADABLE;
        }
        bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP.into());
    }
    SENT
}

// These are exported because the verifier checks such a function once, and any other at each call. `piece` must be
// null or valid.

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn send_blocks(channel: Channel, piece: *const Piece) -> i32 {
    // SAFETY: as promised.
    let Some(&Piece { address, bytes, .. }) = (unsafe { piece.as_ref() }) else { return UNREADABLE };
    let (first, mut outcomes) = (address - address % PAGE_BYTES, SENT);
    for offset in (0..MAX_STACK_BYTES).step_by(BLOCK_BYTES as usize) {
        if first + offset >= address + bytes {
            break;
        }
        // SAFETY: as promised.
        outcomes |= unsafe { send_block(channel, piece, first + offset, address + bytes) };
    }
    outcomes & NO_ROOM
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn send_block(channel: Channel, piece: *const Piece, start: u64, end: u64) -> i32 {
    let pages = (0..BLOCK_BYTES).step_by(PAGE_BYTES as usize).map(|offset| start + offset);
    // SAFETY: as promised.
    pages
        .take_while(|&page| page < end)
        .fold(SENT, |outcomes, page| outcomes | unsafe { send_page(channel, piece, page) })
}

/// # Safety
///
/// `piece` must be null or valid. Only its header and its thread count.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn send_page(channel: Channel, piece: *const Piece, address: u64) -> i32 {
    // SAFETY: as promised.
    unsafe { piece.as_ref() }
        .map_or(UNREADABLE, |piece| write::<PAGE_BYTES>(channel.ring(), piece, address, PAGE_BYTES))
}
