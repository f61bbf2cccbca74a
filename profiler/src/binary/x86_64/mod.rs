//! What is particular to x86-64's programs.

pub mod code;
pub mod frames;
pub mod inference;
pub mod listing;

pub const MACHINE: object::elf::Machine = object::elf::EM_X86_64;
pub const RELATIVE: object::elf::RelocationType = object::elf::R_X86_64_RELATIVE;
