//! What AArch64 instructions do to the registers and the stack.

use super::code::{Word, words};
use crate::binary::code::Flow;
use crate::binary::inference::{SP, State, Value};

/// Runs the first instruction of `bytes`, unless it is a call or a return. Returns its length.
pub fn execute(state: &mut State, bytes: &[u8]) -> Option<(u64, Flow)> {
    let word = words(bytes).next()?;
    let (result, first) = (word.field(0, 5), word.field(5, 5));
    if word.is_load_or_store() {
        transfer(state, word);
    } else if word.is(0xbf80_0000, 0x9100_0000) {
        // `add` or `sub` of a constant.
        let amount = (word.field(10, 12) << (12 * word.field(22, 1))) as i64;
        state.registers[result] =
            state.registers[first].plus(if word.field(30, 1) == 1 { -amount } else { amount });
    } else if word.is(0xffe0_ffe0, 0xaa00_03e0) && result != SP {
        // `mov`.
        state.registers[result] = general(state, word.field(16, 5));
    } else if writes(word) {
        state.registers[result] = Value::Unknown;
    }
    Some((4, word.flow(state.address)))
}

/// As data, the stack pointer's number stands for zero.
fn general(state: &State, number: usize) -> Value {
    if number == SP { Value::Unknown } else { state.registers[number] }
}

/// Whether it is arithmetic that writes a general register.
fn writes(word: Word) -> bool {
    if word.field(0, 5) != SP {
        return word.is(0x1c00_0000, 0x1000_0000) || word.is(0x0e00_0000, 0x0a00_0000);
    }
    // Only `add` and `sub` of a register, `and` of a constant and `addvl` can set the stack pointer.
    word.is(0x3fe0_0000, 0x0b20_0000)
        || word.is(0x7f80_0000, 0x1200_0000)
        || word.is(0xffa0_f800, 0x0420_5000)
}

fn transfer(state: &mut State, word: Word) {
    let (base, size, is_vector) = (word.field(5, 5), word.field(30, 2), word.field(26, 1) == 1);
    let (first, second) = (word.field(0, 5), word.field(10, 5));
    // An odd mode writes the address back: 1 after the transfer, and 3 before.
    let (numbers, offset, mode, is_wide) = match () {
        () if word.is(0x3a00_0000, 0x2800_0000) => {
            let scale = 4 << if is_vector { size } else { size / 2 };
            (&[first, second][..], word.signed(15, 7) * scale, word.field(23, 2), size == 2)
        }
        () if word.is(0x3b00_0000, 0x3900_0000) => {
            (&[first][..], (word.field(10, 12) << size) as i64, 0, size == 3)
        }
        () if word.is(0x3b20_0000, 0x3800_0000) => {
            (&[first][..], word.signed(12, 9), word.field(10, 2), size == 3)
        }
        () => (&[first][..], 0, 0, false),
    };
    let moved = state.registers[base].plus(offset);
    let start = if mode == 1 { state.registers[base] } else { moved };
    for (&number, offset) in numbers.iter().zip([0, 8]).filter(|(number, _)| !is_vector && **number != SP) {
        let place = if is_wide { start.plus(offset) } else { Value::Unknown };
        if word.field(22, 1) == 1 {
            state.registers[number] = state.load(place);
        } else {
            state.store(place, state.registers[number]);
        }
    }
    if mode % 2 == 1 {
        state.registers[base] = moved;
    }
}
