//! The `openmp` view: each parallel region by the line that starts it, and the serial code between them.
//!
//! Only the thread that starts a region has that line on its stack, and its time there is the region's wall time.
//! The others' work is found by the region's body. Whatever is left of the team's time, they spent waiting.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::library::is_system;
use super::site::{Site, Spot};
use super::source::Source;
use super::tally::Tally;
use super::units::{count, duration, share};
use super::{Cell, Column, Fold, Page, Table};
use crate::model::{Construct, Effort, Frame, ProcessId, Stack, StackId, Text, ThreadId};

const FORKS: [&str; 4] = ["GOMP_parallel", "GOMP_teams", "__kmpc_fork", "__kmp_fork"];

/// Times add up over the processes that run it.
#[derive(Default)]
pub struct Region {
    pub wall_ns: i64,
    work_ns: i64,
    lock_ns: i64,
    pub overhead_ns: i64,
    /// The team's time that went on none of those.
    pub imbalance_ns: i64,
    /// The wall time that an even division of the work would save.
    pub gain_ns: i64,
    pub threads: usize,
    /// The work of the least and of the most busy thread.
    pub extremes_ns: [i64; 2],
    /// Where the most busy one worked.
    pub functions: Tally<Spot>,
}

#[derive(Default)]
pub struct OpenMp {
    pub regions: FxHashMap<Spot, Region>,
    /// The time of the threads that start regions, and how much of it was outside them and outside MPI.
    pub wall_ns: i64,
    pub serial: Tally<Spot>,
    /// What sharing that out evenly would save.
    pub serial_gain_ns: i64,
}

/// What a stack shows of the outermost region that it is in.
#[derive(Default)]
struct Place<'a> {
    /// The call that started it.
    start: Option<&'a Frame>,
    body: Option<&'a Frame>,
    is_worker: bool,
}

impl<'a> Place<'a> {
    fn of(source: &'a Source, stack: &Stack) -> Self {
        let frames: Vec<&Frame> = source.frames_of(stack.stack_id).collect();
        let Some(last) = frames.iter().rposition(|frame| frame.is_openmp()) else { return Self::default() };
        let (inner, outer) = (&frames[..=last], &frames[last + 1..]);
        let (inner, runtime) =
            inner.split_at(inner.iter().rposition(|frame| !frame.is_openmp()).map_or(0, |at| at + 1));
        let body = inner
            .last()
            .copied()
            .filter(|frame| !frame.kernel && (stack.construct == Construct::None || !is_system(frame)));
        let is_fork = runtime.iter().any(|frame| FORKS.iter().any(|name| frame.function.starts_with(name)));
        match outer.iter().find(|frame| !is_system(frame)) {
            Some(start) if is_fork => Self { start: Some(start), body, is_worker: false },
            Some(_) => Self::default(),
            None => Self {
                start: None,
                body,
                is_worker: stack.complete && !outer.iter().any(|frame| frame.module.starts_with("ld-")),
            },
        }
    }
}

/// Bodies are not told apart by name alone: clang calls the first of each file the same.
fn body_key(body: &Frame) -> [&Text; 3] {
    [&body.function, &body.path, &body.file]
}

/// One process's share of a region.
#[derive(Default)]
struct Share {
    wall_ns: i64,
    lock_ns: i64,
    overhead_ns: i64,
    work: Tally<ThreadId>,
    stacks: Tally<(ThreadId, StackId)>,
}

impl Fold for OpenMp {
    fn add(&mut self, source: &Source) -> Result<()> {
        if !source.frames.iter().any(Frame::is_openmp) {
            return Ok(());
        }
        let mut times = Tally::default();
        source.all_time(|thread, stack, _, time_ns| {
            times.add((thread.process_id, thread.thread_id, stack.stack_id), time_ns)
        })?;
        let places: Vec<Place> = source.stacks.iter().map(|stack| Place::of(source, stack)).collect();
        let (mut starts, mut masters) = (FxHashMap::<_, Tally<Spot>>::default(), FxHashSet::default());
        let mut workers = FxHashMap::<ProcessId, FxHashSet<ThreadId>>::default();
        for (&(process, thread, stack), time_ns) in times.iter() {
            let place = &places[stack.index()];
            masters.extend(place.start.map(|_| thread));
            workers.entry(process).or_default().extend(place.is_worker.then_some(thread));
            if let Some((start, body)) = place.start.zip(place.body) {
                starts.entry(body_key(body)).or_default().add(Spot::of(start), time_ns);
            }
        }
        let mut shares = FxHashMap::<(ProcessId, Spot), Share>::default();
        for (&(process, thread, id), time_ns) in times.iter() {
            let (place, stack) = (&places[id.index()], source.stack(id));
            let by_body = |body| {
                starts
                    .get(&body_key(body))
                    .and_then(Tally::top)
                    .map_or(Spot::function(body), |(spot, _)| spot.clone())
            };
            let is_master = masters.contains(&thread);
            self.wall_ns += if is_master { time_ns } else { 0 };
            let Some(spot) =
                place.start.map(Spot::of).or(place.body.filter(|_| place.is_worker).map(by_body))
            else {
                if let Some(site) =
                    Site::of(source, id).filter(|_| is_master && stack.construct != Construct::Mpi)
                {
                    self.serial.add(Spot::function(site.function), time_ns);
                    self.serial_gain_ns += time_ns - time_ns / (workers[&process].len() as i64 + 1);
                }
                continue;
            };
            let share = shares.entry((process, spot)).or_default();
            share.wall_ns += if place.start.is_some() { time_ns } else { 0 };
            match (stack.construct, stack.effort) {
                (Construct::OpenMpLock, _) => share.lock_ns += time_ns,
                (Construct::OpenMp | Construct::OpenMpIdle, Effort::Spin) => {}
                (Construct::OpenMp | Construct::OpenMpIdle, _) => share.overhead_ns += time_ns,
                _ => {
                    share.work.add(thread, time_ns);
                    share.stacks.add((thread, id), time_ns);
                }
            }
        }
        for ((process, spot), share) in shares {
            self.regions.entry(spot).or_default().add(source, &share, workers[&process].len() + 1);
        }
        Ok(())
    }
}

