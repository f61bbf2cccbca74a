//! A recording that feeds a window in memory. Its launcher runs behind whatever shows that window.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Seek};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::Notify;

use super::connect;
use super::launcher::{self, Options, Outcome, Watcher};
use super::protocol::Sink;
use crate::store::{Stored, Window, stream};

pub enum News {
    Window(Box<Stored>),
    Notice(String),
    /// The last window has come.
    Ended,
}

pub struct Live {
    launcher: JoinHandle<Result<Outcome>>,
    started: mpsc::Receiver<()>,
    stop: Arc<Notify>,
    /// What the command would have written to the terminal.
    output: Option<File>,
}

impl Live {
    /// Must be called before any other thread starts. `tell` returns whether anyone still listens.
    pub fn start(
        options: Options,
        length: Duration,
        tell: impl Fn(News) -> bool + Clone + Send + 'static,
    ) -> Result<Self> {
        let mut output = None;
        let prepared =
            launcher::prepare(options, |command| keep_off_terminal(command).map(|file| output = Some(file)))?;
        let ((socket, listener), length_ns) = (connect::listen()?, length.as_nanos() as i64);
        let ((starts, started), stop, notify) = (mpsc::channel(), Arc::new(Notify::new()), tell.clone());
        let say = move |text: &str| {
            if !notify(News::Notice(text.to_owned())) {
                launcher::say(text);
            }
        };
        let watcher = Watcher {
            sink: Sink::Window { socket, length_ns },
            started: starts,
            say: Box::new(say),
            stop: stop.clone(),
        };
        thread::Builder::new().name("profiler-window".to_owned()).spawn(move || {
            if let Err(error) = slide(&listener, Window::new(length_ns), &tell) {
                tell(News::Notice(format!("the collector broke off: {error:#}")));
            }
            tell(News::Ended)
        })?;
        let launcher = thread::Builder::new()
            .name("profiler-launch".to_owned())
            .spawn(|| prepared.run(Some(watcher)))?;
        Ok(Self { launcher, started, stop, output })
    }

    /// Waits to know. If it has not, [`finish`](Self::finish) says why.
    pub fn has_started(&self) -> bool {
        self.started.recv().is_ok()
    }

    /// Returns when the command, if there is one, has exited.
    pub fn finish(self) -> Result<Outcome> {
        self.stop.notify_one();
        let outcome = self.launcher.join().map_err(|_| anyhow!("the launcher failed"))?;
        if let Some(mut output) = self.output {
            _ = output.rewind().and_then(|()| io::copy(&mut output, &mut io::stdout()));
        }
        outcome
    }
}

/// The screen and the keyboard are ours. A file, unlike a pipe, lets the command run on if we die.
fn keep_off_terminal(command: &mut Command) -> Result<File> {
    let output = tempfile::tempfile().context("cannot make a file for the command's output. Set TMPDIR")?;
    command.stdout(output.try_clone()?);
    if io::stderr().is_terminal() {
        command.stderr(output.try_clone()?);
    }
    if io::stdin().is_terminal() {
        command.stdin(Stdio::null());
    }
    Ok(output)
}

fn slide(listener: &UnixListener, mut window: Window, tell: &impl Fn(News) -> bool) -> Result<()> {
    let mut input = BufReader::new(connect::await_collector(listener)?);
    while let Some((run, part)) = stream::receive(&mut input)? {
        tell(News::Window(Box::new(window.add(run, part))));
    }
    Ok(())
}
