//! Source lines and inlined functions, from DWARF.

use std::path::PathBuf;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolized, Symbolizer};

use super::Binary;
use crate::kernel::proc::path_of;

/// A function, and the place in it where it runs or makes a call.
pub struct SourceFrame {
    pub symbol: String,
    pub file: String,
    pub line: u32,
}

impl SourceFrame {
    fn new(symbol: &str, place: Option<&CodeInfo>) -> Self {
        let file = place.map(|place| place.to_path().to_string_lossy().into_owned()).unwrap_or_default();
        Self { symbol: symbol.to_owned(), file, line: place.and_then(|place| place.line).unwrap_or(0) }
    }
}

impl Binary {
    /// For each address, its function and then those inlined into it, outermost first. Empty without DWARF.
    pub fn source_frames(&self, addresses: &[u64]) -> Vec<Vec<SourceFrame>> {
        let Some(path) = self.dwarf_path() else { return Vec::new() };
        let mut symbolizer = self.symbolizer.borrow_mut();
        let symbolizer = symbolizer.get_or_insert_with(|| {
            Symbolizer::builder().enable_demangling(false).enable_auto_reload(false).build()
        });
        let found = symbolizer.symbolize(&Source::Elf(Elf::new(path)), Input::VirtOffset(addresses));
        let frames = |found: &Symbolized| {
            // With no line, the name came from a symbol table, which `Symbols::find` reads more strictly.
            let Some(function) = found.as_sym().filter(|function| function.code_info.is_some()) else {
                return Vec::new();
            };
            let inlined =
                function.inlined.iter().map(|call| SourceFrame::new(&call.name, call.code_info.as_ref()));
            let outer = SourceFrame::new(&function.name, function.code_info.as_deref());
            let mut frames: Vec<SourceFrame> = [outer].into_iter().chain(inlined).collect();
            // glibc's functions often show as inlined into an alias of themselves.
            if let [outer, inner, ..] = &frames[..]
                && outer.symbol.strip_prefix("__GI_") == Some(&inner.symbol)
            {
                frames.remove(0);
            }
            frames
        };
        found.inspect_err(|error| log::debug!("no lines: {error:#}")).iter().flatten().map(frames).collect()
    }

    /// Frees the debug data, which can be far larger than all else that is kept of a file.
    pub fn forget_lines(&self) {
        self.symbolizer.take();
    }

    /// The file itself, or the one that a debug package installs for its build id.
    fn dwarf_path(&self) -> Option<PathBuf> {
        if self.has_dwarf {
            return self.is_unchanged().then(|| path_of(&self.file));
        }
        let id = self.build_id_text();
        let (folder, name) = id.split_at_checked(2)?;
        Some(PathBuf::from(format!("/usr/lib/debug/.build-id/{folder}/{name}.debug")))
            .filter(|path| path.is_file())
    }

    pub fn build_id_text(&self) -> String {
        self.build_id.iter().flatten().map(|byte| format!("{byte:02x}")).collect()
    }
}
