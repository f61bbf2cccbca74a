//! What the headers of an ELF file say: its identity, and where its parts are.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gimli::{BaseAddresses, EhFrameHdr, LittleEndian, Pointer};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};

const MAX_LINK_BYTES: u64 = 8192;
const MAX_HASHED_BYTES: u64 = 4 << 20;
const MAX_NOTE_BYTES: u64 = 1 << 20;

/// A range of the file, and where it is loaded.
#[derive(Clone)]
pub struct Piece {
    pub offsets: Range<u64>,
    pub address: u64,
}

impl Piece {
    fn new((start, bytes): (u64, u64), address: u64) -> Option<Self> {
        Some(Self { offsets: start..start.checked_add(bytes)?, address })
    }

    /// The rest of it from an address on.
    pub fn from(&self, address: u64) -> Option<Self> {
        let start = self.offsets.start.checked_add(address.checked_sub(self.address)?)?;
        self.offsets.contains(&start).then_some(Self { offsets: start..self.offsets.end, address })
    }
}

#[derive(Default)]
pub struct Headers {
    pub build_id: Option<Box<[u8]>>,
    /// The build id in hexadecimal or, for want of one, a hash of the code. Empty if it has neither.
    pub identity: String,
    pub is_32_bit: bool,
    /// Whether it is for another kind of CPU than ours.
    pub is_foreign: bool,
    pub entry: u64,
    /// The address just past its last variable.
    pub end: u64,
    /// Each with whether it is code.
    pub segments: Vec<(Piece, bool)>,
    pub eh_frame: Option<Piece>,
    pub text: Option<Piece>,
    pub go_table: Option<Piece>,
    /// The sections of the procedure linkage table, each with the size of its entries.
    pub stubs: Vec<(Piece, u64)>,
    /// The notes that list its USDT markers.
    pub markers: Option<Piece>,
    /// Whether any of its functions catches an exception, or tidies up after one.
    pub has_handlers: bool,
    pub has_symbol_table: bool,
    pub has_dwarf: bool,
    pub has_debug_frame: bool,
    /// The name and the CRC of its debug file.
    pub debug_link: Option<(PathBuf, u32)>,
    /// The path and the build id of the file into which dwz has moved what several share.
    pub shared_link: Option<(PathBuf, Box<[u8]>)>,
}

impl Headers {
    pub fn read(file: &File) -> Option<Self> {
        let data = &ReadCache::new(file);
        Self::parse::<FileHeader64<LE>>(data).or_else(|| Self::parse::<FileHeader32<LE>>(data))
    }

    fn parse<'a, Elf: FileHeader<Endian = LE>>(data: impl ReadRef<'a>) -> Option<Self> {
        let header = Elf::parse(data).ok()?;
        let mut found =
            Self { is_32_bit: !header.is_class_64(), entry: header.e_entry(LE).into(), ..Self::default() };
        found.is_foreign = header.e_machine(LE) != super::arch::MACHINE;
        let mut index = None;
        for segment in header.program_headers(LE, data).ok()? {
            let piece = Piece::new(segment.file_range(LE), segment.p_vaddr(LE).into())?;
            match segment.p_type(LE) {
                elf::PT_LOAD => {
                    found.end = piece.address.saturating_add(segment.p_memsz(LE).into()).max(found.end);
                    found.segments.push((piece, segment.p_flags(LE).contains(elf::PF_X)));
                }
                elf::PT_GNU_EH_FRAME => index = Some(piece),
                _ if segment.p_filesz(LE).into() <= MAX_NOTE_BYTES => {
                    found.note(segment.notes(LE, data).ok().flatten())
                }
                _ => {}
            }
        }
        let sections = header.sections(LE, data).unwrap_or_default();
        for section in sections.iter() {
            let Some(piece) =
                section.file_range(LE).and_then(|range| Piece::new(range, section.sh_addr(LE).into()))
            else {
                continue;
            };
            let link = || {
                let bytes =
                    (section.sh_size(LE).into() <= MAX_LINK_BYTES).then(|| section.data(LE, data).ok())??;
                let (path, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == 0)?);
                Some((PathBuf::from(OsStr::from_bytes(path)), &rest[1..]))
            };
            match sections.section_name(LE, section).unwrap_or_default() {
                b".eh_frame" => found.eh_frame = Some(piece),
                b".text" => found.text = Some(piece),
                b".gopclntab" | b".data.rel.ro.gopclntab" => found.go_table = Some(piece),
                b".plt.got" => found.stubs.push((piece, section.sh_entsize(LE).into().max(8))),
                b".plt" | b".plt.sec" | b".iplt" => found.stubs.push((piece, 16)),
                b".note.stapsdt" => found.markers = Some(piece),
                b".gcc_except_table" => found.has_handlers = true,
                b".symtab" => found.has_symbol_table = true,
                b".debug_info" | b".zdebug_info" => found.has_dwarf = true,
                b".debug_frame" | b".zdebug_frame" => found.has_debug_frame = true,
                b".gnu_debuglink" => {
                    found.debug_link =
                        link().and_then(|(name, rest)| Some((name, u32::from_le_bytes(*rest.last_chunk()?))));
                }
                b".gnu_debugaltlink" => found.shared_link = link().map(|(path, id)| (path, id.into())),
                // A file that dwz made has no segments.
                b".note.gnu.build-id" if section.sh_size(LE).into() <= MAX_NOTE_BYTES => {
                    found.note(section.notes(LE, data).ok().flatten())
                }
                _ => {}
            }
        }
        found.eh_frame = found.eh_frame.take().or_else(|| found.eh_frame_by_index(&index?, data));
        let hash = || {
            let code = found.text.as_ref().or(found
                .segments
                .iter()
                .find(|(_, is_code)| *is_code)
                .map(|(code, _)| code))?;
            let bytes = Some(code.offsets.end - code.offsets.start).filter(|&bytes| bytes > 0)?;
            let head = data.read_bytes_at(code.offsets.start, bytes.min(MAX_HASHED_BYTES)).ok()?;
            Some(format!(
                "code-{:016x}",
                xxhash_rust::xxh3::xxh3_64_with_seed(head, code.address ^ bytes.rotate_left(32))
            ))
        };
        found.identity = found.build_id.as_deref().map(hex).or_else(hash).unwrap_or_default();
        Some(found)
    }

    fn note<Elf: FileHeader<Endian = LE>>(&mut self, notes: Option<object::read::elf::NoteIterator<Elf>>) {
        for note in notes.into_iter().flatten().map_while(Result::ok) {
            if note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID {
                self.build_id = Some(note.desc().into());
            }
        }
    }

    /// With no section headers its end is not known, but it marks that itself.
    fn eh_frame_by_index<'a>(&self, index: &Piece, data: impl ReadRef<'a>) -> Option<Piece> {
        let bytes = data.read_bytes_at(index.offsets.start, index.offsets.end - index.offsets.start).ok()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.address);
        match EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr() {
            Pointer::Direct(address) => self.loaded_from(address),
            Pointer::Indirect(_) => None,
        }
    }

    /// Whether its code and its frames are of the kind that ours are.
    pub fn is_native(&self) -> bool {
        !self.is_32_bit && !self.is_foreign
    }

    /// A debug file has the headers of its program, but none of the code.
    pub fn has_code(&self) -> bool {
        self.segments.iter().any(|(segment, is_code)| *is_code && !segment.offsets.is_empty())
    }

    /// From an address to the end of its segment.
    pub fn loaded_from(&self, address: u64) -> Option<Piece> {
        self.segments.iter().find_map(|(segment, _)| segment.from(address))
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
