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

    pub fn get(&self, key: &K) -> i64 {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, i64)> {
        self.0.iter().map(|(key, &amount)| (key, amount))
    }

    /// Largest first.
    pub fn ranked(&self) -> Vec<(&K, i64)> {
        let mut ranked: Vec<_> = self.iter().collect();
        ranked.sort_unstable_by_key(|&(key, amount)| (Reverse(amount), key));
        ranked
    }

    pub fn total(&self) -> i64 {
        self.0.values().sum()
    }

    /// The largest sum. Of equals, the lowest key.
    pub fn top(&self) -> Option<(&K, i64)> {
        self.iter().min_by_key(|&(key, amount)| (Reverse(amount), key))
    }
}
