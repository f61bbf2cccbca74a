//! What a uprobe is told about the place that it is at, and which allocations get a stack.

/// The low byte of a uprobe's cookie. Those that end something come first, as their probes must.
pub mod role {
    /// The return of a function of the library's.
    pub const RETURN: u64 = 0;
    pub const REGION_END: u64 = 1;
    pub const FREE: u64 = 2;
    pub const UNMAP: u64 = 3;
    pub const UNLOCK: u64 = 4;
    /// A lock is made or destroyed.
    pub const RENEW: u64 = 5;
    pub const REALLOC: u64 = 6;
    pub const REMAP: u64 = 7;
    /// The size is the first argument.
    pub const MALLOC: u64 = 8;
    pub const CALLOC: u64 = 9;
    /// The size is the second.
    pub const MEMALIGN: u64 = 10;
    pub const POSIX_MEMALIGN: u64 = 11;
    pub const MAP: u64 = 12;
    pub const LOCK: u64 = 13;
    /// It can fail, and never waits for good.
    pub const TRY_LOCK: u64 = 14;
    pub const REGION: u64 = 15;

    pub const MASK: u64 = 0xff;
    /// The lock is taken for reading.
    pub const SHARED: u64 = 1 << 8;
    /// The function has returned already, rather than being about to.
    pub const RETURNED: u64 = 1 << 9;
    /// It is a marker in the middle of a function.
    pub const MARKER: u64 = 1 << 10;
    /// Above these bits is the region's number.
    pub const REGION_SHIFT: u32 = 16;
}

/// On average, a place that allocates much gets a stack for each this many bytes.
pub const INTERVAL_BYTES: u64 = 32 << 10;
/// Until then, the interval is one part in this many of what it has allocated.
const PARTS: u64 = 16;

/// The bytes that an allocation stands for, or 0 if it is passed over. `site_bytes` is what its place has allocated
/// before. When the ring is `crowded`, fewer are taken.
#[inline(always)]
pub fn weigh(bytes: u64, site_bytes: u64, crowded: bool, random: u32) -> u64 {
    let interval = (site_bytes / PARTS).min(INTERVAL_BYTES) << (5 * u32::from(crowded));
    if (interval * u64::from(random)) >> 32 < bytes { bytes.max(interval) } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_sum_to_the_bytes_for_any_size_and_the_first_is_always_taken() {
        let mut random = fastrand::Rng::with_seed(1);
        for (largest, crowded) in [(100, false), (5_000, false), (5_000, true), (200_000, false)] {
            let (mut truth, mut estimate) = (0, 0);
            while truth < 2000 * (INTERVAL_BYTES << (5 * u32::from(crowded))) {
                let bytes = random.u64(1..largest);
                estimate += weigh(bytes, truth, crowded, random.u32(..));
                assert!(truth > 0 || estimate == bytes);
                truth += bytes;
            }
            assert!(estimate.abs_diff(truth) < truth / 14, "{estimate} for {truth}");
        }
    }
}
