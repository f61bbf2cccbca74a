//! Reads x86-64 instructions, in Intel's syntax.

use super::operation::{Operation, Precision, Step, call, split, target};
use crate::analysis::library::starts_with;

const PREFIXES: [&str; 4] = ["bnd ", "notrack ", "lock ", "rep"];
const FLOAT: [&str; 17] = [
    "add", "sub", "mul", "div", "sqrt", "rsqrt", "rcp", "min", "max", "hadd", "dp", "fmadd", "fmsub",
    "fnmadd", "fnmsub", "round", "rndscale",
];
const X87: [&str; 5] = ["fadd", "fsub", "fmul", "fdiv", "fsqrt"];
const INTEGER: [&str; 18] = [
    "padd", "psub", "pmul", "pmadd", "pcmp", "pmin", "pmax", "pand", "por", "psll", "psrl", "psra", "pavg",
    "pabs", "psad", "pdp", "pternlog", "pshufb",
];
const MOVES: [&str; 4] = ["movup", "movap", "movdq", "movnt"];

pub fn read(text: &str, _: u32) -> Operation<'_> {
    let (mnemonic, operands) = split(text, &PREFIXES);
    let name = mnemonic.trim_start_matches('v');
    let named = |(register, _): &(&str, u32)| operands.iter().any(|operand| operand.starts_with(register));
    let bits = [("zmm", 512), ("ymm", 256), ("xmm", 128)].into_iter().find(named).map_or(0, |(_, bits)| bits);
    let work = match name.as_bytes() {
        [.., shape @ (b's' | b'p'), size @ (b'd' | b's' | b'h')] if bits > 0 && starts_with(name, &FLOAT) => {
            let precision = match size {
                b'd' => Precision::Double,
                b's' => Precision::Single,
                _ => Precision::Half,
            };
            Some((precision, if *shape == b'p' { bits } else { 0 }))
        }
        _ if starts_with(name, &X87) => Some((Precision::Extended, 0)),
        _ if bits > 0 && starts_with(name, &INTEGER) => Some((Precision::Integer, bits)),
        _ if bits > 0 && starts_with(name, &MOVES) && text.contains('[') => Some((Precision::None, bits)),
        _ => None,
    };
    let step = match mnemonic {
        "call" => call(text),
        _ if mnemonic == "nop" || operands == ["ax", "ax"] => Step::Padding,
        "jmp" if text.ends_with('>') => Step::End,
        "jmp" => target(text).map_or(Step::Anywhere, Step::Jump),
        "ret" | "ud2" | "hlt" | "int3" => Step::End,
        _ if starts_with(mnemonic, &["j", "loop"]) => target(text).map_or(Step::Next, Step::Branch),
        _ => Step::Next,
    };
    let result = operands.first().copied().unwrap_or_default();
    let adds_to_it = operands.len() == 2 || operands.iter().skip(1).any(|operand| *operand == result);
    Operation {
        step,
        work,
        is_division: starts_with(name, &["div", "idiv", "fdiv"]),
        is_root: starts_with(name, &["sqrt", "fsqrt"]),
        is_gather: name.contains("gather") || name.contains("scatter"),
        result,
        is_sum: (starts_with(name, &["add", "sub"]) && adds_to_it) || name.contains("231"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_is_told_from_what_looks_like_it() {
        for (text, work) in [
            ("mulsd xmm0, [rax]", Some((Precision::Double, 0))),
            ("vfmadd231ps zmm1{k1}, zmm2, [rdi+0x40]", Some((Precision::Single, 512))),
            ("vpmaxsd ymm0, ymm1, ymm2", Some((Precision::Integer, 256))),
            ("movups [rax], xmm1", Some((Precision::None, 128))),
            ("movapd xmm0, xmm1", None),
            ("xorps xmm0, xmm0", None),
            ("add rax, 8", None),
        ] {
            assert_eq!(read(text, 0).work, work, "{text}");
        }
        let steps = [
            "bnd jmp 0x10",
            "notrack jmp rax",
            "jne 0x2f",
            "jne <f.cold>",
            "call <a<b, c>>",
            "call <abort>",
            "jmp [0x4010]",
        ];
        let expected = [
            Step::Jump(16),
            Step::Anywhere,
            Step::Branch(47),
            Step::Next,
            Step::Call("a<b, c>"),
            Step::End,
            Step::Anywhere,
        ];
        assert_eq!(steps.map(|text| read(text, 0).step), expected);
    }
}
