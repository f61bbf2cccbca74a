//! The privileged side of a recording.

use std::ffi::OsString;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use log::{Level, LevelFilter, Log, Metadata, Record};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::{self, Instant, MissedTickBehavior};

use super::launchers::{Launcher, Launchers};
use super::orders::{self, Order};
use super::pipeline::{self, Destination, Status};
use super::protocol::{Line, Plan, Progress, Reply, Request, Sink};
use super::signals::Signals;
use super::{connect, foresight};
use crate::collect::{Collection, Watch};
use crate::kernel::symbols::SYMBOLS;
use crate::kernel::{arch, child, cpus, support};
use crate::model::{FORMAT, Run, Settings, Target};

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
        let mut first =
            Launcher { line: Line::new(stream)?, pid: launcher_pid, command: None, is_admitted: true };
        let Some(Request::Start(plan)) = first.line.receive().await else { return Ok(()) };
        log::set_max_level(if plan.terms.verbose { LevelFilter::Debug } else { LevelFilter::Warn });
        let directory =
            if let Sink::Directory(directory) = &plan.sink { directory.clone() } else { OsString::new() };
        let mut launchers = Launchers::new(first, logs);
        let outcome = record(*plan, &mut launchers).await;
        launchers
            .dismiss(
                outcome.map_or_else(
                    |error| Reply::Failed(format!("{error:#}")),
                    |()| Reply::Finished(directory),
                ),
            )
            .await;
        Ok(())
    })
}

async fn record(plan: Plan, launchers: &mut Launchers) -> Result<()> {
    let (first_pid, terms) = (launchers.all[0].pid, &plan.terms);
    let (destination, mut orders) = match &plan.sink {
        Sink::Directory(directory) => {
            let owner = connect::owner(first_pid)?;
            plan.node.iter().try_for_each(|(_, socket)| launchers.open_door(socket, owner.uid))?;
            let orders = orders::watch(directory.into(), owner.clone())?;
            (
                Destination::Directory { directory: directory.into(), owner, max_bytes: terms.max_bytes },
                orders,
            )
        }
        Sink::Window { socket, length_ns } => {
            let (stream, pid) = connect::call_launcher(socket)?;
            ensure!(pid == first_pid, "the window's socket is not the launcher's");
            (Destination::Window { stream, length_ns: *length_ns }, mpsc::unbounded_channel().1)
        }
    };
    let is_live = matches!(destination, Destination::Window { .. });
    let mut signals = Signals::new()?;
    let (mut collection, stream) = Collection::start(
        &plan.target,
        terms.frequency_hz,
        terms.is_paused || terms.delay.is_some(),
        &terms.extras,
    )?;
    if let (Some(watch), Target::Command { pid, .. }) = (&collection.watch, &plan.target) {
        foresight::watch(watch, *pid, &plan.files);
    }
    let after = |duration: Option<Duration>| {
        Instant::now().checked_add(duration?.saturating_add(terms.delay.unwrap_or_default()))
    };
    let (deadline, mut resumption) = (after(terms.duration), after(terms.delay.map(|_| Duration::ZERO)));
    let status = Arc::new(Status::default());
    let mut written =
        pipeline::start(stream, collection.origin.0, describe(&collection, &plan)?, destination, &status)?;
    if let Target::Command { pid, .. } = plan.target {
        launchers.all[0].command = Some(pid);
    }
    launchers.pass_on_logs().await;
    launchers.all[0].line.send(&Reply::Started).await;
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
            (place, request) = launchers.next() => {
                if let Some(complete) = serve(launchers, place, request, &mut collection, &status).await? { break complete }
            }
            Some((order, _done)) = orders.recv() => match order {
                Order::Pause | Order::Resume => {
                    resumption = None;
                    collection.set_paused(matches!(order, Order::Pause))?;
                }
                Order::Mark(label) => collection.mark(label),
                Order::Stop => break true,
            },
            () = time::sleep_until(resumption.unwrap_or_else(Instant::now)), if resumption.is_some() => {
                resumption = None;
                collection.set_paused(false)?;
            }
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
            outcome = &mut written => {
                return outcome?.context("the recording stopped early; what it had written can be read");
            }
        }
        launchers.pass_on_logs().await;
    };
    launchers.close_door();
    status.complete.store(complete, Relaxed);
    collection.finish()?;
    let watch = collection.watch.clone();
    // Unloading waits for the kernel, meanwhile the other threads finish the result.
    drop(collection);
    let outcome = written.await?;
    if let Some(mut watch) = watch.as_ref().map(Watch::lock) {
        for region in watch.missing_regions() {
            log::warn!(
                "--region {region}: no program or library of the target has that. It may be inlined, stripped, or only the name of several, as memcpy is"
            );
        }
        watch.end();
    }
    launchers.pass_on_logs().await;
    outcome
}

/// Answers one request. Once the last launcher has left, says whether it did so in good order.
async fn serve(
    launchers: &mut Launchers,
    place: usize,
    request: Option<Request>,
    collection: &mut Collection,
    status: &Status,
) -> Result<Option<bool>> {
    let reply = match (request, launchers.all[place].is_admitted) {
        (Some(Request::Join(command)), false) => {
            let joined = launchers
                .admit(place, command)
                .and_then(|()| command.map_or(Ok(()), |pid| collection.set_chosen(pid, true)));
            joined.map_or_else(|error| Reply::Failed(format!("{error:#}")), |()| Reply::Started)
        }
        (Some(Request::Progress), true) => {
            let (samples, waits) = (status.samples.load(Relaxed), status.waits.load(Relaxed));
            Reply::Progress(Progress { threads: collection.live_threads()?, samples, waits })
        }
        // A launcher that went without a word was killed.
        (request, true) if launchers.admitted() == 1 => return Ok(Some(request.is_some())),
        _ => {
            let mut launcher = launchers.all.remove(place);
            _ = launcher.command.map(|pid| collection.set_chosen(pid, false));
            launcher.line.send(&Reply::Left).await;
            return Ok(None);
        }
    };
    launchers.all[place].line.send(&reply).await;
    Ok(None)
}

fn describe(collection: &Collection, plan: &Plan) -> Result<Run> {
    let start = collection.origin.1;
    let start_unix_ns = start.duration_since(UNIX_EPOCH)?.as_nanos() as i64;
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let (vector_instructions, vector_bits) = arch::cpu::vectors();
    Ok(Run {
        numa_nodes: cpus::by_node(),
        vector_instructions: vector_instructions.to_owned(),
        vector_bits,
        format: FORMAT,
        profiler_version: env!("CARGO_PKG_VERSION").to_owned(),
        recording: format!("{host}-{start_unix_ns}"),
        start: humantime::format_rfc3339_nanos(start).to_string(),
        start_unix_ns,
        host,
        kernel: support::release(),
        architecture: std::env::consts::ARCH.to_owned(),
        cpus: collection.cpus.clone(),
        node: plan.node.clone().map(|(name, _)| name),
        target: plan.target.clone(),
        settings: Settings {
            source_directories: plan.terms.source_directories.clone(),
            ..collection.settings.clone()
        },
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
