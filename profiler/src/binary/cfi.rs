//! Call frame information from `.eh_frame`: how to get from a frame to its caller.

use std::cell::RefCell;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection,
};

/// A register's DWARF number.
pub type Register = u16;

/// How to find a value, given a frame's registers and its canonical frame address (CFA).
#[derive(Clone, Debug, PartialEq)]
pub enum Recipe {
    Undefined,
    Register(Register, i64),
    Cfa(i64),
    AtCfa(i64),
    Expression(Box<[u8]>),
    AtExpression(Box<[u8]>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub cfa: Recipe,
    /// The caller's registers that differ from this frame's. The return address counts as one.
    pub saved: Box<[(Register, Recipe)]>,
    /// The caller was interrupted by a signal, rather than making a call.
    pub is_signal_frame: bool,
}

pub struct Cfi {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// By address: the code that each entry covers, and the entry's offset.
    entries: Vec<(Range<u64>, usize)>,
    context: RefCell<UnwindContext<usize>>,
}

impl Cfi {
    /// Indexes a section that is loaded at `address`. `None` if it covers no code.
    pub fn new(bytes: Vec<u8>, address: u64) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let section = EhFrame::new(&bytes, LittleEndian);
        let mut entries = Vec::new();
        let mut unread = section.entries(&bases);
        while let Ok(Some(entry)) = unread.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                && entry.len() > 0
            {
                entries.push((entry.initial_address()..entry.end_address(), entry.offset()));
            }
        }
        entries.sort_unstable_by_key(|(code, _)| code.start);
        (!entries.is_empty()).then(|| Self { bytes, bases, entries, context: RefCell::default() })
    }

    fn entry(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let index = self.entries.partition_point(|(code, _)| code.start <= address).checked_sub(1)?;
        Some(&self.entries[index]).filter(|(code, _)| code.contains(&address))
    }

    /// The function around an address. This holds in stripped files too.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.entry(address).map(|(code, _)| code.clone())
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let section: EhFrame<EndianSlice<LittleEndian>> = EhFrame::new(&self.bytes, LittleEndian);
        let offset = EhFrameOffset(self.entry(address)?.1);
        let entry = section.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()?;
        let mut context = self.context.borrow_mut();
        let row = entry.unwind_info_for_address(&section, &self.bases, &mut context, address).ok()?;
        let bytes =
            |expression: &UnwindExpression<usize>| Some(expression.get(&section).ok()?.0.slice().into());
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Recipe::Register(register.0, *offset),
            CfaRule::Expression(expression) => Recipe::Expression(bytes(expression)?),
        };
        let saved = row.registers().map(|(register, rule)| {
            let recipe = match rule {
                RegisterRule::SameValue => Recipe::Register(register.0, 0),
                RegisterRule::Register(other) => Recipe::Register(other.0, 0),
                RegisterRule::Offset(offset) => Recipe::AtCfa(*offset),
                RegisterRule::ValOffset(offset) => Recipe::Cfa(*offset),
                RegisterRule::Expression(expression) => Recipe::AtExpression(bytes(expression)?),
                RegisterRule::ValExpression(expression) => Recipe::Expression(bytes(expression)?),
                _ => Recipe::Undefined,
            };
            Some((register.0, recipe))
        });
        Some(Rule {
            cfa,
            saved: saved.collect::<Option<_>>()?,
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }
}
