//! Every view, filter and format, on a small made-up result whose figures can be worked out by hand.
//!
//! Thread `app` (rank 0) runs for 600 ms: 400 in `main > solve > step`, where `step` is inlined, and 200
//! in `main > copy > memcpy`. It then sleeps for 400 ms in `rest`. Thread `helper`, in another process,
//! runs from 400 to 500 ms in `solve`, with a stack that is cut short. Serial time comes in whole
//! cells of the grid: 476 of 1.048576 ms.

use std::path::Path;

use profiler::model::*;
use profiler::store::Writer;
use serde_json::{Value, json};

use crate::support::*;

fn write_example(directory: &Path, recording: &str) {
    let frames = [
        ("main", "app", 30),
        ("solve", "app", 20),
        ("step", "app", 10),
        ("copy", "app", 40),
        ("memcpy", "libc.so.6", 0),
        ("rest", "app", 50),
    ];
    let frames = frames.iter().zip(0..).map(|(&(function, module, line), id)| Frame {
        frame_id: FrameId(id),
        function: function.into(),
        symbol: function.into(),
        module: module.into(),
        file: if line > 0 { "/src/app.c" } else { "" }.into(),
        line,
        inlined: function == "step",
        ..Frame::default()
    });
    let mut part = Part { duration_ns: 1000 * MS, ..Part::default() };
    part.frames.settled = frames.collect();
    for (frames, id) in [&[2, 1, 0][..], &[4, 3, 0], &[1], &[5, 0]].into_iter().zip(0..) {
        let ending = if id == 2 { Ending::TooDeep } else { Ending::FirstFrame };
        let mut stack =
            Stack { stack_id: StackId(id), ending, complete: ending.is_complete(), ..Stack::default() };
        stack.set_frames(frames.iter().copied().map(FrameId).collect(), &part.frames.settled);
        part.stacks.settled.push(stack);
    }
    for (id, name, start_ms, end_ms) in [(0, "app", 0, 1000), (1, "helper", 400, 500)] {
        let (pid, end_ns, name) = (100 + id, end_ms * MS, Text::from(name));
        let ids = Thread {
            thread_id: ThreadId(id),
            process_id: ProcessId(id),
            pid,
            tid: pid,
            rank: id,
            ..Thread::default()
        };
        part.threads.settled.push(Thread {
            process: name.clone(),
            name,
            start_ns: start_ms * MS,
            end_ns,
            ..ids
        });
    }
    for (thread, state, from_ms, to_ms) in
        [(0, State::Running, 0, 600), (0, State::Sleep, 600, 1000), (1, State::Running, 400, 500)]
    {
        let (time_ns, end_ns) = (from_ms * MS, to_ms * MS);
        if state == State::Running {
            part.activity.settled.push(Activity {
                time_ns,
                duration_ns: end_ns - time_ns,
                thread_id: ThreadId(thread),
            });
        }
        part.ledger.settled.push(Entry {
            time_ns,
            end_ns,
            thread_id: ThreadId(thread),
            state,
            duration_ns: end_ns - time_ns,
            count: 1,
        });
    }
    for (thread, stack, times_ms) in [(0, 0, 0..400), (0, 1, 400..600), (1, 2, 400..500)] {
        let sample = |ms| Sample {
            time_ns: ms * MS,
            thread_id: ThreadId(thread),
            cpu: thread,
            stack_id: StackId(stack),
            weight_ns: 10 * MS,
            ..Sample::default()
        };
        part.samples.settled.extend(times_ms.step_by(10).map(sample));
    }
    let wait = Wait {
        thread_id: ThreadId(0),
        reason: State::Sleep,
        syscall: "nanosleep".into(),
        waker: Waker::Timer,
        stack_id: StackId(3),
        ..Wait::default()
    };
    part.waits.settled.push(Wait { time_ns: 600 * MS, duration_ns: 400 * MS, weight_ns: 400 * MS, ..wait });
    std::fs::create_dir(directory).unwrap();
    let target = Target::Command { pid: 100, arguments: vec!["./app".to_owned()] };
    let run =
        Run { format: FORMAT, recording: recording.to_owned(), target, cpus: vec![0, 1], ..Run::default() };
    let mut writer = Writer::create(directory, run).unwrap();
    writer.add(&part, Cost::default()).unwrap();
    writer
        .finish(Lines::default(), true, || Cost { cpu_ns: 50 * MS, peak_memory_bytes: 30_000_000 })
        .unwrap();
}

fn example() -> Scratch {
    let scratch = Scratch::new();
    write_example(&scratch.path().join("r000"), "first");
    scratch
}

