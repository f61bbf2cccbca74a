//! The pages about hardware, memory, lock order and regions, on a real recording.

use super::*;

#[test]
fn each_page_shows_what_its_workload_did() {
    let scratch = Scratch::new();
    let script = "cd $WORKLOADS; ./matrix scalar 200; ./order inverted 1; ./heap leaky 20; ./calls serve 600";
    scratch.script("profiler record -o out --with counters,heap,lock-order --region handle --", script).ok();
    let mut terminal = view(&scratch, SMALL);
    terminal
        .shows(&["Locks in a cycle", "it could hang"])
        .press(ENTER)
        .shows(&["Cycles in the order of locks", "journal"]);
    for (keys, shown) in [
        ("1]]", &["effective use", "vectorised"][..]),
        ("2]]]", &["multiply", "scalar double"]),
        ("]", &["CPU time", "churn"]),
        ("]", &["Page faults", "[heap]"]),
        ("]", &["handle", "slept in", "table_lock"]),
        ("6[[", &["Resident memory"]),
        ("ww", &["set_up"]),
        ("]", &["growth", "leak"]),
    ] {
        terminal.press(keys).shows(shown);
        println!("{}", terminal.text());
    }
}
