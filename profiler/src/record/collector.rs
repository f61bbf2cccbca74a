//! The privileged side of a recording.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use log::{Level, LevelFilter, Log, Metadata, Record};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{self, Instant, MissedTickBehavior};

use super::connect;
use super::pipeline::{self, Destination, Status};
use super::protocol::{Line, Plan, Progress, Reply, Request, Sink};
use super::signals::Signals;
use crate::collect::Collection;
use crate::kernel::symbols::SYMBOLS;
use crate::kernel::{child, support};
use crate::model::{FORMAT, Run, Target};

/// With the time to write a part, a kill loses less than five seconds.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(2);
/// A live window gets its first part soon, and then one each second.
const FIRST_REFRESH: Duration = Duration::from_millis(250);
const REFRESH_EVERY: Duration = Duration::from_secs(1);
const MEASURE_EVERY: Duration = Duration::from_millis(500);
const EXIT_CHECK_EVERY: Duration = Duration::from_millis(100);

/// Serves the launcher that listens on the abstract socket `name`.
pub fn run(name: &str, leave_parent: bool) -> Result<()> {
    child::detach(leave_parent)?;
    std::thread::Builder::new().name("profiler-names".to_owned()).spawn(|| LazyLock::force(&SYMBOLS))?;
    let (stream, launcher_pid) = connect::call_launcher(name)?;
    let (sender, logs) = mpsc::unbounded_channel();
    let panics = sender.clone();
    std::panic::set_hook(Box::new(move |panic| _ = panics.send(format!("the collector {panic}"))));
    log::set_boxed_logger(Box::new(Forwarder(sender)))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut launcher = Launcher { line: Line::new(stream)?, logs, pid: launcher_pid };
        let Some(Request::Start(plan)) = launcher.line.receive().await else { return Ok(()) };
        log::set_max_level(if plan.verbose { LevelFilter::Debug } else { LevelFilter::Warn });
        let outcome = record(plan, &mut launcher).await;
        launcher
            .reply(&outcome.map_or_else(|error| Reply::Failed(format!("{error:#}")), |()| Reply::Finished))
            .await;
        Ok(())
    })
}

struct Launcher {
    line: Line,
    logs: UnboundedReceiver<String>,
    pid: i32,
}

impl Launcher {
    async fn reply(&mut self, reply: &Reply) {
        while let Ok(text) = self.logs.try_recv() {
            self.line.send(&Reply::Log(text)).await;
        }
        self.line.send(reply).await;
    }
}

async fn record(plan: Plan, launcher: &mut Launcher) -> Result<()> {
    let destination = match plan.sink {
        Sink::Directory(directory) => Destination::Directory(directory.into(), connect::owner(launcher.pid)?),
        Sink::Window { socket, length_ns } => {
            let (stream, pid) = connect::call_launcher(&socket)?;
            ensure!(pid == launcher.pid, "the window's socket is not the launcher's");
            Destination::Window { stream, length_ns }
        }
    };
    let is_live = matches!(destination, Destination::Window { .. });
    let mut signals = Signals::new()?;
    let (mut collection, stream) = Collection::start(&plan.target, plan.frequency_hz)?;
    let deadline = plan.duration.and_then(|duration| Instant::now().checked_add(duration));
    let status = Arc::new(Status::default());
    let run = describe(&collection, &plan.target)?;
    let mut written = pipeline::start(stream, collection.origin.0, run, destination, &status)?;
    launcher.reply(&Reply::Started).await;
    let every = |period| {
        let mut ticks = time::interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks
    };
    let (mut checkpoints, mut exit_checks) = (every(CHECKPOINT_EVERY), every(EXIT_CHECK_EVERY));
    if is_live {
        (checkpoints, exit_checks) = (every(REFRESH_EVERY), every(REFRESH_EVERY));
        checkpoints.reset_after(FIRST_REFRESH);
    }
    let (moved, ends_with_target) =
        (collection.moved.clone(), matches!(plan.target, Target::Processes { .. }));
    let (mut measurements, mut empty_checkpoints) = (every(MEASURE_EVERY), 0);
    let complete = loop {
        tokio::select! {
            request = launcher.line.receive() => match request {
                Some(Request::Progress) => {
                    let (samples, waits) = (status.samples.load(Relaxed), status.waits.load(Relaxed));
                    launcher.reply(&Reply::Progress(Progress { threads: collection.live_threads()?, samples, waits })).await;
                }
                // A launcher that went without a word was killed.
                request => break request.is_some(),
            },
            // If a thread's exit was missed, the count of the living never reaches zero.
            _ = checkpoints.tick() => {
                if is_live { collection.measure(false)? }
                empty_checkpoints = if collection.checkpoint()? == 0 { empty_checkpoints + 1 } else { 0 };
                if ends_with_target && empty_checkpoints > 1 { break true }
            }
            _ = exit_checks.tick(), if ends_with_target => if collection.live_threads()? == 0 { break true },
            _ = measurements.tick(), if !is_live => collection.measure(false)?,
            () = moved.notified() => collection.adopt()?,
            () = time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => break true,
            _ = signals.next() => break true,
            Some(text) = launcher.logs.recv() => launcher.line.send(&Reply::Log(text)).await,
            outcome = &mut written => {
                return outcome?.context("the recording stopped early; what it had written can be read");
            }
        }
    };
    status.complete.store(complete, Relaxed);
    collection.finish()?;
    // Unloading waits for the kernel, meanwhile the other threads finish the result.
    drop(collection);
    written.await?
}

fn describe(collection: &Collection, target: &Target) -> Result<Run> {
    let start = collection.origin.1;
    let start_unix_ns = start.duration_since(UNIX_EPOCH)?.as_nanos() as i64;
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    Ok(Run {
        format: FORMAT,
        profiler_version: env!("CARGO_PKG_VERSION").to_owned(),
        recording: format!("{host}-{start_unix_ns}"),
        start: humantime::format_rfc3339_nanos(start).to_string(),
        start_unix_ns,
        host,
        kernel: support::release(),
        architecture: std::env::consts::ARCH.to_owned(),
        cpus: collection.cpus.clone(),
        target: target.clone(),
        settings: collection.settings.clone(),
        unavailable: collection.unavailable(),
        ..Run::default()
    })
}

/// The collector has no terminal: the launcher prints for it.
struct Forwarder(UnboundedSender<String>);

impl Log for Forwarder {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // The probes log under the name of their crate.
        metadata.target().starts_with("profiler")
            || metadata.target().starts_with("probes")
            || metadata.level() == Level::Error
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let source = if record.target().starts_with("probes") { "probe: " } else { "" };
            _ = self.0.send(format!("{source}{}", record.args()));
        }
    }

    fn flush(&self) {}
}
