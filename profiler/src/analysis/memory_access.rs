//! The `memory-access` view: cache misses and page faults by code, and where the pages are.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::counted::Counted;
use super::library::source_line;
use super::site::{Site, Spot};
use super::source::Source;
use super::tally::Tally;
use super::units::{bytes, count};
use super::{Cell, Column, Fold, Page, Table};
use crate::model::event::{CACHE_MISSES, PAGE_FAULTS};
use crate::model::{Placement, ProcessId, Text, Thread};

#[derive(Default)]
struct Function {
    misses: i64,
    faults: i64,
    lines: Tally<String>,
    /// The system's code that did it for the function.
    callees: Tally<Text>,
}

#[derive(Default)]
pub struct MemoryAccess {
    pub counted: Counted,
    pub totals: Tally<Text>,
    functions: FxHashMap<Spot, Function>,
    /// By process, name and, for anonymous memory, size.
    mappings: Tally<(Text, Text, i64)>,
    /// By the same, the largest that each has been.
    mapping_bytes: FxHashMap<(Text, Text, i64), i64>,
    /// Each process where it was largest.
    processes: Vec<(Thread, Placement)>,
    /// Each thread's CPU time, its usual NUMA node, its memory's, and how much of that time it was away from its memory.
    threads: Vec<(Thread, i64, [usize; 2], i64)>,
    has_nodes: bool,
}

impl Fold for MemoryAccess {
    fn add(&mut self, source: &Source) -> Result<()> {
        let mut stacks = Tally::default();
        source.counts(|row, thread| {
            self.totals.add(row.event.clone(), row.count);
            if &*row.event == PAGE_FAULTS {
                let size = if &*row.mapping == "[anonymous]" { row.mapping_bytes } else { 0 };
                let key = (thread.process.clone(), row.mapping.clone(), size);
                let largest = self.mapping_bytes.entry(key.clone()).or_default();
                *largest = row.mapping_bytes.max(*largest);
                self.mappings.add(key, row.count);
            }
            if [PAGE_FAULTS, CACHE_MISSES].contains(&&*row.event) {
                stacks.add((row.stack_id, &*row.event == PAGE_FAULTS), row.count);
            }
        })?;
        for (&(stack, is_fault), count) in stacks.iter() {
            let Some(site) = Site::of(source, stack) else { continue };
            let function = self.functions.entry(Spot::function(site.function)).or_default();
            *if is_fault { &mut function.faults } else { &mut function.misses } += count;
            function.lines.add(source_line(site.innermost).unwrap_or_default(), count);
            function.callees.add(site.callee.map_or_default(|callee| callee.function.clone()), count);
        }
        self.add_placements(source)?;
        self.counted.add(source)
    }
}

impl MemoryAccess {
    fn add_placements(&mut self, source: &Source) -> Result<()> {
        let mut largest = FxHashMap::<ProcessId, Placement>::default();
        source.scan(&[], |rows: &[Placement]| {
            for row in rows.iter().filter(|row| source.span().contains(&row.time_ns)) {
                let Some(thread) = source.any_thread(row.thread_id) else { continue };
                let known = largest.entry(thread.process_id).or_default();
                if row.resident_bytes >= known.resident_bytes {
                    known.clone_from(row);
                }
            }
        })?;
        let (nodes, mut times) = (&source.stored.run.numa_nodes, FxHashMap::<_, Tally<usize>>::default());
        self.has_nodes |= nodes.len() > 1;
        if largest.values().any(|row| row.node_bytes.len() > 1) {
            let node_of = FxHashMap::from_iter(
                nodes
                    .iter()
                    .enumerate()
                    .flat_map(|(node, cpus)| cpus.iter().map(move |&cpu| (cpu as i32, node))),
            );
            source.samples(|sample, thread| {
                times
                    .entry(thread.thread_id)
                    .or_default()
                    .add(node_of.get(&sample.cpu).copied().unwrap_or(0), sample.weight_ns)
            })?;
        }
        for thread in source.threads.iter().filter(|thread| source.thread(thread.thread_id).is_some()) {
            let Some((times, Placement { node_bytes, .. })) =
                times.get(&thread.thread_id).zip(largest.get(&thread.process_id))
            else {
                continue;
            };
            let (all, home) = (
                node_bytes.iter().sum::<i64>().max(1),
                (0..node_bytes.len()).max_by_key(|&node| node_bytes[node]),
            );
            let away = |(&node, time_ns): (&usize, i64)| {
                (time_ns as f64 * (all - node_bytes.get(node).unwrap_or(&0)) as f64 / all as f64) as i64
            };
            let usual = times.top().map_or(0, |(&node, _)| node);
            self.threads.push((
                thread.clone(),
                times.total(),
                [usual, home.unwrap_or(0)],
                times.iter().map(away).sum(),
            ));
        }
        let kept = source.threads.iter().filter(|thread| source.thread(thread.thread_id).is_some());
        self.processes
            .extend(kept.filter_map(|thread| Some((thread.clone(), largest.remove(&thread.process_id)?))));
        Ok(())
    }

