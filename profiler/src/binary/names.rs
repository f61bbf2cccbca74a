//! From a symbol to the name that its author would recognise.

use cpp_demangle::DemangleOptions;

/// Template arguments that are longer than this are left out of a short name.
const MAX_ARGUMENT_BYTES: usize = 24;
/// A longer symbol is left as it is: demangling can take time and room out of all proportion.
const MAX_SYMBOL_BYTES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 64 << 10;
const STUB: &str = "@plt";

/// Demangles, and leaves out parameters, long template arguments, hashes and the suffixes of compiler-made clones.
pub fn function_name(symbol: &str) -> String {
    name(symbol, true)
}

/// With its parameters, template arguments and trait.
pub fn full_name(symbol: &str) -> String {
    name(symbol, false)
}

fn name(symbol: &str, is_short: bool) -> String {
    let (symbol, stub) = symbol.strip_suffix(STUB).map_or((symbol, ""), |symbol| (symbol, STUB));
    let plain = without_clone_suffix(symbol);
    let name = match rust(symbol).or_else(|| cpp(plain, is_short)) {
        Some(name) if is_short => without_long_arguments(&without_trait(
            name.replace("[abi:cxx11]", "").replace("(unsigned long)", "").replace(", >", ">"),
        )),
        Some(name) => name,
        // glibc's debug data prefers its private aliases.
        None => fortran(plain).unwrap_or_else(|| plain.trim_start_matches("__GI_").to_owned()),
    };
    name + stub
}

fn rust(symbol: &str) -> Option<String> {
    let is_rust = symbol.len() <= MAX_SYMBOL_BYTES && (symbol.starts_with("_R") || symbol.contains("17h"));
    is_rust.then(|| rustc_demangle::try_demangle(symbol).ok())?.map(|name| format!("{name:#}"))
}

/// A string that refuses to grow without end.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, more: &str) -> std::fmt::Result {
        self.0.push_str(more);
        if self.0.len() > MAX_NAME_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

fn cpp(symbol: &str, is_short: bool) -> Option<String> {
    let (options, mut name) = (DemangleOptions::new().no_return_type(), Bounded(String::new()));
    let parsed = (symbol.starts_with("_Z") && symbol.len() <= MAX_SYMBOL_BYTES)
        .then(|| cpp_demangle::Symbol::new(symbol).ok())??;
    parsed.structured_demangle(&mut name, &if is_short { options.no_params() } else { options }).ok()?;
    Some(name.0)
}

/// A procedure in a module, as gfortran, Intel's compilers and Flang spell it.
fn fortran(symbol: &str) -> Option<String> {
    let (module, procedure) = (symbol.strip_prefix("__").and_then(|rest| rest.split_once("_MOD_")))
        .or_else(|| symbol.strip_suffix('_')?.split_once("_mp_"))
        .or_else(|| symbol.strip_prefix("_QM")?.split_once('P'))?;
    let is_name =
        |name: &str| name.starts_with(|c: char| c.is_ascii_lowercase()) && !name.contains(char::is_uppercase);
    (is_name(module) && !procedure.is_empty()).then(|| format!("{module}::{procedure}"))
}

fn without_clone_suffix(symbol: &str) -> &str {
    let suffixes =
        [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias", ".abi0"];
    // In Go, `main.coldStart` is a function of its own.
    let find = |suffix: &&str| {
        let ends = |&(at, _): &(usize, &str)| {
            !symbol[at + suffix.len()..].starts_with(|c: char| c.is_alphabetic() || c == '_')
        };
        symbol.match_indices(suffix).find(ends).map(|(at, _)| at)
    };
    &symbol[..suffixes.iter().filter_map(find).min().filter(|&end| end > 0).unwrap_or(symbol.len())]
}

/// The length of the text in angle brackets that `name` starts with.
fn bracketed(name: &str) -> Option<usize> {
    let mut depth = 0;
    let closes = |(at, byte): (usize, u8)| {
        depth += i32::from(byte == b'<') - i32::from(byte == b'>' && !name[..at].ends_with('-'));
        depth == 0
    };
    name.starts_with('<').then(|| name.bytes().enumerate().position(closes))?.map(|last| last + 1)
}

/// `<a::Grid as core::Debug>::fmt` is `a::Grid::fmt`. A type with no path is nothing without its trait.
fn without_trait(name: String) -> String {
    let shorter = || {
        let (inside, rest) = name.split_at(bracketed(&name)?);
        let inside = &inside[1..inside.len() - 1];
        let path = inside.find(['<', ' ']).map_or(inside, |end| &inside[..end]);
        let own = &inside[..path.len() + bracketed(&inside[path.len()..]).unwrap_or(0)];
        (path.contains("::") && path.starts_with(char::is_alphabetic)).then(|| format!("{own}{rest}"))
    };
    shorter().unwrap_or(name)
}

fn without_long_arguments(mut name: &str) -> String {
    let mut short = String::new();
    while let Some(at) = name.find('<') {
        short.push_str(&name[..at]);
        let is_operator = short.trim_end_matches('<').ends_with("operator");
        let bytes = bracketed(&name[at..]).filter(|_| !is_operator && !short.is_empty()).unwrap_or(1);
        short.push_str(if bytes > MAX_ARGUMENT_BYTES { "<…>" } else { &name[at..at + bytes] });
        name = &name[at + bytes..];
    }
    short + name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, name) in [
            ("_ZN4grid5relaxEPdi", "grid::relax"),
            ("_ZN4grid5relaxEPdi.isra.0.cold", "grid::relax"),
            ("_Z3sumIiET_S0_", "sum<int>"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN3foo10_$LT$T$GT$3bar17h0123456789abcdefE.llvm.123", "foo::<T>::bar"),
            ("_RNvC3app4main", "app::main"),
            ("solve.constprop.0", "solve"),
            ("sweep._omp_fn.0", "sweep._omp_fn.0"),
            ("__grid_MOD_relax", "grid::relax"),
            ("__grid_MOD_relax.constprop.0", "grid::relax"),
            ("grid_mp_relax_", "grid::relax"),
            ("_QMgridPrelax", "grid::relax"),
            ("_Z3sumii@plt", "sum@plt"),
            ("runtime.goexit.abi0", "runtime.goexit"),
            ("main.coldStart", "main.coldStart"),
            ("_ZNSt6vectorIiSaIiEE9push_backERKi", "std::vector<…>::push_back"),
            ("_ZStlsISt11char_traitsIcEERSt13basic_ostreamIcT_ES5_PKc", "std::operator<< <…>"),
            ("_ZN45_$LT$app..Grid$u20$as$u20$core..fmt..Show$GT$3fmt17h0123456789abcdefE", "app::Grid::fmt"),
            (
                "_ZN37_$LT$T$u20$as$u20$core..fmt..Show$GT$3fmt17h0123456789abcdefE",
                "<T as core::fmt::Show>::fmt",
            ),
            ("i", "i"),
            ("_Zbroken", "_Zbroken"),
            ("_Z4nameB5cxx11v", "name"),
        ] {
            assert_eq!(function_name(symbol), name);
        }
        assert_eq!(
            full_name("_ZNSt6vectorIiSaIiEE9push_backERKi"),
            "std::vector<int, std::allocator<int> >::push_back(int const&)"
        );
    }
}
