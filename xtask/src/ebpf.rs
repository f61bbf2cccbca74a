//! Builds the probes with a stable compiler, to the same bytes from any checkout.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::tools;

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

fn target_dir(arch: &str) -> PathBuf {
    Path::new("target/probes").join(arch)
}

pub fn build(sh: &Shell, check: bool) -> Result<()> {
    ARCHITECTURES.into_iter().try_for_each(|arch| build_for(&sh.clone(), arch, check))
}

fn build_for(sh: &Shell, arch: &str, check: bool) -> Result<()> {
    let committed = format!("profiler/probes/{arch}.o");
    let sysroot = tools::probe_compiler(sh)?;
    cargo(sh, &sysroot, arch, "build")?.run()?;
    let linked = target_dir(arch).join("bpfel-unknown-none/probes/probes");
    let stripped = linked.with_extension("o");
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    let objcopy = sysroot.join("lib/rustlib").join(host).join("bin/rust-objcopy");
    cmd!(sh, "{objcopy} --strip-debug --remove-section .rel.BTF.ext {linked} {stripped}")
        .env("LD_LIBRARY_PATH", sysroot.join("lib"))
        .quiet()
        .run()?;
    let object = sh.read_binary_file(stripped)?;
    if sh.read_binary_file(&committed).is_ok_and(|old| old == object) {
        return Ok(());
    }
    ensure!(!check, "{committed} is stale: run `cargo xtask build-ebpf` and commit it");
    eprintln!("Wrote {committed} ({} bytes)", object.len());
    Ok(sh.write_file(committed, object)?)
}

pub fn clippy(sh: &Shell) -> Result<()> {
    let sh = &sh.clone();
    let sysroot = tools::probe_compiler(sh)?;
    // The probes' own code is the same for both. That which differs is in `profiler-common`.
    Ok(cargo(sh, &sysroot, ARCHITECTURES[0], "clippy")?.args(["--", "-D", "warnings"]).run()?)
}

fn cargo<'a>(sh: &'a Shell, sysroot: &Path, arch: &str, subcommand: &str) -> Result<Cmd<'a>> {
    let source = tools::rust_source(sh, sysroot)?;
    let mut flags = vec![
        format!(r#"--cfg=bpf_target_arch="{arch}""#),
        "-Ctarget-cpu=v3".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        // Otherwise all zeroing is a loop over bytes, slow to run and slower to verify.
        "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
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
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core", "--target-dir"])
        .arg(target_dir(arch))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", source)
        .env("LD_LIBRARY_PATH", sysroot.join("lib"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}