    /// Read and written, each second. `None` if no controller counted.
    pub fn bandwidth(&self) -> Option<[i64; 2]> {
        let readings = &self.counted.readings;
        Some(
            ["read_bytes", "write_bytes"]
                .map(|metric| readings.per_second(readings.total("memory-bus", None, metric))),
        )
        .filter(|bytes| *bytes != [0; 2])
    }

    /// The memory in huge pages, and all that is resident.
    pub fn huge_share(&self) -> (i64, i64) {
        self.processes
            .iter()
            .fold((0, 0), |(huge, all), (_, row)| (huge + row.huge_bytes, all + row.resident_bytes))
    }

    /// CPU time, weighted by how much of the memory was on other nodes, and all of it.
    pub fn remote_share(&self) -> (i64, i64) {
        self.threads
            .iter()
            .fold((0, 0), |(away, all), (_, time_ns, _, away_ns)| (away + away_ns, all + time_ns))
    }

    /// Why nothing is known of huge pages, and then of NUMA nodes.
    pub fn placement_lacks(&self) -> [Option<&'static str>; 2] {
        let why = if self.counted.was_asked {
            "no process lived for half a second"
        } else {
            "record --with counters"
        };
        let nodes = if self.has_nodes || !self.counted.was_asked { why } else { "this machine has one node" };
        [self.processes.is_empty().then_some(why), self.threads.is_empty().then_some(nodes)]
    }

    fn sentences(&self) -> Vec<String> {
        let [huge, numa] = self.placement_lacks();
        let controllers = if self.counted.was_asked {
            "no memory controller of this machine counts"
        } else {
            self.counted.lack()
        };
        let lacks = [
            ("cache misses", (!self.counted.has(CACHE_MISSES)).then(|| self.counted.lack())),
            ("bandwidth", self.bandwidth().is_none().then_some(controllers)),
            ("huge pages", huge),
            ("NUMA", numa),
            ("page faults", (!self.counted.has(PAGE_FAULTS)).then_some("the recording did not sample them")),
        ];
        let lacks = Vec::from_iter(lacks.into_iter().filter_map(|(what, why)| Some((what, why?))));
        let sentence = |same: &[(&str, &str)]| {
            format!(
                "Unavailable: {}: {}.",
                Vec::from_iter(same.iter().map(|(what, _)| *what)).join(", "),
                same[0].1
            )
        };
        let bandwidth = self.bandwidth().map(|[read, written]| {
            format!("The node's memory read {}/s and wrote {}/s.", bytes(read), bytes(written))
        });
        bandwidth.into_iter().chain(lacks.chunk_by(|a, b| a.1 == b.1).map(sentence)).collect()
    }

