//! The user's side of a recording.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgid, getpgrp};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::Notify;

use super::connect;
use super::progress::ProgressLine;
use super::protocol::{Line, Plan, Reply, Request, Sink};
use super::signals::Signals;
use crate::kernel::child::{Held, Witness};
use crate::kernel::{cgroup, identity, proc};
use crate::model::Target;
use crate::report::printable;
use crate::store;

const PROGRESS_EVERY: Duration = Duration::from_millis(500);

/// A signal that comes this long after the stop is not an echo of it: the user has had enough.
const FINISH_PATIENCE: Duration = Duration::from_secs(2);

pub enum Subject {
    Command(Vec<OsString>),
    Processes(Vec<u32>),
    Cgroup(PathBuf),
    All,
}

pub struct Options {
    pub subject: Subject,
    pub output: Option<PathBuf>,
    pub duration: Option<Duration>,
    pub frequency_hz: Option<u32>,
    /// Under sudo, stay root.
    pub as_root: bool,
    pub quiet: bool,
    pub verbose: bool,
}

/// How a recording that got as far as its command ended.
pub struct Outcome {
    /// Empty for a live recording.
    pub result: Result<PathBuf>,
    /// The command's exit status, as a shell gives it.
    pub status: Option<u8>,
}

/// A launcher with its collector and, held back, its command.
pub(super) struct Prepared {
    options: Options,
    target: Target,
    stream: UnixStream,
    held: Option<(Held, Witness)>,
}

/// What takes the place of a directory and of the terminal in a live recording.
pub(super) struct Watcher {
    pub sink: Sink,
    pub started: std::sync::mpsc::Sender<()>,
    pub say: Box<dyn Fn(&str) + Send>,
    pub stop: Arc<Notify>,
}

/// Must be called before any other thread starts. Returns when the command, if there is one, has exited.
pub fn run(options: Options) -> Result<Outcome> {
    prepare(options, |_| Ok(()))?.run(None)
}

/// The part of [`run`] that needs a process with one thread. `arrange` has the last word on the command.
pub(super) fn prepare(
    options: Options,
    arrange: impl FnOnce(&mut Command) -> Result<()>,
) -> Result<Prepared> {
    let mut target = target(&options.subject)?;
    let (stream, _collector) = connect::start_collector()?;
    let variables = if options.as_root { Vec::new() } else { identity::leave_sudo()? };
    let mut held = None;
    if let (Subject::Command(words), Target::Command { pid, .. }) = (&options.subject, &mut target) {
        let mut command = Command::new(&words[0]);
        arrange(command.args(&words[1..]).envs(variables))?;
        let witness = Witness::new()?;
        let command = Held::new(command)?;
        *pid = command.pid.as_raw() as u32;
        held = Some((command, witness));
    }
    Ok(Prepared { options, target, stream, held })
}

impl Prepared {
    pub(super) fn run(self, watcher: Option<Watcher>) -> Result<Outcome> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(launch(self, watcher))
    }
}

/// Checks what can be checked before asking for a password.
fn target(subject: &Subject) -> Result<Target> {
    Ok(match subject {
        Subject::Command(words) => Target::Command {
            pid: 0,
            arguments: words.iter().map(|word| word.to_string_lossy().into()).collect(),
        },
        Subject::Processes(ids) => {
            let mut pids = ids.iter().map(|&id| proc::process_of(id)).collect::<Result<Vec<_>>>()?;
            pids.sort_unstable();
            pids.dedup();
            Target::Processes { pids }
        }
        Subject::Cgroup(path) => {
            cgroup::find(path)?;
            Target::Cgroup { path: path.to_string_lossy().into() }
        }
        Subject::All => Target::All,
    })
}

async fn launch(prepared: Prepared, watcher: Option<Watcher>) -> Result<Outcome> {
    let Prepared { options, target, stream, held } = prepared;
    let (signals, exits, line) = (Signals::new()?, unix::signal(SignalKind::child())?, Line::new(stream)?);
    let (directory, sink) = match &watcher {
        Some(watcher) => (None, watcher.sink.clone()),
        None => {
            let directory = store::create_directory(options.output.as_deref())?;
            (Some(directory.clone()), Sink::Directory(std::path::absolute(directory)?.into()))
        }
    };
    let is_talkative = !options.quiet && watcher.is_none();
    let mut session =
        Session { line, signals, exits, command: None, progress: ProgressLine::default(), watcher };
    let Options { frequency_hz, duration, verbose, .. } = options;
    session.line.send(&Request::Start(Plan { target, sink, frequency_hz, duration, verbose })).await;
    if let Err(error) = session.await_start().await {
        _ = directory.map(std::fs::remove_dir);
        return Err(error);
    }
    if let (Some((command, witness)), Subject::Command(words)) = (held, &options.subject) {
        let pid = command.pid;
        if let Err(error) = command.release() {
            session.line.send(&Request::Stop).await;
            _ = session.follow(false).await;
            _ = directory.map(std::fs::remove_dir_all);
            return Ok(cannot_run(Path::new(&words[0]), &error));
        }
        session.command = Some(Running { pid, witness, status: None });
    } else if let Some(directory) = directory.as_ref().filter(|_| is_talkative && duration.is_none()) {
        say(&format!("recording to {}. Ctrl-C finishes it", directory.display()));
    }
    _ = session.watcher.as_ref().map(|watcher| watcher.started.send(()));
    let result = session.follow(is_talkative && ProgressLine::is_possible()).await;
    let status = session.await_command(result.as_ref().err(), options.quiet).await;
    Ok(Outcome { status, result: result.map(|()| directory.unwrap_or_default()) })
}

