//! The `hpc` view: CPU use, OpenMP, MPI, memory and vectorisation on one screen.

use std::ops::Range;

use anyhow::Result;

use super::counted::Figures;
use super::efforts::Efforts;
use super::loops::Loops;
use super::memory_access::MemoryAccess;
use super::mpi::Mpi;
use super::openmp::OpenMp;
use super::source::Source;
use super::units::{bytes, count, duration, percent, share, thousands};
use super::{Cell, Column, Fold, Page, Query, Table};
use crate::model::{Effort, State, event};

const LOOPS_SHOWN: usize = 5;

#[derive(Default)]
pub struct Hpc {
    target_cpus: Option<usize>,
    cpus: usize,
    span: Option<Range<i64>>,
    running_ns: i64,
    efforts: Efforts,
    openmp: OpenMp,
    mpi: Mpi,
    memory: MemoryAccess,
    loops: Loops,
}

impl Fold for Hpc {
    fn add(&mut self, source: &Source) -> Result<()> {
        self.cpus += source.stored.run.cpus.len();
        let span = source.filter.shared_span(source.stored);
        self.span =
            self.span.take().into_iter().chain([span]).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        source.states(|thread, state, weight| {
            self.running_ns +=
                if state == State::Running && !thread.is_outside() { weight.time_ns } else { 0 }
        })?;
        source
            .cpu_by_stack()?
            .into_iter()
            .for_each(|(stack, time_ns)| self.efforts.add(source.stack(stack).effort, time_ns));
        [&mut self.openmp as &mut dyn Fold, &mut self.mpi, &mut self.memory, &mut self.loops]
            .into_iter()
            .try_for_each(|fold| fold.add(source))
    }
}

