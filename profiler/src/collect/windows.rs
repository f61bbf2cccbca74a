//! Tells the probes which further pages to copy of a stack that is too large to take whole.

use aya::maps::{HashMap, MapData};
use profiler_common::wire::{MAX_WINDOWS, ThreadKey, Windows};

use crate::kernel::clock;

/// How long after a change the next stack may well show another.
const LEARNING_NS: u64 = 200_000_000;

/// aya reads maps into plain arrays.
type Words = [u64; size_of::<Windows>() / 8];

pub struct StackWindows(pub(super) HashMap<MapData, ThreadKey, Words>);

impl StackWindows {
    /// `needed` are the far pages that a walk of the thread's stack asked for, whether it got them or not.
    pub fn learn(&mut self, thread: ThreadKey, needed: &[u64]) {
        let known = self.0.get(&thread, 0).ok().map(|words| bytemuck::cast::<Words, Windows>(words).pages);
        let pages = with(known.unwrap_or_default(), needed);
        if known != Some(pages) {
            let learning_until_ns = if needed.is_empty() { 0 } else { clock::now_ns() + LEARNING_NS };
            _ = self.0.insert(
                &thread,
                &bytemuck::cast::<Windows, Words>(Windows { learning_until_ns, pages }),
                0,
            );
        }
    }
}

/// New pages come first, and push out the oldest that were not needed.
fn with(mut pages: [u64; MAX_WINDOWS], needed: &[u64]) -> [u64; MAX_WINDOWS] {
    for page in needed {
        if !pages.contains(page)
            && let Some(spare) = pages.iter().rposition(|other| !needed.contains(other))
        {
            pages[..=spare].rotate_right(1);
            pages[0] = *page;
        }
    }
    pages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_one_walk_needs_is_kept_as_far_as_there_is_room() {
        let (mut random, mut pages) = (fastrand::Rng::with_seed(1), [0; MAX_WINDOWS]);
        for _ in 0..500 {
            let needed = random.choose_multiple(1..100, random.clone().usize(..40));
            pages = with(pages, &needed);
            let listed: Vec<u64> = pages.into_iter().take_while(|&page| page != 0).collect();
            assert_eq!(
                needed.iter().filter(|page| listed.contains(page)).count(),
                needed.len().min(MAX_WINDOWS)
            );
            assert_eq!(with(pages, &needed), pages);
        }
    }
}
