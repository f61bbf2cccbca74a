//! The probes. They count every switch of the target's threads, and take a stack now and then.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has atomic addition only as an intrinsic")]

mod block;
mod calls;
mod capture;
mod census;
mod contention;
mod counters;
mod faults;
mod files;
mod idle;
mod lifecycle;
mod locks;
mod maps;
mod pieces;
mod sample;
mod sched;
mod scope;
mod sightings;
mod task;
mod thread;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // Never reached: the verifier would refuse a program that could get here.
    loop {}
}
