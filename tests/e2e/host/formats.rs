//! Results from other releases, and damaged ones.

use super::SOURCES;
use crate::support::*;

const VIEWS: &str = "summary hotspots top-down bottom-up callers source timeline threads waits locks holders concurrency \
    wait-graph openmp mpi counters memory-access loops hpc memory leaks lock-order regions io files system power quality";

/// A real recording, which must never be made again.
fn format_1() -> Scratch {
    let scratch = Scratch::new();
    scratch.run(&format!("cp -r {SOURCES}/stored/format-1 out")).ok();
    scratch
}

#[test]
fn a_result_of_format_1_opens_whole() {
    let scratch = format_1();
    for view in VIEWS.split_whitespace() {
        assert!(scratch.view(view)["complete"] == true, "{view}");
    }
    // These are DuckDB's sums of its files.
    assert_eq!(number(&row(&scratch.view("hotspots")["rows"], "function", "parse")["total_ns"]), 506_044_480);
    assert_eq!(
        number(&row(&scratch.view("locks")["rows"], "lock", "cache_lock")["wait_ns"])
            - number(&row(&scratch.view("locks")["rows"], "lock", "cache_lock")["spin_ns"]),
        797_735_272
    );
    assert_eq!(number(&scratch.view("summary")["running_ns"]), 1_032_435_296);
}

#[test]
fn what_is_readable_of_a_damaged_or_newer_result_opens_with_a_message_and_a_failure() {
    for (harm, message, view, shown) in [
        ("truncate -s 100 out/waits/*", "cannot read out/waits/part-", "summary", "parse"),
        ("rm -r out/samples", "cannot read out/samples", "locks", "cache_lock"),
        ("truncate -s 0 out/frames/*", "cannot read out/frames/part-", "hotspots", "[damaged]"),
        ("truncate -s 40 out/run.json", "out/run.json is damaged", "top-down", "parse"),
        (r#"sed -i 's/"format": 1/"format": 99/' out/run.json"#, "has format 99", "top-down", "parse"),
    ] {
        let scratch = format_1();
        scratch.script("", harm).ok();
        let finished = scratch.run(&format!("profiler report out --view {view}"));
        assert!(
            finished.stdout.contains(shown) && finished.stdout.contains(message),
            "{harm}: {}",
            finished.stdout
        );
        finished.fails(1, &[message, "from what could be read"]);
        scratch.run("profiler export out -o page.html").fails(1, &[message]);
        for view in VIEWS.split_whitespace() {
            assert!(
                !scratch.run(&format!("profiler report out --view {view}")).stderr.contains("panicked"),
                "{harm}: {view}"
            );
        }
    }
}
