//! Rows about the whole node: its counters, who used its CPUs, and its block I/O.

use std::collections::BTreeMap;

use profiler_common::block::{Account, Slow, Totals};
use profiler_common::wire::{Sighting, Who, kind, role};
use rustc_hash::FxHashMap;

use super::{Assembler, text};
use crate::kernel::meters::{self, CgroupMounts, Meter, meter};
use crate::model::{Io, Operation, Reading, Request, StackId, Text, ThreadId};

/// What the probes have seen since the last measurement.
pub struct Seen {
    /// Sampled user and kernel time, by CPU.
    cpus: FxHashMap<i32, [u64; 2]>,
    amounts: BTreeMap<Meter, u64>,
    /// The cgroup of each process, looked up while it runs.
    cgroups: FxHashMap<u32, Option<String>>,
    /// By process: whether it is the target's, its name, and its sampled time.
    processes: FxHashMap<(u32, Text), (bool, u64)>,
    mounts: CgroupMounts,
    devices: FxHashMap<u32, (Text, bool)>,
}

impl Seen {
    pub fn new() -> Self {
        let (cpus, amounts, cgroups, processes, devices) = Default::default();
        Self { cpus, amounts, cgroups, processes, mounts: CgroupMounts::find(), devices }
    }

    pub fn add_tick(
        &mut self,
        cpu: u32,
        in_kernel: bool,
        weight_ns: u64,
        pid: u32,
        name: Text,
        is_target: bool,
    ) {
        self.cpus.entry(cpu as i32).or_default()[usize::from(in_kernel)] += weight_ns;
        // A command is a neighbour until its exec is done.
        let (has_been_target, time_ns) = self.processes.entry((pid, name)).or_default();
        (*has_been_target, *time_ns) = (*has_been_target || is_target, *time_ns + weight_ns);
        self.cgroups
            .entry(pid)
            .or_insert_with(|| meters::cpu_cgroup(pid, &self.mounts).map(|(path, _)| path));
    }

    /// The kernel knows idle time exactly, but divides the rest by its own tick, which a periodic load can
    /// beat with. Our samples divide it instead.
    fn divide_busy_time(&mut self, values: &mut [(Meter, u64)], length_ns: u64) {
        for times in values.chunk_by_mut(|a, b| (a.0.subject, a.0.cpu) == (b.0.subject, b.0.cpu)) {
            if let [(user, user_ns), (_, kernel_ns), others @ ..] = times
                && (user.subject, user.metric) == ("cpu", "user_ns")
            {
                let busy_ns = length_ns.saturating_sub(others.iter().map(|(_, time_ns)| time_ns).sum());
                let [user_share, kernel_share] =
                    self.cpus.remove(&user.cpu).unwrap_or([*user_ns, *kernel_ns]);
                let share = |part: u64| {
                    (busy_ns as f64 * part as f64 / (user_share + kernel_share).max(1) as f64) as u64
                };
                (*user_ns, *kernel_ns) = (share(user_share), share(kernel_share));
            }
        }
    }

    fn take_amounts(&mut self) -> BTreeMap<Meter, u64> {
        for ((pid, name), (is_target, time_ns)) in self.processes.drain() {
            let subject = if is_target { "process" } else { "neighbour" };
            *self.amounts.entry(meter(subject, -1, &label(&name, pid), "cpu_ns")).or_default() += time_ns;
            if let Some(Some(path)) = self.cgroups.get(&pid) {
                *self.amounts.entry(meter("cgroup", -1, path, "cpu_ns")).or_default() += time_ns;
            }
        }
        self.cgroups.clear();
        self.devices.clear();
        std::mem::take(&mut self.amounts)
    }

    fn device(&mut self, number: u32) -> (Text, bool) {
        let find = || {
            let device = meters::block_device(number >> 20, number & 0xf_ffff);
            (device.name.into(), device.is_lower)
        };
        self.devices.entry(number).or_insert_with(find).clone()
    }
}

fn name(who: &Who) -> Text {
    match who.role {
        role::TARGET | role::NEIGHBOUR => text(&who.name),
        // `kworker/u8:2` and its like are all one to a user.
        role::KERNEL => format!("[{}]", text(&who.name).split('/').next().unwrap_or_default()).into(),
        role::IDLE => "idle".into(),
        role::OUTSIDE => "outside".into(),
        _ => "unknown".into(),
    }
}

fn label(name: &str, pid: u32) -> String {
    if pid == 0 { name.to_owned() } else { format!("{name} ({pid})") }
}

