//! What the probes share with user space, and with each other on one CPU.

use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_xadd};
use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE};
use aya_ebpf::btf_maps::{PerCpuArray, RingBuf};
use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns, bpf_ringbuf_query};
use aya_ebpf::macros::btf_map;
use profiler_common::config::{Config, Control};
use profiler_common::faults::Faults;
use profiler_common::ledger::SLICE_NS;
use profiler_common::wire::{COUNTERS, Counter, Header};

#[unsafe(no_mangle)]
pub static CONFIG: MaybeUninit<Config> = MaybeUninit::zeroed();

/// Reads a field of the [`Config`] that the loader filled in.
macro_rules! config {
    ($($path:tt)+) => {
        // SAFETY: the static is initialised. The read is volatile because the compiler sees only zeroes.
        unsafe { (&raw const (*$crate::maps::CONFIG.as_ptr()).$($path)+).read_volatile() }
    };
}
pub(crate) use config;

#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.control")]
static mut CONTROL: Control = Control { frozen_ns: 1, origin_ns: 0 };

#[inline(always)]
pub fn frozen_ns() -> u64 {
    // SAFETY: an aligned word that only user space writes.
    unsafe { (&raw const CONTROL.frozen_ns).read_volatile() }
}

#[inline(always)]
pub fn origin_ns() -> u64 {
    // SAFETY: an aligned word that only user space writes.
    unsafe { (&raw const CONTROL.origin_ns).read_volatile() }
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn header(kind: u32, time_ns: u64) -> Header {
    // SAFETY: the helper has no preconditions.
    Header { kind, cpu: unsafe { bpf_get_smp_processor_id() }, time_ns }
}

/// The loader sets each ring's real size.
pub type Ring = RingBuf<(), 4096>;

#[btf_map]
pub static STACK_RING: Ring = Ring::new();

/// Apart from the stacks, so that they cannot crowd out a thread's start or end.
#[btf_map]
pub static THREAD_RING: Ring = Ring::new();

/// For `contention_end` alone. That hook can fire with any other ring's lock held, and would deadlock on it.
#[btf_map]
pub static LOCK_RING: Ring = Ring::new();

/// For overflows alone. They can be non-maskable interrupts, which must not meet another probe on a ring's lock.
#[btf_map]
pub static OVERFLOW_RING: Ring = Ring::new();

/// The stacks of watched calls and the records that they belong to, so that they stay in order.
#[btf_map]
pub static CALL_RING: Ring = Ring::new();

/// A ring that takes stacks, as a number: an exported function cannot be handed a map.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Channel {
    Stacks,
    Locks,
    Overflows,
    Calls,
}

impl Channel {
    #[inline(always)]
    pub fn ring(self) -> &'static Ring {
        // A `match` would become a table of pointers, which the loader cannot relocate.
        let is = |other: Self| opaque(self as u64) == other as u64;
        if is(Self::Stacks) {
            &STACK_RING
        } else if is(Self::Locks) {
            &LOCK_RING
        } else if is(Self::Overflows) {
            &OVERFLOW_RING
        } else {
            &CALL_RING
        }
    }
}

#[inline(always)]
pub fn map_pointer<T>(map: &T) -> *mut c_void {
    ptr::from_ref(map).cast_mut().cast()
}

/// Flags that wake the collector only for a ring that is filling up. It looks by itself now and then.
#[inline(always)]
pub fn wake_flags(ring: &Ring) -> u64 {
    // SAFETY: the pointer is to a ring.
    let query = |what: u32| unsafe { bpf_ringbuf_query(map_pointer(ring), what.into()) };
    (if query(BPF_RB_AVAIL_DATA) > query(BPF_RB_RING_SIZE) / 8 {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    })
    .into()
}

/// For words that probes on other CPUs, or probes that interrupt this one, add to as well.
#[inline(always)]
pub fn add(word: &mut u64, amount: u64) {
    // SAFETY: a valid reference.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(word, amount) };
}

#[btf_map]
static COUNTS: PerCpuArray<u64, COUNTERS> = PerCpuArray::new();

#[inline(always)]
pub fn count(counter: Counter) {
    if let Some(count) = COUNTS.get_ptr_mut(counter as u32) {
        // SAFETY: the pointer is to a map value.
        add(unsafe { &mut *count }, 1);
    }
}

#[repr(C)]
pub struct Cpu {
    /// Nonzero if the task that is being switched in owes a stack.
    pub stack_due: u64,
    slice_start_ns: u64,
    spent: u64,
    /// The latency that a block request must pass to be kept singly.
    pub slow_bar_ns: u64,
    pub slow_since_ns: u64,
    /// How many ends of idling it has reported lately.
    pub idle_ends: u64,
    pub idle_ends_since_ns: u64,
    pub faults: Faults,
}

#[btf_map]
static CPUS: PerCpuArray<Cpu, 1> = PerCpuArray::new();

impl Cpu {
    #[inline(always)]
    pub fn current() -> Option<&'static mut Self> {
        // SAFETY: probes do not migrate, and a race between nested ones only blurs the budget.
        CPUS.get_ptr_mut(0).map(|cpu| unsafe { &mut *cpu })
    }

    #[inline(always)]
    pub fn is_crowded(&self, now_ns: u64) -> bool {
        self.spent > config!(slice_stacks).into() && now_ns.wrapping_sub(self.slice_start_ns) < SLICE_NS
    }

    #[inline(always)]
    pub fn spend(&mut self, cost: u64, now_ns: u64) {
        if now_ns.wrapping_sub(self.slice_start_ns) >= SLICE_NS {
            (self.slice_start_ns, self.spent) = (now_ns, 0);
        }
        self.spent += cost;
    }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { aya_ebpf::helpers::bpf_get_prandom_u32() }
}

/// Keeps the optimiser from rewriting a comparison into a form that the verifier cannot follow.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    // SAFETY: a read of a local.
    unsafe { (&raw const value).read_volatile() }
}

/// A hash of this many bits.
#[inline(always)]
pub fn scatter(key: u64, bits: u32) -> u32 {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as u32
}
