//! Questions about machine code.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::Binary;
use super::arch::code::{SIGNAL_RETURN, call_ending, flows, is_at_pause, stub_slot};

/// The longest call instruction that compilers emit.
pub const MAX_CALL_BYTES: u64 = 8;
pub const MAX_INSTRUCTION_BYTES: u64 = 15;
/// Longer functions are not searched for their tail calls.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;
const MAX_STUB_BYTES: u64 = 32;

/// What an instruction says of where it goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Address(u64),
    /// Whatever is stored at this address.
    Slot(u64),
    Unknown,
}

/// What comes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    /// The next, after a hint that the thread is spinning.
    Pause,
    Call(Target),
    Jump(Target),
    /// This address, or the next.
    Branch(u64),
    Return,
    Stop,
}

/// Where a call or a jump leads.
#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    /// An address in the same file.
    Local(u64),
    /// A symbol that the dynamic loader looks up.
    Import(Arc<str>),
}

/// A jump out of a function.
pub struct Exit {
    pub address: u64,
    /// `None` for a jump through a register.
    pub to: Option<Destination>,
}

/// The code around an address: room for a call that ends with it, and for what follows.
#[derive(Clone, Copy, Default)]
pub struct Surroundings {
    address: u64,
    /// From [`Self::BEFORE`] bytes before it.
    bytes: [u8; 16],
}

impl Surroundings {
    const BEFORE: usize = MAX_CALL_BYTES as usize - 1;

    /// Whether the address is where a spinning thread is mostly found.
    pub fn is_at_pause(&self, function: &str) -> bool {
        is_at_pause(&self.bytes[..Self::BEFORE], &self.bytes[Self::BEFORE..], function == "pthread_spin_lock")
    }

    fn call(&self) -> Option<Target> {
        call_ending(&self.bytes[..=Self::BEFORE], self.address.wrapping_add(1))
    }

    /// Whether the code could be read, and the address is not the last byte of a call.
    pub fn lacks_call(&self) -> bool {
        self.bytes != [0; 16] && self.call().is_none()
    }
}

impl Binary {
    /// The bytes at these addresses, if they are code that we can read.
    pub(super) fn code_at(&self, addresses: Range<u64>) -> Vec<u8> {
        self.read_at(addresses).filter(|_| self.headers.is_native()).unwrap_or_default()
    }

    pub fn surroundings(&self, address: u64) -> Surroundings {
        let (start, mut bytes) = (address.wrapping_sub(Surroundings::BEFORE as u64), [0; 16]);
        bytes.iter_mut().zip(self.code_at(start..start.saturating_add(16))).for_each(|(to, byte)| *to = byte);
        Surroundings { address, bytes }
    }

    /// Whether a return address can point to this offset in the file: a call ends there, or a signal's return begins.
    pub fn can_return_to(&self, offset: u64) -> Option<bool> {
        let (start, end) =
            (offset.saturating_sub(MAX_CALL_BYTES), offset.saturating_add(SIGNAL_RETURN.len() as u64));
        let bytes = self.file.read(start..end.min(self.file.metadata.len()))?;
        let (before, after) = bytes.split_at_checked((offset - start) as usize)?;
        Some(call_ending(before, offset).is_some() || after == SIGNAL_RETURN)
    }

    /// Where the call that ends at the middle of this code leads, if it says.
    pub fn callee(&self, code: Surroundings) -> Option<Destination> {
        self.destination(code.call()?)
    }

    pub fn has_pause(&self, function: Range<u64>) -> bool {
        let bytes =
            self.code_at(function.start..function.end.min(function.start.saturating_add(MAX_FUNCTION_BYTES)));
        flows(&bytes, function.start).any(|(_, flow)| flow == Flow::Pause)
    }

    /// The ways in which the function that starts here ends by jumping to another.
    pub fn exits(&self, start: u64) -> Rc<[Exit]> {
        let decode = || {
            let function = self.function(start).filter(|code| code.end - code.start <= MAX_FUNCTION_BYTES)?;
            let exit = |(address, flow): (u64, Flow)| {
                Some(Exit { address, to: self.destination(flow.exit_from(&function)?) })
            };
            Some(flows(&self.code_at(function.clone()), function.start).filter_map(exit).collect())
        };
        self.tables
            .borrow()
            .exits
            .borrow_mut()
            .entry(start)
            .or_insert_with(|| decode().unwrap_or_default())
            .clone()
    }

    /// Follows a stub of the procedure linkage table, which is one jump through the global offset table.
    pub(super) fn destination(&self, target: Target) -> Option<Destination> {
        match target {
            Target::Address(address) if self.is_stub(address) => {
                self.imports().slot(self.stub_slot(address)?)
            }
            Target::Address(address) => Some(Destination::Local(address)),
            Target::Slot(slot) => self.imports().slot(slot),
            Target::Unknown => None,
        }
    }

    fn stub_slot(&self, address: u64) -> Option<u64> {
        let &(ref stubs, size) =
            self.headers.stubs.iter().find(|(stubs, _)| stubs.from(address).is_some())?;
        let start = stubs.address + (address - stubs.address).saturating_sub(MAX_STUB_BYTES) / size * size;
        stub_slot(&self.code_at(start..address.checked_add(MAX_STUB_BYTES)?), start, size, address)
    }

    pub fn is_stub(&self, address: u64) -> bool {
        self.headers.stubs.iter().any(|(stubs, _)| stubs.from(address).is_some())
    }

    /// `memcpy@plt`. Some stubs serve no one function.
    pub(super) fn stub_name(&self, address: u64) -> Option<String> {
        Some(match self.is_stub(address).then(|| self.destination(Target::Address(address)))? {
            Some(Destination::Import(symbol)) => format!("{symbol}@plt"),
            _ => format!("{}@plt", self.path.file_name()?.display()),
        })
    }
}

impl Flow {
    /// Where it jumps, if that may be out of this function.
    pub fn exit_from(self, function: &Range<u64>) -> Option<Target> {
        match self {
            Self::Jump(Target::Address(to)) | Self::Branch(to) => {
                (!function.contains(&to)).then_some(Target::Address(to))
            }
            Self::Jump(target) => Some(target),
            _ => None,
        }
    }
}
