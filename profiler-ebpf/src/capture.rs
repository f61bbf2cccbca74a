//! The one way in which a stack is taken: registers, kernel frames and the used part of the user stack.
//!
//! The bytes go straight into the ring. With no scratch buffer, probes that interrupt each other
//! cannot mix their stacks.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::LruHashMap;
use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_user};
use aya_ebpf::helpers::{bpf_get_stack, bpf_ringbuf_discard, bpf_ringbuf_reserve, bpf_ringbuf_submit};
use aya_ebpf::macros::btf_map;
use profiler_common::arch::{RED_ZONE_BYTES, is_exec};
use profiler_common::wire::{
    Capture, Detours, Header, MAX_KERNEL_FRAMES, MAX_STACK_BYTES, Occasion, PAGE_BYTES, Page, ThreadKey,
    Windows, kind, user_part,
};

use crate::maps::{Ring, config, map_pointer, opaque, wake_flags};
use crate::task::Task;
use crate::thread::Thread;
use crate::{calls, locks};

/// What is copied of a stack whose top is out of reach.
const CAPPED_BYTES: u64 = 60 << 10;
/// Up to here, the sizes of reservations are closer together.
const COMMON_BYTES: u64 = 64 << 10;
pub const KERNEL_BYTES: u32 = (MAX_KERNEL_FRAMES * size_of::<u64>()) as u32;

/// Written by user space.
#[btf_map]
static WINDOWS: LruHashMap<ThreadKey, Windows, 1024> = LruHashMap::new();

/// The part of a task's user stack that is worth copying.
#[derive(Clone, Copy)]
pub struct Extent {
    user_part: u32,
    base: u64,
    pub bytes: u64,
    start_stack: u64,
}

impl Extent {
    /// No user stack, for one of the reasons in [`user_part`].
    #[inline(always)]
    pub fn none(user_part: u32) -> Self {
        Self { user_part, base: 0, bytes: 0, start_stack: 0 }
    }

    #[inline(always)]
    pub fn of(task: Task) -> Self {
        if task.is_kernel_thread() {
            return Self::none(user_part::KERNEL_THREAD);
        }
        if task.is_exiting() {
            return Self::none(user_part::EXIT);
        }
        if config!(copies_stacks) == 0 {
            return Self::none(user_part::CAPPED);
        }
        let registers = task.registers();
        if is_exec(registers.call()) {
            return Self::none(user_part::EXEC);
        }
        let base = registers.sp().wrapping_sub(RED_ZONE_BYTES);
        let start_stack = task.start_stack();
        // Whichever of the two tops lies below the stack pointer wraps, and loses.
        let bytes = start_stack.wrapping_sub(base).min(task.thread_pointer().wrapping_sub(base));
        if bytes > MAX_STACK_BYTES - PAGE_BYTES {
            return Self { user_part: user_part::CAPPED, base, bytes: CAPPED_BYTES, start_stack };
        }
        Self { user_part: user_part::WHOLE, base, bytes, start_stack }
    }

    /// What taking it counts for against a budget.
    #[inline(always)]
    pub fn cost(&self) -> u64 {
        1 + self.bytes / (16 << 10)
    }
}

/// A stack to be taken, and what to say about it.
pub struct Request<'a> {
    pub header: Header,
    pub thread: ThreadKey,
    pub occasion: &'a Occasion,
    pub extent: Extent,
    /// The task whose system call names the futex or the file.
    pub subject: Task,
}