    pub fn page(mut self) -> Page {
        let [all_misses, all_faults] =
            [CACHE_MISSES, PAGE_FAULTS].map(|event| self.totals.get(&event.into()));
        let skipped = if self.counted.has(CACHE_MISSES) { 0 } else { 2 };
        let mut functions = Vec::from_iter(&self.functions);
        functions.sort_by_key(|&(spot, function)| (Reverse((function.misses, function.faults)), spot));
        let row = |(spot, Function { misses, faults, lines, callees }): (&Spot, &Function)| {
            let figures = [
                Cell::Count(*misses),
                Cell::Share(*misses, all_misses),
                Cell::Count(*faults),
                Cell::Share(*faults, all_faults),
            ];
            let names = [
                &*spot.function,
                lines.top().map_or("", |(line, _)| line),
                callees.top().map_or("", |(callee, _)| callee),
                &spot.module,
            ];
            [&figures[skipped..], &names.map(Cell::from)].concat()
        };
        let columns = "cache_misses=Cache_misses cache_misses_percent=% page_faults=Page_faults page_faults_percent=% function=Function source=Source callee=In module=Module";
        let title = format!("{}, estimated from samples", count(all_faults as u64, "page fault"));
        let table =
            Table::new(&title, Column::parse(columns).split_off(skipped), functions.into_iter().map(row));
        let mapping = |(key @ (process, name, _), faults): (&(Text, Text, i64), i64)| {
            vec![
                Cell::Count(faults),
                Cell::Share(faults, all_faults),
                Cell::Text(name.clone()),
                Cell::Bytes(self.mapping_bytes[key]),
                Cell::Text(process.clone()),
            ]
        };
        let mappings = Table::new(
            "Page faults by mapping",
            Column::parse(
                "page_faults=Page_faults percent=% mapping=Mapping mapping_bytes=Size process=Process",
            ),
            self.mappings.ranked().into_iter().map(mapping),
        );
        self.processes.sort_by_key(|(thread, row)| (Reverse(row.resident_bytes), thread.pid));
        let process = |(thread, row): &(Thread, Placement)| {
            let who = [
                Cell::Text(thread.process.clone()),
                Cell::Number(thread.pid.into()),
                Cell::Numbers(row.node_bytes.clone()),
            ];
            [
                [
                    Cell::Bytes(row.resident_bytes),
                    Cell::Bytes(row.huge_bytes),
                    Cell::Share(row.huge_bytes, row.resident_bytes),
                ],
                who,
            ]
            .concat()
        };
        let huge = Table::new(
            "Huge pages, where each process was largest",
            Column::parse(
                "resident_bytes=Resident huge_bytes=Huge huge_percent=% process=Process pid=PID bytes_by_node",
            ),
            self.processes.iter().map(process),
        );
        self.threads.sort_by_key(|(thread, .., away_ns)| (Reverse(*away_ns), thread.tid));
        let thread = |&(ref thread, time_ns, [own, home], away_ns): &(Thread, i64, [usize; 2], i64)| {
            let figures = [
                Cell::Duration(time_ns),
                Cell::Number(own as i64),
                Cell::Number(home as i64),
                Cell::Share(away_ns, time_ns),
            ];
            [&figures[..], &[Cell::Text(thread.name.clone()), Cell::Number(thread.tid.into())]].concat()
        };
        let numa = Table::new(
            "Each thread's NUMA node, and its process's memory",
            Column::parse(
                "cpu_ns=CPU_time cpu_node=Ran_on memory_node=Memory_on remote_percent=Remote_% name=Thread tid=TID",
            ),
            self.threads.iter().map(thread),
        );
        let bandwidth = ["read_bytes_per_second", "write_bytes_per_second"]
            .into_iter()
            .zip(self.bandwidth().into_iter().flatten().map(Cell::Bytes));
        let facts = bandwidth
            .chain([("page_faults", Cell::Count(all_faults))])
            .map(|(key, cell)| (key.to_owned(), cell))
            .collect();
        Page {
            table,
            sections: vec![("mappings", mappings), ("huge_pages", huge), ("numa", numa)],
            facts,
            sentences: self.sentences(),
        }
    }
}
