//! The collector's side of its launchers: the one that started it and, in a job, the other ranks on the node.

use std::future::poll_fn;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener as StdListener};
use std::task::Poll;

use anyhow::{Result, ensure};
use tokio::net::UnixListener;
use tokio::sync::mpsc::UnboundedReceiver;

use super::connect;
use super::protocol::{Line, Reply, Request};

pub struct Launcher {
    pub line: Line,
    pub pid: i32,
    pub command: Option<u32>,
    /// Until it is, it hears nothing and counts for nothing.
    pub is_admitted: bool,
}

pub struct Launchers {
    pub all: Vec<Launcher>,
    logs: UnboundedReceiver<String>,
    /// Where further ranks call, and the user that they must be.
    door: Option<(UnixListener, u32)>,
}

impl Launchers {
    pub fn new(first: Launcher, logs: UnboundedReceiver<String>) -> Self {
        Self { all: vec![first], logs, door: None }
    }

    pub fn open_door(&mut self, name: &str, uid: u32) -> Result<()> {
        let listener = StdListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        self.door = Some((UnixListener::from_std(listener)?, uid));
        Ok(())
    }

    /// Whoever has called and not yet been admitted finds the line dead, and starts a collector of its own.
    pub fn close_door(&mut self) {
        self.door = None;
        self.all.retain(|launcher| launcher.is_admitted);
    }

    /// The next request and its launcher's place, with `None` for one that has gone. Safe to cancel.
    pub async fn next(&mut self) -> (usize, Option<Request>) {
        poll_fn(|context| {
            while let Some((door, uid)) = &self.door
                && let Poll::Ready(Ok((stream, _))) = door.poll_accept(context)
            {
                // Under sudo, a rank is still root when it calls.
                let caller = stream.peer_cred().ok().filter(|caller| [0, *uid].contains(&caller.uid()));
                let caller =
                    caller.and_then(|caller| Some((caller.pid()?, Line::new(stream.into_std().ok()?).ok()?)));
                self.all.extend(caller.map(|(pid, line)| Launcher {
                    line,
                    pid,
                    command: None,
                    is_admitted: false,
                }));
            }
            let mut lines = self.all.iter_mut().enumerate();
            let request = lines.find_map(|(place, launcher)| {
                match std::pin::pin!(launcher.line.receive()).poll(context) {
                    Poll::Ready(request) => Some((place, request)),
                    Poll::Pending => None,
                }
            });
            request.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// A rank must be the result's owner, and may hand over only its own child.
    pub fn admit(&mut self, place: usize, command: Option<u32>) -> Result<()> {
        let (launcher, uid) = (&mut self.all[place], self.door.as_ref().map(|&(_, uid)| uid));
        ensure!(
            Some(connect::owner(launcher.pid)?.uid) == uid,
            "this node's recording of the job is another user's"
        );
        let parent = |pid: u32| procfs::process::Process::new(pid as i32)?.stat().map(|stat| stat.ppid);
        ensure!(
            command.map(parent).transpose()?.is_none_or(|parent| parent == launcher.pid),
            "the command is not the launcher's own"
        );
        (launcher.command, launcher.is_admitted) = (command, true);
        Ok(())
    }

    pub fn admitted(&self) -> usize {
        self.all.iter().filter(|launcher| launcher.is_admitted).count()
    }

    /// One launcher prints for the collector.
    pub async fn pass_on_logs(&mut self) {
        while let Some(first) = self.all.iter_mut().find(|launcher| launcher.is_admitted)
            && let Ok(text) = self.logs.try_recv()
        {
            first.line.send(&Reply::Log(text)).await;
        }
    }

    /// The first hears how it ended, and all hear of a failure.
    pub async fn dismiss(mut self, last_word: Reply) {
        self.close_door();
        self.pass_on_logs().await;
        for (place, launcher) in self.all.iter_mut().enumerate() {
            launcher
                .line
                .send(if place == 0 || matches!(last_word, Reply::Failed(_)) {
                    &last_word
                } else {
                    &Reply::Left
                })
                .await;
        }
    }
}
