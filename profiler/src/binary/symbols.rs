//! A file's symbol tables, with one name for each address.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::fs::File;
use std::hash::BuildHasher;
use std::ops::{ControlFlow, Range};

use blazesym::SymType;
use blazesym::inspect::Inspector;
use blazesym::inspect::source::{Elf, Source};
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol, ReadCache, SymbolKind, elf};
use rustc_hash::FxBuildHasher;

use crate::kernel::held::path_of;

const MAX_SIZELESS_BYTES: u64 = 4 << 10;

#[derive(Default)]
pub struct Symbols {
    names: String,
    /// By address: each symbol's extent, and where its name is.
    extents: Vec<(Range<u64>, Range<usize>)>,
    /// By address: the functions that have no size.
    sizeless: Vec<(u64, Range<usize>)>,
    /// Each name's hash and its place in `extents`. Sorted only when it is first needed.
    by_name: OnceCell<Vec<(u64, usize)>>,
}

impl Symbols {
    pub fn load(file: &File) -> Self {
        let (mut names, mut extents, mut sizeless) = (String::new(), Vec::new(), Vec::new());
        let source = Source::Elf(Elf { debug_syms: false, ..Elf::new(path_of(file)) });
        let mut add = |name: &str, address: u64, size: u64, is_function: bool| {
            let start = names.len();
            names.push_str(name.split('@').next().unwrap_or_default());
            match size {
                1.. => extents.push((address..address.saturating_add(size), start..names.len())),
                0 if is_function => sizeless.push((address, start..names.len())),
                0 => {}
            }
        };
        let listed = Inspector::new().for_each(&source, |symbol| {
            add(
                &symbol.name,
                symbol.addr,
                symbol.size.unwrap_or(0) as u64,
                symbol.sym_type == SymType::Function,
            );
            ControlFlow::Continue(())
        });
        // blazesym drops an export that follows a sizeless symbol, as if that covered it. MiniDebugInfo has no other copy.
        let data = &ReadCache::new(file);
        let sections = elf::FileHeader64::<LE>::parse(data).and_then(|header| header.sections(LE, data));
        let mini = sections.ok().and_then(|sections| sections.section_by_name(LE, b".gnu_debugdata"));
        let elf = mini.and_then(|_| ElfFile64::<LE, _>::parse(data).ok());
        for export in elf.iter().flat_map(|elf| elf.dynamic_symbols()).filter(|export| export.is_definition())
        {
            add(
                export.name().unwrap_or_default(),
                export.address(),
                export.size(),
                export.kind() == SymbolKind::Text,
            );
        }
        if let Err(error) = listed {
            log::debug!("no symbols: {error:#}");
        }
        extents.sort_unstable_by(|a, b| {
            let rank = |name: &Range<usize>| alias_rank(&names[name.clone()]);
            a.0.start.cmp(&b.0.start).then_with(|| rank(&a.1).cmp(&rank(&b.1)))
        });
        sizeless.sort_unstable_by_key(|(start, name)| (*start, Reverse(alias_rank(&names[name.clone()]))));
        Self { names, extents, sizeless, by_name: OnceCell::new() }
    }

    /// The symbol that covers an address. Never a mere neighbour.
    pub fn find(&self, address: u64) -> Option<&str> {
        self.around(address).map(|(_, name)| &self.names[name.clone()])
    }

    /// The nearest symbol at or before an address, with its start, if it is a function with no size.
    pub fn sizeless_before(&self, address: u64) -> Option<(u64, &str)> {
        let (start, name) =
            self.sizeless[..self.sizeless.partition_point(|(start, _)| *start <= address)].last()?;
        let sized =
            self.extents[..self.extents.partition_point(|(extent, _)| extent.start <= address)].last();
        let is_nearest =
            sized.is_none_or(|(extent, _)| extent.end <= *start) && address - start < MAX_SIZELESS_BYTES;
        is_nearest.then(|| (*start, &self.names[name.clone()]))
    }

    /// The addresses of that symbol.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.around(address).map(|(extent, _)| extent.clone())
    }

    fn around(&self, address: u64) -> Option<&(Range<u64>, Range<usize>)> {
        let last = self.extents.partition_point(|(extent, _)| extent.start <= address).checked_sub(1)?;
        let start = self.extents[last].0.start;
        let aliases = self.extents[..=last].iter().rev().take_while(|(extent, _)| extent.start == start);
        aliases.filter(|(extent, _)| extent.contains(&address)).last()
    }

    /// Every symbol that has a size.
    pub fn all(&self) -> impl Iterator<Item = (&str, u64)> {
        self.extents.iter().map(|(extent, name)| (&self.names[name.clone()], extent.start))
    }

    /// Where the symbols of this name start. Versions of one function can share a name.
    pub fn addresses(&self, wanted: &str) -> Vec<u64> {
        let by_name = self.by_name.get_or_init(|| {
            let mut all = Vec::from_iter(self.all().map(|(name, _)| FxBuildHasher.hash_one(name)).zip(0..));
            all.sort_unstable();
            all
        });
        let hash = FxBuildHasher.hash_one(wanted);
        let from_first = &by_name[by_name.partition_point(|&(other, _)| other < hash)..];
        let alike = from_first
            .iter()
            .take_while(|&&(other, _)| other == hash)
            .map(|&(_, index)| &self.extents[index]);
        let named = alike.filter(|(_, name)| self.names[name.clone()] == *wanted);
        let mut starts = Vec::from_iter(named.map(|(extent, _)| extent.start));
        starts.dedup();
        starts
    }
}

/// The addresses of the symbols that only choose a function for this CPU, as `memcpy` does.
pub fn choosers(file: &File) -> Option<Vec<u64>> {
    let data = &ReadCache::new(file);
    let file = ElfFile64::<LE, _>::parse(data).ok()?;
    let all = file.symbols().chain(file.dynamic_symbols());
    Some(
        all.filter(|symbol| symbol.elf_symbol().st_type() == elf::STT_GNU_IFUNC)
            .map(|symbol| symbol.address())
            .collect(),
    )
}

/// Of several names for one address, the lowest is the one that programs call: `read`, not `__libc_read`.
fn alias_rank(name: &str) -> (bool, usize, usize, &str) {
    let obsolete = name == "cfree";
    (obsolete, name.bytes().take_while(|&byte| byte == b'_').count(), name.len(), name)
}
