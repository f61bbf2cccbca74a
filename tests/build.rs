//! Compiles the workloads as programs are shipped: optimised, and without frame pointers.

use std::env;
use std::path::Path;
use std::process::Command;

const FLAGS: [&str; 7] = ["-O2", "-g", "-fomit-frame-pointer", "-pthread", "-Wall", "-Wextra", "-Werror"];

fn main() {
    println!("cargo::rerun-if-changed=workloads");
    let (out, rustc) = (env::var("OUT_DIR").unwrap(), env::var("RUSTC").unwrap());
    println!("cargo::rustc-env=RUSTC={rustc}");
    for name in [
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
            Some("c") => ("gcc", &FLAGS[..]),
            Some("cpp") => ("g++", &FLAGS[..]),
            _ => (rustc.as_str(), &["-O", "-g", "--edition=2024", "-Dwarnings"][..]),
        };
        let program = Path::new(&out).join(source.file_stem().unwrap());
        let status = Command::new(compiler).args(flags).arg(&source).arg("-o").arg(program).status();
        assert!(status.is_ok_and(|status| status.success()), "{compiler} could not compile {name}");
    }
}
