//! What this AArch64 CPU can do.

use std::arch::asm;

/// A return address without the code that pointer authentication puts in its top bits.
pub fn without_signature(mut address: u64) -> u64 {
    // SAFETY: `xpaclri` changes only the link register, and does nothing on a CPU that does not sign.
    unsafe { asm!("hint #7", inout("x30") address, options(nomem, nostack, preserves_flags, pure)) };
    address
}

/// The name of its widest vector instructions, and their width in bits.
pub fn vectors() -> (&'static str, u32) {
    let bytes = std::fs::read_to_string("/proc/sys/abi/sve_default_vector_length").unwrap_or_default();
    bytes.trim().parse().map_or(("NEON", 128), |bytes: u32| ("SVE", 8 * bytes))
}

/// Whether it is AMD's Zen 4 or later.
pub fn counts_dispatch_slots() -> bool {
    false
}
