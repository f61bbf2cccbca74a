//! The global offset table: where a call through each of its slots ends up.

use std::fs::File;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, ReadCache};
use rustc_hash::FxHashMap;

use super::code::Destination;

#[derive(Default)]
pub struct Imports(FxHashMap<u64, Destination>);

impl Imports {
    pub fn load(file: &File) -> Option<Self> {
        let data = &ReadCache::new(file);
        let sections = FileHeader64::<LE>::parse(data).ok()?.sections(LE, data).ok()?;
        let tables = [".got", ".got.plt"].map(|name| {
            let (_, section) = sections.section_by_name(LE, name.as_bytes())?;
            Some(section.sh_addr(LE)..section.sh_addr(LE).saturating_add(section.sh_size(LE)))
        });
        let symbols = sections.symbols(LE, data, elf::SHT_DYNSYM).ok()?;
        let relocations = sections
            .iter()
            .filter_map(|section| section.rela(LE, data).ok()?)
            .flat_map(|(relocations, _)| relocations);
        let slot = |relocation: &elf::Rela64<LE>| {
            let address = Some(relocation.r_offset(LE))
                .filter(|address| tables.iter().flatten().any(|table| table.contains(address)))?;
            let destination = match relocation.symbol(LE, false) {
                Some(index) => Destination::Import(
                    str::from_utf8(symbols.symbol(index).ok()?.name(LE, symbols.strings()).ok()?)
                        .ok()?
                        .into(),
                ),
                None if relocation.r_type(LE, false) == super::arch::RELATIVE => {
                    Destination::Local(relocation.r_addend(LE) as u64)
                }
                None => return None,
            };
            Some((address, destination))
        };
        Some(Self(relocations.filter_map(slot).collect()))
    }

    pub fn slot(&self, address: u64) -> Option<Destination> {
        self.0.get(&address).cloned()
    }
}
