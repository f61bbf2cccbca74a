//! Acting as another user: the one who asked for the recording, or the one whose process names a file.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, io};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use nix::unistd::{self, Gid, Uid};

/// The group of a user who is in no directory.
const NO_GROUP: u32 = 65534;

/// The user that a thread had as its program began. The default is whoever we are.
#[derive(Clone, Copy, Default)]
pub struct User {
    pub uid: u32,
    pub tid: u32,
}

impl User {
    /// A brief process has often gone before it can be asked, and another of the same user's answers for it.
    pub fn identity(self) -> Option<Identity> {
        static KNOWN: Mutex<BTreeMap<u32, Identity>> = Mutex::new(BTreeMap::new());
        let uid = Some(self.uid).filter(|&uid| uid != 0)?;
        let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let own = Identity::of_process(self.tid as i32).ok().filter(|own| own.uid == uid);
        let identity = own.or_else(|| known().get(&uid).cloned()).unwrap_or_else(|| {
            let groups = groups_of(&uid.to_string());
            Identity { uid, gid: groups.first().copied().unwrap_or(NO_GROUP), groups }
        });
        known().insert(uid, identity.clone());
        Some(identity)
    }

    /// Whom it has become, if it began as root. Its files may be on a mount that root is denied.
    pub fn after_root(self) -> Option<Identity> {
        (self.uid == 0 && self.tid != 0)
            .then(|| Identity::of_process(self.tid as i32).ok())?
            .filter(|now| now.uid != 0)
    }
}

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

    /// Does work with this identity's rights to files. Unlike a whole identity, these do not let the user signal us.
    pub fn visit<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        if !Uid::effective().is_root() {
            return Ok(work());
        }
        let groups = unistd::getgroups()?.into_iter().map(Gid::as_raw).collect();
        let own = Self { uid: 0, gid: Gid::effective().as_raw(), groups };
        let outcome = self.use_for_files().map(|()| work());
        own.use_for_files().and(outcome)
    }

    fn use_for_files(&self) -> io::Result<()> {
        self.set_groups()?;
        unistd::setfsgid(self.gid.into());
        unistd::setfsuid(self.uid.into());
        // That call reports no failure, only what was set before.
        Ok((unistd::setfsuid(self.uid.into()) == self.uid.into()).ok_or(Errno::EPERM)?)
    }

    /// This call and those of `assume_in_thread` are raw, because libc's wrappers would apply them to every thread.
    fn set_groups(&self) -> nix::Result<i64> {
        // SAFETY: the pointer and length are those of one vector.
        Errno::result(unsafe { libc::syscall(libc::SYS_setgroups, self.groups.len(), self.groups.as_ptr()) })
    }

    /// Gives the calling thread, and no other, this identity's rights, for good. FUSE checks the real and saved ids too.
    pub fn assume_in_thread(&self) -> Result<()> {
        if self.uid == 0 {
            return Ok(());
        }
        let Self { uid, gid, .. } = *self;
        self.set_groups()?;
        // The thread shares its memory with root's, so its user must not trace it, whatever `fs.suid_dumpable` says.
        // Capabilities that it keeps but cannot use see to that.
        nix::sys::prctl::set_keepcaps(true)?;
        // SAFETY: these take only numbers.
        unsafe {
            Errno::result(libc::syscall(libc::SYS_setresgid, gid, gid, gid))?;
            Errno::result(libc::syscall(libc::SYS_setresuid, uid, uid, uid))?;
        }
        Ok(())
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
    let mut groups =
        Vec::from_iter(user.into_iter().flat_map(|(name, ..)| groups_of(name)).map(Gid::from_raw));
    groups.extend((!groups.contains(&gid)).then_some(gid));
    unistd::setgroups(&groups)?;
    unistd::setresgid(gid, gid, gid)?;
    unistd::setresuid(uid, uid, uid)?;
    let variables =
        user.into_iter().flat_map(|(name, _, home)| [("HOME", home), ("USER", name), ("LOGNAME", name)]);
    Ok(variables.map(|(key, value)| (key, value.into())).collect())
}

/// The user's own group comes first.
fn groups_of(user: &str) -> Vec<u32> {
    ask("id", &["-G", "--", user]).split_whitespace().flat_map(str::parse).collect()
}

/// A site's directory of users is a plug-in of its own libc, which a static binary cannot load.
fn ask(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).env("PATH", "/usr/bin:/bin").output();
    output.map_or_default(|output| String::from_utf8_lossy_owned(output.stdout))
}
