//! A Rust program that spends its time in one method.

use std::hint::black_box;
use std::time::{Duration, Instant};

struct Grid(u64);

impl Grid {
    #[inline(never)]
    fn relax(&mut self) {
        for _ in 0..100_000 {
            self.0 = black_box(self.0.wrapping_mul(self.0));
        }
    }
}

fn main() {
    let (start, mut grid) = (Instant::now(), Grid(3));
    while start.elapsed() < Duration::from_millis(300) {
        grid.relax();
    }
}
