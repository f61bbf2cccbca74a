//! The running kernel: its types, symbols, features, perf events, `/proc` and credentials.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
pub mod arch;
pub mod bpf;
pub mod btf;
pub mod calls;
pub mod cgroup;
pub mod child;
pub mod clock;
pub mod counter;
pub mod cpus;
pub mod hazards;
pub mod held;
pub mod identity;
pub mod meters;
pub mod patience;
pub mod perf;
pub mod placement;
pub mod pmu;
pub mod proc;
mod shrinkage;
pub mod slurm;
pub mod support;
pub mod symbols;
pub mod uprobes;
