//! Starts the collector, through sudo if need be, and connects the two sides.

use std::io::{IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::kernel::identity::Identity;

const CURE: &str = "Run as root, or ask for the right to run `sudo profiler`";
/// How long a collector that has left sudo behind may take to call.
const CALL_PATIENCE_MS: u16 = 20_000;

/// The launcher's end, and the collector's process if it is the launcher's own child.
/// A rank, or a batch job, has nobody to type a password.
pub fn start_collector(is_rank: bool) -> Result<(UnixStream, Option<Child>)> {
    let (name, listener) = listen()?;
    let program = std::env::current_exe()?;
    let is_root = nix::unistd::geteuid().is_root();
    let mut command = Command::new(if is_root { program.as_os_str() } else { "sudo".as_ref() });
    if !is_root {
        let is_batch = std::env::var_os("SLURM_JOB_ID").is_some() && !std::io::stdin().is_terminal();
        command.args((is_rank || is_batch).then_some("-n"));
        command.args(["-p", "profiler needs root for its probes. Password for %p: ", "--"]).arg(&program);
    }
    command.args(["collector", &name]).stdin(Stdio::null()).stdout(Stdio::null());
    let child = if is_root {
        Some(command.stderr(Stdio::null()).spawn().context("cannot start the collector")?)
    } else {
        through_sudo(command.arg("--leave-parent"))?;
        None
    };
    Ok((await_collector(&listener)?, child))
}

/// A new abstract socket, and its name.
pub fn listen() -> Result<(String, UnixListener)> {
    let name = format!("profiler-{:032x}", fastrand::u128(..));
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    Ok((name, listener))
}

pub fn await_collector(listener: &UnixListener) -> Result<UnixStream> {
    loop {
        let mut ready = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        ensure!(poll(&mut ready, CALL_PATIENCE_MS)? > 0, "the collector did not start");
        // Anyone can call an abstract socket.
        let (stream, _) = listener.accept()?;
        if getsockopt(&stream, PeerCredentials)?.uid() == 0 {
            return Ok(stream);
        }
    }
}

/// Returns once sudo has exited and let go of the terminal, leaving the collector running.
fn through_sudo(command: &mut Command) -> Result<()> {
    let spawned = command.stderr(Stdio::piped()).spawn();
    let mut sudo = spawned.map_err(|error| {
        anyhow!("no privilege: the probes need root, and sudo cannot be run ({error}). {CURE}")
    })?;
    let mut complaint = String::new();
    _ = sudo.stderr.take().map(|mut stderr| stderr.read_to_string(&mut complaint));
    if !sudo.wait()?.success() {
        bail!(
            "no privilege: the probes need root, and sudo said {:?}. {CURE}",
            complaint.lines().last().unwrap_or_default()
        );
    }
    Ok(())
}

/// The collector's end, and the launcher's process id.
pub fn call_launcher(name: &str) -> Result<(UnixStream, i32)> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)
        .context("only `profiler record` starts a collector")?;
    let pid = getsockopt(&stream, PeerCredentials)?.pid();
    Ok((stream, pid))
}

/// Whose result it is. Under sudo the launcher gives up root after the call, so ask once it has spoken.
pub fn owner(launcher_pid: i32) -> Result<Identity> {
    Identity::of_process(launcher_pid).context("cannot tell which user started the recording")
}
