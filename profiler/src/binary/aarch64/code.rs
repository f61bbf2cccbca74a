//! Where AArch64 instructions lead.

use profiler_common::arch::Registers;

use crate::binary::code::{Flow, Target};

/// `mov x8, #139; svc #0`, by which a signal's handler returns.
pub const SIGNAL_RETURN: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];
/// `ldp x1, x0, [sp], #16; blr x1`, by which musl starts a thread.
pub const THREAD_START: &[u8] = &[0xe1, 0x03, 0xc1, 0xa8, 0x20, 0, 0x3f, 0xd6];
/// `yield`, `wfe` and `isb`.
const PAUSES: [u32; 3] = [0xd503_203f, 0xd503_205f, 0xd503_3fdf];
/// `bti c`.
const LANDING_PAD: u32 = 0xd503_245f;

/// One instruction.
#[derive(Clone, Copy)]
pub(super) struct Word(pub u32);

impl Word {
    pub fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    pub fn field(self, lowest: u32, bits: u32) -> usize {
        (self.0 >> lowest & ((1 << bits) - 1)) as usize
    }

    pub fn signed(self, lowest: u32, bits: u32) -> i64 {
        i64::from((self.0 << (32 - lowest - bits)) as i32 >> (32 - bits))
    }

    pub fn is_load_or_store(self) -> bool {
        self.is(0x0a00_0000, 0x0800_0000)
    }

    pub fn flow(self, address: u64) -> Flow {
        let target = |lowest, bits| address.wrapping_add_signed(4 * self.signed(lowest, bits));
        match () {
            () if self.is(0xfc00_0000, 0x9400_0000) => Flow::Call(Target::Address(target(0, 26))),
            () if self.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(Target::Address(target(0, 26))),
            // `b.cond` and `cbz`, and then `tbz`.
            () if self.is(0xff00_0000, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000) => {
                Flow::Branch(target(5, 19))
            }
            () if self.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
            // Through a register, with or without a signature.
            () if self.is(0xfeff_0000, 0xd61f_0000) => Flow::Jump(Target::Unknown),
            () if self.is(0xfeff_0000, 0xd63f_0000) => Flow::Call(Target::Unknown),
            () if self.is(0xfeff_0000, 0xd65f_0000) => Flow::Return,
            // `udf` and `brk`.
            () if self.is(0xffff_0000, 0) || self.is(0xffe0_001f, 0xd420_0000) => Flow::Stop,
            () if PAUSES.contains(&self.0) => Flow::Pause,
            () => Flow::Next,
        }
    }
}

pub(super) fn words(bytes: &[u8]) -> impl DoubleEndedIterator<Item = Word> {
    bytes.as_chunks().0.iter().map(|&word| Word(u32::from_le_bytes(word)))
}

fn last_word(bytes: &[u8]) -> Option<Word> {
    Some(Word(u32::from_le_bytes(*bytes.last_chunk()?)))
}

/// Each instruction's address, and where it leads.
pub fn flows(bytes: &[u8], address: u64) -> impl Iterator<Item = (u64, Flow)> {
    (address..).step_by(4).zip(words(bytes)).map(|(address, word)| (address, word.flow(address)))
}

/// The call that these few bytes end in, as those before any true return address do.
pub fn call_ending(bytes: &[u8], end: u64) -> Option<Target> {
    let flow = last_word(bytes).filter(|_| end.is_multiple_of(4))?.flow(end.wrapping_sub(4));
    if let Flow::Call(target) = flow { Some(target) } else { None }
}

/// Whether an instruction is a pause or comes just after one, given the code before it and from it on. In
/// its spinlock, glibc has no pause: only loads that a branch tests for zero.
pub fn is_at_pause(before: &[u8], from: &[u8], in_spinlock: bool) -> bool {
    let near = Vec::from_iter(last_word(before).into_iter().chain(words(from)));
    let polls = |pair: &[Word]| pair[0].is_load_or_store() && pair[1].is(0x7e00_0000, 0x3400_0000);
    near.iter().take(2).any(|word| PAUSES.contains(&word.0)) || (in_spinlock && near.windows(2).any(polls))
}

/// The slot that the stub at an address jumps through. `stubs` is the table from `start` on. Entries have
/// more than one size, but each has `adrp x16, page; ldr x17, [x16, #offset]` first, after any landing pad.
pub fn stub_slot(stubs: &[u8], start: u64, _: u64, address: u64) -> Option<u64> {
    let (words, own) = (Vec::from_iter(words(stubs)), (address - start) as usize / 4);
    let last = own + usize::from(words.get(own)?.0 == LANDING_PAD);
    let first = words.get(..=last)?.iter().rposition(|word| word.is(0x9f00_001f, 0x9000_0010))?;
    let pages = words[first].signed(5, 19) << 2 | words[first].field(29, 2) as i64;
    let page = ((start + 4 * first as u64) & !0xfff).wrapping_add_signed(pages << 12);
    Some(page.wrapping_add(8 * words.get(first + 1)?.field(10, 12) as u64))
}

/// Whether a probe should stay on the first instruction of `bytes`. It must: the next may be past the signing of the return address.
pub fn is_emulated(_: &[u8]) -> bool {
    true
}

/// An address near the one that the instruction at the start of `bytes` reads or writes.
pub fn accesses(bytes: &[u8], registers: &Registers) -> Vec<u64> {
    let access = |word: Word| {
        let (base, size) = (*registers.x.get(word.field(5, 5))?, word.field(30, 2));
        let index = registers.x.get(word.field(16, 5)).copied().unwrap_or(0);
        let offset = match () {
            // With an index, which is 32 bits wide or 64, and may be scaled.
            () if word.is(0x3b20_0c00, 0x3820_0800) => {
                (if word.field(13, 1) == 1 { index } else { index as i32 as u64 })
                    << (size * word.field(12, 1))
            }
            () if word.is(0x3b00_0000, 0x3900_0000) => (word.field(10, 12) << size) as u64,
            // The last are SVE's.
            () if word.is_load_or_store() || word.is(0x9e00_0000, 0x8400_0000) => 0,
            () => return None,
        };
        Some(base.wrapping_add(offset))
    };
    words(bytes).take(1).filter_map(access).collect()
}
