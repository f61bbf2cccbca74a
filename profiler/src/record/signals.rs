//! The signals that finish a recording.

use std::future::poll_fn;
use std::task::Poll;

use anyhow::Result;
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

use crate::kernel::child;

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn new() -> Result<Self> {
        // Under nohup, a hang-up is not meant for us.
        let hang_up = Some(Signal::SIGHUP).filter(|&signal| !child::is_ignored(signal));
        let listen = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        [Signal::SIGINT, Signal::SIGTERM]
            .into_iter()
            .chain(hang_up)
            .map(listen)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let arrived = self
                .0
                .iter_mut()
                .find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
