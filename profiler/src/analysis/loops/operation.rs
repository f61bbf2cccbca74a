//! What an instruction does, as far as loops care. It is read from the text, so that any machine can judge any result.

use crate::analysis::library::starts_with;

/// Functions that never return: whole names, and the starts of others.
const ENDS: &str = "abort exit _exit _Exit quick_exit pthread_exit longjmp _longjmp siglongjmp __longjmp_chk \
    __assert_fail __stack_chk_fail __chk_fail __fortify_fail __libc_fatal __libc_start_call_main _Unwind_Resume \
    __assert_perror_fail __cxa_rethrow std::process::abort std::terminate std::process::exit runtime.gopanic";
const ENDING: [&str; 14] = [
    "std::__throw_",
    "std::__glibcxx_assert_fail",
    "core::panicking::",
    "std::panicking::begin_panic",
    "core::cell::panic_",
    "__cxa_throw",
    "core::slice::index::slice_",
    "core::str::slice_error",
    "core::option::unwrap_failed",
    "core::option::expect_failed",
    "core::result::unwrap_failed",
    "runtime.panic",
    "runtime.goPanic",
    "_gfortran_runtime_error",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Step<'a> {
    #[default]
    Next,
    /// The same, but it may be there only to align what follows.
    Padding,
    /// With the function's name, or none.
    Call(&'a str),
    Jump(i64),
    Branch(i64),
    /// Through a register or a table.
    Anywhere,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Precision {
    Double,
    Single,
    Half,
    Extended,
    Integer,
    /// Data that is only moved.
    None,
}

impl Precision {
    pub fn name(self) -> &'static str {
        ["double", "single", "half", "extended", "integer", "none"][self as usize]
    }

    pub fn is_float(self) -> bool {
        self < Self::Integer
    }

    /// How many fit in a vector.
    pub fn lanes(self, bits: u32) -> u32 {
        (bits / [64, 32, 16, u32::MAX, 32, 32][self as usize]).max(1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Operation<'a> {
    pub step: Step<'a>,
    /// Floating-point arithmetic, or any work on vectors: its precision, and its width in bits or 0 if it is scalar.
    pub work: Option<(Precision, u32)>,
    pub is_division: bool,
    pub is_root: bool,
    /// Or a scatter.
    pub is_gather: bool,
    /// The register that it writes, or whatever else it names first.
    pub result: &'a str,
    /// Whether it adds to that.
    pub is_sum: bool,
}

/// The mnemonic and the operands, after any of these prefixes.
pub fn split<'a>(text: &'a str, prefixes: &[&str]) -> (&'a str, Vec<&'a str>) {
    match text.split_once(' ') {
        _ if starts_with(text, prefixes) => {
            split(text.split_once(' ').map_or("", |(_, rest)| rest), prefixes)
        }
        Some((mnemonic, operands)) => (mnemonic, operands.split(", ").collect()),
        None => (text, Vec::new()),
    }
}

/// An address that ends the text.
pub fn target(text: &str) -> Option<i64> {
    i64::from_str_radix(text.rsplit([' ', '#']).next()?.strip_prefix("0x")?, 16).ok()
}

pub fn call(text: &str) -> Step<'_> {
    let name = text.split_once('<').and_then(|(_, name)| name.strip_suffix('>')).unwrap_or_default();
    let bare = name.trim_end_matches("@plt").trim_start_matches("__GI_");
    if ENDS.split(' ').any(|end| end == bare)
        || starts_with(bare, &ENDING)
        || bare.ends_with("len_mismatch_fail")
    {
        Step::End
    } else {
        Step::Call(name)
    }
}
