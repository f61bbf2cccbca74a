//! x86-64 instructions as text, in Intel's syntax.

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter, MemorySizeOptions};

use super::code::flow;
use crate::binary::Headers;
use crate::binary::code::Flow;

/// Each instruction's length and text. `name` knows the functions that they lead to.
pub fn disassemble(
    headers: &Headers,
    bytes: &[u8],
    address: u64,
    name: impl Fn(Flow) -> Option<String>,
) -> Vec<(usize, String)> {
    if headers.is_foreign && !headers.is_32_bit {
        return Vec::new();
    }
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_memory_size_options(MemorySizeOptions::Minimal);
    let line = |instruction| {
        let mut text = String::new();
        match name(flow(&instruction)) {
            Some(name) => {
                formatter.format_mnemonic(&instruction, &mut text);
                text += &format!(" <{name}>");
            }
            None => formatter.format(&instruction, &mut text),
        }
        (instruction.len(), text)
    };
    let bits = if headers.is_32_bit { 32 } else { 64 };
    Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE).into_iter().map(line).collect()
}
