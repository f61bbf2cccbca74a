//! The chains of `chain.c`, without its signal.

use std::hint::black_box;
use std::time::Instant;

#[inline(never)]
fn leaf(steps: u32) {
    (0..steps).for_each(|step| _ = black_box(step));
}

#[inline(never)]
fn middle() {
    leaf(black_box(20_000));
    black_box(());
}

#[inline(never)]
fn outer() {
    let start = Instant::now();
    while start.elapsed().as_millis() < 150 {
        middle();
        leaf(black_box(20_000));
    }
}

fn main() {
    let thread = std::thread::spawn(outer);
    outer();
    thread.join().expect("it does not panic");
}
