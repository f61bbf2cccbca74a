//! Source lines and inlined functions, from DWARF or Go's table.

use std::fs::File;

use std::path::{Path, PathBuf};

use addr2line::Loader;

use super::Binary;
use super::names::function_name;
use crate::kernel::held::{is_same_file, path_of};

/// A function, and the place in it where it runs or makes a call.
pub struct SourceFrame {
    pub symbol: String,
    pub file: String,
    pub line: u32,
}

impl Binary {
    /// For each address, its function and then those inlined into it, outermost first.
    pub fn source_frames(&self, addresses: &[u64]) -> Vec<Vec<SourceFrame>> {
        self.dwarf_frames(addresses.to_vec()).unwrap_or_else(|| {
            let go = self.go();
            addresses.iter().map(|&address| Vec::from_iter(go.source(address))).collect()
        })
    }

    fn dwarf_frames(&self, addresses: Vec<u64>) -> Option<Vec<Vec<SourceFrame>>> {
        let held = self.file_with(|headers| headers.has_dwarf).filter(|_| !addresses.is_empty())?;
        let shared = self.debug.shared.as_ref().and_then(|shared| shared.file.key()?.locate().ok());
        let (known, path) = (self.dwarf.take(), held.path.clone());
        let (dwarf, frames) = held.with(move |file| {
            let load = || Loader::new_with_sup(beside_package(file, &path), shared.as_ref().map(path_of));
            let dwarf =
                known.or_else(|| load().inspect_err(|error| log::debug!("no lines: {error}")).ok())?;
            let frames =
                addresses.iter().map(|&address| frames_at(&dwarf, address).unwrap_or_default()).collect();
            Some((dwarf, frames))
        })?;
        self.dwarf.replace(Some(dwarf));
        Some(frames)
    }

    /// Frees the debug data, which can be far larger than all else that is kept of a file.
    pub fn forget_lines(&self) {
        self.dwarf.take();
    }
}

/// A package of split debug data is found by the name of its program. Otherwise no name is trusted.
fn beside_package(file: &File, path: &Path) -> PathBuf {
    if path.with_added_extension("dwp").is_file() && is_same_file(path, file) {
        path.to_owned()
    } else {
        path_of(file)
    }
}

fn frames_at(dwarf: &Loader, address: u64) -> Option<Vec<SourceFrame>> {
    let (mut found, mut frames) = (dwarf.find_frames(address).ok()?, Vec::new());
    while let Some(addr2line::Frame { function, location, .. }) = found.next().ok()? {
        let symbol =
            function.and_then(|function| Some(function.raw_name().ok()?.into_owned())).unwrap_or_default();
        let (file, line) = location.map_or_default(|location| (location.file, location.line));
        frames.push(SourceFrame {
            symbol,
            file: file.unwrap_or_default().to_owned(),
            line: line.unwrap_or(0),
        });
    }
    frames.reverse();
    // With no line, nothing shows that the address is in the function. An inlined one is nothing without its name.
    let nameless = frames.iter().skip(1).position(|frame| frame.symbol.is_empty());
    frames.truncate(if frames.iter().all(|frame| frame.file.is_empty()) {
        0
    } else {
        nameless.map_or(usize::MAX, |depth| depth + 1)
    });
    // GCC gives an inlined lambda no name of its own, and unrelated ones must not pass for one function.
    for depth in 1..frames.len() {
        if frames[depth].symbol == "operator()" {
            let host =
                frames[..depth].iter().rfind(|host| host.file == frames[depth].file).unwrap_or(&frames[0]);
            frames[depth].symbol = format!("operator() in {}", function_name(&host.symbol));
        }
    }
    // glibc's functions often show as inlined into an alias of themselves.
    if let [outer, inner, ..] = &frames[..]
        && outer.symbol.strip_prefix("__GI_") == Some(&inner.symbol)
    {
        frames.remove(0);
    }
    Some(frames)
}
