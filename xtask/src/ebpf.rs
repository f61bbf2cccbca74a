//! Builds the probes with a stable compiler, to the same bytes from any checkout.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::tools;

const OBJECT: &str = "profiler/probes/x86_64.o";
const TARGET_DIR: &str = "target/probes";

pub fn build(sh: &Shell, check: bool) -> Result<()> {
    let sh = &sh.clone();
    let sysroot = tools::probe_compiler(sh)?;
    cargo(sh, &sysroot, "build")?.run()?;
    let linked = Path::new(TARGET_DIR).join("bpfel-unknown-none/probes/probes");
    let stripped = linked.with_extension("o");
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    let objcopy = sysroot.join("lib/rustlib").join(host).join("bin/rust-objcopy");
    cmd!(sh, "{objcopy} --strip-debug {linked} {stripped}")
        .env("LD_LIBRARY_PATH", sysroot.join("lib"))
        .quiet()
        .run()?;
    let object = sh.read_binary_file(stripped)?;
    if sh.read_binary_file(OBJECT).is_ok_and(|committed| committed == object) {
        return Ok(());
    }
    ensure!(!check, "{OBJECT} is stale: run `cargo xtask build-ebpf` and commit it");
    eprintln!("Wrote {OBJECT} ({} bytes)", object.len());
    Ok(sh.write_file(OBJECT, object)?)
}

pub fn clippy(sh: &Shell) -> Result<()> {
    let sh = &sh.clone();
    Ok(cargo(sh, &tools::probe_compiler(sh)?, "clippy")?.args(["--", "-D", "warnings"]).run()?)
}

fn cargo<'a>(sh: &'a Shell, sysroot: &Path, subcommand: &str) -> Result<Cmd<'a>> {
    let source = tools::rust_source(sh, sysroot)?;
    let mut flags = vec![
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Ctarget-cpu=v3".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        format!("-Clinker={}", tools::bpf_linker(sh, sysroot)?.display()),
    ];
    // A registry's folder is named after its address, which a mirror changes.
    cmd!(sh, "cargo fetch -q --locked").quiet().run()?;
    let registries = sh.read_dir(tools::cargo_home()?.join("registry/src"))?;
    let places = [(sh.current_dir(), "."), (source.clone(), "library")].into_iter();
    let places: Vec<(PathBuf, &str)> =
        places.chain(registries.into_iter().map(|path| (path, "crates"))).collect();
    flags.extend(places.iter().map(|(path, name)| format!("--remap-path-prefix={}={name}", path.display())));
    Ok(cmd!(sh, "cargo {subcommand} --locked --package profiler-ebpf --features bpf --profile probes")
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core", "--target-dir", TARGET_DIR])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", source)
        .env("LD_LIBRARY_PATH", sysroot.join("lib"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}
