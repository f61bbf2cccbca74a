//! The real binary on the real kernel, checked against what each workload measured for itself.
//! Run them with `cargo xtask e2e`, or in guests with `cargo xtask vm`: they need root, and CPUs 0 and 1.

mod cpu;
mod disks;
mod errors;
mod exact;
mod files;
mod guest;
mod heap;
mod host;
mod irreversible;
mod launch;
mod ledger;
mod locks;
mod loops;
mod memory;
mod node;
mod order;
mod parallel;
mod regions;
mod report;
mod shapes;
mod soak;
mod stacks;
mod support;
mod targets;
mod tui;
mod waits;
mod why;
