//! What the probes keep about block I/O.

use bytemuck::{Pod, Zeroable};

use crate::wire::{Header, Who};

/// Values of [`Account::operation`].
pub mod operation {
    pub const READ: u16 = 0;
    pub const WRITE: u16 = 1;
    pub const FLUSH: u16 = 2;
    pub const DISCARD: u16 = 3;
}

/// Bucket `i` of a histogram counts the values over `2^(i-1)` units and up to `2^i`. The last is open-ended.
pub const BUCKETS: usize = 24;
/// A unit of latency is 1,024 ns, and one of size is 512 bytes.
pub const LATENCY_SHIFT: u32 = 10;
pub const SIZE_SHIFT: u32 = 9;

/// Free of branches, each of which the verifier would follow apart.
#[inline(always)]
pub fn bucket(value: u64, unit_shift: u32) -> usize {
    let mut rest = (value.saturating_sub(1) >> unit_shift).min(1 << (BUCKETS - 2));
    let mut bits = 0;
    for step in [16, 8, 4, 2, 1] {
        let shift = ((rest >> step).wrapping_neg() >> 63) * step;
        (rest, bits) = (rest >> shift, bits + shift);
    }
    (bits + rest) as usize
}

/// From a bio's `bi_opf` and size. `None` for a driver's own commands and for the management of zones.
#[inline(always)]
pub fn classify(flags: u32, bytes: u32) -> Option<u16> {
    const WRITE_ZEROES: u32 = 9;
    match flags & 0xff {
        0 => Some(operation::READ),
        // A file system asks for a flush with an empty write.
        1 | 2 if bytes == 0 => Some(operation::FLUSH),
        1 | WRITE_ZEROES => Some(operation::WRITE),
        3 | 5 => Some(operation::DISCARD),
        _ => None,
    }
}

/// Whose I/O, of what kind, on which device.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Account {
    pub who: Who,
    /// The kernel's `dev_t`.
    pub device: u32,
    pub operation: u16,
    /// Nonzero if a kernel thread wrote back pages that `who` had dirtied.
    pub writeback: u16,
}

/// An account's completed requests so far.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Totals {
    pub bytes: u64,
    pub queued_ns: u64,
    pub device_ns: u64,
    /// Every request is in `sizes`. One whose submission was not seen is not in `latencies`.
    pub sizes: [u64; BUCKETS],
    pub latencies: [u64; BUCKETS],
}

/// One of the slowest requests of its time, which has just completed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Slow {
    pub header: Header,
    pub account: Account,
    pub queued_at_ns: u64,
    pub issued_at_ns: u64,
    pub bytes: u64,
    /// That of a stack which its submitter sent.
    pub fingerprint: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_the_number_of_bits() {
        let mut random = fastrand::Rng::with_seed(1);
        for value in (0..10_000).map(|_| random.u64(..) >> random.u32(..64)) {
            assert_eq!(
                bucket(value, 9),
                ((64 - (value.saturating_sub(1) >> 9).leading_zeros()) as usize).min(BUCKETS - 1),
                "{value}"
            );
        }
    }
}