fn cannot_run(program: &Path, error: &io::Error) -> Outcome {
    let name = program.display();
    let (status, error) = match error.kind() {
        ErrorKind::NotFound if program.is_file() && program.components().count() == 1 => {
            (127, anyhow!("no such command: {name}. For the file in this directory, write ./{name}"))
        }
        ErrorKind::NotFound if program.is_file() => {
            (127, anyhow!("cannot run {name}: its interpreter or dynamic loader is missing"))
        }
        ErrorKind::NotFound => (127, anyhow!("no such command: {name}. Check its spelling and PATH")),
        _ => (
            126,
            anyhow!("cannot run {name}: {error}. Check that it is a program, and that you may execute it"),
        ),
    };
    Outcome { result: Err(error), status: Some(status) }
}

/// After a hang-up there is no terminal, and the result must still be finished.
pub(super) fn say(text: &str) {
    _ = writeln!(io::stderr(), "profiler: {}", printable(text));
}

struct Running {
    pid: Pid,
    witness: Witness,
    status: Option<u8>,
}

impl Running {
    fn has_exited(&mut self) -> bool {
        self.status = self.status.or_else(|| match waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(_, code)) => Some(code as u8),
            Ok(WaitStatus::Signaled(_, signal, _)) => Some(128 + signal as u8),
            Ok(_) => None,
            Err(_) => Some(u8::MAX),
        });
        self.status.is_some()
    }

    /// Sees to it that the command gets a signal that we got, and only once.
    fn pass_on(&mut self, signal: Signal) {
        let has_had_it = self.witness.also_received(signal) && getpgid(Some(self.pid)) == Ok(getpgrp());
        if !has_had_it && self.status.is_none() {
            _ = kill(self.pid, signal);
        }
    }
}

struct Session {
    line: Line,
    signals: Signals,
    exits: unix::Signal,
    command: Option<Running>,
    progress: ProgressLine,
    watcher: Option<Watcher>,
}

impl Session {
    fn say(&self, text: &str) {
        self.watcher.as_ref().map_or_else(|| say(text), |watcher| (watcher.say)(text));
    }
    async fn await_start(&mut self) -> Result<()> {
        loop {
            match self.line.receive().await {
                Some(Reply::Log(text)) => self.say(&text),
                Some(Reply::Started) => return Ok(()),
                Some(Reply::Failed(why)) => bail!(why),
                _ => bail!("the collector died before the recording began"),
            }
        }
    }

    /// Returns when the result is finished.
    async fn follow(&mut self, show_progress: bool) -> Result<()> {
        let started = Instant::now();
        let mut ticks = tokio::time::interval_at((started + PROGRESS_EVERY).into(), PROGRESS_EVERY);
        let mut stopped_at: Option<Instant> = None;
        let stop = self.watcher.as_ref().map(|watcher| watcher.stop.clone()).unwrap_or_default();
        let outcome = loop {
            let should_stop = tokio::select! {
                reply = self.line.receive() => {
                    match reply {
                        Some(Reply::Progress(progress)) => self.progress.show(started.elapsed(), progress),
                        Some(Reply::Log(text)) => self.say(&text),
                        Some(Reply::Finished) => break Ok(()),
                        Some(Reply::Failed(why)) => break Err(anyhow!(why)),
                        _ => break Err(anyhow!("the collector died. The result lacks its last seconds")),
                    }
                    false
                }
                _ = ticks.tick(), if show_progress && stopped_at.is_none() => {
                    self.line.send(&Request::Progress).await;
                    false
                }
                () = stop.notified() => true,
                _ = self.exits.recv() => self.command.as_mut().is_some_and(Running::has_exited),
                signal = self.signals.next() => {
                    self.command.iter_mut().for_each(|command| command.pass_on(signal));
                    if stopped_at.is_some_and(|stopped_at| stopped_at.elapsed() > FINISH_PATIENCE) {
                        break Err(anyhow!("no longer waiting for the collector, which will finish the result if it can"));
                    }
                    true
                }
            };
            if should_stop && stopped_at.is_none() {
                stopped_at = Some(Instant::now());
                self.line.send(&Request::Stop).await;
            }
        };
        self.progress.clear();
        outcome
    }

    /// The command is never stopped on our account, so it may outlast the recording.
    async fn await_command(&mut self, failure: Option<&anyhow::Error>, quiet: bool) -> Option<u8> {
        let mut command = self.command.take()?;
        let notice = tokio::time::sleep(PROGRESS_EVERY);
        let mut told = quiet && failure.is_none();
        tokio::pin!(notice);
        while !command.has_exited() {
            tokio::select! {
                _ = self.exits.recv() => {}
                signal = self.signals.next() => command.pass_on(signal),
                () = &mut notice, if !told => {
                    let why = failure.map_or("the recording is finished".to_owned(), |error| format!("{error:#}"));
                    self.say(&format!("{why}. Waiting for the command (PID {}) to exit", command.pid));
                    told = true;
                }
            }
        }
        command.status
    }
}
