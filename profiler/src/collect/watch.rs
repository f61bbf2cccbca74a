//! The uprobes of a recording: each file's are put on every thread of the target, whose descendants inherit them.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData};
use aya::programs::ProgramFd;
use nix::errno::Errno;
use profiler_common::calls::role;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::kernel::clock;
use crate::kernel::held::{Held, path_of};
use crate::kernel::uprobes::{Event, Group, Heirs, Point};
use crate::model::Extras;

struct Watched {
    event: Event,
    cookie: u64,
    link: Option<OwnedFd>,
    opened: Vec<File>,
    /// A thread that was born before this may not have inherited it.
    since_ns: u64,
}

pub struct Watch {
    pub extras: Extras,
    probe: ProgramFd,
    live: HashMap<MapData, [u64; 2], u8>,
    /// By device and inode.
    files: FxHashSet<(u64, u64)>,
    /// The commands that have yet to be executed, and so are no threads of the target.
    commands: Vec<u32>,
    /// A bit for each region that some file has.
    found_regions: u64,
    pub failures: u64,
    heirs: Heirs,
    // The events must close before their group goes.
    watched: Vec<Watched>,
    /// Where inherited events can be swapped away, each process has its own too. By process id.
    own: FxHashMap<u32, Vec<File>>,
    group: Option<Group>,
}

/// Shared by the thread that meets the files, and the one that hears of commands.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<Watch>>);

impl Shared {
    pub(super) fn new(
        extras: &Extras,
        probe: ProgramFd,
        live: HashMap<MapData, [u64; 2], u8>,
    ) -> Result<Self> {
        let group = Group::new()
            .context("the heap, lock order and regions need tracefs and uprobes (CONFIG_UPROBE_EVENTS)")?;
        let (files, commands, watched, own) = Default::default();
        let watch = Watch {
            extras: extras.clone(),
            probe,
            live,
            files,
            commands,
            found_regions: 0,
            failures: 0,
            heirs: Heirs::Safe,
            own,
            watched,
            group: Some(group),
        };
        Ok(Self(Arc::new(Mutex::new(watch))))
    }

    pub fn lock(&self) -> MutexGuard<'_, Watch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watched {
    fn open(&mut self, tid: u32, probe: &ProgramFd, heirs: &mut Heirs) -> io::Result<()> {
        if self.link.is_none() {
            self.link = Some(self.event.link(tid, probe.as_fd(), self.cookie)?);
        }
        let opened = self.event.open(tid, *heirs).or_else(|error| match error.kind() {
            io::ErrorKind::InvalidInput => {
                self.event.open(tid, Heirs::Swapping).inspect(|_| *heirs = Heirs::Swapping)
            }
            _ => Err(error),
        });
        self.opened.push(opened?);
        self.since_ns = clock::now_ns();
        Ok(())
    }
}

impl Watch {
    /// Watches a file in these threads, unless it is known. Says whether that put any probe in.
    pub fn add_file(
        &mut self,
        file: &Held,
        points: impl FnOnce(&Extras) -> Vec<Point>,
        tids: impl Iterator<Item = u32>,
    ) -> bool {
        let Some(group) =
            self.group.as_mut().filter(|_| self.files.insert((file.metadata.dev(), file.metadata.ino())))
        else {
            return false;
        };
        let (points, first) = (points(&self.extras), self.watched.len());
        for alike in points.chunk_by(|a, b| a.cookie == b.cookie) {
            let located = file.key().ok_or(io::ErrorKind::NotFound.into()).and_then(|key| key.locate());
            match located.and_then(|located| group.define(&path_of(&located), alike)) {
                Ok(event) => self.watched.push(Watched {
                    event,
                    cookie: alike[0].cookie,
                    link: None,
                    opened: Vec::new(),
                    since_ns: 0,
                }),
                Err(error) => {
                    log::warn!("cannot watch {}: {error}", file.path.display());
                    // Half of them would tell lies.
                    self.watched.truncate(first);
                    self.failures += 1;
                    return false;
                }
            }
        }
        let regions = points.iter().filter(|point| point.cookie & role::MASK == role::REGION);
        self.found_regions |=
            regions.fold(0, |found, point| found | 1 << (point.cookie >> role::REGION_SHIFT));
        tids.chain(self.commands.clone()).for_each(|tid| self.open(tid, |index, _| index >= first));
        !points.is_empty()
    }

    fn open(&mut self, tid: u32, is_needed: impl Fn(usize, &Watched) -> bool) {
        let mut needed =
            self.watched.iter_mut().enumerate().filter(|(index, watched)| is_needed(*index, watched));
        if let Err(error) =
            needed.try_for_each(|(_, watched)| watched.open(tid, &self.probe, &mut self.heirs))
            && error.raw_os_error() != Some(Errno::ESRCH as i32)
        {
            log::debug!("cannot watch thread {tid}: {error}");
            self.failures += 1;
        }
    }

    /// For a thread that was born at this time, or at 0 if it has come from outside.
    pub fn add_thread(&mut self, tid: u32, born_ns: u64) {
        self.open(tid, |_, watched| born_ns <= watched.since_ns);
    }

    pub fn add_process(&mut self, pid: u32) {
        if let Heirs::Swapping = self.heirs {
            self.own.insert(
                pid,
                self.watched.iter().flat_map(|watched| watched.event.open(pid, Heirs::None)).collect(),
            );
        }
    }

    pub fn keep_processes(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.own.retain(|&pid, _| is_alive(pid));
    }

    pub fn add_command(&mut self, pid: u32) {
        self.commands.push(pid);
        self.add_thread(pid, 0);
    }

    /// From now on it is a thread like any other.
    pub fn forget_command(&mut self, pid: u32) {
        self.commands.retain(|&other| other != pid);
    }

    /// Makes room in the probes' table, when a process has gone without freeing these.
    pub fn forget_allocations(&mut self, host_pid: u32, addresses: impl Iterator<Item = u64>) {
        addresses
            .filter(|_| !self.extras.every_allocation)
            .for_each(|address| _ = self.live.remove(&[host_pid.into(), address]));
    }

    /// The regions that no file has had so far.
    pub fn missing_regions(&self) -> impl Iterator<Item = &String> {
        self.extras
            .regions
            .iter()
            .zip(0..)
            .filter(|(_, index)| self.found_regions >> index & 1 == 0)
            .map(|(name, _)| name)
    }

    /// Takes every probe out.
    pub fn end(&mut self) {
        self.own.clear();
        self.watched.clear();
        self.group = None;
    }
}