impl Request<'_> {
    /// Fills in all but the frames and the bytes.
    #[inline(always)]
    pub fn describe(&self, task: Task, capture: &mut Capture) {
        (capture.header, capture.thread, capture.occasion) = (self.header, self.thread, *self.occasion);
        (capture.user_part, capture.start_stack) = (self.extent.user_part, self.extent.start_stack);
        (capture.stack_base, capture.stack_bytes) = (self.extent.base, self.extent.bytes);
        capture.kernel_frames = 0;
        if calls::are_watched() {
            let detours = Thread::of(task).map_or(ptr::null(), |thread| &raw const thread.calls.detours);
            // SAFETY: the destination has this size. A read from address 0 fails, which zeroes it.
            unsafe {
                bpf_probe_read_kernel(
                    capture.detours.as_mut_ptr().cast(),
                    size_of::<Detours>() as u32,
                    detours.cast(),
                )
            };
        } else {
            capture.detours = Detours::default();
        }
        task.registers().copy_to(&mut capture.registers);
        locks::describe(
            self.subject,
            self.header.kind == kind::WAIT && reread(&capture.occasion.released) == 0,
            &mut capture.object,
        );
    }

    /// Sends the far pages of the current task's stack. True if user space should look at once for more.
    #[inline(always)]
    fn send_windows(&self, ring: &Ring) -> bool {
        // SAFETY: the pointer is to a map value. If user space replaces that meanwhile, we only copy other pages.
        let Some(windows) = WINDOWS.get_ptr(self.thread).map(|windows| unsafe { &*windows }) else {
            return self.extent.user_part == user_part::CAPPED;
        };
        for &address in windows.pages.iter().take_while(|&&address| address != 0) {
            // SAFETY: the reservation holds a `Page`, and is submitted or discarded once.
            unsafe {
                let record = bpf_ringbuf_reserve(map_pointer(ring), size_of::<Page>() as u64, 0);
                let Some(page) = record.cast::<Page>().as_mut() else { break };
                (page.header, page.thread, page.address) =
                    (Header { kind: kind::PAGE, ..self.header }, self.thread, address);
                match bpf_probe_read_user(page.bytes.as_mut_ptr().cast(), PAGE_BYTES as u32, address as _) {
                    0 => bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP.into()),
                    _ => bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP.into()),
                }
            }
        }
        self.header.time_ns < windows.learning_until_ns
    }

    /// Sends the current task's stack. False if the ring is full.
    #[inline(always)]
    pub fn send(&self, context: *mut c_void, ring: &Ring) -> bool {
        let is_urgent = self.extent.bytes > 0 && self.send_windows(ring);
        let flags = if is_urgent { BPF_RB_FORCE_WAKEUP.into() } else { wake_flags(ring) };
        // The verifier wants a constant size. It follows each turn of this loop apart, and so sees one. All
        // that comes after is verified once for each size, which is much of our start-up time.
        let needed_bytes = self.extent.base % PAGE_BYTES + self.extent.bytes;
        let mut room_bytes = if needed_bytes == 0 { 0 } else { PAGE_BYTES };
        while room_bytes < MAX_STACK_BYTES && opaque(room_bytes) < needed_bytes {
            room_bytes *= if room_bytes < COMMON_BYTES { 2 } else { 4 };
        }
        // SAFETY: the reservation holds a `Capture` and `room_bytes` more, and is submitted once.
        unsafe {
            let record = bpf_ringbuf_reserve(map_pointer(ring), size_of::<Capture>() as u64 + room_bytes, 0);
            let Some(capture) = record.cast::<Capture>().as_mut() else { return false };
            self.describe(Task::current(), capture);
            if reread(&capture.user_part) < user_part::REPEATED {
                let kernel_bytes =
                    bpf_get_stack(context, capture.kernel.as_mut_ptr().cast(), KERNEL_BYTES, 0);
                capture.kernel_frames = kernel_bytes.max(0) as u32 / 8;
            }
            if room_bytes > 0 {
                copy_stack(capture, record.byte_add(size_of::<Capture>()), room_bytes);
            }
            bpf_ringbuf_submit(record, flags);
        }
        true
    }
}

/// The verifier knows nothing of a record's contents. If only those decide a branch, it follows what comes after
/// once, and not once for each way of getting there.
#[inline(always)]
fn reread<T: Copy>(field: &T) -> T {
    // SAFETY: a valid reference.
    unsafe { ptr::from_ref(field).read_volatile() }
}

/// # Safety
///
/// `to` must have room for `room_bytes`, which is a whole number of pages.
#[inline(always)]
unsafe fn copy_stack(capture: &mut Capture, to: *mut c_void, room_bytes: u64) {
    let bytes = reread(&capture.stack_bytes);
    if bytes > room_bytes {
        return;
    }
    // SAFETY: both reads stay within `room_bytes`, and the helper checks the source.
    unsafe {
        if bpf_probe_read_user(to, bytes as u32, capture.stack_base as _) == 0 {
            return;
        }
        // One absent page fails a whole read. Page by page, only that page is left as zeroes.
        capture.stack_bytes += capture.stack_base % PAGE_BYTES;
        capture.stack_base -= capture.stack_base % PAGE_BYTES;
        let (from, mut offset) = (capture.stack_base, 0);
        if room_bytes < COMMON_BYTES {
            return copy_pages(to, from, room_bytes);
        }
        while offset < room_bytes {
            copy_block(to.byte_add(offset as usize).cast(), from + offset);
            offset += COMMON_BYTES;
        }
    }
}

/// # Safety
///
/// `to` must have room for `bytes`, which is a whole number of pages.
#[inline(always)]
unsafe fn copy_pages(to: *mut c_void, from: u64, bytes: u64) {
    let mut offset = 0;
    while offset < bytes {
        // SAFETY: the page is within `bytes`, and the helper checks the source.
        unsafe { bpf_probe_read_user(to.byte_add(offset as usize), PAGE_BYTES as u32, (from + offset) as _) };
        offset += PAGE_BYTES;
    }
}

#[repr(C)]
struct Block {
    bytes: [u8; COMMON_BYTES as usize],
}

/// It is exported because the verifier checks such a function once, and any other at each call.
///
/// # Safety
///
/// `to` must be null or valid.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn copy_block(to: *mut Block, from: u64) -> i32 {
    if !to.is_null() {
        // SAFETY: the block has this size.
        unsafe { copy_pages(to.cast(), from, COMMON_BYTES) };
    }
    opaque(0) as i32
}
