//! The `io` view: block I/O by owner and device, its distributions, the devices' load, and the slowest requests.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use profiler_common::block::{BUCKETS, LATENCY_SHIFT, SIZE_SHIFT};

use super::heat::Heat;
use super::library::functions;
use super::readings::Readings;
use super::site::{Site, Spot};
use super::source::Source;
use super::units::bytes;
use super::{Cell, Column, Fold, Page, Table};
use crate::model::{Io, Operation, Request, StackId, Text, ThreadId};

const SLOWEST_KEPT: usize = 100;

#[derive(Default)]
pub struct Traffic {
    /// Requests and bytes, by operation.
    requests: [i64; 4],
    bytes: [i64; 4],
    writeback_bytes: i64,
    queued_ns: i64,
    device_ns: i64,
    sizes: [i64; BUCKETS],
    latencies: [i64; BUCKETS],
}

impl Traffic {
    fn add(&mut self, row: &Io, clip: impl Fn(i64) -> i64) {
        self.requests[row.operation as usize] += clip(row.requests);
        self.bytes[row.operation as usize] += clip(row.bytes);
        self.writeback_bytes += if row.writeback { clip(row.bytes) } else { 0 };
        self.queued_ns += clip(row.queued_ns);
        self.device_ns += clip(row.device_ns);
        for (sums, counts) in [(&mut self.sizes, &row.sizes), (&mut self.latencies, &row.latencies)] {
            sums.iter_mut().zip(counts).for_each(|(sum, &count)| *sum += clip(count));
        }
    }

    fn moved_bytes(&self) -> i64 {
        self.bytes[Operation::Read as usize] + self.bytes[Operation::Write as usize]
    }

    /// The top of the bucket that holds this percentile.
    fn latency_ns(&self, percentile: i64) -> i64 {
        let mut left = (self.latencies.iter().sum::<i64>() * percentile + 99) / 100;
        let bucket = self.latencies.iter().position(|count| {
            left -= count;
            *count > 0 && left <= 0
        });
        bucket.map_or(0, |bucket| 1 << (bucket as u32 + LATENCY_SHIFT))
    }
}

#[derive(Default)]
pub struct BlockIo {
    /// By process, pid and device.
    owners: BTreeMap<(Text, i32, Text), Traffic>,
    all: Traffic,
    /// Requests by latency bucket.
    heat: Heat,
    slowest: Vec<(Request, (Spot, Vec<Text>))>,
    readings: Readings,
}

impl Fold for BlockIo {
    fn add(&mut self, source: &Source) -> Result<()> {
        // I/O from outside the target is known only by its process.
        let owner = |thread: ThreadId, pid: i32, name: &Text| match source.any_thread(thread) {
            Some(_) => source.thread(thread).map(|thread| thread.process.clone()),
            None => source.filter.keeps_stranger(pid, name).then(|| name.clone()),
        };
        self.heat.begin(source.span());
        source.scan(&[], |rows: &[Io]| {
            for row in rows.iter().filter(|row| !row.lower && source.overlaps(row.time_ns..row.end_ns)) {
                if let Some(process) = owner(row.thread_id, row.pid, &row.process) {
                    for (&count, bucket) in row.latencies.iter().zip(0..).filter(|(count, _)| **count > 0) {
                        self.heat.add(bucket, count, row.time_ns..row.end_ns);
                    }
                    let traffic = self.owners.entry((process, row.pid, row.device.clone())).or_default();
                    [traffic, &mut self.all].into_iter().for_each(|sums| {
                        sums.add(row, |amount| source.clip(amount, row.time_ns..row.end_ns))
                    });
                }
            }
        })?;
        source.scan(&[], |rows: &[Request]| {
            let is_kept = |row: &&Request| {
                !row.lower
                    && source.span().contains(&row.time_ns)
                    && owner(row.thread_id, row.pid, &row.process).is_some()
            };
            let mut rows: Vec<&Request> = rows.iter().filter(is_kept).collect();
            rows.sort_by_key(|row| Reverse(row.queued_ns + row.device_ns));
            let stack = |id: StackId| {
                let site = source.stacks.get(id.index()).and_then(|_| Site::of(source, id));
                site.map_or_default(|site| (Spot::of(site.innermost), functions(source, id, |_| false)))
            };
            self.slowest
                .extend(rows.into_iter().take(SLOWEST_KEPT).map(|row| (row.clone(), stack(row.stack_id))));
            self.slowest.sort_by_key(|(row, _)| Reverse(row.queued_ns + row.device_ns));
            self.slowest.truncate(SLOWEST_KEPT);
        })?;
        self.readings.add(source)
    }
}

impl BlockIo {
    pub fn finish(self) -> Page {
        let [read, written] =
            [Operation::Read, Operation::Write].map(|operation| bytes(self.all.bytes[operation as usize]));
        let sections = vec![
            ("devices", self.devices()),
            ("latencies", self.latencies()),
            (
                "sizes",
                histogram("Size", "up_to_bytes=Up_to", &self.all.sizes, |bucket| {
                    vec![Cell::Bytes(1 << (bucket + SIZE_SHIFT))]
                }),
            ),
            ("slowest", self.slowest()),
            ("timeline", self.timeline()),
        ];
        let table = Table {
            title: format!("Block I/O on this node: {read} read, {written} written"),
            ..self.owners()
        };
        let sentences =
            vec!["Only local block devices are here. For NFS, Lustre and FUSE, see --view files.".to_owned()];
        Page {
            table,
            sections,
            sentences,
            facts: vec![("step_ns".to_owned(), Cell::Duration(self.heat.step_ns()))],
        }
    }

