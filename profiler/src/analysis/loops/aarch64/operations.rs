//! Reads AArch64 instructions.

use super::operation::{Operation, Precision, Step, call, split, target};
use crate::analysis::library::starts_with;

const FLOAT: [&str; 17] = [
    "fadd", "fsub", "fmul", "fdiv", "fsqrt", "fml", "fmad", "fms", "fnm", "fmin", "fmax", "fabd", "frecp",
    "frsqrt", "fcmla", "fcadd", "frint",
];
/// Those that only bring values to a vector's lanes.
const SHUFFLES: [&str; 9] = ["mov", "fmov", "dup", "ins", "ext", "zip", "uzp", "trn", "eor"];

/// The width of an operand such as `v1.2d` or `{z0.s}`, and the letter of its elements.
fn vector(operand: &str, scalable_bits: u32) -> Option<(u32, u8)> {
    let (register, shape) = operand.trim_matches(['{', '}', ' ']).split_once('.')?;
    let (&letter, lanes) = shape.as_bytes().split_last()?;
    let element_bits = 8 << b"bhsd".iter().position(|&known| known == letter)?;
    match register.as_bytes() {
        [b'z', ..] => Some((scalable_bits.max(128), letter)),
        [b'v', ..] => {
            Some((element_bits * u32::from(str::from_utf8(lanes).ok()?.parse::<u8>().ok()?), letter))
        }
        _ => None,
    }
}

pub fn read(text: &str, scalable_bits: u32) -> Operation<'_> {
    let (name, operands) = split(text, &[]);
    let first = operands.first().copied().unwrap_or_default();
    // An ordered sum of a vector goes to a scalar.
    let shape = vector(operands.get(if name == "fadda" { 3 } else { 0 }).unwrap_or(&""), scalable_bits);
    let is_transfer = starts_with(name, &["ld", "st"]);
    let work = match shape {
        _ if starts_with(name, &FLOAT) => {
            let (bits, letter) = shape.unwrap_or((0, first.bytes().next().unwrap_or_default()));
            let precision = match letter {
                b'd' => Precision::Double,
                b's' => Precision::Single,
                _ => Precision::Half,
            };
            Some((precision, bits))
        }
        Some((bits, _)) if is_transfer => Some((Precision::None, bits)),
        None if is_transfer && first.starts_with('q') => Some((Precision::None, 128)),
        Some((bits, _)) if !starts_with(name, &SHUFFLES) => Some((Precision::Integer, bits)),
        _ => None,
    };
    let step = match name {
        "b" => target(text).map_or(Step::End, Step::Jump),
        "brk" | "udf" => Step::End,
        "nop" => Step::Padding,
        _ if name == "bl" || name.starts_with("blr") => call(text),
        _ if name == "br" || name.starts_with("bra") => Step::Anywhere,
        _ if name.starts_with("ret") => Step::End,
        _ if starts_with(name, &["b.", "cbz", "cbnz", "tbz", "tbnz"]) => {
            target(text).map_or(Step::Next, Step::Branch)
        }
        _ => Step::Next,
    };
    let addends = if starts_with(name, &["fadd", "fsub"]) { 1.. } else { 3.. };
    Operation {
        step,
        work,
        is_division: name.contains("div"),
        is_root: name == "fsqrt",
        is_gather: is_transfer && text.split_once('[').is_some_and(|(_, address)| address.contains('z')),
        result: if name.starts_with("st") { "" } else { first },
        is_sum: operands.get(addends).is_some_and(|addends| addends.contains(&first)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_neon_and_sve_have_their_widths() {
        for (text, work) in [
            ("fmadd d0, d1, d2, d0", Some((Precision::Double, 0))),
            ("fmla v0.4s, v1.4s, v2.s[1]", Some((Precision::Single, 128))),
            ("fadd v0.2s, v0.2s, v1.2s", Some((Precision::Single, 64))),
            ("fmla z0.d, p0/m, z1.d, z2.d", Some((Precision::Double, 256))),
            ("fadda d0, p0, d0, z1.d", Some((Precision::Double, 256))),
            ("cmeq v1.16b, v0.16b, #0", Some((Precision::Integer, 128))),
            ("ldp q0, q1, [x1]", Some((Precision::None, 128))),
            ("movi v0.2d, #0000000000000000", None),
        ] {
            assert_eq!(read(text, 256).work, work, "{text}");
        }
        assert!(
            read("ld1d {z0.d}, p0/z, [x1, z0.d, lsl #3]", 256).is_gather
                && !read("ld1d {z0.d}, p0/z, [x1, x2, lsl #3]", 256).is_gather
        );
        let steps =
            ["b.ne #0x40", "tbz w0, #3, #0x10", "b <f>", "bl <sin>", "br x16"].map(|text| read(text, 0).step);
        assert_eq!(steps, [Step::Branch(64), Step::Branch(16), Step::End, Step::Call("sin"), Step::Anywhere]);
    }
}