/// The chosen keys of each row, with times in milliseconds.
fn rows(scratch: &Scratch, arguments: &str, keys: &str) -> Value {
    let view: Value =
        scratch.run(&format!("profiler report --format json {arguments}")).ok().stdout.parse().unwrap();
    let value = |row: &Value, key: &str| {
        if key.ends_with("_ns") { json!((number(&row[key]) + MS / 2) / MS) } else { row[key].clone() }
    };
    view["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| keys.split(' ').map(|key| value(row, key)).collect::<Value>())
        .collect()
}

#[test]
fn each_view_filter_and_grouping_gives_the_figures_worked_out_by_hand() {
    let scratch = example();
    for (arguments, keys, expected) in [
        (
            "hotspots",
            "function self_ns total_ns",
            json!([
                ["step", 400, 400],
                ["memcpy", 200, 200],
                ["solve", 100, 500],
                ["main", 0, 600],
                ["copy", 0, 200]
            ]),
        ),
        ("hotspots --no-inline --limit 1", "function self_ns", json!([["solve", 500]])),
        (
            "hotspots --group-by module",
            "module self_ns total_ns",
            json!([["app", 500, 700], ["libc.so.6", 200, 200]]),
        ),
        ("hotspots --group-by line --limit 1", "file line self_ns", json!([["/src/app.c", 10, 400]])),
        ("hotspots --group-by thread", "name tid self_ns", json!([["app", 100, 600], ["helper", 101, 100]])),
        (
            "hotspots --group-by process",
            "process pid self_ns",
            json!([["app", 100, 600], ["helper", 101, 100]]),
        ),
        (
            "hotspots --group-by cpu,module",
            "cpu module self_ns",
            json!([[0, "app", 400], [0, "libc.so.6", 200], [1, "app", 100]]),
        ),
        (
            "hotspots --from 350ms --to 0.5 --limit 3",
            "function self_ns",
            json!([["solve", 100], ["memcpy", 100], ["step", 50]]),
        ),
        ("hotspots --process helper", "function self_ns", json!([["solve", 100]])),
        ("hotspots --thread 101", "function self_ns", json!([["solve", 100]])),
        ("hotspots --rank 1", "function self_ns", json!([["solve", 100]])),
        ("hotspots --module libc", "function self_ns", json!([["memcpy", 200]])),
        (
            "hotspots --function copy",
            "function total_ns",
            json!([["memcpy", 200], ["copy", 200], ["main", 200]]),
        ),
        (
            "top-down",
            "depth function total_ns self_ns",
            json!([
                [0, "main", 600, 0],
                [1, "solve", 400, 0],
                [2, "step", 400, 400],
                [1, "copy", 200, 0],
                [2, "memcpy", 200, 200],
                [0, "[incomplete: too-deep]", 100, 0],
                [1, "solve", 100, 100]
            ]),
        ),
        (
            "top-down --group-by thread --limit 3",
            "parent function",
            json!([[-1, "rank 0: app (100)"], [0, "main"], [1, "solve"]]),
        ),
        (
            "bottom-up --limit 4",
            "depth function total_ns",
            json!([[0, "step", 400], [1, "solve", 400], [2, "main", 400], [0, "memcpy", 200]]),
        ),
        (
            "threads",
            "name running_ns runnable_ns blocked_ns sleep_ns lifetime_ns",
            json!([["app", 600, 0, 400, 400, 1000], ["helper", 100, 0, 0, 0, 100]]),
        ),
        (
            "threads --from 0.5s --to 0.7s",
            "name running_ns blocked_ns lifetime_ns",
            json!([["app", 100, 100, 200]]),
        ),
        (
            "threads --function solve",
            "name running_ns blocked_ns",
            json!([["app", 400, 0], ["helper", 100, 0]]),
        ),
        (
            "waits",
            "reason function source stack wait_ns count",
            json!([["sleep", "rest", "app.c:50", ["rest", "main"], 400, 1]]),
        ),
        ("waits --from 0.9s --group-by thread", "name wait_ns", json!([["app", 100]])),
        (
            "summary",
            "kind function time_ns",
            json!([
                ["hotspot", "solve", 500],
                ["wait", "rest", 400],
                ["serial", "solve", 499],
                ["hotspot", "copy", 200]
            ]),
        ),
    ] {
        assert_eq!(rows(&scratch, &format!("--view {arguments}"), keys), expected, "{arguments}");
    }
}

#[test]
fn results_merge_by_name_and_the_newest_is_the_default() {
    let scratch = example();
    sleep_ms(20);
    write_example(&scratch.path().join("later"), "second");
    assert_eq!(
        rows(&scratch, "r000 later/run.json --view hotspots --limit 1", "function self_ns"),
        json!([["step", 800]])
    );
    assert_eq!(
        rows(&scratch, "r000 later/ --view threads --thread app", "recording"),
        json!([["first"], ["second"]])
    );
    assert_eq!(rows(&scratch, "--view threads --limit 1", "recording"), json!([["second"]]));
}

#[test]
fn text_and_csv_show_the_same_figures() {
    let scratch = example();
    let shown = |arguments: &str| scratch.run(&format!("profiler report {arguments}")).ok().stdout;
    assert_eq!(shown(""), include_str!("expected/summary.txt"));
    assert_eq!(shown("--view top-down --limit 4"), include_str!("expected/top-down.txt"));
    assert_eq!(
        shown("--view hotspots --format csv --limit 1"),
        "self_ns,self_percent,total_ns,total_percent,effective_ns,spin_ns,overhead_ns,function,module\n400000000,57.14,400000000,57.14,400000000,0,0,step,app\n"
    );
    assert!(shown("--view waits --thread typo").ends_with("Nothing to show.\nNo thread matches \"typo\".\n"));
}

#[test]
fn a_result_that_cannot_be_read_is_explained() {
    let scratch = example();
    scratch.run("profiler report gone").fails(1, &["no such result: gone"]);
    scratch.run("profiler report /tmp").fails(1, &["/tmp is not a result"]);
    scratch.run("profiler report --from 2s --to 1s").fails(1, &["--to must be later"]);
    scratch.run("profiler report --view threads --group-by line").fails(1, &["--view hotspots"]);
    scratch
        .script("", "echo broken > r000/samples/part-000000-000000.parquet; $PROFILER report")
        .fails(1, &["r000/samples/part-000000"]);
    scratch
        .script("", "echo '{\"format\": 99}' > r000/run.json; $PROFILER report")
        .fails(1, &["format 99", "Upgrade"]);
    Scratch::new().run("profiler report").fails(1, &["no result", "profiler record"]);
}
