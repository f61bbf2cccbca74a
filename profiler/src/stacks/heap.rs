//! Follows one process's sampled allocations to their ends.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::model::Allocation;

#[derive(Default)]
pub struct Heap {
    blocks: FxHashMap<u64, Allocation>,
    /// These can end in pieces.
    mappings: BTreeMap<u64, Allocation>,
}

fn end(made: &Allocation, time_ns: i64) -> Allocation {
    Allocation { time_ns, bytes: -made.bytes, weight_bytes: -made.weight_bytes, ..made.clone() }
}

impl Heap {
    /// Whatever was still there has ended unseen.
    pub fn allocate(&mut self, address: u64, row: Allocation, rows: &mut Vec<Allocation>) {
        if row.mapped {
            self.unmap(address, row.bytes as u64, row.time_ns, rows);
            self.mappings.insert(address, row.clone());
        } else {
            rows.extend(self.blocks.insert(address, row.clone()).map(|old| end(&old, row.time_ns)));
        }
        rows.push(row);
    }

    pub fn free(&mut self, address: u64, time_ns: i64, rows: &mut Vec<Allocation>) {
        rows.extend(self.blocks.remove(&address).map(|made| end(&made, time_ns)));
    }

    pub fn unmap(&mut self, start: u64, bytes: u64, time_ns: i64, rows: &mut Vec<Allocation>) {
        let stop =
            start.saturating_add(bytes).checked_next_multiple_of(procfs::page_size()).unwrap_or(u64::MAX);
        let overlaps =
            |(&address, made): (&u64, &Allocation)| (address + made.bytes as u64 > start).then_some(address);
        while let Some(address) =
            self.mappings.range(..stop).next_back().and_then(overlaps).filter(|_| stop > start)
            && let Some(made) = self.mappings.remove(&address)
        {
            let piece = |from: u64, to: u64| {
                (to > from).then(|| {
                    (
                        from,
                        Allocation {
                            bytes: (to - from) as i64,
                            weight_bytes: (to - from) as i64,
                            ..made.clone()
                        },
                    )
                })
            };
            let own_stop = address + made.bytes as u64;
            rows.extend(piece(address.max(start), own_stop.min(stop)).map(|(_, gone)| end(&gone, time_ns)));
            self.mappings.extend(piece(address, start).into_iter().chain(piece(stop, own_stop)));
        }
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.blocks.keys().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rows_add_up_to_the_pages_that_are_mapped() {
        let (mut random, page) = (fastrand::Rng::with_seed(1), procfs::page_size());
        let (mut heap, mut rows, mut is_mapped) = (Heap::default(), Vec::new(), [false; 64]);
        for time_ns in 0..2000 {
            let (first, pages, maps) = (random.u64(..48), random.u64(1..16), random.bool());
            let bytes = (pages * page) as i64;
            match maps {
                true => heap.allocate(
                    first * page,
                    Allocation { bytes, weight_bytes: bytes, mapped: true, ..Allocation::default() },
                    &mut rows,
                ),
                false => heap.unmap(first * page, bytes as u64 - random.u64(..page), time_ns, &mut rows),
            }
            is_mapped[first as usize..][..pages as usize].fill(maps);
            assert_eq!(
                rows.iter().map(|row| row.weight_bytes).sum::<i64>(),
                is_mapped.iter().filter(|is| **is).count() as i64 * page as i64
            );
        }
    }
}
