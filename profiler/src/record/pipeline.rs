//! The threads behind the draining one: one unwinds and names, and one writes as the user or feeds a live window.

use std::io::BufWriter;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use anyhow::{Context, Result};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tokio::sync::oneshot;

use crate::collect::{Batch, Event, Stream};
use crate::kernel::identity::Identity;
use crate::model::{Cost, Lines, Part, Run};
use crate::stacks::Assembler;
use crate::store::{Writer, stream};

/// Parts that may wait for a slow disk before the backlog moves upstream.
const QUEUED_PARTS: usize = 8;

#[derive(Default)]
pub struct Status {
    pub samples: AtomicU64,
    pub waits: AtomicU64,
    /// Set before the stream of events ends, if the recording ended as it should.
    pub complete: AtomicBool,
}

enum Delivery {
    Part(Box<Part>),
    End(Lines),
}

pub enum Destination {
    Directory { directory: PathBuf, owner: Identity, max_bytes: Option<u64> },
    Window { stream: UnixStream, length_ns: i64 },
}

/// Returns a receiver that hears when the result is finished, or cannot be written.
pub fn start(
    Stream { batches, windows, counters, watch }: Stream,
    origin_ns: u64,
    run: Run,
    destination: Destination,
    status: &Arc<Status>,
) -> Result<oneshot::Receiver<Result<()>>> {
    let ((sender, deliveries), (done, outcome)) = (mpsc::sync_channel(QUEUED_PARTS), oneshot::channel());
    let cpus = run.cpus.len();
    let (target, counts, status) = (run.target.clone(), status.clone(), status.clone());
    let window_ns =
        if let Destination::Window { length_ns, .. } = destination { Some(length_ns) } else { None };
    let unwind = move || {
        assemble(
            batches,
            Assembler::new(origin_ns, cpus, &target, window_ns, windows, counters, watch),
            &counts,
            &sender,
        )
    };
    thread::Builder::new().name("profiler-unwind".to_owned()).spawn(unwind)?;
    let next = move || deliveries.recv().context("the thread that unwinds has failed");
    let deliver = move || match destination {
        Destination::Directory { directory, owner, max_bytes } => {
            owner.assume_in_thread()?;
            write(Writer::create(&directory, run)?.within(max_bytes), next, &status)
        }
        Destination::Window { stream, .. } => feed(BufWriter::new(stream), run, next),
    };
    thread::Builder::new().name("profiler-write".to_owned()).spawn(move || done.send(deliver()))?;
    Ok(outcome)
}

fn write(mut writer: Writer, next: impl Fn() -> Result<Delivery>, status: &Status) -> Result<()> {
    loop {
        match next()? {
            Delivery::Part(part) => writer.add(&part, cost())?,
            Delivery::End(lines) => return writer.finish(lines, status.complete.load(Relaxed), cost),
        }
    }
}

fn feed(mut out: BufWriter<UnixStream>, mut run: Run, next: impl Fn() -> Result<Delivery>) -> Result<()> {
    while let Delivery::Part(part) = next()? {
        run.advance(&part, cost());
        stream::send(&mut out, &run, &part)?;
    }
    Ok(())
}

fn assemble(
    batches: Receiver<Batch>,
    mut assembler: Assembler,
    status: &Status,
    writer: &SyncSender<Delivery>,
) {
    for mut batch in batches {
        for (time_ns, event) in batch.events.drain(..) {
            match event {
                Event::Sample { .. } => _ = status.samples.fetch_add(1, Relaxed),
                Event::Wait(_) => _ = status.waits.fetch_add(1, Relaxed),
                _ => {}
            }
            if let Some(part) = assembler.take(time_ns, event)
                && writer.send(Delivery::Part(Box::new(part))).is_err()
            {
                return;
            }
        }
    }
    _ = writer.send(Delivery::End(assembler.into_lines()));
}

fn cost() -> Cost {
    let cost = getrusage(UsageWho::RUSAGE_SELF).map(|usage| Cost {
        cpu_ns: (usage.user_time() + usage.system_time()).num_nanoseconds(),
        peak_memory_bytes: usage.max_rss() * 1024,
    });
    cost.unwrap_or_default()
}
