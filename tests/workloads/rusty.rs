//! A Rust program that spends its time in one method, and holds a lock meanwhile.

use std::hint::black_box;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

struct Grid(u64);

static GRID: Mutex<Grid> = Mutex::new(Grid(3));

impl Grid {
    #[inline(never)]
    fn relax(&mut self) {
        for _ in 0..100_000 {
            self.0 = black_box(self.0.wrapping_mul(self.0));
        }
    }
}

#[inline(never)]
fn solve() {
    let mut grid = GRID.lock().unwrap();
    let waiter = thread::spawn(|| {
        let start = Instant::now();
        drop(GRID.lock());
        println!("waited={}", start.elapsed().as_nanos());
    });
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(500) {
        grid.relax();
    }
    drop(grid);
    waiter.join().unwrap();
}

fn main() {
    solve();
}
