//! The files that the target has mapped, each opened once and while it can still be reached.

use std::path::PathBuf;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::binary::Binary;
use crate::kernel::proc::{self, FileId, Mapping};
use crate::model::Text;

pub struct Module {
    /// Counts from 0.
    pub index: usize,
    pub name: Text,
    pub path: Text,
    pub build_id: Text,
    /// `None` if it has no file, or no file with its identity could be opened.
    pub binary: Option<Binary>,
}

#[derive(Default)]
pub struct Modules {
    count: usize,
    by_identity: FxHashMap<(PathBuf, FileId), Rc<Module>>,
}

impl Modules {
    /// `tid` is a thread of the process that has the mapping.
    pub fn open(&mut self, mapping: &Mapping, tid: u32) -> Rc<Module> {
        let identity = (mapping.path.clone(), mapping.file.clone());
        let known = self.by_identity.get(&identity);
        if let Some(module) = known.filter(|module| module.binary.as_ref().is_some_and(Binary::is_unchanged))
        {
            return module.clone();
        }
        let binary = open_binary(mapping, tid);
        if let Some(module) = known.filter(|module| module.binary.is_none() && binary.is_none()) {
            return module.clone();
        }
        let path = &*mapping.path_text();
        let name = match path {
            "" | "//anon" => "[anonymous]",
            _ => path.rsplit('/').next().unwrap_or(path),
        };
        log::debug!("{} {path}", if binary.is_some() { "opened" } else { "no ELF file for" });
        let build_id = binary.as_ref().map(Binary::build_id_text).unwrap_or_default().into();
        let module =
            Rc::new(Module { index: self.count, name: name.into(), path: path.into(), build_id, binary });
        self.count += 1;
        self.by_identity.insert(identity, module.clone());
        module
    }

    /// Closes the files that no process and no frame needs, and frees the debug data of the rest.
    pub fn forget_unused(&mut self) {
        self.by_identity.retain(|_, module| Rc::strong_count(module) > 1);
        self.by_identity.values().flat_map(|module| &module.binary).for_each(Binary::forget_lines);
    }
}

fn open_binary(mapping: &Mapping, tid: u32) -> Option<Binary> {
    // A 32-bit process has another vDSO, low in memory.
    if mapping.path.as_os_str() == proc::VDSO && mapping.start > u32::MAX.into() {
        return Binary::open(proc::vdso()?);
    }
    if !mapping.path.is_absolute() || mapping.file == FileId::Inode(0) {
        return None;
    }
    mapping.candidates(tid).filter_map(Binary::open).find(|binary| match &mapping.file {
        FileId::Build(id) => binary.build_id.as_ref() == Some(id),
        FileId::Inode(inode) => binary.inode == *inode,
    })
}
