//! The one way in which a stack is taken: registers, kernel frames and the used part of the user stack.
//!
//! The bytes go straight into the ring. With no scratch buffer, probes that interrupt each other
//! cannot mix their stacks.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::btf_maps::LruHashMap;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::helpers::{bpf_get_stack, bpf_ringbuf_reserve, bpf_ringbuf_submit};
use aya_ebpf::macros::btf_map;
use profiler_common::arch::{RED_ZONE_BYTES, is_exec};
use profiler_common::wire::{
    Capture, Detours, Header, MAX_KERNEL_FRAMES, MAX_STACK_BYTES, Occasion, PAGE_BYTES, Piece, ThreadKey,
    Windows, kind, user_part,
};

use crate::maps::{Channel, config, map_pointer, wake_flags};
use crate::task::Task;
use crate::thread::Thread;
use crate::{calls, locks, pieces};

/// What is copied of a stack whose top is out of reach.
const CAPPED_BYTES: u64 = 60 << 10;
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
    fn send_windows(&self, channel: Channel, piece: &Piece) -> bool {
        // The key is the piece's: a reference into `self` would put the whole request on the stack.
        // SAFETY: the pointer is to a map value. If user space replaces that meanwhile, we only copy other pages.
        let Some(windows) = WINDOWS.get_ptr(&piece.thread).map(|windows| unsafe { &*windows }) else {
            return self.extent.user_part == user_part::CAPPED;
        };
        for &address in windows.pages.iter().take_while(|&&address| address != 0) {
            // SAFETY: a reference.
            unsafe { pieces::send_page(channel, piece, address) };
        }
        self.header.time_ns < windows.learning_until_ns
    }

    /// Sends the current task's stack. False if the ring is full.
    #[inline(always)]
    pub fn send(&self, context: *mut c_void, channel: Channel) -> bool {
        let (Extent { base: address, bytes, .. }, mut is_urgent) = (self.extent, false);
        if bytes > 0 {
            let header = Header { kind: kind::STACK, ..self.header };
            let mut piece = Piece { header, thread: self.thread, address, bytes };
            if !pieces::send(channel, &piece) {
                return false;
            }
            piece.header.kind = kind::PAGE;
            is_urgent = self.send_windows(channel, &piece);
        }
        let flags = if is_urgent { BPF_RB_FORCE_WAKEUP.into() } else { wake_flags(channel.ring()) };
        // SAFETY: the reservation holds a `Capture`, and is submitted once.
        unsafe {
            let record = bpf_ringbuf_reserve(map_pointer(channel.ring()), size_of::<Capture>() as u64, 0);
            let Some(capture) = record.cast::<Capture>().as_mut() else { return false };
            self.describe(Task::current(), capture);
            if reread(&capture.user_part) < user_part::REPEATED {
                let kernel_bytes =
                    bpf_get_stack(context, capture.kernel.as_mut_ptr().cast(), KERNEL_BYTES, 0);
                capture.kernel_frames = kernel_bytes.max(0) as u32 / 8;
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
