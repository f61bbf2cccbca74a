//! Each export, opened by its real reader.

use std::fs;

use profiler_tests::example::{self, SMALL, Shape};
use serde_json::Value;

use super::{SOURCES, python, tool};
use crate::support::*;

const HOSTILE: &str = "</script></title><img src=x onerror=alert(1)>]]>;b 1";

/// A real recording in `out`, with a mark. Returns its CPU time and its waiting, by `report`.
fn recorded(scratch: &Scratch) -> [i64; 2] {
    let script =
        "$WORKLOADS/locks convoy-for 400; $PROFILER control out mark half-way; $WORKLOADS/cpu shares 6";
    fs::write(scratch.path().join("job"), script).unwrap();
    scratch.run("profiler record -o out -- sh -e job").ok();
    ["cpu", "waiting"].map(|time| number(&scratch.view(&format!("top-down --time {time}"))["total_ns"]))
}

#[test]
fn the_tidy_table_the_notebook_and_the_documented_queries_give_reports_figures() {
    let scratch = Scratch::new();
    recorded(&scratch);
    example::write(&scratch.path().join("disks"), SMALL);
    let read = scratch.script("", &format!("{} {SOURCES}/notebooks.py {SOURCES}/..", python())).ok();
    println!("{}", read.stdout);
    assert!(read.fact("functions") > 3 && read.fact("queries") >= 8 && read.fact("views") == 28);
    assert_eq!([read.fact("plots_out"), read.fact("plots_disks")], [4, 4]);
}

#[test]
fn pprof_inferno_and_the_firefox_profiler_have_our_totals() {
    let scratch = Scratch::new();
    let [cpu_ns, wait_ns] = recorded(&scratch);
    let half_ns = number(&row(&scratch.view("hotspots")["rows"], "function", "half")["total_ns"]);
    let export = |arguments: &str| scratch.run(&format!("profiler export out {arguments}")).ok().stdout;

    export("-o out.pb.gz");
    let pprof = "env HOME=/tmp go tool pprof -top -unit=ns -nodefraction=0";
    let top = scratch.run(&format!("{pprof} out.pb.gz")).ok().stdout;
    assert!(top.contains(&format!("of {cpu_ns}ns total")), "{top}");
    assert!(
        top.lines().any(|line| line.ends_with(" half") && line.contains(&format!(" {half_ns}ns "))),
        "{top}"
    );
    let waiting = scratch.run(&format!("{pprof} -sample_index=waiting out.pb.gz")).ok().stdout;
    assert!(waiting.contains(&format!("of {wait_ns}ns total")), "{waiting}");

    for (time, total_ns) in [("cpu", cpu_ns), ("both", cpu_ns + wait_ns)] {
        let drawn = inferno(&export(&format!("--format folded --time {time} --group-by thread")));
        assert!(drawn.contains(&format!(r#"total_samples="{total_ns}""#)));
        assert!(time == "both" || drawn.contains(&format!(r#"fg:w="{half_ns}""#)));
    }

    export("-o out.json");
    let script = format!(
        "PATH={}:$PATH HOME=$PWD; profiler-cli load out.json > /dev/null; trap 'profiler-cli stop --all > /dev/null' EXIT
        profiler-cli thread list --json > threads.json; profiler-cli profile markers --search half-way > marks
        profiler-cli thread select $(profiler-cli thread list | grep -w cpu | grep -o 't-[0-9]*' | head -1) > /dev/null
        profiler-cli thread functions --json > functions.json; profiler-cli profile markers --search ledger_lock > waits",
        tool("NODE")
    );
    scratch.script("", &script).ok();
    let read = |name: &str| fs::read_to_string(scratch.path().join(name)).unwrap();
    let functions: Value = read("functions.json").parse().unwrap();
    let half_ms = row(&functions["functions"], "name", "half")["totalSamples"].as_f64().unwrap();
    assert_in("Firefox's time in half, less ours, ms", half_ms - half_ns as f64 / 1e6, -6.0..=6.0);
    assert!(
        read("marks").contains("mark")
            && read("waits").contains("futex")
            && read("threads.json").contains("locks")
    );
}

fn inferno(folded: &str) -> String {
    let mut drawn = Vec::new();
    inferno::flamegraph::from_lines(&mut Default::default(), folded.lines(), &mut drawn).unwrap();
    String::from_utf8(drawn).unwrap()
}

#[test]
fn pages_work_in_chromium_and_hostile_names_stay_text() {
    let scratch = Scratch::new();
    example::write(&scratch.path().join("out"), Shape { suffix: HOSTILE, ..SMALL });
    let script = "for file in page.html flame.svg out.json; do $PROFILER export out -o $file; done";
    scratch.script("", script).ok();
    let browsed = run(scratch.command(&format!("{} {SOURCES}/browser.py", python())).arg(HOSTILE)).ok();
    assert_eq!(browsed.fact("graphs"), 3);

    let folded = scratch.run("profiler export out --format folded").ok().stdout;
    assert!(folded.lines().map(|line| line.split(';').count()).max() == Some(6));
    let total_ns = number(&scratch.view("top-down")["total_ns"]);
    assert!(inferno(&folded).contains(&format!(r#"total_samples="{total_ns}""#)));
    let trace: Value = fs::read_to_string(scratch.path().join("out.json")).unwrap().parse().unwrap();
    assert!(list(&trace["threads"]).iter().any(|thread| thread["name"] == format!("worker-1{HOSTILE}")));

    let script = "cp $WORKLOADS/cpu =1+1; $PROFILER record -q -o sum -- ./=1+1 busy 50; $PROFILER export sum --format csv";
    let table = scratch.script("", script).ok().stdout;
    assert!(table.contains(",'=1+1,") && !table.contains(",="));
}

#[test]
fn a_wrong_request_is_explained_and_writes_nothing() {
    let scratch = Scratch::new();
    example::write(&scratch.path().join("out"), SMALL);
    scratch.run("profiler export out -o kept.xyz").fails(1, &["choose a --format"]);
    scratch.run("profiler export gone -o kept.csv").fails(1, &["no such result"]);
    scratch.run("profiler export out -o kept.csv --group-by thread").fails(1, &["svg and folded"]);
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    example::write(&scratch.path().join("long"), Shape { period_ns: 5000, ..SMALL });
    fs::write(scratch.path().join("kept.json"), "older").unwrap();
    scratch.run("profiler export long -o kept.json").fails(1, &["too much for a browser", "--to"]);
    assert_eq!(fs::read_to_string(scratch.path().join("kept.json")).unwrap(), "older");
    scratch.run("profiler export out --format folded --thread typo -o kept.json").ok();
    assert_eq!(fs::read_to_string(scratch.path().join("kept.json")).unwrap(), "");
    for format in ["csv", "parquet", "html", "svg", "folded", "pprof", "firefox"] {
        scratch
            .run(&format!("profiler export out --format {format} -o /dev/full"))
            .fails(1, &["No space left"]);
        scratch
            .run(&format!("profiler export out --format {format} --thread typo -o empty"))
            .fails(0, &["No thread matches"]);
    }
}
