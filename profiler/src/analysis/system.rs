//! The `system` and `power` views: the whole node while the recording ran.

use std::collections::BTreeMap;

use super::interference::Interference;
use super::readings::{Readings, Sums};
use super::units::duration;
use super::{Cell, Column, Page, Table};
use crate::model::Text;

const CPU_TIMES: [&str; 5] = ["user_ns", "kernel_ns", "interrupt_ns", "idle_ns", "stolen_ns"];
const CPU_SHARES: &str = "user_percent=User_% kernel_percent=Kernel_% interrupt_percent=Interrupt_% idle_percent=Idle_% stolen_percent=Stolen_%";

fn shares(times_ns: [i64; 5]) -> [Cell; 5] {
    times_ns.map(|time_ns| Cell::Share(time_ns, times_ns.iter().sum()))
}

/// Some metrics of each name and CPU.
fn gather<const N: usize>(sums: &Sums, subject: &str, metrics: [&str; N]) -> BTreeMap<(i32, Text), [i64; N]> {
    let mut rows = BTreeMap::new();
    for (index, metric) in metrics.into_iter().enumerate() {
        sums.each(subject, metric)
            .for_each(|(name, cpu, value)| rows.entry((cpu, name.clone())).or_insert([0; N])[index] = value);
    }
    rows
}

pub fn system(interference: &Interference) -> Page {
    let readings = &interference.readings;
    let cpu = |((cpu, _), times_ns): ((i32, Text), [i64; 5])| {
        let busy = [
            Cell::Share(times_ns[..3].iter().sum(), times_ns.iter().sum()),
            readings.busy.cell(cpu.into(), readings.busy.step_ns()),
        ];
        [&[Cell::Number(cpu.into())][..], &shares(times_ns), &times_ns.map(Cell::Duration), &busy].concat()
    };
    let columns = Column::parse(&format!(
        "cpu=CPU {CPU_SHARES} {} busy_percent=Busy_% busy_ns_by_step=Busy_over_time",
        CPU_TIMES.join(" ")
    ));
    let title = format!("The node's CPUs, over {}", duration(readings.wall_ns));
    let table = Table::new(&title, columns, gather(readings, "cpu", CPU_TIMES).into_iter().map(cpu));
    let user = |(name, time_ns): (Text, i64)| {
        vec![Cell::Duration(time_ns), Cell::Ratio(time_ns, readings.wall_ns), Cell::Text(name)]
    };
    let mut processes: Vec<_> = [("process", "yes"), ("neighbour", "no")]
        .into_iter()
        .flat_map(|(subject, is_target)| {
            readings.names(subject, "cpu_ns").into_iter().map(move |named| {
                let pid = named.0.strip_suffix(')').and_then(|label| label.rsplit_once('(')?.1.parse().ok());
                [user(named), vec![is_target.into(), Cell::Number(pid.unwrap_or(-1))]].concat()
            })
        })
        .collect();
    processes.sort_by(|a, b| b[0].cmp(&a[0]));
    let throttled = |(name, time_ns)| vec![Cell::Duration(time_ns), Cell::Text(name)];
    let link = |((_, name), bytes): ((i32, Text), [i64; 2])| {
        [&[Cell::Text(name)][..], &bytes.map(Cell::Bytes)].concat()
    };
    let links = gather(readings, "network", ["received_bytes", "sent_bytes"]).into_iter().map(link);
    let sections = vec![
        ("timeline", timeline(readings)),
        (
            "processes",
            Table::new(
                "Processes, from samples",
                Column::parse("cpu_ns=CPU_time cpus=CPUs process=Process target=Target pid"),
                processes,
            ),
        ),
        (
            "cgroups",
            Table::new(
                "Cgroups",
                Column::parse("cpu_ns=CPU_time cpus=CPUs cgroup=Cgroup"),
                readings.names("cgroup", "cpu_ns").into_iter().map(user),
            ),
        ),
        ("interference", interference.table()),
        (
            "throttling",
            Table::new(
                "CPU quotas",
                Column::parse("throttled_ns=Throttled cgroup=Cgroup"),
                readings.names("quota", "throttled_ns").into_iter().map(throttled),
            ),
        ),
        (
            "network",
            Table::new(
                "Network",
                Column::parse("interface=Interface received_bytes=Received sent_bytes=Sent"),
                links,
            ),
        ),
    ];
    Page {
        table,
        sections,
        facts: vec![("step_ns".to_owned(), Cell::Duration(readings.busy.step_ns()))],
        ..Page::default()
    }
}

