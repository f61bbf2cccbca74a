//! Leaks a vector.

#[inline(never)]
fn hoard(bytes: usize) {
    std::mem::forget(std::hint::black_box(vec![1u8; bytes]));
}

fn main() {
    hoard(std::hint::black_box(5_000_000));
}
