//! One ELF file: its identity, unwind data, symbols and source lines. Its contents are not trusted.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
pub mod arch;
pub mod catalogue;
pub mod cfi;
pub mod code;
mod debug_files;
mod go;
mod headers;
mod imports;
mod inference;
mod lines;
pub mod listing;
pub mod names;
pub mod perf_map;
pub mod sources;
mod symbols;
pub mod watching;

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection, ReadCache};
use rustc_hash::FxHashMap;

use self::cfi::{Cfi, Rule};
use self::debug_files::DebugFiles;
pub use self::debug_files::Search;
use self::go::GoTable;
pub use self::headers::{Headers, hex};
use self::imports::Imports;
pub use self::lines::SourceFrame;
use self::symbols::Symbols;
use crate::kernel::held::Held;
use crate::kernel::identity::Identity;
pub use crate::kernel::identity::User;
use crate::kernel::patience;
use crate::model::{Access, Ending, Frame, ModuleFile, Text};

/// The code at an entry point is no longer.
const ENTRY_BYTES: u64 = 64;

/// A table that is read when it is first needed, and can be freed again.
struct Lazy<T>(RefCell<Option<Rc<T>>>);

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self(RefCell::new(None))
    }
}

impl<T: Default> Lazy<T> {
    fn get(&self, load: impl FnOnce() -> Option<T>) -> Rc<T> {
        self.0.borrow_mut().get_or_insert_with(|| Rc::new(load().unwrap_or_default())).clone()
    }
}

#[derive(Default)]
struct Tables {
    eh_frame: Lazy<Cfi>,
    debug_frame: Lazy<Cfi>,
    go: Lazy<GoTable>,
    symbols: Lazy<Symbols>,
    imports: Lazy<Imports>,
    /// By the start of their function.
    exits: RefCell<FxHashMap<u64, Rc<[code::Exit]>>>,
}

pub struct Binary {
    pub file: Held,
    /// As the process that mapped it knew it.
    path: PathBuf,
    pub headers: Headers,
    debug: DebugFiles,
    tables: RefCell<Tables>,
    /// The debug data that has been parsed.
    dwarf: RefCell<Option<addr2line::Loader>>,
}

impl Binary {
    /// The first of these places that has an ELF file which `fits`. Only its headers are read.
    /// `path` is the one that its process knew.
    pub fn open(
        path: &Path,
        places: Vec<PathBuf>,
        user: User,
        fits: impl Fn(&Held, &Headers) -> bool + Send + 'static,
    ) -> Result<Self, Access> {
        let identity = user.identity();
        let open = move || {
            let find = |identity: Option<&Identity>| {
                let mut opened = places.iter().filter_map(|place| Held::open(place, identity, Headers::read));
                opened.find(|(file, headers)| fits(file, headers))
            };
            find(identity.as_ref()).or_else(|| find(Some(&user.after_root()?)))
        };
        let (mut file, headers) = patience::on_file(path, open)?.ok_or(Access::Unreadable)?;
        let (debug, tables, dwarf) = Default::default();
        // A link in `/proc` means nothing once its process has gone.
        if file.path.starts_with("/proc") {
            file.path = path.to_owned();
        }
        Ok(Self { file, path: path.to_owned(), headers, debug, tables, dwarf })
    }

    /// Adds its separate debug files.
    pub fn search(&mut self, search: &Search) {
        let path = if search.root.is_some() { &self.path } else { &self.file.path };
        self.debug = search.run(path, &self.headers);
        if self.debug.own.is_none() && *path != self.path {
            self.debug = search.run(&self.path, &self.headers);
        }
    }

    /// The file of a frame, or failing that its debug file: where the search leads, or at its old path.
    pub fn find(frame: &Frame, search: &Search) -> Option<Self> {
        let path = (!frame.build_id.is_empty()).then(|| Path::new(&*frame.path))?;
        let open = |places: Vec<PathBuf>, needs_code: bool| {
            let id = frame.build_id.clone();
            let fits = move |_: &Held, headers: &Headers| {
                *headers.identity == *id && (headers.has_code() || !needs_code)
            };
            Self::open(path, places, User::default(), fits).ok()
        };
        let usual = open(sources::candidates(&frame.path, &search.directories).collect(), true);
        let catalogued = || {
            let files = search.catalogue?(&frame.build_id);
            open(files.clone(), true).or_else(|| open(files, false))
        };
        // With no build id, only a copy that has the code can be shown to have the right debug data.
        let mut binary = match usual {
            Some(usual) if usual.headers.build_id.is_some() || usual.headers.has_dwarf => usual,
            usual => catalogued().or(usual)?,
        };
        binary.search(search);
        Some(binary)
    }

    pub fn build_id(&self) -> Text {
        self.headers.identity.as_str().into()
    }

    pub fn modified_unix_ns(&self) -> i64 {
        sources::unix_ns(self.file.metadata.mtime(), self.file.metadata.mtime_nsec())
    }

    /// Its row in `modules`.
    pub fn describe(&self, path: &Text) -> ModuleFile {
        let text = |path: Option<&PathBuf>| path.map_or_default(|path| path.to_string_lossy().into());
        ModuleFile {
            modified_unix_ns: self.modified_unix_ns(),
            path: path.clone(),
            build_id: self.build_id(),
            access: self.file.access(),
            debug_file: text(self.debug.own.as_ref().map(|own| &own.name)),
            refused_file: text(self.debug.refused.as_ref()),
        }
    }

