//! Compiles the workloads as programs are shipped: optimised, and without frame pointers.

use std::env;
use std::path::Path;
use std::process::Command;

const FLAGS: [&str; 7] = ["-O2", "-g", "-fomit-frame-pointer", "-pthread", "-Wall", "-Wextra", "-Werror"];

fn main() {
    println!("cargo::rerun-if-changed=workloads");
    let (out, rustc) = (env::var("OUT_DIR").unwrap(), env::var("RUSTC").unwrap());
    println!("cargo::rustc-env=RUSTC={rustc}");
    // A build for the Arm guests signs its return addresses, as Debian's own programs do from version 13.
    let is_cross = env::var("TARGET") != env::var("HOST");
    let (prefix, more) =
        if is_cross { ("aarch64-linux-gnu-", Some("-mbranch-protection=standard")) } else { ("", None) };
    for name in [
        "memory.c",
        "heap.c",
        "order.c",
        "calls.c",
        "thrower.cpp",
        "matrix.c",
        "cpu.c",
        "disk.c",
        "waits.c",
        "processes.c",
        "locks.c",
        "parallel.c",
        "shapes.c",
        "served.c",
        "versions.c",
        "guarded.cpp",
        "inlined.cpp",
        "rusty.rs",
    ] {
        let source = Path::new("workloads").join(name);
        let (compiler, flags) = match source.extension().and_then(|extension| extension.to_str()) {
            Some("c") => (format!("{prefix}gcc"), &FLAGS[..]),
            Some("cpp") => (format!("{prefix}g++"), &FLAGS[..]),
            _ if is_cross => continue,
            _ => (rustc.clone(), &["-O", "-g", "--edition=2024", "-Dwarnings"][..]),
        };
        let program = Path::new(&out).join(source.file_stem().unwrap());
        // gcc adds to its report.
        _ = std::fs::remove_file(program.with_extension("txt"));
        let report = (name == "matrix.c").then(|| format!("-fopt-info-vec={}.txt", program.display()));
        let status = Command::new(&compiler)
            .args(flags)
            .args(more)
            .args(report)
            .arg(&source)
            .arg("-o")
            .arg(program)
            .args((name == "matrix.c").then_some("-lm"))
            .status();
        assert!(status.is_ok_and(|status| status.success()), "{compiler} could not compile {name}");
    }
}
