//! The running kernel: its types, symbols, features, perf events, `/proc` and credentials.

pub mod btf;
pub mod calls;
pub mod cgroup;
pub mod child;
pub mod clock;
pub mod cpus;
pub mod held;
pub mod identity;
pub mod meters;
pub mod patience;
pub mod perf;
pub mod proc;
mod shrinkage;
pub mod slurm;
pub mod support;
pub mod symbols;
