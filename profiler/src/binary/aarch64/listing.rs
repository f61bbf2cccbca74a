//! AArch64 instructions as text.

use capstone::Capstone;
use capstone::arch::BuildsCapstone;
use capstone::arch::arm64::ArchMode;

use super::code::flows;
use crate::binary::Headers;
use crate::binary::code::Flow;

/// Each instruction's length and text. `name` knows the functions that they lead to.
pub fn disassemble(
    headers: &Headers,
    bytes: &[u8],
    address: u64,
    name: impl Fn(Flow) -> Option<String>,
) -> Vec<(usize, String)> {
    let Some(capstone) =
        Capstone::new().arm64().mode(ArchMode::Arm).build().ok().filter(|_| headers.is_native())
    else {
        return Vec::new();
    };
    let text = |word: &[u8], (address, flow)| {
        let decoded = capstone.disasm_count(word, address, 1).ok()?;
        let text = format!("{} {}", decoded.first()?.mnemonic()?, decoded.first()?.op_str()?);
        Some(match name(flow).zip(text.rsplit_once('#')) {
            Some((name, (head, _))) => format!("{head}<{name}>"),
            None => text.trim_end().to_owned(),
        })
    };
    let code = bytes.chunks(4).zip(flows(bytes, address));
    code.map(|(word, place)| (4, text(word, place).unwrap_or_else(|| "(bad)".to_owned()))).collect()
}
