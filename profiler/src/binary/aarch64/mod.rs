//! What is particular to AArch64's programs.

pub mod code;
pub mod frames;
pub mod inference;
pub mod listing;

pub const MACHINE: object::elf::Machine = object::elf::EM_AARCH64;
pub const RELATIVE: object::elf::RelocationType = object::elf::R_AARCH64_RELATIVE;
