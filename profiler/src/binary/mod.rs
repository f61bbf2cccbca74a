//! One ELF file: its identity, unwind data, symbols and source lines. Its contents are not trusted.

pub mod cfi;
pub mod code;
mod imports;
mod lines;
pub mod listing;
pub mod names;
pub mod sources;
mod symbols;

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};
use object::{LittleEndian as LE, ReadCache, ReadRef};

use self::cfi::Cfi;
use self::imports::Imports;
pub use self::lines::SourceFrame;
use self::symbols::Symbols;
use crate::model::Frame;

/// A loaded range of the file.
struct Segment {
    offsets: Range<u64>,
    address: u64,
    is_code: bool,
}

pub struct Binary {
    file: File,
    /// The size and modification time when it was opened.
    stamp: (u64, i64, i64),
    pub inode: u64,
    pub build_id: Option<Box<[u8]>>,
    segments: Vec<Segment>,
    /// The address just past its last variable.
    pub end: u64,
    eh_frame: Option<Segment>,
    /// The sections of the procedure linkage table.
    stubs: Vec<Range<u64>>,
    has_dwarf: bool,
    cfi: OnceCell<Option<Cfi>>,
    symbols: OnceCell<Symbols>,
    imports: OnceCell<Imports>,
    /// Holds the debug data that has been parsed.
    symbolizer: RefCell<Option<blazesym::symbolize::Symbolizer>>,
}

fn stamp(file: &File) -> Option<(u64, i64, i64)> {
    file.metadata().ok().map(|metadata| (metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
}

/// Where a section is loaded.
fn addresses<'a>(
    sections: &SectionTable<'a, FileHeader64<LE>, impl ReadRef<'a>>,
    name: &str,
) -> Option<Range<u64>> {
    let (_, section) = sections.section_by_name(LE, name.as_bytes())?;
    Some(section.sh_addr(LE)..section.sh_addr(LE).saturating_add(section.sh_size(LE)))
}

impl Binary {
    /// Reads only the headers. `None` for anything but 64-bit ELF.
    pub fn open(file: File) -> Option<Self> {
        let data = &ReadCache::new(&file);
        let header = FileHeader64::<LE>::parse(data).ok()?;
        let (mut segments, mut build_id, mut end) = (Vec::new(), None, 0);
        for segment in header.program_headers(LE, data).ok()? {
            if segment.p_type(LE) == elf::PT_LOAD {
                let (start, length) = segment.file_range(LE);
                end = segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE)).max(end);
                segments.push(Segment {
                    offsets: start..start.checked_add(length)?,
                    address: segment.p_vaddr(LE),
                    is_code: segment.p_flags(LE) & elf::PF_X != 0,
                });
            }
            for note in segment.notes(LE, data).ok().flatten().into_iter().flatten().map_while(Result::ok) {
                if note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID {
                    build_id = Some(note.desc().into());
                }
            }
        }
        let sections = header.sections(LE, data).unwrap_or_default();
        let eh_frame = sections.section_by_name(LE, b".eh_frame").and_then(|(_, section)| {
            let (start, length) = section.file_range(LE)?;
            Some(Segment {
                offsets: start..start.checked_add(length)?,
                address: section.sh_addr(LE),
                is_code: false,
            })
        });
        let stubs =
            [".plt", ".plt.sec", ".plt.got"].iter().filter_map(|name| addresses(&sections, name)).collect();
        let has_dwarf = sections.section_by_name(LE, b".debug_info").is_some();
        let (stamp, inode) = (stamp(&file)?, file.metadata().ok()?.ino());
        Some(Self {
            file,
            stamp,
            inode,
            build_id,
            segments,
            end,
            eh_frame,
            stubs,
            has_dwarf,
            cfi: OnceCell::new(),
            symbols: OnceCell::new(),
            imports: OnceCell::new(),
            symbolizer: RefCell::default(),
        })
    }

    /// The file of a frame: at its old path, or under one of `directories`. With no build id to go by,
    /// it must be older than the recording.
    pub fn find(frame: &Frame, directories: &[PathBuf], start_unix_ns: i64) -> Option<Self> {
        let files = sources::candidates(&frame.path, directories).filter_map(|path| sources::open(&path));
        files.filter_map(Self::open).find(|binary| {
            *binary.build_id_text() == *frame.build_id
                && (binary.build_id.is_some() || binary.modified_unix_ns() <= start_unix_ns)
        })
    }

    pub fn modified_unix_ns(&self) -> i64 {
        sources::unix_ns(self.stamp.1, self.stamp.2)
    }

    /// False once the file has been written to: what is read from it then belongs to another program.
    pub fn is_unchanged(&self) -> bool {
        stamp(&self.file) == Some(self.stamp)
    }

    /// The address that the linker gave to this offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.offsets.contains(&offset))?;
        segment.address.checked_add(offset - segment.offsets.start)
    }

    /// The same for the start of an executable mapping, which can lie in the page before its segment.
    pub fn code_address(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.is_code && segment.offsets.end > offset)?;
        Some(segment.address.wrapping_add(offset).wrapping_sub(segment.offsets.start))
    }

    /// The bytes that are loaded at these addresses.
    pub fn read_at(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let offset_in = |segment: &Segment| {
            let start = segment.offsets.start.checked_add(addresses.start.checked_sub(segment.address)?)?;
            Some(start).filter(|start| segment.offsets.contains(start))
        };
        let start = self.segments.iter().find_map(offset_in)?;
        self.read(start..start.checked_add(addresses.end.checked_sub(addresses.start)?)?)
    }

    pub fn read(&self, offsets: Range<u64>) -> Option<Vec<u8>> {
        if offsets.end > self.stamp.0 || !self.is_unchanged() {
            return None;
        }
        let mut bytes = vec![0; offsets.end.checked_sub(offsets.start)? as usize];
        self.file.read_exact_at(&mut bytes, offsets.start).ok().map(|()| bytes)
    }

    pub fn cfi(&self) -> Option<&Cfi> {
        let load = || {
            let section = self.eh_frame.as_ref()?;
            Cfi::new(self.read(section.offsets.clone())?, section.address)
        };
        self.cfi.get_or_init(load).as_ref()
    }

    pub fn symbols(&self) -> &Symbols {
        self.symbols
            .get_or_init(|| if self.is_unchanged() { Symbols::load(&self.file) } else { Symbols::default() })
    }
}
