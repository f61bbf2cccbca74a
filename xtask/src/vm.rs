//! Boots Debian's kernels under QEMU, with the tests in an initramfs. Their verifiers and hooks differ
//! from a new kernel's, and a guest's settings may be changed.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::test::Built;
use crate::tools;

pub const KERNELS: [&str; 2] = ["6.1", "6.12"];
const TIME_LIMIT: &str = "15m";
const PASSED: &str = "guest: all passed";
/// Signs on the console that the probes have upset the kernel.
const TROUBLE: [&str; 5] = ["Kernel panic", "BUG:", "WARNING: CPU", "Oops", "general protection fault"];

pub fn run(sh: &Shell, built: &Built, only: Option<&str>, filters: &[String]) -> Result<()> {
    tools::qemu(sh)?;
    tools::packages(sh, &["busybox-static", "cpio", "util-linux"])?;
    let scratch = tempfile::tempdir()?;
    let initramfs = initramfs(sh, built, filters, scratch.path())?;
    for version in KERNELS.into_iter().filter(|&version| only.is_none_or(|only| only == version)) {
        boot(sh, &kernel(sh, version)?, &initramfs)
            .with_context(|| format!("the tests failed on Linux {version}"))?;
    }
    Ok(())
}

/// The newest of Debian's cloud kernels in a series. It is unpacked, never installed.
fn kernel(sh: &Shell, version: &str) -> Result<PathBuf> {
    let image = tools::cache(sh, &format!("vmlinuz-{version}"))?;
    if !image.exists() {
        tools::update_package_lists(sh)?;
        let pattern = format!(r"^linux-image-{}\.[0-9].*-cloud-amd64$", version.replace('.', r"\."));
        let found = cmd!(sh, "apt-cache search --names-only {pattern}").read()?;
        let numbers = |name: &&str| {
            name.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect::<Vec<u32>>()
        };
        let package = found.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers);
        let package =
            package.with_context(|| format!("apt has no cloud kernel {version}; Debian 12 does"))?;
        eprintln!("Unpacking {package} to {}", image.display());
        let scratch = tempfile::tempdir_in(tools::cache(sh, "")?)?;
        let _inside = sh.push_dir(scratch.path());
        cmd!(sh, "apt-get download -qq {package}").ignore_stderr().run()?;
        cmd!(sh, "sh -c 'dpkg-deb --fsys-tarfile ./*.deb | tar -x ./boot && mv boot/vmlinuz-* $0' {image}")
            .quiet()
            .run()?;
    }
    Ok(image)
}

/// Every program keeps its path, and brings the libraries that it needs.
fn initramfs(sh: &Shell, built: &Built, filters: &[String], scratch: &Path) -> Result<PathBuf> {
    let root = scratch.join("root");
    let copy = |file: &Path| {
        let to = root.join(file.strip_prefix("/")?);
        sh.create_dir(to.parent().unwrap_or(&root))?;
        anyhow::Ok(sh.copy_file(file, to)?)
    };
    let others =
        ["/bin/busybox", "/usr/bin/unshare", "/usr/bin/setpriv", "/usr/bin/setsid"].map(PathBuf::from);
    for program in sh.read_dir(&built.workloads)?.iter().chain([&built.profiler, &built.tests]).chain(&others)
    {
        copy(program)?;
        let libraries = cmd!(sh, "ldd {program}").ignore_status().ignore_stderr().read()?;
        libraries
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
            .try_for_each(|library| copy(library.as_ref()))?;
    }
    sh.copy_file("xtask/guest-init.sh", root.join("init"))?;
    sh.write_file(root.join("tests"), built.tests.as_os_str().as_encoded_bytes())?;
    sh.write_file(root.join("filters"), filters.join(" "))?;
    let archive = scratch.join("initramfs");
    let _inside = sh.push_dir(&root);
    cmd!(
        sh,
        "sh -c 'chmod -R a+rX . && find . | cpio --quiet --create --format newc --owner 0:0 > $0' {archive}"
    )
    .quiet()
    .run()?;
    Ok(archive)
}

fn boot(sh: &Shell, kernel: &Path, initramfs: &Path) -> Result<()> {
    // The emulated CPUs share the host's clock, so the guest may trust it.
    let options = "console=ttyS0 quiet loglevel=5 panic=-1 mitigations=off tsc=reliable";
    let qemu = cmd!(
        sh,
        "timeout --foreground {TIME_LIMIT} qemu-system-x86_64 -accel tcg -smp 2 -m 3G -nic none -no-reboot"
    )
    .args(["-display", "none", "-serial", "stdio", "-append", options])
    .args([Path::new("-kernel"), kernel, Path::new("-initrd"), initramfs]);
    eprintln!("Booting {}", kernel.display());
    let mut qemu = Command::from(qemu).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let (mut passed, mut trouble) = (false, None);
    for line in BufReader::new(qemu.stdout.take().context("no console")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("{line}");
        passed |= line == PASSED;
        trouble = trouble.or(TROUBLE.iter().any(|sign| line.contains(sign)).then_some(line));
    }
    ensure!(qemu.wait()?.success(), "QEMU failed, or ran for over {TIME_LIMIT}");
    ensure!(trouble.is_none(), "the kernel complained: {}", trouble.unwrap_or_default());
    ensure!(passed, "see the console above");
    Ok(())
}
