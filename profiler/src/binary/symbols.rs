//! A file's symbol tables, with one name for each address.

use std::fs::File;
use std::ops::{ControlFlow, Range};

use blazesym::inspect::Inspector;
use blazesym::inspect::source::{Elf, Source};

use crate::kernel::proc::path_of;

#[derive(Default)]
pub struct Symbols {
    names: String,
    /// By address: each symbol's extent, and where its name is.
    extents: Vec<(Range<u64>, Range<usize>)>,
}

impl Symbols {
    pub fn load(file: &File) -> Self {
        let (mut names, mut extents) = (String::new(), Vec::new());
        let source = Source::Elf(Elf { debug_syms: false, ..Elf::new(path_of(file)) });
        let listed = Inspector::new().for_each(&source, |symbol| {
            // A symbol with no size says nothing about the addresses after it.
            if let Some(size @ 1..) = symbol.size {
                let start = names.len();
                names.push_str(symbol.name.split('@').next().unwrap_or_default());
                extents.push((symbol.addr..symbol.addr.saturating_add(size as u64), start..names.len()));
            }
            ControlFlow::Continue(())
        });
        if let Err(error) = listed {
            log::debug!("no symbols: {error:#}");
        }
        extents.sort_unstable_by(|a, b| {
            let rank = |name: &Range<usize>| alias_rank(&names[name.clone()]);
            a.0.start.cmp(&b.0.start).then_with(|| rank(&a.1).cmp(&rank(&b.1)))
        });
        extents.dedup_by_key(|(extent, _)| extent.start);
        Self { names, extents }
    }

    pub fn find(&self, address: u64) -> Option<&str> {
        let index = self.extents.partition_point(|(extent, _)| extent.start <= address).checked_sub(1)?;
        let (extent, name) = &self.extents[index];
        extent.contains(&address).then(|| &self.names[name.clone()])
    }
}

/// Of several names for one address, the lowest is the one that programs call: `read`, not `__libc_read`.
fn alias_rank(name: &str) -> (bool, usize, usize, &str) {
    let obsolete = name == "cfree";
    (obsolete, name.bytes().take_while(|&byte| byte == b'_').count(), name.len(), name)
}
