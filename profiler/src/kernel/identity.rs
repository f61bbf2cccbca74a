//! Acting as the user who asked for the recording.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use nix::unistd::{self, Gid, Uid};

#[derive(Clone, Debug)]
pub struct Identity {
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

impl Identity {
    pub fn of_process(pid: i32) -> Result<Self> {
        let status = procfs::process::Process::new(pid)?.status()?;
        Ok(Self { uid: status.euid, gid: status.egid, groups: status.groups })
    }

    /// Gives the calling thread, and no other, this identity's rights, for good. FUSE checks the real and saved ids too.
    pub fn assume_in_thread(&self) -> Result<()> {
        if self.uid == 0 {
            return Ok(());
        }
        let Self { uid, gid, .. } = *self;
        // SAFETY: the pointer and length are those of one vector. The calls are raw because libc's
        // wrappers would apply them to every thread.
        unsafe {
            Errno::result(libc::syscall(libc::SYS_setgroups, self.groups.len(), self.groups.as_ptr()))?;
            Errno::result(libc::syscall(libc::SYS_setresgid, gid, gid, gid))?;
            Errno::result(libc::syscall(libc::SYS_setresuid, uid, uid, uid))?;
        }
        // The thread shares its memory with root's, so its user must not trace it, whatever `fs.suid_dumpable` says.
        Ok(nix::sys::prctl::set_dumpable(false)?)
    }
}

/// Under sudo, becomes the user who ran it, for good. Returns the variables that sudo changed to root's.
pub fn leave_sudo() -> Result<Vec<(&'static str, std::ffi::OsString)>> {
    let number = |name| env::var(name).ok()?.parse().ok();
    let uid =
        number("SUDO_UID").map(Uid::from_raw).filter(|uid| !uid.is_root() && Uid::effective().is_root());
    let Some(uid) = uid else { return Ok(Vec::new()) };
    let entry = ask("getent", &["passwd", &uid.to_string()]);
    let user = match *Vec::from_iter(entry.split(':')) {
        [name, _, _, gid, _, home, _] => Some((name, gid, home)),
        _ => None,
    };
    let gid = number("SUDO_GID").or_else(|| user?.1.parse().ok()).map(Gid::from_raw);
    let gid = gid.with_context(|| format!("SUDO_UID is {uid}, but SUDO_GID is not set"))?;
    let listed = user.map(|(name, ..)| ask("id", &["-G", "--", name])).unwrap_or_default();
    let mut groups = Vec::from_iter(listed.split_whitespace().flat_map(str::parse).map(Gid::from_raw));
    groups.extend((!groups.contains(&gid)).then_some(gid));
    unistd::setgroups(&groups)?;
    unistd::setresgid(gid, gid, gid)?;
    unistd::setresuid(uid, uid, uid)?;
    let variables =
        user.into_iter().flat_map(|(name, _, home)| [("HOME", home), ("USER", name), ("LOGNAME", name)]);
    Ok(variables.map(|(key, value)| (key, value.into())).collect())
}

/// A site's directory of users is a plug-in of its own libc, which a static binary cannot load.
fn ask(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).env("PATH", "/usr/bin:/bin").output();
    String::from_utf8_lossy(&output.map(|output| output.stdout).unwrap_or_default()).into_owned()
}