impl Region {
    fn add(&mut self, source: &Source, share: &Share, threads: usize) {
        let (work_ns, busiest) = (share.work.total(), share.work.top());
        // Samples are noisy, and a region lasts at least as long as its busiest thread works.
        let wall_ns = share.wall_ns.max(busiest.map_or(0, |(_, time_ns)| time_ns));
        let imbalance_ns = (wall_ns * threads as i64 - work_ns - share.lock_ns - share.overhead_ns).max(0);
        self.wall_ns += wall_ns;
        self.work_ns += work_ns;
        self.lock_ns += share.lock_ns;
        self.overhead_ns += share.overhead_ns;
        self.imbalance_ns += imbalance_ns;
        self.gain_ns += imbalance_ns / threads as i64;
        self.threads = self.threads.max(threads);
        let least_ns = share
            .work
            .iter()
            .map(|(_, time_ns)| time_ns)
            .min()
            .filter(|_| share.work.iter().count() >= threads);
        self.extremes_ns[0] += least_ns.unwrap_or(0);
        self.extremes_ns[1] += busiest.map_or(0, |(_, time_ns)| time_ns);
        for (&(_, stack), time_ns) in
            share.stacks.iter().filter(|((thread, _), _)| Some(thread) == busiest.map(|(thread, _)| thread))
        {
            Site::of(source, stack)
                .into_iter()
                .for_each(|site| self.functions.add(Spot::function(site.function), time_ns));
        }
    }

    /// The wall time that would go if the work were even, with no locks and no overhead.
    pub fn potential_ns(&self) -> i64 {
        self.gain_ns + (self.lock_ns + self.overhead_ns) / self.threads as i64
    }
}

impl OpenMp {
    pub fn page(self) -> Page {
        let mut regions: Vec<_> = self.regions.iter().collect();
        regions.sort_by_key(|&(spot, region)| (Reverse(region.wall_ns), spot));
        let (wall_ns, serial_ns) = (self.wall_ns, self.serial.total());
        let names = |spot: &Spot| [&*spot.function, &spot.source, &spot.module].map(Cell::from);
        let row = |&(spot, region): &(&Spot, &Region)| {
            let times = [
                region.work_ns,
                region.imbalance_ns,
                region.lock_ns,
                region.overhead_ns,
                region.potential_ns(),
            ]
            .map(Cell::Duration);
            let rest = [Cell::Share(region.potential_ns(), wall_ns), Cell::Count(region.threads as i64)];
            [
                &[Cell::Duration(region.wall_ns), Cell::Share(region.wall_ns, wall_ns)][..],
                &times,
                &rest,
                &names(spot),
            ]
            .concat()
        };
        let columns = "wall_ns=Wall percent=% work_ns=Work imbalance_ns=Imbalance lock_ns=Locks overhead_ns=Overhead gain_ns \
            gain_percent=Gain_% threads=Threads function=Function source=Source module";
        let title =
            format!("OpenMP regions: {} in {}", count(regions.len() as u64, "region"), duration(wall_ns));
        let serial = |(spot, time_ns)| {
            [&[Cell::Duration(time_ns), Cell::Share(time_ns, wall_ns)][..], &names(spot)].concat()
        };
        let serial = self.serial.ranked().into_iter().map(serial);
        let serial = Table::new(
            "Serial code",
            Column::parse("wall_ns=Wall percent=% function=Function source module=Module"),
            serial,
        );
        let sentence = match wall_ns {
            0 => "No thread was seen in a region of libgomp's or of LLVM's or Intel's OpenMP.".to_owned(),
            _ => format!(
                "Serial: {}, {} of the time. Work, imbalance, locks and overhead are the whole team's.",
                duration(serial_ns),
                share(serial_ns, wall_ns)
            ),
        };
        Page {
            table: Table::new(&title, Column::parse(columns), regions.iter().map(row)),
            sections: vec![("serial", serial)],
            facts: vec![
                ("wall_ns".to_owned(), Cell::Duration(wall_ns)),
                ("serial_ns".to_owned(), Cell::Duration(serial_ns)),
            ],
            sentences: vec![sentence],
        }
    }
}
