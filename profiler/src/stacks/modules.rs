//! The files that the target has mapped, each opened once and while it can still be reached.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::binary::{Binary, Headers, Search, User, hex, sources};
use crate::kernel::held::{Held, path_of};

use crate::kernel::proc::{self, FileId, Mapping};
use crate::model::{Access, ModuleFile, Text};

/// How the paths of memory that has no real file begin.
const NO_FILE: [&str; 7] = ["//anon", "[anon", "[heap", "[stack", "/memfd:", "/dev/zero", "/anon_hugepage"];

pub struct Module {
    /// Counts from 0.
    pub index: usize,
    pub name: Text,
    pub path: Text,
    pub build_id: Text,
    /// `None` if it has no file, or no file with its identity could be opened.
    pub binary: Option<Binary>,
    /// Why not.
    access: Access,
    /// Whether it has been mapped since the last sweep.
    is_fresh: Cell<bool>,
}

impl Module {
    /// Whether it is memory that a program has put code into.
    pub fn is_generated(&self) -> bool {
        self.binary.is_none()
            && (self.path.is_empty() || NO_FILE.iter().any(|start| self.path.starts_with(start)))
    }

    pub fn describe(&self) -> ModuleFile {
        let (path, build_id) = (self.path.clone(), self.build_id.clone());
        let unread = || ModuleFile { path, build_id, access: self.access, ..ModuleFile::default() };
        self.binary.as_ref().map_or_else(unread, |binary| binary.describe(&self.path))
    }
}

#[derive(Default)]
pub struct Modules {
    count: usize,
    /// Those that were opened since they were last taken.
    pub new: Vec<Rc<Module>>,
    by_identity: FxHashMap<(PathBuf, FileId), Rc<Module>>,
}

impl Modules {
    /// `user` is that of the process that had the mapping at `unix_ns`.
    pub fn open(&mut self, mapping: &Mapping, user: User, unix_ns: i64) -> Rc<Module> {
        let identity = (mapping.path.clone(), mapping.file.clone());
        let known = self.by_identity.get(&identity).inspect(|module| module.is_fresh.set(true));
        if let Some(module) =
            known.filter(|module| module.binary.as_ref().is_some_and(|binary| binary.file.is_unchanged()))
        {
            return module.clone();
        }
        let binary = self.open_binary(mapping, user, unix_ns);
        if let Some(module) = known.filter(|module| module.binary.is_none() && binary.is_err()) {
            return module.clone();
        }
        let path = &*mapping.path_text();
        let name = path.rsplit('/').next().unwrap_or(path).into();
        log::debug!("{} {path}", if binary.is_ok() { "opened" } else { "no ELF file for" });
        let build_id = match (&binary, &mapping.file) {
            (Ok(binary), _) => binary.build_id(),
            (_, FileId::Build(id)) => hex(id).into(),
            _ => Text::default(),
        };
        let (index, access) = (self.count, binary.as_ref().err().copied().unwrap_or_default());
        let module = Module {
            index,
            name,
            path: path.into(),
            build_id,
            binary: binary.ok(),
            access,
            is_fresh: true.into(),
        };
        self.count += 1;
        self.new.push(Rc::new(module));
        self.by_identity.entry(identity).insert_entry(self.new[self.new.len() - 1].clone()).get().clone()
    }

    fn open_binary(&self, mapping: &Mapping, user: User, unix_ns: i64) -> Result<Binary, Access> {
        // A 32-bit process has another vDSO, low in memory.
        if mapping.path.as_os_str() == proc::VDSO && mapping.start > u32::MAX.into() {
            let copy = proc::vdso().ok_or(Access::Unreadable)?;
            return Binary::open(&mapping.path, vec![path_of(&copy)], User::default(), |_, _| true);
        }
        let (path, root, link) =
            (PathBuf::from(mapping.path_text()), proc::root(user.tid), mapping.link(user.tid));
        let (Ok(relative), FileId::Build(_) | FileId::Inode { inode: 1.., .. }) =
            (mapping.path.strip_prefix("/"), &mapping.file)
        else {
            return Err(Access::Unreadable);
        };
        let (places, id) =
            (vec![link.clone(), root.join(relative), mapping.path.clone()], mapping.file.clone());
        let fits = move |file: &Held, headers: &Headers| match &id {
            FileId::Build(id) => headers.build_id.as_ref() == Some(id),
            // A file that was made or written since may have the same number.
            FileId::Inode { inode, .. } => {
                let changed_ns = sources::unix_ns(file.metadata.ctime(), file.metadata.ctime_nsec());
                file.metadata.ino() == *inode && (file.path == link || changed_ns <= unix_ns)
            }
        };
        let mut binary = Binary::open(&path, places, user, fits)?;
        binary.search(&Search { root: Some(root), user, ..Search::default() });
        Ok(binary)
    }

    /// Frees the tables of the files that no process has had for a while, and closes those that no frame needs.
    pub fn sweep(&mut self, mapped: &FxHashSet<usize>) {
        self.by_identity.retain(|_, module| {
            let is_used = module.is_fresh.take() || mapped.contains(&module.index);
            module.binary.iter().filter(|_| !is_used).for_each(Binary::forget_tables);
            is_used || Rc::strong_count(module) > 1
        });
    }

    pub fn forget_lines(&self) {
        self.by_identity.values().flat_map(|module| &module.binary).for_each(Binary::forget_lines);
    }
}
