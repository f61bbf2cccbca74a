//! A launcher while its recording runs: it minds the collector, the command and signals.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgid, getpgrp};
use tokio::signal::unix;

use super::launcher::{Watcher, say};
use super::progress::ProgressLine;
use super::protocol::{Line, Reply, Request};
use super::signals::Signals;
use crate::kernel::child::Witness;

const PROGRESS_EVERY: Duration = Duration::from_millis(500);
/// A signal that comes this long after the stop is not an echo of it: the user has had enough.
const FINISH_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Running {
    pub pid: Pid,
    pub witness: Witness,
    pub status: Option<u8>,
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

pub(super) struct Session {
    pub line: Line,
    pub signals: Signals,
    pub exits: unix::Signal,
    pub command: Option<Running>,
    pub progress: ProgressLine,
    pub watcher: Option<Watcher>,
}

impl Session {
    fn say(&self, text: &str) {
        self.watcher.as_ref().map_or_else(|| say(text), |watcher| (watcher.say)(text));
    }

    /// False if the collector has gone without a word.
    pub async fn await_start(&mut self) -> Result<bool> {
        loop {
            match self.line.receive().await {
                Some(Reply::Log(text)) => self.say(&text),
                Some(Reply::Started) => return Ok(true),
                Some(Reply::Failed(why)) => bail!(why),
                _ => return Ok(false),
            }
        }
    }

    /// Returns the result once it is finished, unless other ranks carry it on.
    pub async fn follow(&mut self, show_progress: bool) -> Result<Option<PathBuf>> {
        let started = Instant::now();
        let mut ticks = tokio::time::interval_at((started + PROGRESS_EVERY).into(), PROGRESS_EVERY);
        let mut stopped_at: Option<Instant> = None;
        let stop = self.watcher.as_ref().map_or_default(|watcher| watcher.stop.clone());
        let outcome = loop {
            let should_stop = tokio::select! {
                reply = self.line.receive() => {
                    match reply {
                        Some(Reply::Progress(progress)) => self.progress.show(started.elapsed(), progress),
                        Some(Reply::Log(text)) => self.say(&text),
                        Some(Reply::Finished(directory)) => break Ok(Some(directory.into())),
                        Some(Reply::Left) => break Ok(None),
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
    pub async fn await_command(&mut self, failure: Option<&anyhow::Error>, quiet: bool) -> Option<u8> {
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
