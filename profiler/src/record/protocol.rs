//! What the launcher and the collector say to each other: a line of JSON for each message.

use std::ffi::OsString;
use std::os::unix::net::UnixStream as StdStream;
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

use crate::model::{Extras, Target};

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub target: Target,
    pub sink: Sink,
    pub terms: Terms,
    /// Those that a command is likely to run, if its calls are to be watched.
    pub files: Vec<OsString>,
    /// For a rank of a job: its node's name, and the abstract socket at which the others will join.
    pub node: Option<(String, String)>,
}

/// What the user has chosen.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Terms {
    pub frequency_hz: Option<u32>,
    /// The collector keeps these times, so that they hold while the launcher is suspended.
    pub duration: Option<Duration>,
    pub delay: Option<Duration>,
    pub is_paused: bool,
    pub extras: Extras,
    pub max_bytes: Option<u64>,
    pub source_directories: Vec<String>,
    pub verbose: bool,
}

/// Where the parts go.
#[derive(Clone, Serialize, Deserialize)]
pub enum Sink {
    /// An empty directory, which the launcher has made.
    Directory(OsString),
    /// An abstract socket of the launcher's, behind which is a window of this length.
    Window { socket: String, length_ns: i64 },
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start(Box<Plan>),
    /// From a further rank, with the command that it holds back.
    Join(Option<u32>),
    Progress,
    Stop,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    pub threads: u64,
    pub samples: u64,
    pub waits: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The probes are live.
    Started,
    Progress(Progress),
    Log(String),
    /// The result in this directory is whole.
    Finished(OsString),
    /// The recording goes on for other ranks.
    Left,
    Failed(String),
}

pub struct Line(Lines<BufReader<UnixStream>>);

impl Line {
    pub fn new(stream: StdStream) -> Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self(BufReader::new(UnixStream::from_std(stream)?).lines()))
    }

    /// If the other side has gone, [`receive`](Self::receive) will say so.
    pub async fn send(&mut self, message: &impl Serialize) {
        if let Ok(text) = serde_json::to_string(message) {
            _ = self.0.get_mut().write_all((text + "\n").as_bytes()).await;
        }
    }

    /// `None` once the other side has gone. Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }
}