    fn owners(&self) -> Table {
        let mut owners: Vec<_> = self.owners.iter().collect();
        owners.sort_by_key(|(_, traffic)| Reverse((traffic.moved_bytes(), traffic.requests)));
        let row = |((process, pid, device), traffic): (&(Text, i32, Text), &Traffic)| {
            let ([read, written, _, discarded], timed) =
                (traffic.bytes, traffic.latencies.iter().sum::<i64>().max(1));
            let mut cells =
                vec![Cell::Text(process.clone()), Cell::Number((*pid).into()), Cell::Text(device.clone())];
            cells.extend(
                [read, written, traffic.writeback_bytes, self.readings.per_second(traffic.moved_bytes())]
                    .map(Cell::Bytes),
            );
            cells.extend(traffic.requests.map(Cell::Count));
            cells.extend(
                [
                    (traffic.queued_ns + traffic.device_ns) / timed,
                    traffic.latency_ns(99),
                    traffic.latency_ns(50),
                ]
                .map(Cell::Duration),
            );
            cells.extend([
                Cell::Duration(traffic.queued_ns),
                Cell::Duration(traffic.device_ns),
                Cell::Bytes(discarded),
            ]);
            cells.extend([&traffic.sizes, &traffic.latencies].map(|counts| Cell::Numbers(counts.to_vec())));
            cells
        };
        let columns = Column::parse(
            "process=Process pid=PID device=Device read_bytes=Read write_bytes=Written writeback_bytes=Writeback bytes_per_second=/s \
             reads=Reads writes=Writes flushes=Flushes discards mean_latency_ns=Latency p99_latency_ns=p99 p50_latency_ns \
             queued_ns device_ns discard_bytes sizes latencies",
        );
        Table::new("", columns, owners.into_iter().map(row))
    }

    fn latencies(&self) -> Table {
        let hottest = self.heat.hottest();
        let cells = |bucket: u32| {
            vec![Cell::Duration(1 << (bucket + LATENCY_SHIFT)), self.heat.cell(bucket.into(), hottest)]
        };
        histogram("Latency", "up_to_ns=Up_to requests_by_step=Over_time", &self.all.latencies, cells)
    }

    fn disks(&self) -> impl Iterator<Item = (&'static str, Text)> {
        ["disk", "stacked-disk"].into_iter().flat_map(|subject| {
            self.readings.names(subject, "busy_ns").into_iter().map(move |(name, _)| (subject, name))
        })
    }

    fn devices(&self) -> Table {
        let row = |(subject, name): (&str, Text)| {
            let (total, wall_ns) =
                (|metric| self.readings.total(subject, Some(&name), metric), self.readings.wall_ns);
            let load = [
                Cell::Text(name.clone()),
                Cell::Share(total("busy_ns").min(wall_ns), wall_ns),
                Cell::Ratio(total("queue_ns"), wall_ns),
            ];
            [
                &load[..],
                &["reads", "writes"].map(|metric| Cell::Count(total(metric))),
                &["read_bytes", "write_bytes"].map(|metric| Cell::Bytes(total(metric))),
            ]
            .concat()
        };
        let columns = Column::parse(
            "device=Device busy_percent=Busy_% queue_depth=Queue_depth reads=Reads writes=Writes read_bytes=Read write_bytes=Written",
        );
        Table::new("Devices at every layer, by the kernel's own counters", columns, self.disks().map(row))
    }

    fn timeline(&self) -> Table {
        let rows = self.disks().flat_map(|(subject, name)| {
            self.readings.steps().map(move |step| {
                let (total, length_ns) = (|metric| step.total(subject, Some(&name), metric), step.length_ns);
                let load = [
                    Cell::Share(total("busy_ns").min(length_ns), length_ns),
                    Cell::Ratio(total("queue_ns"), length_ns),
                ];
                [
                    &[Cell::Text(name.clone()), Cell::Duration(step.time_ns)][..],
                    &load,
                    &["read_bytes", "write_bytes"].map(|metric| Cell::Bytes(total(metric))),
                ]
                .concat()
            })
        });
        Table::new(
            "Over time",
            Column::parse(
                "device=Device time_ns=From busy_percent=Busy_% queue_depth=Queue_depth read_bytes=Read write_bytes=Written",
            ),
            rows,
        )
    }

    fn slowest(&self) -> Table {
        let row = |(request, (spot, stack)): &(Request, (Spot, Vec<Text>))| {
            let times = [request.queued_ns + request.device_ns, request.queued_ns, request.time_ns]
                .map(Cell::Duration);
            let operation = if request.writeback { "writeback" } else { request.operation.name() };
            [
                &times[..],
                &[Cell::Bytes(request.bytes)],
                &[operation, &request.device, &request.process].map(Cell::from),
                &[
                    Cell::Number(request.pid.into()),
                    Cell::Text(spot.function.clone()),
                    spot.source.as_str().into(),
                    Cell::Stack(stack.clone()),
                ],
            ]
            .concat()
        };
        let columns = Column::parse(
            "latency_ns=Latency queued_ns=Queued time_ns=At bytes=Size operation=Operation device=Device process=Process pid function source stack=",
        );
        Table::new("The slowest requests", columns, self.slowest.iter().map(row))
    }
}

/// The buckets from the first that has a count to the last.
fn histogram(title: &str, columns: &str, counts: &[i64], cells: impl Fn(u32) -> Vec<Cell>) -> Table {
    let (all, first) = (counts.iter().sum(), counts.iter().position(|&count| count > 0).unwrap_or(0));
    let end = counts.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1);
    let rows = (first..end).map(|bucket| {
        [cells(bucket as u32), vec![Cell::Count(counts[bucket]), Cell::Bar(counts[bucket], all)]].concat()
    });
    Table::new(title, Column::parse(&format!("{columns} requests=Requests =")), rows).whole()
}
