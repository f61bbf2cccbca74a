//! Every screen: which views it shows, where, and how they follow each other.

use super::panes::{
    Link, Page, Pane, Row, Tab, When, Widget, extra, fill, fit, page, picture, stacks, table,
};
use crate::analysis::GroupBy::{self, Cpu, Function, Line, Module, Process, Thread};
use crate::analysis::View;

const BY_ANY: &[&[GroupBy]] = &[&[Function], &[Line], &[Module], &[Thread], &[Process], &[Cpu]];
const HOT: &str = "self_ns #self_percent ?total_ns ??total_percent !?spin_ns name ?tid process pid !rank cpu function source ?module";
const TREE: &str = "total_ns #total_percent ?self_ns !?spin_ns function ?source ?module";
const LOOPS: &str = "self_ns #self_percent ???total_ns function source arithmetic ??traits";
const OPEN: &str = "wait_ns name ??tid reason ?object function ?source";
const SAME_LOCK: Link = Link::Same(&["lock", "kind", "process"]);
const CALLS: Pane = Pane {
    link: Link::Function,
    when: When::Useful,
    ..table(View::Callers, "", "total_ns ?#percent function ?source ??module")
};

const SUMMARY: &[Row] = &[
    fit(6, &[picture(View::Summary, Widget::Findings)]),
    fit(
        2,
        &[
            Pane {
                when: When::Live,
                is_recent: true,
                title: "Locks, in the last 2 s",
                ..extra(View::Locks, "", "wait_ns ?count ??kind lock ?function")
            },
            Pane { when: When::Live, ..extra(View::Waits, "open", "wait_ns name ?reason ?function") },
        ],
    ),
    fill(
        2,
        &[
            Pane {
                title: "Processes",
                group_by: Some(&[Process]),
                ..extra(View::Threads, "", "running_ns process ?pid !rank ?*")
            },
            Pane {
                title: "Hot functions",
                ..extra(View::Hotspots, "", "self_ns ?#self_percent function ??module")
            },
        ],
    ),
];

