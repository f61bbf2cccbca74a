//! From a symbol to the name that its author would recognise.

use cpp_demangle::DemangleOptions;

/// Demangles Rust and C++, and leaves out parameters, hashes and the suffixes of compiler-made clones.
pub fn function_name(symbol: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol)
        && (symbol.starts_with("_R") || symbol.contains("17h"))
    {
        return format!("{rust:#}");
    }
    let plain = without_clone_suffix(symbol);
    let options = DemangleOptions::new().no_params().no_return_type();
    let cpp = || cpp_demangle::Symbol::new(plain).ok()?.demangle_with_options(&options).ok();
    // glibc's private aliases, which its debug data prefers.
    plain
        .starts_with("_Z")
        .then(cpp)
        .flatten()
        .unwrap_or_else(|| plain.trim_start_matches("__GI_").to_owned())
}

fn without_clone_suffix(symbol: &str) -> &str {
    let suffixes = [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias"];
    let end = suffixes.iter().filter_map(|suffix| symbol.find(suffix)).min();
    &symbol[..end.filter(|&end| end > 0).unwrap_or(symbol.len())]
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
            ("i", "i"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(function_name(symbol), name);
        }
    }
}
