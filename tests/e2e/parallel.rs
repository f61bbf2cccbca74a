//! How many CPUs were busy at once, and who held up whom.

use crate::support::*;

#[test]
fn a_slow_middle_stage_is_the_root_cause() {
    let (scratch, _) = record_plainly("@parallel pipeline 300");
    let graph = scratch.view("wait-graph");
    let root = &graph["rows"][0];
    assert_eq!([&root["process"], &root["function"]], ["middle", "transform"]);
    // The sink never waits for the middle stage itself.
    assert!(root["waiters"].to_string().contains("sink"));
    let from_sink =
        list(&graph["edges"]).iter().find(|edge| edge["waiter"].to_string().contains("sink")).unwrap();
    assert!(from_sink["waker"].to_string().contains("relay"));
    let threads_ns = list(&graph["rows"])
        .iter()
        .filter(|root| root["kind"] == "thread")
        .map(|root| number(&root["wait_ns"]))
        .sum();
    assert_in(
        "its share of the threads' blame, %",
        percent(number(&root["wait_ns"]), threads_ns),
        70.0..=100.0,
    );
    let finding = &scratch.view("summary")["rows"][0];
    assert!(
        finding["kind"] == "bottleneck"
            && finding["function"] == "transform"
            && finding["finding"].to_string().contains("middle")
    );
}

#[test]
fn blame_passes_through_a_sleeping_stage_to_its_timer_and_never_to_a_bystander() {
    let scratch = Scratch::new();
    let script = "$WORKLOADS/cpu busy 1000000 & $WORKLOADS/parallel sleepy-pipeline 50; kill $!";
    scratch.script("taskset 1 profiler record -o out --", script).ok();
    let graph = scratch.view("wait-graph --process sink");
    assert_eq!(graph["rows"][0]["cause"], "timer");
    assert!(
        list(&scratch.view("wait-graph")["rows"])
            .iter()
            .all(|root| root["process"] != "cpu" || root["wait_ns"] == 0)
    );
}

#[test]
fn phases_have_their_wall_time_and_serial_code_stands_out() {
    let (scratch, finished) = record_plainly("@parallel phases 700");
    let view = scratch.view("concurrency --target-cpus 2");
    let wall_ns = number(&view["duration_ns"]);
    // A thread that a neighbour keeps from its CPU is not busy.
    let slack = 3.0 + 100.0 * view["mean_runnable_threads"].as_f64().unwrap();
    for (cpus, band, phase) in [(0, "idle", "idle"), (1, "poor", "serial"), (2, "ideal", "parallel")] {
        let row = &view["rows"][cpus];
        assert!(row["cpus"] == cpus && row["band"] == band);
        assert_in(phase, percent(number(&row["wall_ns"]) - finished.fact(phase), wall_ns), -slack..=slack);
    }
    let bound = wall_ns as f64 / (wall_ns - finished.fact("parallel")) as f64;
    assert_in(
        "the best speed-up",
        view["best_speedup"].as_f64().unwrap(),
        bound * (0.98 - slack / 100.0)..=bound * (1.0 + 2.0 * slack / 100.0),
    );
    // Both use the same CPU time.
    assert_eq!(
        [0, 1].map(|rank| view["functions"][rank]["function"].clone()),
        ["serial_part", "parallel_part"]
    );
    assert_eq!(scratch.view("concurrency --target-cpus 3")["rows"][2]["band"], "ok");
    assert_eq!(row(&scratch.view("summary")["rows"], "kind", "serial")["function"], "serial_part");
}

#[test]
fn threads_that_alternate_are_told_from_threads_that_run_together() {
    let both_busy = |together| {
        let (scratch, _) = record_plainly(&format!("@parallel turns {together}"));
        scratch.view("concurrency")["rows"][2]["percent"].as_f64().unwrap()
    };
    assert_in("alternating, %", both_busy(0), 0.0..=12.0);
    assert_in("together, %", both_busy(1), 30.0..=60.0);
}

#[test]
fn six_threads_oversubscribe_two_cpus() {
    let (scratch, _) = record_plainly("@parallel oversubscribed 1500");
    let view = scratch.view("concurrency --target-cpus 2");
    assert_in(
        "oversubscribed, %",
        percent(number(&view["oversubscribed_ns"]), number(&view["duration_ns"])),
        85.0..=100.0,
    );
    assert_in("threads in the queue", view["mean_runnable_threads"].as_f64().unwrap(), 3.4..=5.0);
}
