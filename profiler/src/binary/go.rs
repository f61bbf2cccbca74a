//! Go's function table, from Go 1.18 on. The runtime needs it, so stripping leaves it: names, lines and frame sizes.

use std::ffi::CStr;
use std::ops::Range;

use super::SourceFrame;
use super::arch::frames::{CALL_BYTES, STACK_POINTER, saved_by_go};
use super::cfi::Rule;
use crate::model::Ending;

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;

/// Where the header has the unit of distances in the code.
const QUANTUM: usize = 6;
/// Offsets in a function's record.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const UNIT: usize = 32;

/// A function's flags: it is the first on its stack; it switches stacks.
const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;

#[derive(Default)]
pub struct GoTable {
    bytes: Vec<u8>,
    text: u64,
    count: usize,
    /// The offset of the flags in a function's record.
    flags: usize,
    /// Where each of its parts starts.
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
}

impl GoTable {
    /// `text` is where the code starts, for a table that leaves that to the loader.
    pub fn new(bytes: Vec<u8>, text: u64) -> Option<Self> {
        let [first, count, _, own_text, names, units, files, values, functions]: [u64; 9] =
            bytemuck::pod_read_unaligned(bytes.get(..72)?);
        let flags = match (first as u32, first >> 56) {
            (GO_1_18, 8) => 37,
            (GO_1_20, 8) => 41,
            _ => return None,
        };
        let sizes = [count, names, units, files, values, functions].map(|size| size as usize);
        let [count, names, units, files, values, functions] = sizes;
        let text = if own_text == 0 { text } else { own_text };
        (sizes.iter().all(|&size| size <= bytes.len())).then_some(Self {
            bytes,
            text,
            count,
            flags,
            names,
            units,
            files,
            values,
            functions,
        })
    }

    fn word(&self, at: usize) -> Option<usize> {
        Some(u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?) as usize)
    }

    fn text_at(&self, at: usize) -> Option<String> {
        Some(CStr::from_bytes_until_nul(self.bytes.get(at..)?).ok()?.to_string_lossy().into_owned())
    }

    /// The code of the function around an address, and where its record is.
    fn find(&self, address: u64) -> Option<(Range<u64>, usize)> {
        // Pairs of a function's start and its record, and then the end of the last.
        let pairs = self.bytes.get(self.functions..)?.as_chunks::<8>().0.get(..=self.count)?;
        let split = |pair: &[u8; 8]| bytemuck::pod_read_unaligned::<[u32; 2]>(pair);
        let start = |pair: &[u8; 8]| self.text.saturating_add(split(pair)[0].into());
        let next = pairs.partition_point(|pair| start(pair) <= address);
        let (own, next) = (pairs.get(next.checked_sub(1)?)?, pairs.get(next)?);
        Some((start(own)..start(next), self.functions + split(own)[1] as usize))
    }

    /// What one of a function's tables says for an address. Each is a list of changes of value and of address.
    fn value(&self, address: u64, table: usize) -> Option<i64> {
        let (code, record) = self.find(address)?;
        let start = self.word(record + table).filter(|&start| start > 0)?;
        let mut bytes = gimli::EndianSlice::new(self.bytes.get(self.values + start..)?, gimli::LittleEndian);
        let mut next = || gimli::leb128::read::unsigned(&mut bytes).ok();
        let (mut value, mut end) = (-1i64, code.start);
        while end <= address {
            let change = next().filter(|&change| change != 0 || end == code.start)?;
            value = value.wrapping_add((change >> 1) as i64 ^ -((change & 1) as i64));
            end =
                end.checked_add(next().filter(|&steps| steps > 0)?.checked_mul(self.bytes[QUANTUM].into())?)?;
        }
        Some(value)
    }

    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        // The table's ranges touch, so the last before foreign code would claim that too.
        self.value(address, FRAME_SIZES).and_then(|_| Some(self.find(address)?.0))
    }

    pub fn name(&self, address: u64) -> Option<String> {
        self.function(address)?;
        self.text_at(self.names + self.word(self.find(address)?.1 + NAME)?)
    }

    /// In inlined code, the line is that of the inlined function.
    pub fn source(&self, address: u64) -> Option<SourceFrame> {
        let file = self.word(self.find(address)?.1 + UNIT)?
            + u32::try_from(self.value(address, FILES)?).ok()? as usize;
        let file = self.text_at(self.files + self.word(self.units + 4 * file)?)?;
        Some(SourceFrame {
            symbol: self.name(address)?,
            file,
            line: self.value(address, LINES)?.try_into().ok()?,
        })
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let bytes = i64::from(u32::try_from(self.value(address, FRAME_SIZES)?).ok()?);
        let (flags, name) = (*self.bytes.get(self.find(address)?.1 + self.flags)?, self.name(address)?);
        // A signal's handler is marked as first, but has the frame that the kernel made above it.
        if flags & TOP_FRAME != 0 && !name.starts_with("runtime.sigtramp") {
            return Some(Rule::Last(Ending::FirstFrame));
        }
        if flags & WRITES_SP != 0 {
            return Some(Rule::Last(Ending::Coroutine));
        }
        let mut rule = Rule::called(STACK_POINTER, bytes + CALL_BYTES, saved_by_go(bytes));
        if let Rule::Step { is_interruption, .. } = &mut rule {
            *is_interruption = name == "runtime.asyncPreempt";
        }
        Some(rule)
    }
}