    /// Frees all that can be read again.
    pub fn forget_tables(&self) {
        self.tables.take();
        self.file.forget_blocks();
    }

    /// The address that the linker gave to this offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (segment, _) =
            self.headers.segments.iter().find(|(segment, _)| segment.offsets.contains(&offset))?;
        segment.address.checked_add(offset - segment.offsets.start)
    }

    /// The reverse.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        Some(self.headers.loaded_from(address)?.offsets.start)
    }

    /// The symbol of the variable that lies this far above the start of an executable mapping.
    pub fn variable(&self, mapping_offset: u64, distance: u64) -> Option<String> {
        // The mapping can start in the page before its segment.
        let mut segments = self.headers.segments.iter();
        let (code, _) =
            segments.find(|(segment, is_code)| *is_code && segment.offsets.end > mapping_offset)?;
        let address =
            code.address.wrapping_add(mapping_offset).wrapping_sub(code.offsets.start).wrapping_add(distance);
        (address < self.headers.end).then(|| self.symbols().find(address).map(str::to_owned))?
    }

    /// The bytes that are loaded at these addresses, as far as their segment goes.
    pub fn read_at(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let Range { start, end } = self.headers.loaded_from(addresses.start)?.offsets;
        self.file.read(start..start.checked_add(addresses.end.checked_sub(addresses.start)?)?.min(end))
    }

    /// The file itself or its debug file, whichever has something.
    fn file_with(&self, has: fn(&Headers) -> bool) -> Option<&Held> {
        let debug = self.debug.own.iter().map(|own| (&own.file, &own.headers));
        [(&self.file, &self.headers)]
            .into_iter()
            .chain(debug)
            .find(|(_, headers)| has(headers))
            .map(|(file, _)| file)
    }

    fn eh_frame(&self) -> Rc<Cfi> {
        self.tables.borrow().eh_frame.get(|| {
            let piece = self.headers.eh_frame.as_ref()?;
            let bytes = self.file.read(piece.offsets.clone())?;
            Some(Cfi::eh_frame(bytes, piece.address, if self.headers.is_32_bit { 4 } else { 8 }))
        })
    }

    fn debug_frame(&self) -> Rc<Cfi> {
        let read = |file: &File| {
            let data = &ReadCache::new(file);
            let bytes =
                ElfFile64::<LE, _>::parse(data).ok()?.section_by_name(".debug_frame")?.uncompressed_data();
            Some(Cfi::debug_frame(bytes.ok()?.into_owned()))
        };
        self.tables.borrow().debug_frame.get(|| self.file_with(|headers| headers.has_debug_frame)?.with(read))
    }

    fn go(&self) -> Rc<GoTable> {
        self.tables.borrow().go.get(|| {
            let bytes = self.file.read(self.headers.go_table.as_ref()?.offsets.clone())?;
            GoTable::new(bytes, self.headers.text.as_ref()?.address)
        })
    }

    pub fn symbols(&self) -> Rc<Symbols> {
        let file = self.file_with(|headers| headers.has_symbol_table).unwrap_or(&self.file);
        self.tables.borrow().symbols.get(|| file.with(|file| Some(Symbols::load(file))))
    }

    fn imports(&self) -> Rc<Imports> {
        self.tables.borrow().imports.get(|| self.file.with(Imports::load))
    }

    /// The name of the function at an address. Never that of a mere neighbour.
    pub fn symbol(&self, address: u64) -> Option<String> {
        let named = self.symbols().find(address).map(str::to_owned);
        named
            .or_else(|| self.go().name(address))
            .or_else(|| self.stub_name(address))
            .or_else(|| self.is_entry(address).then(|| "_start".to_owned()))
            .or_else(|| self.eh_frame().rule(address)?.is_interruption().then(|| "__restore_rt".to_owned()))
            .or_else(|| self.sizeless_name(address))
    }

    /// Assembly often has no size. Only a whole symbol table shows that no other function lies between.
    fn sizeless_name(&self, address: u64) -> Option<String> {
        let symbols = self.file_with(|headers| headers.has_symbol_table).map(|_| self.symbols())?;
        let (start, name) = symbols.sizeless_before(address)?;
        self.function(address).is_none_or(|code| code.start == start).then(|| name.to_owned())
    }

    fn is_loader(&self) -> bool {
        self.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-linux"))
    }

    /// A library's entry point means nothing, unless it is the dynamic loader. That has no unwind data or size for it.
    fn is_entry(&self, address: u64) -> bool {
        address.wrapping_sub(self.headers.entry) < ENTRY_BYTES
            && self.function(address).map_or_else(
                || self.is_loader(),
                |code| {
                    code.start == self.headers.entry
                        && self.rule(address) == Some(Rule::Last(Ending::FirstFrame))
                },
            )
    }

    /// The function around an address, by unwind data. This holds in stripped files too.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        (self.eh_frame().function(address).or_else(|| self.go().function(address)))
            .or_else(|| self.debug_frame().function(address))
    }

    /// How to find the caller of the code at an address, if the file says.
    pub fn rule(&self, address: u64) -> Option<Rule> {
        if !self.headers.is_native() {
            return None;
        }
        self.eh_frame()
            .rule(address)
            .or_else(|| self.go().rule(address))
            .or_else(|| self.debug_frame().rule(address))
    }
}
