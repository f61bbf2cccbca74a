//! Boots Debian's kernels under QEMU, with the tests in an initramfs. Their verifiers and hooks differ
//! from a new kernel's, and a guest's settings may be changed.

pub mod guests;
mod image;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use self::guests::Guest;
use crate::test::Built;
use crate::tools;

const TIME_LIMIT: &str = "15m";
const PASSED: &str = "guest: all passed";
/// Signs on the console that the probes have upset the kernel.
const TROUBLE: [&str; 5] = ["Kernel panic", "BUG:", "WARNING: CPU", "Oops", "general protection fault"];

/// With filters, each guest runs those tests in place of its own.
pub fn run(sh: &Shell, only: Option<&str>, filters: &[String]) -> Result<()> {
    tools::qemu(sh)?;
    tools::packages(
        sh,
        &["busybox-static", "cpio", "util-linux", "xz-utils", "e2fsprogs", "fio", "dmsetup", "sqlite3"],
    )?;
    for guest in guests::ALL.iter().filter(|guest| only.is_none_or(|only| only == guest.name)) {
        let built = if guest.is_arm { Built::for_arm(sh)? } else { Built::new(sh)? };
        let (scratch, kernel) = (tempfile::tempdir()?, image::kernel(sh, guest)?);
        let root = scratch.path().join("root");
        image::fill(sh, guest, &built, &root)?;
        sh.write_file(
            root.join("filters"),
            if filters.is_empty() { guest.tests.to_owned() } else { filters.join(" ") },
        )?;
        let pack = "cd root && chmod -R a+rX . && find . | cpio --quiet --create --format newc --owner 0:0 > ../initramfs";
        let disks = "for disk in fast slow; do mke2fs -Fq -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 $disk 512M; done";
        let _inside = sh.push_dir(scratch.path());
        cmd!(sh, "sh -ec {disks}").env("PATH", "/usr/sbin:/usr/bin").quiet().ignore_stdout().run()?;
        cmd!(sh, "sh -ec {pack}").quiet().run()?;
        boot(sh, guest, &kernel.join("vmlinuz"))
            .with_context(|| format!("the tests failed in the guest {}", guest.name))?;
    }
    Ok(())
}

/// The working directory has `initramfs` and the disks.
fn boot(sh: &Shell, guest: &Guest, kernel: &Path) -> Result<()> {
    let (machine, options) = (
        guest.machine.split_whitespace(),
        format!("{} quiet loglevel=5 panic=-1 mitigations=off", guest.options),
    );
    let qemu = cmd!(
        sh,
        "timeout --foreground {TIME_LIMIT} {machine...} -nic none -no-reboot -display none -serial stdio"
    )
    .args(["-append", &options, "-initrd", "initramfs", "-kernel"])
    .arg(kernel);
    eprintln!("Booting the guest {}", guest.name);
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