pub const PAGES: &[Page] = &[
    page(Tab::Summary, "Summary", SUMMARY),
    page(
        Tab::Summary,
        "Quality",
        &[fill(
            1,
            &[table(View::Quality, "", "module ?stacks unnamed_percent ??no_line_percent cut_percent why")],
        )],
    ),
    page(
        Tab::Summary,
        "HPC",
        &[
            fit(2, &[table(View::Hpc, "", "area metric figure ?detail")]),
            fill(1, &[extra(View::Hpc, "loops", LOOPS)]),
        ],
    ),
    Page {
        groupings: BY_ANY,
        ..page(
            Tab::Hotspots,
            "List",
            &[
                fill(2, &[table(View::Hotspots, "", HOT)]),
                fill(1, &[CALLS, Pane { section: "callees", ..CALLS }]),
            ],
        )
    },
    Page {
        groupings: BY_ANY,
        ..page(Tab::Hotspots, "Bottom-up", &[fill(1, &[table(View::BottomUp, "", TREE)])])
    },
    Page {
        groupings: BY_ANY,
        ..page(Tab::Hotspots, "Top-down", &[fill(1, &[table(View::TopDown, "", TREE)])])
    },
    page(Tab::Hotspots, "Loops", &[fill(1, &[table(View::Loops, "", LOOPS)])]),
    Page {
        groupings: BY_ANY,
        ..page(
            Tab::Hotspots,
            "Counters",
            &[fit(4, &[table(View::Counters, "", "")]), fill(1, &[extra(View::Counters, "events", "")])],
        )
    },
    page(
        Tab::Hotspots,
        "Memory access",
        &[
            fit(3, &[table(View::MemoryAccess, "", "")]),
            fit(2, &[extra(View::MemoryAccess, "mappings", "")]),
            fit(1, &[extra(View::MemoryAccess, "huge_pages", "")]),
            fill(1, &[extra(View::MemoryAccess, "numa", "")]),
        ],
    ),
    page(
        Tab::Hotspots,
        "Regions",
        &[
            fit(
                1,
                &[table(
                    View::Regions,
                    "",
                    "region calls outliers ??total_ns median_ns ??p90_ns p99_ns ?p999_ns longest_ns",
                )],
            ),
            fit(3, &[extra(View::Regions, "outliers", "duration_ns ?time_ns ??region ??thread why")]),
            fill(2, &[extra(View::Regions, "distribution", "region up_to_ns calls *")]),
        ],
    ),
    Page {
        groupings: BY_ANY,
        ..page(Tab::Flame, "Flame graph", &[fill(1, &[picture(View::TopDown, Widget::Flame)])])
    },
    page(
        Tab::Threading,
        "Locks",
        &[
            fit(
                3,
                &[table(
                    View::Locks,
                    "",
                    "wait_ns ??spin_ns ?count ???mean_ns ??p99_ns ???longest_ns ????class ?kind lock ????process",
                )],
            ),
            fit(
                2,
                &[
                    Pane {
                        link: SAME_LOCK,
                        title: "Its waiters",
                        ..table(View::Locks, "waiters", "wait_ns ?#percent=% function source")
                    },
                    Pane {
                        link: SAME_LOCK,
                        title: "Its holders",
                        ..table(View::Locks, "holders", "wait_ns ?#percent=% function source ??thread")
                    },
                ],
            ),
            fill(1, &[stacks(View::Locks, "")]),
        ],
    ),
    Page {
        groupings: &[&[Thread], &[Process]],
        ..page(
            Tab::Threading,
            "Threads",
            &[fill(
                1,
                &[table(
                    View::Threads,
                    "",
                    "running_ns !spin_ns ?runnable_ns ?blocked_ns ???switches name tid ??process ???pid !rank * ???blocked_on",
                )],
            )],
        )
    },
    Page {
        groupings: &[&[], &[Function], &[Line], &[Module], &[Thread], &[Process]],
        ..page(
            Tab::Threading,
            "Waits",
            &[
                fit(
                    3,
                    &[table(
                        View::Waits,
                        "",
                        "wait_ns ?#percent ??count ?longest_ns reason name ?tid process ?pid !rank function source ???module",
                    )],
                ),
                fit(1, &[stacks(View::Waits, "")]),
                fill(2, &[extra(View::Waits, "open", OPEN)]),
            ],
        )
    },
    page(
        Tab::Threading,
        "Concurrency",
        &[
            fill(1, &[picture(View::Concurrency, Widget::Histogram)]),
            fill(
                1,
                &[extra(
                    View::Concurrency,
                    "functions",
                    "wall_ns #percent serial_ns ??cpu_ns ?mean_busy_cpus function ??module",
                )],
            ),
        ],
    ),
    page(
        Tab::Threading,
        "Wait graph",
        &[
            fit(
                2,
                &[extra(
                    View::WaitGraph,
                    "deadlocks",
                    "?cycle thread ??tid function ?source ??kind lock owner ??owner_tid",
                )],
            ),
            fit(2, &[table(View::WaitGraph, "", "wait_ns #percent ??idle_ns cause function ?waiters")]),
            fill(2, &[extra(View::WaitGraph, "edges", "wait_ns waiter waker reason ?class")]),
        ],
    ),
    page(
        Tab::Threading,
        "OpenMP",
        &[
            fit(
                3,
                &[table(
                    View::Openmp,
                    "",
                    "wall_ns ?percent imbalance_ns ??lock_ns ???overhead_ns gain_percent ???threads function source",
                )],
            ),
            fill(2, &[extra(View::Openmp, "serial", "")]),
        ],
    ),
    page(
        Tab::Threading,
        "MPI",
        &[
            fit(
                3,
                &[table(View::Mpi, "", "rank ?node ???pid compute_ns mpi_ns #mpi_percent ??call ??function")],
            ),
            fill(2, &[extra(View::Mpi, "calls", "mpi_ns #percent call function ?source")]),
        ],
    ),
    page(
        Tab::Threading,
        "Order",
        &[
            fit(2, &[table(View::LockOrder, "", "cycle held lock function ?source ??thread")]),
            fill(1, &[stacks(View::LockOrder, "")]),
        ],
    ),
    page(
        Tab::Io,
        "Devices",
        &[
            fit(
                2,
                &[table(
                    View::Io,
                    "",
                    "process ??pid device read_bytes write_bytes ???writeback_bytes ?bytes_per_second ??reads ??writes mean_latency_ns ?p99_latency_ns",
                )],
            ),
            fit(
                2,
                &[extra(
                    View::Io,
                    "devices",
                    "device #busy_percent queue_depth ?reads ?writes read_bytes write_bytes",
                )],
            ),
            fit(
                8,
                &[Pane {
                    title: "Requests by latency",
                    ..extra(View::Io, "latencies", "up_to_ns requests requests_by_step")
                }],
            ),
            fill(
                1,
                &[Pane { title: "Requests by size", ..extra(View::Io, "sizes", "up_to_bytes requests *") }],
            ),
        ],
    ),
    page(
        Tab::Io,
        "Files",
        &[
            fit(
                3,
                &[table(
                    View::Files,
                    "",
                    "wait_ns ??count ?longest_ns syscall file ???file_system ?function ??source",
                )],
            ),
            fill(1, &[stacks(View::Files, "")]),
        ],
    ),
    page(
        Tab::Io,
        "Slowest",
        &[
            fit(
                3,
                &[table(
                    View::Io,
                    "slowest",
                    "latency_ns ?queued_ns ?time_ns bytes operation device process ??function",
                )],
            ),
            fill(1, &[stacks(View::Io, "slowest")]),
        ],
    ),
    page(
        Tab::System,
        "CPUs",
        &[
            fit(
                5,
                &[Pane {
                    when: When::Useful,
                    title: "How busy each CPU was",
                    ..picture(View::System, Widget::Grid)
                }],
            ),
            fit(
                3,
                &[table(
                    View::System,
                    "",
                    "cpu busy_percent user_percent ?kernel_percent ??interrupt_percent ??stolen_percent busy_ns_by_step",
                )],
            ),
            fill(2, &[extra(View::System, "timeline", "")]),
        ],
    ),
    page(
        Tab::System,
        "Processes",
        &[
            fit(3, &[table(View::System, "processes", "")]),
            fit(2, &[extra(View::System, "cgroups", "")]),
            fill(1, &[extra(View::System, "network", "")]),
        ],
    ),
    page(
        Tab::System,
        "Interference",
        &[
            fit(3, &[table(View::System, "interference", "wait_ns #percent occupant relation")]),
            fill(1, &[extra(View::System, "throttling", "")]),
        ],
    ),
    page(
        Tab::System,
        "Power",
        &[
            fit(2, &[table(View::Power, "", "cpu state time_ns #percent count")]),
            fit(1, &[extra(View::Power, "frequencies", ""), extra(View::Power, "energy", "")]),
            fill(1, &[extra(View::Power, "wakers", "")]),
        ],
    ),
    page(
        Tab::System,
        "Memory",
        &[
            fit(
                2,
                &[table(
                    View::Memory,
                    "",
                    "peak_bytes ?last_bytes process ??pid trend resident_bytes_by_step",
                )],
            ),
            fit(1, &[extra(View::Memory, "timeline", "")]),
            fit(2, &[extra(View::Memory, "peak", "bytes #percent function ?source ??callee")]),
            fill(
                2,
                &[extra(
                    View::Memory,
                    "churn",
                    "freed_bytes ?mean_bytes allocations ??mean_life_ns function ?source",
                )],
            ),
        ],
    ),
    page(
        Tab::System,
        "Leaks",
        &[
            fit(
                3,
                &[table(
                    View::Leaks,
                    "",
                    "bytes ?#percent ??allocations kind function source ??callee ???process",
                )],
            ),
            fill(1, &[stacks(View::Leaks, "")]),
        ],
    ),
    Page {
        groupings: &[&[Thread], &[Process], &[Cpu]],
        ..page(Tab::Timeline, "Timeline", &[fill(1, &[picture(View::Timeline, Widget::Timeline)])])
    },
    page(
        Tab::Source,
        "Source and assembly",
        &[fill(
            1,
            &[
                extra(View::Source, "", "???total_ns percent ??wait_ns ?caused_ns line text"),
                table(View::Source, "instructions", "percent ???wait_ns ???caused_ns ?address text ??source"),
            ],
        )],
    ),
];

/// The first page that has this name.
pub fn named(name: &str) -> usize {
    PAGES.iter().position(|page| page.name == name).unwrap_or(0)
}

/// The page that has the evidence for a finding.
pub fn evidence(view: View) -> usize {
    named(match view {
        View::Locks | View::Holders => "Locks",
        View::WaitGraph => "Wait graph",
        View::Concurrency => "Concurrency",
        View::Openmp => "OpenMP",
        View::Mpi => "MPI",
        View::Loops => "Loops",
        View::Memory => "Memory",
        View::Leaks => "Leaks",
        View::LockOrder => "Order",
        View::Regions => "Regions",
        View::Waits => "Waits",
        View::Files => "Files",
        View::System => "Interference",
        View::TopDown => "Top-down",
        _ => "List",
    })
}
