//! Acting as the user who asked for the recording.

use std::env;
use std::ffi::CString;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use nix::unistd::{self, Gid, Uid, User};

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
    let user = User::from_uid(uid).ok().flatten();
    let gid = number("SUDO_GID").map(Gid::from_raw).or(user.as_ref().map(|user| user.gid));
    let gid = gid.with_context(|| format!("SUDO_UID is {uid}, but SUDO_GID is not set"))?;
    match &user {
        Some(user) => unistd::initgroups(&CString::new(user.name.as_str())?, gid)?,
        None => unistd::setgroups(&[gid])?,
    }
    unistd::setresgid(gid, gid, gid)?;
    unistd::setresuid(uid, uid, uid)?;
    let variables = |user: User| {
        vec![("HOME", user.dir.into()), ("USER", user.name.clone().into()), ("LOGNAME", user.name.into())]
    };
    Ok(user.map(variables).unwrap_or_default())
}
