//! What the probes and user space must agree on: the records that cross the kernel boundary, and
//! the probes' pure logic, which is tested here on the host.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

pub mod block;
pub mod config;
pub mod futex;
pub mod grid;
pub mod ledger;
pub mod queue;
pub mod sampler;
pub mod state;
pub mod wire;
pub mod x86_64;

pub use x86_64 as arch;
