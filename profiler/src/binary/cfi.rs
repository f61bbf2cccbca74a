//! Call frame information from `.eh_frame` or `.debug_frame`: how to get from a frame to its caller.

use std::cell::RefCell;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection,
};

use super::arch::frames::{CALL_BYTES, INSTRUCTION_POINTER, LINK, STACK_POINTER, UNSAVED_LINK, VENDOR};
use crate::model::Ending;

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
pub enum Rule {
    Step {
        cfa: Recipe,
        /// The caller's registers that differ from this frame's. Its instruction pointer counts as one.
        saved: Box<[(Register, Recipe)]>,
        /// The caller was interrupted, as by a signal, rather than making a call.
        is_interruption: bool,
    },
    /// There is no caller.
    Last(Ending),
}

impl Rule {
    /// For a frame that a call made, and that ends this far above a register.
    pub fn called(
        register: Register,
        offset: i64,
        saved: impl IntoIterator<Item = (Register, Recipe)>,
    ) -> Self {
        let saved = with_return(saved.into_iter().collect(), LINK);
        Self::Step { cfa: Recipe::Register(register, offset), saved, is_interruption: false }
    }

    /// On Arm, glibc's resolver of lazy bindings leaves out of its frame the two words that the PLT pushed. Its return address is the second.
    fn of_resolver(&self) -> Option<Self> {
        match self {
            Self::Step { cfa: cfa @ Recipe::Register(STACK_POINTER, _), saved, is_interruption: false }
                if CALL_BYTES == 0 && saved.contains(&(INSTRUCTION_POINTER, Recipe::AtCfa(8))) =>
            {
                let saved =
                    [(STACK_POINTER, Recipe::Cfa(16))].into_iter().chain(saved.iter().cloned()).collect();
                Some(Self::Step { cfa: cfa.clone(), saved, is_interruption: false })
            }
            _ => None,
        }
    }

    pub fn is_interruption(&self) -> bool {
        matches!(self, Self::Step { is_interruption: true, .. })
    }
}

/// What the `link` column recovers is the caller's instruction pointer. The call overwrote the link register itself.
fn with_return(mut saved: Vec<(Register, Recipe)>, link: Register) -> Box<[(Register, Recipe)]> {
    let recipe = saved.extract_if(.., |(register, _)| *register == link).last().map(|(_, recipe)| recipe);
    let unsaved = if link == LINK { UNSAVED_LINK } else { Recipe::Register(link, 0) };
    saved.extend((link != INSTRUCTION_POINTER).then_some((link, Recipe::Undefined)));
    saved.push((INSTRUCTION_POINTER, recipe.unwrap_or(unsaved)));
    saved.into()
}

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Default)]
pub struct Cfi {
    bytes: Vec<u8>,
    is_debug_frame: bool,
    bases: BaseAddresses,
    /// By address: the code that each entry covers, and the entry's offset.
    entries: Vec<(Range<u64>, usize)>,
    context: RefCell<UnwindContext<usize>>,
}

impl Cfi {
    /// Indexes a section that is loaded at `address`.
    pub fn eh_frame(bytes: Vec<u8>, address: u64, address_bytes: u8) -> Self {
        let (bases, mut section) =
            (BaseAddresses::default().set_eh_frame(address), EhFrame::new(&bytes, LittleEndian));
        section.set_address_size(address_bytes);
        Self { entries: index(&section, &bases), bytes, bases, ..Self::default() }
    }

    pub fn debug_frame(bytes: Vec<u8>) -> Self {
        let entries = index(&DebugFrame::new(&bytes, LittleEndian), &BaseAddresses::default());
        Self { entries, bytes, is_debug_frame: true, ..Self::default() }
    }

    fn entry(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let index = self.entries.partition_point(|(code, _)| code.start <= address).checked_sub(1)?;
        Some(&self.entries[index]).filter(|(code, _)| code.contains(&address))
    }

    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.entry(address).map(|(code, _)| code.clone())
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let is_start = CALL_BYTES == 0 && self.entry(address)?.0.start == address;
        // The resolver's data says nothing of its return address until its second instruction.
        let resolver = is_start.then(|| self.stated_rule(address.checked_add(4)?)?.of_resolver()).flatten();
        resolver.or_else(|| self.stated_rule(address).map(|rule| rule.of_resolver().unwrap_or(rule)))
    }

    fn stated_rule(&self, address: u64) -> Option<Rule> {
        if self.is_debug_frame {
            let mut section = DebugFrame::new(&self.bytes, LittleEndian);
            section.set_vendor(VENDOR);
            self.rule_in(&section, address)
        } else {
            let mut section = EhFrame::new(&self.bytes, LittleEndian);
            section.set_vendor(VENDOR);
            self.rule_in(&section, address)
        }
    }

    fn rule_in<'a, S: UnwindSection<Bytes<'a>>>(&self, section: &S, address: u64) -> Option<Rule> {
        let entry =
            section.fde_from_offset(&self.bases, self.entry(address)?.1.into(), S::cie_from_offset).ok()?;
        let mut context = self.context.borrow_mut();
        let row = entry.unwind_info_for_address(section, &self.bases, &mut context, address).ok()?;
        let bytes =
            |expression: &UnwindExpression<usize>| Some(expression.get(section).ok()?.0.slice().into());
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
        let saved = with_return(saved.collect::<Option<_>>()?, entry.cie().return_address_register().0);
        Some(match saved.contains(&(INSTRUCTION_POINTER, Recipe::Undefined)) {
            true => Rule::Last(Ending::FirstFrame),
            false => Rule::Step { cfa, saved, is_interruption: entry.is_signal_trampoline() },
        })
    }
}

fn index<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(Range<u64>, usize)> {
    let (mut entries, mut unread) = (Vec::new(), section.entries(bases));
    while let Ok(Some(entry)) = unread.next() {
        // The linker leaves the entries of the functions that it dropped at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.len() > 0
            && entry.initial_address() > 0
        {
            entries.push((entry.initial_address()..entry.end_address(), entry.offset()));
        }
    }
    entries.sort_unstable_by_key(|(code, _)| code.start);
    entries
}
