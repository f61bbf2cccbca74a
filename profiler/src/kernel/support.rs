//! What a recording needs from the machine. Each failure names its cause and its cure.

use std::fs;

use anyhow::{Context, Result, ensure};
use procfs::process::Process;

use super::btf::{self, Btf};
use super::proc;
use super::symbols::SYMBOLS;

const CAP_SYS_ADMIN: u64 = 1 << 21;

pub fn release() -> String {
    nix::sys::utsname::uname().map_or_default(|name| name.release().to_string_lossy().into_owned())
}

pub fn privilege() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "no privilege: the probes need root. Use sudo, or log in as root"
    );
    ensure!(
        Process::myself()?.status()?.capeff & CAP_SYS_ADMIN != 0,
        "no privilege: root lacks CAP_SYS_ADMIN here. Start the container with --privileged, or record from the host"
    );
    Ok(())
}

pub fn own_proc() -> Result<()> {
    ensure!(
        proc::is_ours(),
        "/proc is not that of this PID namespace. Mount one, as `unshare --mount-proc` does"
    );
    Ok(())
}

pub fn no_lockdown() -> Result<()> {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    ensure!(
        !modes.contains("[confidentiality]"),
        "the kernel is in lockdown (confidentiality), which forbids probes to read its memory. \
         Boot with lockdown=integrity or lockdown=none"
    );
    Ok(())
}

pub fn read_btf() -> Result<Vec<u8>> {
    let data = fs::read(btf::PATH).ok().filter(|data| !data.is_empty());
    data.with_context(|| {
        format!(
            "no BTF: {} is missing. Mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF=y",
            btf::PATH
        )
    })
}

/// Looks for the features themselves: vendors add them to kernels with old version numbers.
pub fn new_enough(btf: &Btf) -> Result<()> {
    for helper in ["bpf_task_storage_get", "bpf_task_pt_regs"] {
        ensure!(
            btf.has_function(helper),
            "kernel too old: {} has no {helper}. Boot Linux 5.15 or later, or a vendor kernel with its BPF features",
            release()
        );
    }
    Ok(())
}

pub fn kernel_names() -> Result<()> {
    ensure!(
        !SYMBOLS.are_hidden(),
        "/proc/kallsyms hides its addresses, so wakers are unknown too. `sysctl kernel.kptr_restrict=1` shows them to root"
    );
    Ok(())
}
