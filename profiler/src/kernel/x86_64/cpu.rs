//! What this x86-64 CPU can do.

use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::__cpuid;

/// A return address as it is.
pub fn without_signature(address: u64) -> u64 {
    address
}

/// The name of its widest vector instructions, and their width in bits.
pub fn vectors() -> (&'static str, u32) {
    match () {
        () if has!("avx512f") => ("AVX-512", 512),
        () if has!("avx2") => ("AVX2", 256),
        () if has!("avx") => ("AVX", 256),
        () => ("SSE2", 128),
    }
}

/// Whether it is AMD's Zen 4 or later, which count unused dispatch slots. They came with PerfMonV2.
pub fn counts_dispatch_slots() -> bool {
    const LEAF: u32 = 0x8000_0022;
    __cpuid(0).ebx.to_le_bytes() == *b"Auth" && __cpuid(0x8000_0000).eax >= LEAF && __cpuid(LEAF).eax & 1 != 0
}
