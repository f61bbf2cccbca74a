//! The waiting that builds up on one lock, so that each release can be charged with its share.
//!
//! With `n` threads asleep at time `t`, all the waiting so far is `n·t`, plus the ends of the finished
//! waits, less the starts of all. Both `n` and that sum live in one word, so that a single atomic addition
//! keeps them in step on every CPU. The sum wraps, which differences do not notice.

/// The low bits count the sleepers.
const COUNT_BITS: u32 = 20;
/// In units of 64 ns, the other bits hold six days of waiting between two releases.
const UNIT_SHIFT: u32 = 6;

#[inline(always)]
fn scaled(time_ns: u64) -> u64 {
    time_ns >> UNIT_SHIFT << COUNT_BITS
}

/// What to add to the word when a thread goes to sleep.
#[inline(always)]
pub fn enter(now_ns: u64) -> u64 {
    1u64.wrapping_sub(scaled(now_ns))
}

/// What to add when it wakes.
#[inline(always)]
pub fn leave(now_ns: u64) -> u64 {
    scaled(now_ns).wrapping_sub(1)
}

#[inline(always)]
pub fn sleepers(word: u64) -> u64 {
    word & ((1 << COUNT_BITS) - 1)
}

/// A mark of all the waiting so far, which means something only beside another.
#[inline(always)]
pub fn mark(word: u64, now_ns: u64) -> u64 {
    (word - sleepers(word)).wrapping_add(sleepers(word).wrapping_mul(scaled(now_ns)))
}

/// The waiting between two marks. Clocks on different CPUs can make it negative, which counts as none.
#[inline(always)]
pub fn between_ns(earlier: u64, later: u64) -> u64 {
    ((later.wrapping_sub(earlier) as i64 >> COUNT_BITS).max(0) as u64) << UNIT_SHIFT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_charges_add_up_to_the_waiting_whenever_the_clock_began() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let mut now_ns = random.u64(..1 << 56) << UNIT_SHIFT;
            let (mut word, mut last, mut asleep, mut waited_ns) = (0u64, 0, 0, 0);
            for _ in 0..1000 {
                let step_ns = random.u64(..1 << 20) << UNIT_SHIFT;
                (now_ns, waited_ns) = (now_ns + step_ns, waited_ns + asleep * step_ns);
                match random.u8(..3) {
                    0 => (word, asleep) = (word.wrapping_add(enter(now_ns)), asleep + 1),
                    1 if asleep > 0 => (word, asleep) = (word.wrapping_add(leave(now_ns)), asleep - 1),
                    _ => {
                        assert_eq!(
                            (between_ns(last, mark(word, now_ns)), sleepers(word)),
                            (waited_ns, asleep)
                        );
                        (last, waited_ns) = (mark(word, now_ns), 0);
                    }
                }
            }
        }
    }
}
