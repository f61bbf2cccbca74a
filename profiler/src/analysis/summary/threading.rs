//! Findings about threads that hold each other up: deadlocks, locks, bottlenecks and serial code.

use super::{Finding, Scale};
use crate::analysis::concurrency::Concurrency;
use crate::analysis::locks::{Locks, Name, Usage};

use crate::analysis::units::{count, duration, share};
use crate::analysis::wait_graph::WaitGraph;
use crate::analysis::{Cell, View};
use crate::model::{LockKind, Text};

/// Any program meets a lock for a moment as it starts.
const MIN_LOCK_NS: i64 = 10_000_000;
const MIN_LOCK_SHARE: f64 = 0.03;
/// The share of wall time for which others must have waited on a thread.
const MIN_BOTTLENECK_SHARE: f64 = 0.25;
/// Serial code is a finding only in a program that is parallel for this share of wall time, and serial for as much.
const MIN_PHASE_SHARE: f64 = 0.1;

pub struct Threading {
    pub locks: Locks,
    pub graph: WaitGraph,
    pub concurrency: Concurrency,
}

impl Threading {
    /// Time off the CPU for contended locks of the program's own. The kernel's is counted with its other waits.
    pub fn lock_waiting_ns(&self) -> i64 {
        let contended = self
            .locks
            .ranked()
            .into_iter()
            .filter(|&(name, _, contended)| contended && !name.kind.is_kernel());
        contended.map(|(_, usage, _)| usage.wait_ns - usage.spin_ns).sum()
    }

    /// Whether threads slept on the kernel's locks for long enough to make a finding.
    pub fn waits_in_kernel(&self) -> bool {
        self.locks
            .ranked()
            .iter()
            .any(|(name, usage, _)| name.kind.is_kernel() && usage.wait_ns - usage.spin_ns >= MIN_LOCK_NS)
    }

    pub fn findings(&self, scale: Scale) -> Vec<Finding> {
        let deadlocks = self.graph.deadlocks.iter().map(|deadlock| Finding {
            kind: "deadlock",
            title: format!(
                "Deadlock of {}, from {} on",
                count(deadlock.links.len() as u64, "thread"),
                duration(deadlock.since_ns)
            ),
            evidence: deadlock.links.iter().map(|link| link.sentence()).collect(),
            function: deadlock.links.first().map_or_default(|link| link.spot.function.clone()),
            time_ns: deadlock.duration_ns * deadlock.links.len() as i64,
            gain: f64::INFINITY,
            next: View::WaitGraph,
            object: Text::default(),
        });
        let is_deadlocked = |name: &Name| {
            self.graph
                .deadlocks
                .iter()
                .flat_map(|deadlock| &deadlock.links)
                .any(|link| *link.lock == *name.lock)
        };
        let locks = self.locks.ranked().into_iter().filter(|&(name, usage, contended)| {
            contended
                && usage.wait_ns >= MIN_LOCK_NS
                && scale.of_active(usage.wait_ns) >= MIN_LOCK_SHARE
                && !is_deadlocked(name)
        });
        let locks = locks.map(|(name, usage, _)| lock(name, usage, scale));
        deadlocks.chain(locks).chain(self.bottleneck(scale)).chain(self.serial(scale)).collect()
    }

    fn bottleneck(&self, scale: Scale) -> Option<Finding> {
        let threads = self.graph.ranked().into_iter().filter(|(node, _)| node.kind == "thread");
        let (node, root) = threads
            .max_by_key(|(_, root)| root.work_ns)
            .filter(|(_, root)| scale.of_wall(root.work_ns) >= MIN_BOTTLENECK_SHARE)?;
        let ((function, function_ns), running_ns) = (root.functions.top()?, root.functions.total());
        Some(Finding {
            kind: "bottleneck",
            title: format!("Others wait for {}, {}", node.label, duration(root.work_ns)),
            evidence: vec![
                format!("meanwhile {} of its time is in {function}", share(function_ns, running_ns)),
                format!("waiting: {}", root.waiters_in_words()),
            ],
            function: function.function.clone(),
            time_ns: root.work_ns,
            gain: scale.of_wall(root.work_ns.min(running_ns)),
            next: View::WaitGraph,
            object: Text::default(),
        })
    }

    fn serial(&self, scale: Scale) -> Option<Finding> {
        let Concurrency { serial_ns, wall_ns, target, .. } = self.concurrency;
        let is_phase = |time_ns| scale.of_wall(time_ns) >= MIN_PHASE_SHARE;
        let (cells, function_ns) = self
            .concurrency
            .most_serial()
            .filter(|_| is_phase(serial_ns) && is_phase(self.concurrency.parallel_ns()))?;
        let Cell::Text(function) = cells.first()? else { return None };
        Some(Finding {
            kind: "serial",
            title: format!("Serial code, {} of wall time", share(serial_ns, wall_ns)),
            evidence: vec![format!(
                "{} of it in {function}, with 1 of {} busy",
                share(function_ns.min(serial_ns), serial_ns),
                count(target as u64, "CPU")
            )],
            function: function.clone(),
            time_ns: serial_ns,
            gain: scale.of_wall(serial_ns) * (1.0 - 1.0 / target as f64),
            next: View::Concurrency,
            object: Text::default(),
        })
    }
}

fn lock(name: &Name, usage: &Usage, scale: Scale) -> Finding {
    let what = match name.kind {
        LockKind::Gil => "Python's GIL".to_owned(),
        _ if &*name.lock == "mmap_lock" => "the address-space lock (mmap_lock)".to_owned(),
        kind if name.lock.starts_with(&format!("{} in ", kind.name())) => format!("a {}", name.lock),
        kind => format!("{} {}", kind.name(), name.lock),
    };
    let (holder, waiter) = (usage.holders().first().copied(), usage.places.top().map(|(spot, _)| spot));
    let held_at = holder.and_then(|(holder, time_ns)| Some((holder.places.top()?.0, time_ns)));
    let mut evidence = Vec::new();
    match (name.kind, held_at) {
        (LockKind::Gil, _) => evidence.push(
            "only one thread runs Python at a time: use processes, or code that releases the GIL".to_owned(),
        ),
        (_, Some((spot, time_ns))) => {
            evidence.push(format!("{} of the waiting is caused by {spot}", share(time_ns, usage.blamed_ns())))
        }
        _ => {}
    }
    let mut who = count(usage.threads as u64, "thread");
    who.extend(waiter.filter(|_| name.kind != LockKind::Gil).map(|spot| format!(" in {spot}")));
    if usage.spin_ns * 10 >= usage.wait_ns {
        who += &format!("; {} of it burns CPU", share(usage.spin_ns, usage.wait_ns));
    }
    evidence.push(format!("it stalls {who}"));
    let blames_holder = held_at.is_some() && name.kind != LockKind::Gil && usage.spin_ns * 2 < usage.wait_ns;
    Finding {
        kind: "lock",
        title: format!("Contention on {what}, {}", duration(usage.wait_ns)),
        evidence,
        function: held_at.map(|(spot, _)| spot).or(waiter).map_or_default(|spot| spot.function.clone()),
        time_ns: usage.wait_ns,
        gain: scale.of_active(usage.wait_ns),
        next: if blames_holder { View::Holders } else { View::Locks },
        object: name.lock.clone(),
    }
}
