//! Which module is where in one process.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::generated::Generated;
use super::modules::Module;
use crate::kernel::proc::Mapping;

#[derive(Clone)]
struct Region {
    end: u64,
    /// The offset in the file of the region's first byte.
    offset: u64,
    module: Rc<Module>,
}

/// A fork shares its parent's regions until either maps something.
#[derive(Clone, Default)]
pub struct AddressSpace {
    regions: Rc<BTreeMap<u64, Region>>,
    /// Once it has memory with code in it.
    pub generated: Option<Rc<Generated>>,
}

impl AddressSpace {
    pub fn is_empty(&self) -> bool {
        self.regions.is_empty()
    }

    /// The kernel does not report unmapping: a new mapping replaces whatever it overlaps.
    pub fn map(&mut self, mapping: &Mapping, module: Rc<Module>) {
        let regions = Rc::make_mut(&mut self.regions);
        while let Some((&start, old)) =
            regions.range_mut(..mapping.end).next_back().filter(|(_, old)| old.end > mapping.start)
        {
            let above = (old.end > mapping.end)
                .then(|| Region { offset: old.offset.wrapping_add(mapping.end - start), ..old.clone() });
            old.end = mapping.start;
            if start >= mapping.start {
                regions.remove(&start);
            }
            regions.extend(above.map(|above| (mapping.end, above)));
        }
        regions.insert(mapping.start, Region { end: mapping.end, offset: mapping.offset, module });
    }

    /// The module at an address, and the offset in its file.
    pub fn find(&self, address: u64) -> Option<(&Rc<Module>, u64)> {
        let (start, region) =
            self.regions.range(..=address).next_back().filter(|(_, region)| address < region.end)?;
        Some((&region.module, region.offset.wrapping_add(address - start)))
    }

    pub fn modules(&self) -> impl Iterator<Item = &Rc<Module>> {
        self.regions.values().map(|region| &region.module)
    }

    /// The symbol of a static variable. Only code is tracked, but a module's data lies above its code.
    pub fn variable(&self, address: u64) -> Option<String> {
        let (start, region) = self.regions.range(..=address).next_back()?;
        region.module.binary.as_ref()?.variable(region.offset, address - start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::proc::FileId;
    use crate::stacks::modules::Modules;

    #[test]
    fn every_address_belongs_to_the_last_mapping_that_covered_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut modules, mut space, mut expected) =
            (Modules::default(), AddressSpace::default(), [None; 80]);
        for index in 0..500 {
            let (start, offset) = (random.u64(..64), random.u64(..1000));
            let (end, path) = (start + random.u64(1..16), format!("/no such file/{index}").into());
            let mapping =
                Mapping { start, end, offset, path, file: FileId::Inode { device: (0, 0), inode: 0 } };
            let (parent, parent_expected) = (space.clone(), expected);
            space.map(&mapping, modules.open(&mapping, Default::default(), 0));
            (start..end)
                .for_each(|address| expected[address as usize] = Some((index, offset + address - start)));
            for (space, expected) in [(&space, expected), (&parent, parent_expected)] {
                let found =
                    |address| space.find(address as u64).map(|(module, offset)| (module.index, offset));
                assert_eq!(std::array::from_fn(found), expected);
            }
        }
    }
}
