//! Questions about machine code.

use iced_x86::{Decoder, DecoderOptions, FlowControl};

/// The longest call instruction that compilers emit.
pub const MAX_CALL_BYTES: u64 = 8;

/// Whether these bytes end in a call, as those before any true return address do.
pub fn ends_in_call(bytes: &[u8]) -> bool {
    (0..bytes.len()).any(|start| {
        let instruction = Decoder::new(64, &bytes[start..], DecoderOptions::NONE).decode();
        start + instruction.len() == bytes.len()
            && matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_calls_from_other_code() {
        assert!(ends_in_call(&[0x90, 0x90, 0x90, 0xe8, 1, 2, 3, 4]));
        assert!(ends_in_call(&[0x90, 0x90, 0x90, 0x90, 0x90, 0x41, 0xff, 0xd5]));
        assert!(!ends_in_call(&[0x90, 0x90, 0x90, 0xe9, 1, 2, 3, 4]));
        assert!(!ends_in_call(&[0xe8, 1, 2, 3, 4, 0x48, 0x89, 0xc7]));
    }
}
