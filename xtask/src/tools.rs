//! Installs what the chores need and the machine lacks, and says so.

use std::env;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::{Cmd, Shell, cmd};

/// The probe object is the same, byte for byte, only from the same compiler and linker.
pub const PROBE_RUST: &str = "1.100.1";
const BPF_LINKER: &str = "0.13.0";

/// A recording names the neighbours in its PID namespace, so tests and benchmarks keep to one of their own.
pub const OWN_PID_NAMESPACE: [&str; 5] = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"];

/// Where tools are kept between runs. One place for every checkout and user, because the names of the
/// probes' functions hash the path of the standard library's source.
const CACHE: &str = "/var/tmp/profiler-tools";

pub fn cache(sh: &Shell, name: &str) -> Result<PathBuf> {
    let cache = sh.create_dir(CACHE)?;
    if cache.symlink_metadata()?.uid() != user_id()? {
        bail!("{CACHE} belongs to another user, so the tools in it cannot be trusted: remove it");
    }
    Ok(cache.join(name))
}

fn user_id() -> Result<u32> {
    Ok(Path::new("/proc/self").metadata()?.uid())
}

/// A command that runs as root, through sudo if need be.
pub fn as_root(sh: &Shell) -> Result<Cmd<'_>> {
    let env = if user_id()? == 0 { cmd!(sh, "env") } else { cmd!(sh, "sudo env -u SUDO_UID") };
    // A shell ignores these in a job that it starts in the background, and the workloads would inherit that.
    Ok(env.arg("--default-signal=INT,QUIT"))
}

/// Installs those of these Debian packages that are missing.
pub fn packages(sh: &Shell, names: &[&str]) -> Result<()> {
    let format = "${db:Status-Status}";
    let installed = |name: &&str| {
        let status =
            cmd!(sh, "dpkg-query --show --showformat {format} {name}").quiet().ignore_stderr().read();
        status.is_ok_and(|status| status == "installed")
    };
    let missing: Vec<&str> = names.iter().copied().filter(|name| !installed(name)).collect();
    if !missing.is_empty() {
        eprintln!("Installing with apt: {}", missing.join(", "));
        update_package_lists(sh)?;
        install(sh)?.args(missing).run()?;
    }
    Ok(())
}

fn install(sh: &Shell) -> Result<Cmd<'_>> {
    let words = ["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "--no-install-recommends"];
    Ok(as_root(sh)?.args(words).ignore_stdout())
}

/// Debian 12's own QEMU can run stale code after another CPU has patched it. Attaching a probe patches
/// code, so its guests crash now and then. The machine's list of repositories is left as it is.
pub fn qemu(sh: &Shell) -> Result<()> {
    let is_new = |arch| {
        let version = cmd!(sh, "qemu-system-{arch} --version").read().unwrap_or_default();
        version.split([' ', '.']).find_map(|word| word.parse::<u32>().ok()) >= Some(9)
    };
    if is_new("x86_64") && is_new("aarch64") {
        return Ok(());
    }
    eprintln!("Installing with apt, from bookworm-backports: qemu-system-x86, qemu-system-arm");
    update_package_lists(sh)?;
    let mirrors =
        cmd!(sh, "apt-get indextargets --format $(REPO_URI) 'Release: bookworm' 'Origin: Debian'").read()?;
    let mirror = mirrors.lines().next().context("apt knows no mirror of Debian 12")?;
    let apt = cache(sh, "apt")?;
    sh.create_dir(apt.join("lists/partial"))?;
    sh.write_file(
        apt.join("sources.list"),
        format!("deb {mirror} bookworm main\ndeb {mirror} bookworm-backports main\n"),
    )?;
    let apt = apt.display();
    let options = [
        format!("-oDir::Etc::sourcelist={apt}/sources.list"),
        format!("-oDir::State::lists={apt}/lists"),
        "-oDir::Etc::sourceparts=-".to_owned(),
        "-oDir::Cache::pkgcache=".to_owned(),
        "-oDir::Cache::srcpkgcache=".to_owned(),
    ];
    as_root(sh)?.args(["apt-get", "update", "-qq"]).args(&options).run()?;
    let names = ["qemu-system-x86", "qemu-system-arm", "qemu-system-common", "qemu-system-data", "seabios"];
    Ok(install(sh)?.args(&options).args(names.map(|name| format!("{name}/bookworm-backports"))).run()?)
}

pub fn update_package_lists(sh: &Shell) -> Result<()> {
    // One unreachable repository fails the update, though the ones that matter may be fine.
    let update = as_root(sh)?.args(["apt-get", "update", "-qq"]).ignore_status();
    update.run().context("the tests install their tools with apt, and so need Debian 12")
}

/// Selects the compiler that builds the probes, and returns its sysroot.
pub fn probe_compiler(sh: &Shell) -> Result<PathBuf> {
    if !cmd!(sh, "rustc --version").read()?.starts_with(&format!("rustc {PROBE_RUST} ")) {
        eprintln!("Using Rust {PROBE_RUST} for the probes; rustup installs it if it is missing");
        cmd!(sh, "rustup toolchain install {PROBE_RUST} --profile minimal --component clippy").run()?;
        sh.set_var("RUSTUP_TOOLCHAIN", PROBE_RUST);
    }
    Ok(cmd!(sh, "rustc --print sysroot").read()?.into())
}

/// The standard library's source, from which `core` is built for BPF.
pub fn rust_source(sh: &Shell, sysroot: &Path) -> Result<PathBuf> {
    let kept = cache(sh, &format!("rust-src-{PROBE_RUST}"))?;
    if !kept.exists() {
        eprintln!("Installing rust-src {PROBE_RUST} in {}", kept.display());
        let staging = tempfile::tempdir_in(CACHE)?;
        cmd!(sh, "rustup component add rust-src").run()?;
        let (library, copy) = (sysroot.join("lib/rustlib/src/rust/library"), staging.path().join("library"));
        cmd!(sh, "cp -rL {library} {copy}").quiet().run()?;
        std::fs::rename(copy, &kept)?;
    }
    Ok(kept)
}

/// bpf-linker, built against the compiler's own LLVM.
pub fn bpf_linker(sh: &Shell, sysroot: &Path) -> Result<PathBuf> {
    let root = cache(sh, &format!("bpf-linker-{BPF_LINKER}"))?;
    let linker = root.join("bin/bpf-linker");
    if !linker.exists() {
        eprintln!("Installing bpf-linker {BPF_LINKER} in {}", root.display());
        let llvm = (sh.read_dir(sysroot.join("lib"))?.into_iter())
            .find(|file| file.to_string_lossy().contains("/libLLVM.so."))
            .context("the Rust toolchain has no shared LLVM")?;
        let prefix = root.join("llvm");
        sh.remove_path(&prefix)?;
        let lib = sh.create_dir(prefix.join("lib"))?;
        symlink(&llvm, lib.join("libLLVM.so"))?;
        symlink(&llvm, lib.join(llvm.file_name().unwrap_or_default()))?;
        cmd!(sh, "cargo install -q bpf-linker@{BPF_LINKER} --root {root}")
            .env("LLVM_PREFIX", prefix)
            .run()?;
    }
    Ok(linker)
}

pub fn cargo_home() -> Result<PathBuf> {
    let default = || env::home_dir().map(|home| home.join(".cargo"));
    env::var_os("CARGO_HOME").map(PathBuf::from).or_else(default).context("HOME is not set")
}

pub fn target_dir(sh: &Shell) -> PathBuf {
    sh.current_dir().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
