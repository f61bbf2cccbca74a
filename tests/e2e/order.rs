//! Cycles in the order of locks, in programs that never deadlock.

use crate::support::*;

#[test]
fn an_inverted_order_is_reported_with_both_stacks() {
    let scratch = Scratch::new();
    let (_, finished) = record_with(&scratch, "--with lock-order", "@order inverted 100");
    let rows = &scratch.view("lock-order")["rows"];
    let names = Vec::from_iter(list(rows).iter().map(|row| [&row["held"], &row["lock"], &row["stack"][2]]));
    assert_eq!(names, [["accounts", "journal", "forwards"], ["journal", "accounts", "backwards"]]);
    assert!(finished.stderr.contains("1. Locks in a cycle: accounts, journal"));
}

#[test]
fn a_common_lock_a_try_lock_and_a_reused_address_make_no_cycle() {
    let scratch = Scratch::new();
    let script = "for scene in 'gated 10' 'tried 10' 'reused 0' 'reused 1' 'ordered 10'; do $WORKLOADS/order $scene; done";
    let finished = scratch.script("profiler record -o out --with lock-order --", script).ok();
    // They have 4, 1, 2, 2 and 1.
    assert!(
        scratch.view("lock-order")["cycles"] == 0
            && finished.stderr.contains("No cycle was found in 10 orders"),
        "{}",
        finished.stderr
    );
}
