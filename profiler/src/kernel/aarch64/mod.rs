//! What is particular to AArch64's kernels and CPUs.

pub mod cpu;

pub static PROBES: &[u8] = aya::include_bytes_aligned!("../../../probes/aarch64.o");
