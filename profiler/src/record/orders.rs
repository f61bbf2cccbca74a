//! Orders to a running recording. Each is a link in its result, whose target is the text. So whoever may
//! write the result may steer it, from any node that shares the file system. The collector removes it once obeyed.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::kernel::identity::Identity;
use crate::store::Stored;

const PREFIX: &str = ".order-";
/// The kernel tells of a link that is made on this node. One from another must be looked for.
const LOOK_EVERY_MS: u16 = 2000;
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub enum Order {
    Pause,
    Resume,
    Mark(String),
    Stop,
}

/// Returns once each of these results' collectors has obeyed. Those that have finished are passed over.
pub fn give(order: &Order, results: &[Stored]) -> Result<()> {
    let running: Vec<&Stored> = results.iter().filter(|result| !result.run.complete).collect();
    ensure!(!running.is_empty(), "the recording in {} has finished", results[0].argument().display());
    let (text, name) =
        (serde_json::to_string(order)?, format!("{PREFIX}{:020}", UNIX_EPOCH.elapsed()?.as_nanos()));
    for result in &running {
        symlink(&text, result.directory.join(&name))
            .with_context(|| format!("cannot write {}", result.directory.display()))?;
    }
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(2));
    let mut waiting = running;
    while !waiting.is_empty() && Instant::now() < deadline {
        thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(250));
        let is_unfinished =
            |result: &Stored| Stored::open(&result.directory).is_ok_and(|now| !now.run.complete);
        waiting.retain(|result| match order {
            Order::Stop => is_unfinished(result) && !result.is_abandoned(),
            _ => result.directory.join(&name).is_symlink() && !result.is_abandoned(),
        });
    }
    let unheard = results.iter().filter(|result| fs::remove_file(result.directory.join(&name)).is_ok());
    let unheard: Vec<String> = unheard.map(|result| result.directory.display().to_string()).collect();
    ensure!(
        unheard.is_empty(),
        "nothing is recording to {}: it has ended, or was killed",
        unheard.join(", ")
    );
    Ok(())
}

/// The orders to a result, which are read as its owner. To drop the sender that comes with one says that it is done.
pub fn watch(directory: PathBuf, owner: Identity) -> Result<UnboundedReceiver<(Order, mpsc::Sender<()>)>> {
    let (sender, orders) = unbounded_channel();
    let serve = move || {
        owner.assume_in_thread()?;
        let changes = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK);
        let changes =
            changes.ok().filter(|changes| changes.add_watch(&directory, AddWatchFlags::IN_CREATE).is_ok());
        loop {
            for (link, order) in pending(&directory) {
                let (done, finished) = mpsc::channel();
                sender.send((order, done)).map_err(|_| anyhow::anyhow!("the recording has ended"))?;
                _ = finished.recv();
                _ = fs::remove_file(link);
            }
            let (looked, mut is_new) = (Instant::now(), false);
            while !is_new && looked.elapsed().as_millis() < LOOK_EVERY_MS.into() {
                let mut sources = Vec::from_iter(
                    changes.iter().map(|changes| PollFd::new(changes.as_fd(), PollFlags::POLLIN)),
                );
                _ = poll(&mut sources, LOOK_EVERY_MS);
                let events = changes.iter().flat_map(Inotify::read_events).flatten();
                is_new = events.filter_map(|event| event.name).any(|name| is_order(&name));
            }
        }
    };
    thread::Builder::new().name("profiler-orders".to_owned()).spawn::<_, Result<()>>(serve)?;
    Ok(orders)
}

fn is_order(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
}

/// Oldest first.
fn pending(directory: &Path) -> Vec<(PathBuf, Order)> {
    let entries =
        fs::read_dir(directory).into_iter().flatten().flatten().filter(|entry| is_order(&entry.file_name()));
    let read = |link: PathBuf| Some((serde_json::from_str(fs::read_link(&link).ok()?.to_str()?).ok()?, link));
    let mut orders: Vec<(PathBuf, Order)> =
        entries.filter_map(|entry| read(entry.path())).map(|(order, link)| (link, order)).collect();
    orders.sort_by(|a, b| a.0.cmp(&b.0));
    orders
}
