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
    tools::packages(
        sh,
        &["busybox-static", "cpio", "util-linux", "xz-utils", "e2fsprogs", "fio", "dmsetup", "sqlite3"],
    )?;
    let scratch = tempfile::tempdir()?;
    let root = scratch.path().join("root");
    fill(sh, built, filters, &root)?;
    for version in KERNELS.into_iter().filter(|&version| only.is_none_or(|only| only == version)) {
        let (kernel, scratch) = (kernel(sh, version)?, scratch.path());
        cmd!(sh, "cp -r {kernel}/modules {root}").quiet().run()?;
        let pack = "cd root && chmod -R a+rX . && find . | cpio --quiet --create --format newc --owner 0:0 > ../initramfs";
        let disks = "for disk in fast slow; do mke2fs -Fq -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 $disk 512M; done";
        let _inside = sh.push_dir(scratch);
        cmd!(sh, "sh -ec {disks}").env("PATH", "/usr/sbin:/usr/bin").quiet().ignore_stdout().run()?;
        cmd!(sh, "sh -ec {pack}").quiet().run()?;
        boot(sh, &kernel.join("vmlinuz")).with_context(|| format!("the tests failed on Linux {version}"))?;
    }
    Ok(())
}

/// The newest of Debian's cloud kernels in a series. It is unpacked, never installed: `vmlinuz` and a few `modules`.
fn kernel(sh: &Shell, version: &str) -> Result<PathBuf> {
    let image = tools::cache(sh, &format!("linux-{version}"))?;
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
        let unpack = r"dpkg-deb -x ./*.deb all; mkdir -p kept/modules; mv all/boot/vmlinuz-* kept/vmlinuz
            find all -regex '.*/\(fuse\|dm-mod\|dm-delay\)\.ko.*' -exec mv -t kept/modules {} +
            find kept -name '*.xz' -exec unxz {} +; mv kept $0";
        cmd!(sh, "sh -ec {unpack} {image}").quiet().run()?;
    }
    Ok(image)
}

/// Every program keeps its path, and brings the libraries that it needs.
fn fill(sh: &Shell, built: &Built, filters: &[String], root: &Path) -> Result<()> {
    let copy = |file: &Path| {
        let to = root.join(file.strip_prefix("/")?);
        sh.create_dir(to.parent().unwrap_or(root))?;
        anyhow::Ok(sh.copy_file(file, to)?)
    };
    let others = [
        "/bin/busybox",
        "/usr/bin/unshare",
        "/usr/bin/setpriv",
        "/usr/bin/setsid",
        "/usr/bin/fio",
        "/usr/bin/sqlite3",
        "/usr/sbin/dmsetup",
    ]
    .map(PathBuf::from);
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
    Ok(sh.write_file(root.join("filters"), filters.join(" "))?)
}

/// The working directory has `initramfs` and the disks.
fn boot(sh: &Shell, kernel: &Path) -> Result<()> {
    // The emulated CPUs share the host's clock, so the guest may trust it.
    let options = "console=ttyS0 quiet loglevel=5 panic=-1 mitigations=off tsc=reliable";
    let qemu = cmd!(
        sh,
        "timeout --foreground {TIME_LIMIT} qemu-system-x86_64 -accel tcg -smp 2 -m 3G -nic none -no-reboot"
    )
    .args(["-display", "none", "-serial", "stdio", "-append", options])
    .args(["-initrd", "initramfs", "-kernel"]).arg(kernel)
        .args(["-drive", "file=fast,id=fast,if=none,format=raw,cache=unsafe", "-device", "nvme,drive=fast,serial=fast"])
        .args(["-drive", "file=slow,id=slow,if=none,format=raw,cache=unsafe,throttling.iops-total=50,throttling.bps-total=20000000"])
        .args(["-device", "nvme,drive=slow,serial=slow"]);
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