fn timeline(readings: &Readings) -> Table {
    let row = |step: &Sums| {
        let (node, both) = (
            |metric| step.total("node", None, metric),
            |subject, a, b| step.total(subject, None, a) + step.total(subject, None, b),
        );
        let mut cells = vec![Cell::Duration(step.time_ns), Cell::Duration(step.length_ns)];
        cells.extend(shares(CPU_TIMES.map(|metric| step.total("cpu", None, metric))));
        cells.push(Cell::Duration(node("cpu_pressure_ns")));
        cells.extend(
            ["switches", "migrations", "faults", "major_faults", "pages_swapped_in", "pages_swapped_out"]
                .map(|metric| Cell::Count(node(metric))),
        );
        let moved =
            [both("disk", "read_bytes", "write_bytes"), both("network", "received_bytes", "sent_bytes")];
        cells.extend([node("memory_bytes"), node("swap_bytes"), moved[0], moved[1]].map(Cell::Bytes));
        cells
    };
    let columns = "time_ns=From duration_ns user_percent=User kernel_percent=Kernel interrupt_percent idle_percent=Idle stolen_percent \
        cpu_pressure_ns=Queued switches=Switches migrations=Moves faults=Faults major_faults pages_swapped_in pages_swapped_out \
        memory_bytes=Memory swap_bytes=Swap disk_bytes=Disk network_bytes=Network";
    Table::new("Over time", Column::parse(columns), readings.steps().map(row))
}

pub fn power(readings: &Readings) -> Page {
    let wall_ns = readings.wall_ns;
    let sleeps = gather(readings, "sleep", ["time_ns", "count"]);
    let sleep = |(&(cpu, ref state), &[time_ns, count]): (&(i32, Text), &[i64; 2])| {
        vec![
            Cell::Number(cpu.into()),
            Cell::Text(state.clone()),
            Cell::Duration(time_ns),
            Cell::Share(time_ns.min(wall_ns), wall_ns),
            Cell::Count(count),
        ]
    };
    let table = Table::new(
        "Sleep states",
        Column::parse("cpu=CPU state=State time_ns=Time percent=% count=Entries"),
        sleeps.iter().map(sleep),
    );
    let frequency =
        |(_, cpu, khz): (&Text, i32, i64)| vec![Cell::Number(cpu.into()), Cell::Count(khz / 1000)];
    let energy = |(name, microjoules): (Text, i64)| {
        vec![Cell::Text(name), Cell::Ratio(microjoules, 1_000_000), Cell::Ratio(microjoules * 1000, wall_ns)]
    };
    let mut wakers = readings.names("idle-end", "count");
    let by_interrupts =
        readings.total("sleep", None, "count") - wakers.iter().map(|(_, count)| count).sum::<i64>();
    wakers.extend(
        (by_interrupts > 0)
            .then(|| ("interrupts that ran no task, such as our own timer".into(), by_interrupts)),
    );
    wakers.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let waker = |(name, count): (Text, i64)| {
        vec![Cell::Count(count), Cell::Count(readings.per_second(count)), Cell::Text(name)]
    };
    let sections = vec![
        (
            "frequencies",
            Table::new(
                "Mean frequency",
                Column::parse("cpu=CPU mhz=MHz"),
                readings.each("frequency", "khz").map(frequency),
            ),
        ),
        (
            "energy",
            Table::new(
                "Energy",
                Column::parse("domain=Domain joules=Joules watts=Watts"),
                readings.names("energy", "microjoules").into_iter().map(energy),
            ),
        ),
        (
            "wakers",
            Table::new(
                "What wakes idle CPUs, from samples",
                Column::parse("count=Wake-ups per_second=/s cause=For"),
                wakers.into_iter().map(waker),
            ),
        ),
    ];
    let missing = [
        (sleeps.is_empty(), "sleep states", "no CPU was seen to sleep"),
        (
            sections[0].1.rows.is_empty(),
            "frequency",
            "the node has no cpufreq driver, as is usual in a virtual machine",
        ),
        (sections[1].1.rows.is_empty(), "energy", "the node has no RAPL counters in /sys/class/powercap"),
    ];
    let missing = missing.into_iter().filter(|(is_missing, ..)| *is_missing);
    let facts = vec![(
        "unavailable".to_owned(),
        Cell::Stack(missing.clone().map(|(_, what, _)| what.into()).collect()),
    )];
    Page {
        table,
        sections,
        facts,
        sentences: missing.map(|(_, what, why)| format!("Unavailable: {what}: {why}.")).collect(),
    }
}
