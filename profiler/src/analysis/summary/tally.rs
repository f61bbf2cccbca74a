//! Sums by key.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

pub struct Tally<K>(FxHashMap<K, i64>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Ord> Tally<K> {
    pub fn add(&mut self, key: K, amount: i64) {
        *self.0.entry(key).or_default() += amount;
    }

    pub fn total(&self) -> i64 {
        self.0.values().sum()
    }

    /// The largest sum. Of equals, the lowest key.
    pub fn top(&self) -> Option<(&K, i64)> {
        self.0.iter().map(|(key, &amount)| (key, amount)).min_by_key(|&(key, amount)| (Reverse(amount), key))
    }
}
