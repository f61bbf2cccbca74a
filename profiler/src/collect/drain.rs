//! The thread that empties the rings and minds the timers. It only copies, so that it never falls behind.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::EventFd;
use tokio::sync::Notify;

use super::decode::{Decoder, Events};
use super::event::{Batch, Event};
use super::pace::Pace;
use super::probes::Outputs;
use crate::kernel::perf::Timer;
use crate::kernel::{clock, cpus};
use crate::model::Loss;

/// How long records may sit in a ring that is not filling up.
const LINGER_MS: u16 = 50;
/// A library has no uprobes until its mapping has been read.
const WATCHING_LINGER_MS: u16 = 5;
/// Each exec wakes this thread, so that its files are opened before they can be deleted. After so many that
/// come so close together, it takes them a nap's worth at a time.
const STORM_EXECS: u32 = 20;
const STORM_NAP: Duration = Duration::from_millis(5);
const PAUSED_PERIOD_NS: u64 = 10_000_000_000;
const CPU_CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Drain {
    inbox: Option<Sender<Events>>,
    bell: EventFd,
}

impl Drain {
    pub fn start(
        outputs: Outputs,
        mut pace: Pace,
        cpus: &[u32],
        batches: Sender<Batch>,
        moved: Arc<Notify>,
        is_watching: bool,
    ) -> Result<Self> {
        let (period_ns, lasts) = pace.next(Duration::ZERO);
        let open = |&cpu: &u32| {
            let timer = Timer::open(cpu, period_ns, outputs.sampler.as_fd());
            Ok((
                cpu,
                timer.with_context(|| {
                    format!("cannot start the sampling timer on CPU {cpu} (perf_event_open)")
                })?,
            ))
        };
        let timers: BTreeMap<u32, Timer> = cpus.iter().map(open).collect::<Result<_>>()?;
        let ((sender, inbox), bell) = (mpsc::channel(), EventFd::new()?);
        let alarms = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let sources = outputs.rings.iter().map(AsFd::as_fd).chain(timers.values().map(AsFd::as_fd));
        sources.chain([bell.as_fd()]).try_for_each(|source| listen(&alarms, source))?;
        let started = Instant::now();
        let worker = Worker {
            outputs,
            timers,
            pace,
            started,
            paused_at: None,
            retune_at: started + lasts,
            check_cpus_at: started + CPU_CHECK_EVERY,
            decoder: Decoder::new(period_ns, moved),
            alarms,
            is_watching,
            execs: (0, started),
        };
        thread::Builder::new()
            .name("profiler-drain".to_owned())
            .spawn(move || worker.run(&inbox, batches))?;
        Ok(Self { inbox: Some(sender), bell })
    }

    /// Merges events from elsewhere into the stream.
    pub fn add(&mut self, events: Events) {
        if self.inbox.as_ref().is_some_and(|inbox| inbox.send(events).is_ok()) {
            _ = self.bell.write(1);
        }
    }

    /// Ends the stream after all that was added.
    pub fn stop(&mut self) {
        self.inbox = None;
        _ = self.bell.write(1);
    }
}

/// By edge, so that only a wake-up that was asked for counts: by level, a ring is ready with anything in it.
fn listen(alarms: &Epoll, source: impl AsFd) -> nix::Result<()> {
    alarms.add(source, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))
}

struct Worker {
    outputs: Outputs,
    timers: BTreeMap<u32, Timer>,
    pace: Pace,
    started: Instant,
    paused_at: Option<Instant>,
    retune_at: Instant,
    check_cpus_at: Instant,
    decoder: Decoder,
    alarms: Epoll,
    is_watching: bool,
    /// How many batches in a row have had an exec, and when the last was dealt with.
    execs: (u32, Instant),
}

impl Worker {
    fn run(mut self, inbox: &Receiver<Events>, batches: Sender<Batch>) {
        loop {
            let linger_ms = if self.is_watching { WATCHING_LINGER_MS } else { LINGER_MS };
            _ = self.alarms.wait(&mut [EpollEvent::empty(); 64], linger_ms);
            let stopped = loop {
                match inbox.try_recv() {
                    Ok(events) => {
                        for (_, event) in &events {
                            if let Event::Paused(is_paused) = event {
                                self.set_paused(*is_paused);
                            }
                        }
                        self.decoder.events.extend(events);
                    }
                    Err(error) => break error == TryRecvError::Disconnected,
                }
            };
            let batch = self.drain();
            let has_exec = batch.events.iter().any(|(_, event)| matches!(event, Event::Exec { .. }));
            if (!batch.events.is_empty() && batches.send(batch).is_err()) || stopped {
                break;
            }
            self.mind_timers();
            if has_exec && !self.is_watching {
                self.ride_out_storm();
            }
        }
        // Closing perf events is slow, and the result need not wait for it.
        drop(batches);
    }

    /// All that happened before this call, in order. Later events wait for the next one, by when
    /// whatever led up to them has been read from the other rings too.
    fn drain(&mut self) -> Batch {
        let cut_ns = clock::now_ns();
        for ring in &mut self.outputs.rings {
            while let Some(record) = ring.next() {
                // Stopping at the cut keeps a busy ring from starving the others.
                if self.decoder.record(&record).is_some_and(|time_ns| time_ns > cut_ns + 1_000_000) {
                    break;
                }
            }
        }
        for timer in self.timers.values_mut() {
            timer.drain(|time_ns, notice| self.decoder.notice(time_ns, notice));
        }
        if let Some(logger) = &mut self.outputs.logger {
            logger.flush();
        }
        self.decoder.batch(cut_ns)
    }

    fn ride_out_storm(&mut self) {
        let (count, last) = self.execs;
        let count = if last.elapsed() < STORM_NAP { count.saturating_add(1) } else { 0 };
        if count >= STORM_EXECS {
            thread::sleep(STORM_NAP);
        }
        self.execs = (count, Instant::now());
    }

    /// While paused, the timers all but stop, and so does the clock by which their rate eases.
    fn set_paused(&mut self, is_paused: bool) {
        match (self.paused_at, is_paused) {
            (None, true) => self.paused_at = Some(Instant::now()),
            (Some(paused_at), false) => {
                (self.started, self.paused_at) = (self.started + paused_at.elapsed(), None)
            }
            _ => return,
        }
        self.retune_at = Instant::now();
    }

    fn mind_timers(&mut self) {
        let now = Instant::now();
        if now >= self.retune_at {
            let (period_ns, lasts) = self.pace.next(now - self.started);
            let period_ns = if self.paused_at.is_some() { PAUSED_PERIOD_NS } else { period_ns };
            self.retune_at = now + lasts;
            self.timers.values().for_each(|timer| _ = timer.set_period(period_ns));
            // A sample that slips in around a pause must not weigh as much as that period.
            self.decoder.period_ns =
                if self.paused_at.is_some() { self.decoder.period_ns } else { period_ns };
        }
        if now >= self.check_cpus_at {
            self.check_cpus_at = now + CPU_CHECK_EVERY;
            self.timers.retain(|_, timer| timer.is_ticking());
            for cpu in cpus::online().unwrap_or_default() {
                if !self.timers.contains_key(&cpu)
                    && let Ok(timer) = Timer::open(cpu, self.decoder.period_ns, self.outputs.sampler.as_fd())
                {
                    _ = listen(&self.alarms, timer.as_fd());
                    self.timers.insert(cpu, timer);
                    self.decoder.events.push((clock::now_ns(), Event::Lost(Loss::CpuRestarts, 1)));
                }
            }
        }
    }
}