impl Assembler {
    pub(super) fn sighting(&mut self, Sighting { header, who, about, amount }: &Sighting, period_ns: u64) {
        let (mut thread_id, name) = self.identify(who);
        // A thread of the target looks like a neighbour to the probes once it has made its last report.
        if who.role == role::NEIGHBOUR && matches!(header.kind, kind::TICK | kind::OCCUPANT) {
            thread_id = self.threads.first_of_process(who.pid).unwrap_or(thread_id);
        }
        match header.kind {
            kind::TICK => self.seen.add_tick(
                header.cpu,
                *amount != 0,
                period_ns,
                who.pid,
                name,
                thread_id != ThreadId::NONE,
            ),
            kind::IDLE_END => {
                *self
                    .seen
                    .amounts
                    .entry(meter("idle-end", -1, &label(&name, who.pid), "count"))
                    .or_default() += amount
            }
            kind => {
                let Some(thread) = self.threads.get(*about) else { return };
                let note = if kind == kind::OCCUPANT {
                    &mut thread.notes.occupant
                } else {
                    &mut thread.notes.stranger
                };
                *note = (*amount, (thread_id, label(&name, who.pid).into()));
            }
        }
        if header.kind == kind::TICK
            && self.has_outside_row
            && matches!(who.role, role::OUTSIDE | role::KERNEL)
        {
            self.threads.add_outside(header.cpu, period_ns);
        }
    }

    fn identify(&mut self, who: &Who) -> (ThreadId, Text) {
        self.threads.get(who.thread).map_or_else(
            || (ThreadId::NONE, name(who)),
            |thread| (thread.row.thread_id, thread.row.process.clone()),
        )
    }

    pub(super) fn measured(&mut self, from_ns: u64, to_ns: u64, mut values: Vec<(Meter, u64)>) {
        if values.iter().any(|(meter, _)| meter.subject == "cpu") {
            self.seen.divide_busy_time(&mut values, to_ns - from_ns);
            values.extend(self.seen.take_amounts());
        }
        let (time_ns, end_ns) = (self.origin.since(from_ns), self.origin.since(to_ns));
        self.part.system.settled.extend(values.into_iter().filter(|&(_, value)| value > 0).map(
            |(meter, value)| Reading {
                time_ns,
                end_ns,
                subject: meter.subject.into(),
                cpu: meter.cpu,
                name: meter.name.into(),
                metric: meter.metric.into(),
                value: value as i64,
            },
        ));
    }

    /// The columns that `io` and `requests` share.
    fn request(&mut self, account: &Account) -> Request {
        let ((thread_id, process), (device, lower)) =
            (self.identify(&account.who), self.seen.device(account.device));
        let operation = Operation::ALL.get(usize::from(account.operation)).copied().unwrap_or_default();
        let pid = if account.who.pid == 0 { -1 } else { account.who.pid as i32 };
        Request {
            thread_id,
            pid,
            process,
            device,
            lower,
            operation,
            writeback: account.writeback != 0,
            ..Request::default()
        }
    }

    pub(super) fn io(&mut self, from_ns: u64, to_ns: u64, accounts: Vec<(Account, Totals)>) {
        for (account, totals) in accounts {
            let Request { thread_id, pid, process, device, lower, operation, writeback, .. } =
                self.request(&account);
            let counts = |buckets: &[u64]| buckets.iter().map(|&count| count as i64).collect::<Vec<_>>();
            self.part.io.settled.push(Io {
                time_ns: self.origin.since(from_ns),
                end_ns: self.origin.since(to_ns),
                thread_id,
                pid,
                process,
                device,
                lower,
                operation,
                writeback,
                requests: totals.sizes.iter().sum::<u64>() as i64,
                bytes: totals.bytes as i64,
                queued_ns: totals.queued_ns as i64,
                device_ns: totals.device_ns as i64,
                sizes: counts(&totals.sizes),
                latencies: counts(&totals.latencies),
            });
        }
    }

    pub(super) fn slow_request(&mut self, slow: &Slow) {
        let submitter = self.threads.get(slow.account.who.thread);
        let request = Request {
            stack_id: submitter
                .and_then(|thread| thread.submissions.get(&slow.fingerprint).copied())
                .unwrap_or(StackId::NONE),
            time_ns: self.origin.since(slow.queued_at_ns),
            bytes: slow.bytes as i64,
            queued_ns: (slow.issued_at_ns - slow.queued_at_ns) as i64,
            device_ns: slow.header.time_ns.saturating_sub(slow.issued_at_ns) as i64,
            ..self.request(&slow.account)
        };
        self.part.requests.settled.push(request);
    }
}
