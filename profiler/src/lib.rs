//! A system-wide Linux profiler. Data flows one way, and a module imports only those before it:
//!
//! ```text
//! model ▶ kernel ▶ binary ▶ collect ▶ stacks ▶ store ▶ analysis ▶ report ▶ export, record ▶ tui ▶ cli
//! ```
//!
//! The library serves the binary and its tests; it is not a stable interface.

#![deny(unsafe_code)]

pub mod analysis;
pub mod binary;
pub mod cli;
pub mod collect;
mod export;
#[expect(unsafe_code, reason = "the one place that talks to the kernel")]
mod kernel;
pub mod model;
mod record;
mod report;
pub mod stacks;
pub mod store;
mod tui;
