//! The finding about time in the run queue, with its cause; and a word on a node that was busy with something else.

use super::{Finding, Scale};
use crate::analysis::View;
use crate::analysis::interference::{Interference, Relation};
use crate::analysis::units::{duration, share};
use crate::model::Text;

/// A cause must account for one part in this many of the waiting.
const CAUSE_PARTS: i64 = 3;
/// The share of the node's CPU time from which other processes are worth a word.
const BUSY_PERCENT: i64 = 20;

/// `runnable_ns` is the waiting that no lock accounts for, and `head_ns` the part that counts towards a gain.
pub fn finding(interference: &Interference, runnable_ns: i64, head_ns: i64, scale: Scale) -> Option<Finding> {
    let Interference { occupants, crowded, readings } = interference;
    let (all_ns, total) = (occupants.total().max(1), duration(runnable_ns));
    let behind =
        |wanted| occupants.ranked().into_iter().filter(move |((relation, _), _)| *relation == wanted);
    let is_cause = |time_ns: i64| time_ns * CAUSE_PARTS >= all_ns;
    let throttled = readings
        .names("quota", "throttled_ns")
        .into_iter()
        .next()
        .filter(|&(_, time_ns)| time_ns * CAUSE_PARTS >= runnable_ns.min(scale.wall_ns));
    // A kernel thread is often last on the CPU only because it woke the target.
    let processes = || behind(Relation::Neighbour).filter(|((_, name), _)| !name.starts_with('['));
    let neighbour = processes().next().filter(|_| is_cause(processes().map(|(_, time_ns)| time_ns).sum()));
    let idle_cpus = readings.total("cpu", None, "idle_ns") as f64 / readings.wall_ns.max(1) as f64;
    let (kind, title, evidence) = match (
        throttled,
        neighbour,
        crowded.top().filter(|_| is_cause(crowded.total())),
    ) {
        (Some((cgroup, time_ns)), ..) => (
            "throttling",
            format!("Throttled by a CPU quota, {total}"),
            format!("cgroup {cgroup} was held back for {}", duration(time_ns)),
        ),
        (_, Some(((_, name), time_ns)), _) => (
            "interference",
            format!("Waiting for a CPU behind {name}, {total}"),
            format!(
                "it is not part of the target, and had the CPU for {} of that time",
                share(time_ns, all_ns)
            ),
        ),
        (.., Some((cpu, time_ns))) if idle_cpus >= 0.5 && time_ns * 2 >= crowded.total() => {
            let advice = format!(
                "{} of it is behind the target's own threads there, while {idle_cpus:.1} CPUs idle: check affinity",
                share(time_ns, all_ns)
            );
            ("crowding", format!("Threads are crowded on CPU {cpu}, {total}"), advice)
        }
        (.., Some(_)) => (
            "runnable",
            format!("Waiting for a CPU, {total}"),
            "mostly behind the target's own threads: it has more of them than CPUs".to_owned(),
        ),
        _ => (
            "runnable",
            format!("Waiting for a CPU, {total}"),
            "mostly behind kernel threads, or while an idle CPU wakes up".to_owned(),
        ),
    };
    let (gain, next) = (scale.of_active(head_ns), View::System);
    (runnable_ns > 0).then(|| Finding {
        kind,
        title,
        evidence: vec![evidence],
        function: Text::default(),
        time_ns: runnable_ns,
        gain,
        next,
        object: Text::default(),
    })
}

/// Even with no CPU to wait for, neighbours take caches, memory bandwidth and clock speed.
pub fn neighbours(interference: &Interference, cpus: usize) -> Option<String> {
    let readings = &interference.readings;
    let (neighbours, capacity_ns) = (readings.names("neighbour", "cpu_ns"), readings.wall_ns * cpus as i64);
    let time_ns: i64 = neighbours.iter().map(|(_, time_ns)| time_ns).sum();
    // In a brief recording, the profiler's own start would count.
    let (name, _) = neighbours
        .first()
        .filter(|_| time_ns * 100 >= capacity_ns * BUSY_PERCENT && readings.wall_ns >= 500_000_000)?;
    Some(format!(
        "Other processes used {} of the node's CPU time, mostly {name}.",
        share(time_ns.min(capacity_ns), capacity_ns)
    ))
}
