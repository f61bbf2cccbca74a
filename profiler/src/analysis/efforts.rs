//! CPU time, divided into effective work, spinning and overhead.

use super::{Cell, Column};
use crate::model::Effort;

#[derive(Clone, Copy, Default)]
pub struct Efforts([i64; 3]);

impl Efforts {
    pub fn add(&mut self, effort: Effort, time_ns: i64) {
        self.0[effort as usize] += time_ns;
    }

    pub fn merge(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, more)| *own += more);
    }

    pub fn get(&self, effort: Effort) -> i64 {
        self.0[effort as usize]
    }

    /// The same shares, of an exact total.
    pub fn scaled_to(&self, total_ns: i64) -> Self {
        let sampled_ns = self.0.iter().sum::<i64>().max(1);
        let [_, spin_ns, overhead_ns] =
            self.0.map(|time_ns| (time_ns as f64 / sampled_ns as f64 * total_ns as f64) as i64);
        Self([total_ns - spin_ns - overhead_ns, spin_ns, overhead_ns])
    }

    /// Whether 1% of it or more is not effective.
    pub fn is_notable(&self) -> bool {
        (self.0[1] + self.0[2]) * 100 > self.0.iter().sum()
    }

    pub fn cells(&self) -> [Cell; 3] {
        self.0.map(Cell::Duration)
    }

    /// For a table that divides this much. They stay off the screen of a program that hardly spins.
    pub fn columns(&self) -> Vec<Column> {
        Column::parse(if self.is_notable() {
            "effective_ns spin_ns=Spin overhead_ns=Overhead"
        } else {
            "effective_ns spin_ns overhead_ns"
        })
    }

    pub fn facts(&self) -> impl Iterator<Item = (String, Cell)> + use<> {
        self.columns().into_iter().map(|column| column.key).zip(self.cells())
    }
}
