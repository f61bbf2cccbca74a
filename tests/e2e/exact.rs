//! In the guest whose CPU counts its instructions exactly, and which has SVE and two NUMA nodes.

use crate::support::*;

#[test]
#[ignore = "needs exact counters: runs in the guest arm64-exact"]
fn loops_of_known_lengths_have_their_instructions() {
    let scratch = Scratch::new();
    record_with(&scratch, "--with counters --event r11", "@memory instructions 1000");
    let view = scratch.view("counters");
    for (function, truth) in [("long_loop", 2_000_000_000), ("short_loop", 1_000_000_000)] {
        let found = row(&view["rows"], "function", function);
        assert_near(function, number(&found["instructions"]), truth, 1.0);
        assert_near("the raw event for cycles", number(&found["r11"]), number(&found["cycles"]), 1.0);
        assert_in("instructions per cycle", found["ipc"].as_f64().unwrap(), 0.99..=1.01);
    }
    assert!(view.get("cache_misses").is_none() && view.get("retiring_percent").is_none());
}

#[test]
#[ignore = "needs exact counters: runs in the guest arm64-exact"]
fn counters_that_take_turns_are_scaled_and_say_so() {
    let scratch = Scratch::new();
    let events = Vec::from_iter((1..=9).map(|zeroes| format!("r{}8", "0".repeat(zeroes))));
    record_with(&scratch, &format!("-F 100 --event {}", events.join(",")), "@memory instructions 500");
    for event in list(&scratch.view("counters")["events"]) {
        assert_in("counted, %", event["counted_percent"].as_f64().unwrap(), 30.0..=90.0);
        assert_near("instructions", number(&event["count"]), 1_500_000_000, 10.0);
    }
    assert!(scratch.run("profiler report out --view counters").stdout.contains("scaled up"));
}

#[test]
#[ignore = "needs two NUMA nodes: runs in the guest arm64-exact"]
fn a_thread_whose_memory_is_on_another_node_is_remote() {
    let scratch = Scratch::new();
    record_with(&scratch, "--with counters", "@memory huge 1");
    let thread = &scratch.view("memory-access")["numa"][0];
    assert_eq!((number(&thread["cpu_node"]), number(&thread["memory_node"])), (0, 1));
    assert_in("remote, %", thread["remote_percent"].as_f64().unwrap(), 95.0..=100.0);
}

#[test]
#[ignore = "needs SVE: runs in the guest arm64-exact"]
fn scalable_vectors_have_the_width_of_the_cpu() {
    crate::loops::check_multiply("sve", 256);
}
