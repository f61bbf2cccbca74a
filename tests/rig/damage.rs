//! Damages inputs at random, and asks our parsers everything about them. Any panic is a fault.

use std::ops::Range;
use std::path::Path;

use fastrand::Rng;
use object::{Object, ObjectSection};
use profiler::binary::Binary;
use profiler::binary::names::{full_name, function_name};
use profiler::binary::perf_map::{PerfMap, split_name};
use profiler::model::{Frame, Runtime};

const EDGES: [u64; 8] = [0, 1, 0x7f, 0xffff, u32::MAX as u64, i64::MAX as u64, 1 << 63, u64::MAX - 7];
const PIECES: [&str; 30] = [
    "_ZN",
    "_RNv",
    "3foo",
    "17h0123456789abcdef",
    "E",
    "I",
    "S_",
    "$LT$",
    "$GT$",
    "$u20$as$u20$",
    "..",
    "<",
    ">",
    "->",
    "operator",
    "__a_MOD_",
    ".cold",
    "@plt",
    "é",
    " ",
    "\n",
    ":",
    "::",
    "JS:*",
    "py::",
    "(",
    "] ",
    "0x10",
    "ffffffffffffffff",
    "/",
];

pub struct Program {
    bytes: Vec<u8>,
    /// The headers, and each section.
    parts: Vec<Range<usize>>,
    code: Range<u64>,
}

impl Program {
    pub fn read(path: &Path) -> Self {
        let bytes = std::fs::read(path).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let sections =
            file.sections().filter_map(|section| section.file_range()).filter(|&(_, bytes)| bytes > 0);
        let sections = sections.map(|(start, bytes)| start as usize..(start + bytes) as usize);
        let parts = sections.chain([0..64, 64..800, 64..800, bytes.len() - 2000..bytes.len()]).collect();
        let text = file.section_by_name(".text").unwrap();
        let code = text.address().saturating_sub(200)..text.address() + text.size();
        Self { bytes, parts, code }
    }

    /// Writes a damaged copy to `path`. Returns how many of the addresses that were tried still have a name.
    pub fn try_damaged(&self, seed: u64, path: &Path) -> usize {
        let (mut random, mut bytes) = (Rng::with_seed(seed), self.bytes.clone());
        for _ in 0..random.usize(1..6) {
            let part = random.choice(&self.parts).unwrap();
            let span = part.len().min(1 << random.u32(6..24));
            for _ in 0..1 << random.u32(..8) {
                let (at, width) = (part.start + random.usize(..span), 1 << random.u32(..4));
                let value = if random.bool() { random.u64(..) } else { *random.choice(&EDGES).unwrap() };
                bytes
                    .iter_mut()
                    .skip(at / width * width)
                    .zip(&value.to_le_bytes()[..width])
                    .for_each(|(old, new)| *old = *new);
            }
        }
        bytes.truncate(if random.u8(..20) == 0 { random.usize(..bytes.len()) } else { usize::MAX });
        std::fs::write(path, bytes).unwrap();
        let Ok(mut binary) = Binary::open(path, vec![path.to_owned()], Default::default(), |_, _| true)
        else {
            return 0;
        };
        binary.search(&Default::default());
        let starts = binary.headers.segments.iter().map(|(segment, _)| segment.address.wrapping_add(9));
        let addresses: Vec<u64> =
            (0..40).map(|_| random.u64(self.code.clone())).chain(EDGES).chain(starts).collect();
        binary.source_frames(&addresses);
        let is_named = |&&address: &&u64| {
            let _ = (
                binary.rule(address),
                binary.address_of(address),
                binary.variable(address, 8),
                binary.can_return_to(address),
            );
            let _ = (
                binary.infer_rule(address, address.saturating_add(address % 2)),
                binary.callee(binary.surroundings(address)),
            );
            if let Some(code) = binary.function_around(address).filter(|_| address % 8 == 0) {
                let _ = (binary.exits(code.start), binary.instructions(&Frame::default(), code));
            }
            binary.symbol(address).as_deref().map(function_name).is_some()
        };
        addresses.iter().filter(is_named).count()
    }
}

/// The same for symbols and perf maps.
pub fn try_text(seed: u64) {
    let (mut random, mut map) = (Rng::with_seed(seed), PerfMap::default());
    for _ in 0..50 {
        let text: String = (0..random.usize(..14)).map(|_| *random.choice(&PIECES).unwrap()).collect();
        let _ = (function_name(&text), full_name(&text), map.find(random.u64(..)));
        Runtime::ALL.iter().for_each(|&runtime| _ = split_name(runtime, &text));
        map.extend(text.as_bytes());
    }
}