/// An area, a figure's key and name, the figure, and what to say of it.
type Metric = (&'static str, &'static str, &'static str, Cell, String);

impl Hpc {
    pub fn new(query: &Query) -> Self {
        Self {
            target_cpus: query.target_cpus,
            loops: Loops::reading_files(&query.binary_directories),
            ..Self::default()
        }
    }

    fn cpu(&self) -> Metric {
        let (wall_ns, cpus) = (
            self.span.as_ref().map_or(0, |span| span.end - span.start),
            self.target_cpus.unwrap_or(self.cpus),
        );
        let efforts = self.efforts.scaled_to(self.running_ns);
        let (effective_ns, all_ns) = (efforts.get(Effort::Effective), wall_ns * cpus as i64);
        let words = format!(
            "{:.2} of {} for {}; {} of CPU time is spin or overhead",
            percent(effective_ns, wall_ns) / 100.0,
            count(cpus as u64, "CPU"),
            duration(wall_ns),
            share(self.running_ns - effective_ns, self.running_ns)
        );
        ("CPU", "effective_cpu_percent", "effective use", Cell::Share(effective_ns, all_ns), words)
    }

    fn openmp(&self) -> Option<Metric> {
        let OpenMp { regions, wall_ns, serial, serial_gain_ns } = &self.openmp;
        let lost_ns: i64 = regions.values().map(|region| region.potential_ns()).sum();
        let words = format!(
            "{} serial, {} lost in regions",
            share(serial.total(), *wall_ns),
            share(lost_ns, *wall_ns)
        );
        (*wall_ns > 0).then(|| {
            (
                "OpenMP",
                "openmp_efficiency_percent",
                "efficiency",
                Cell::Share((wall_ns - lost_ns - serial_gain_ns).max(0), *wall_ns),
                words,
            )
        })
    }

    fn mpi(&self) -> Option<Metric> {
        let (wall_ns, mpi_ns) = (self.mpi.wall_ns(), self.mpi.mean_ns(|rank| rank.mpi_ns));
        let words = format!(
            "{}: {} in MPI, {} from imbalance",
            count(self.mpi.ranks.len() as u64, "rank"),
            share(mpi_ns, wall_ns),
            share(self.mpi.imbalance_ns(), wall_ns)
        );
        (wall_ns > 0).then(|| {
            ("MPI", "mpi_efficiency_percent", "efficiency", Cell::Share(wall_ns - mpi_ns, wall_ns), words)
        })
    }

    fn memory(&self) -> Vec<Metric> {
        let memory = &self.memory;
        let figures = Figures { counted: &memory.counted, counts: &memory.totals };
        let cells = figures.cells();
        let counter = |area, key, name| {
            Some((
                area,
                key,
                name,
                cells.iter().find(|(column, _)| column.key == key)?.1.clone(),
                String::new(),
            ))
        };
        let part = |key, name, (part, whole), words| {
            (whole > 0).then_some(("Memory", key, name, Cell::Share(part, whole), words))
        };
        let faults = |faults| {
            (
                "Memory",
                "page_faults_per_second",
                "page faults a second",
                Cell::Count(memory.counted.readings.per_second(faults)),
                String::new(),
            )
        };
        let bandwidth = |[read, written]: [i64; 2]| {
            (
                "Memory",
                "bytes_per_second",
                "bandwidth a second",
                Cell::Bytes(read + written),
                "of the whole node".to_owned(),
            )
        };
        let metrics = [
            counter("CPU", "ipc", "instructions per cycle"),
            counter("Memory", "back_end_percent", "back-end bound"),
            counter("Memory", "cache_misses_per_thousand", "cache misses per 1,000 instructions"),
            memory.bandwidth().map(bandwidth),
            figures.count(event::PAGE_FAULTS).map(faults),
            part(
                "huge_percent",
                "in huge pages",
                memory.huge_share(),
                format!("of {}", bytes(memory.huge_share().1)),
            ),
            part("remote_percent", "on other NUMA nodes", memory.remote_share(), String::new()),
        ];
        metrics.into_iter().flatten().collect()
    }

    fn vectors(&self) -> Option<Metric> {
        let ((vector_ns, float_ns), (name, bits)) = (self.loops.vector_share(), &self.loops.offer);
        let offer = if *bits > 0 { format!("; the CPU has {name}, {bits} bits") } else { String::new() };
        let words = format!("of {} in floating-point loops{offer}", duration(float_ns));
        (float_ns > 0).then_some((
            "Vectors",
            "vector_percent",
            "vectorised",
            Cell::Share(vector_ns, float_ns),
            words,
        ))
    }

    pub fn page(self) -> Page {
        let parallel =
            [("OpenMP", self.openmp()), ("MPI", self.mpi()), ("floating-point loops", self.vectors())];
        let unseen =
            Vec::from_iter(parallel.iter().filter(|(_, metric)| metric.is_none()).map(|(name, _)| *name));
        let mut metrics = [
            vec![self.cpu()],
            self.memory(),
            parallel.into_iter().filter_map(|(_, metric)| metric).collect(),
        ]
        .concat();
        metrics.sort_by_key(|(area, ..)| {
            ["CPU", "OpenMP", "MPI", "Memory", "Vectors"].iter().position(|own| own == area)
        });
        let row = |(area, key, name, cell, words): &Metric| {
            // One column has one type.
            let value = match *cell {
                Cell::Share(part, whole) => Cell::Ratio(part.saturating_mul(100), whole),
                Cell::Ratio(..) => cell.clone(),
                _ => Cell::Ratio(cell.as_integer().unwrap_or(0), 1),
            };
            let shown = match *cell {
                Cell::Share(part, whole) => share(part, whole),
                Cell::Ratio(part, whole) => format!("{:.2}", percent(part, whole) / 100.0),
                Cell::Bytes(amount) => bytes(amount),
                _ => thousands(cell.as_integer().unwrap_or(0) as u64),
            };
            [&[*area, key, name, &shown, words].map(Cell::from)[..], &[value]].concat()
        };
        let table = Table::new(
            "How well the hardware is used",
            Column::parse("area=Area key metric=Metric figure=Figure detail=Detail value"),
            metrics.iter().map(row),
        )
        .whole();
        let mut loops = self.loops.table();
        loops.rows.truncate(LOOPS_SHOWN);
        let counted = &self.memory.counted;
        let sentences = [
            (!unseen.is_empty()).then(|| format!("Not seen: {}.", unseen.join(", "))),
            (!counted.has(event::CYCLES)).then(|| {
                format!("Unavailable: instructions per cycle, cache misses, bandwidth: {}.", counted.lack())
            }),
        ];
        let facts = metrics.into_iter().map(|(_, key, _, cell, _)| (key.to_owned(), cell)).collect();
        Page {
            table,
            sections: vec![("loops", loops)],
            facts,
            sentences: sentences.into_iter().flatten().collect(),
        }
    }
}
