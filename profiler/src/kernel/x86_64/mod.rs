//! What is particular to x86-64's kernels and CPUs.

pub mod cpu;

pub static PROBES: &[u8] = aya::include_bytes_aligned!("../../../probes/x86_64.o");
