//! What the probes and user space must agree on: the records that cross the kernel boundary, and
//! the probes' pure logic, which is tested here on the host.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

#[cfg_attr(any(target_arch = "aarch64", bpf_target_arch = "aarch64"), path = "aarch64/registers.rs")]
#[cfg_attr(any(target_arch = "x86_64", bpf_target_arch = "x86_64"), path = "x86_64/registers.rs")]
pub mod arch;
pub mod block;
pub mod calls;
pub mod config;
pub mod faults;
pub mod futex;
pub mod grid;
pub mod ledger;
pub mod queue;
pub mod sampler;
pub mod state;
pub mod wire;
