//! Each lock has its name, its kind, the time that its waiters measured, and the right holder to blame.

use profiler::model::Stack;
use serde_json::Value;

use crate::support::*;

#[test]
fn the_long_holder_is_blamed_for_a_convoy_even_through_a_tail_call() {
    for (by_tail_call, holder) in [(0, "long_holder"), (1, "tail_holder")] {
        let (scratch, finished) = record_plainly(&format!("@locks convoy {by_tail_call}"));
        let locks = scratch.view("locks");
        let first = &locks["rows"][0];
        assert_eq!(
            [&first["lock"], &first["kind"], &first["function"]],
            ["ledger_lock", "mutex", "brief_holder"]
        );
        assert_near("waiting", number(&first["wait_ns"]), finished.fact("waited"), 10.0);
        let [mean, p99, longest] = ["mean_ns", "p99_ns", "longest_ns"].map(|key| number(&first[key]));
        assert!(MS < mean && mean <= p99 && p99 <= longest, "{first}");
        let pool = row(&locks["rows"], "lock", "pool_work");
        assert!(pool["class"] == "idle" && number(&pool["wait_ns"]) > number(&first["wait_ns"]));
        // As they all end at once, an emulated collector can fall behind.
        let recording = Recording::finished(&scratch.path().join("out"));
        let lost = recording.run.lost.get("waits").map_or(0, |&lost| sized(0, lost as i64));
        assert!((200 - lost..=200).contains(&number(&pool["threads"])), "{pool}");
        let is_new = |stack: &&Stack| stack.functions.iter().any(|name| &**name == "ret_from_fork");
        assert!(recording.stacks.iter().filter(is_new).all(|stack| stack.complete));
        let holders = scratch.view("holders");
        let blame_ns = list(&holders["rows"])
            .iter()
            .filter(|row| row["lock"] == "ledger_lock")
            .map(|row| number(&row["wait_ns"]))
            .sum();
        assert_eq!([&holders["rows"][0]["lock"], &holders["rows"][0]["function"]], ["ledger_lock", holder]);
        assert_in("blame, %", percent(number(&holders["rows"][0]["wait_ns"]), blame_ns), 85.0..=100.0);
        assert!(list(&holders["rows"]).iter().all(|row| row["lock"] != "pool_work"));
        let summary = scratch.view("summary");
        assert!(!summary.to_string().contains("behind locks ("), "its own exiting threads are no neighbours");
        let finding = &summary["rows"][0];
        assert!(
            finding["kind"] == "lock"
                && finding["function"] == holder
                && finding["finding"].to_string().contains("ledger_lock")
        );
    }
}

#[test]
fn locking_without_contention_is_no_finding() {
    for line in ["@locks uncontended 1000", "@parallel phases 300", "@cpu busy 5"] {
        let (scratch, _) = record_plainly(line);
        assert!(
            list(&scratch.view("summary")["rows"]).iter().all(|finding| finding["kind"] != "lock"),
            "{line}"
        );
        assert!(
            list(&scratch.view("locks")["rows"])
                .iter()
                .all(|lock| !lock["lock"].to_string().contains("lock_alone"))
        );
    }
}

/// Checks a lock's kind and time, and who is blamed for it.
#[track_caller]
fn assert_lock(locks: &Value, holders: &Value, (name, kind, holder): (&str, &str, &str), true_ns: i64) {
    let lock = row(&locks["rows"], "lock", name);
    assert_eq!(lock["kind"], kind, "{name}");
    assert_near(name, number(&lock["wait_ns"]), true_ns, 10.0);
    let blamed = list(&holders["rows"]).iter().find(|row| row["lock"] == name);
    assert_eq!(blamed.map_or("", |row| row["function"].as_str().unwrap()), holder, "{name}");
}

#[test]
fn every_kind_of_lock_appears_once_with_its_time() {
    let (scratch, finished) = record_plainly("@locks kinds 1000");
    let (locks, holders) = (scratch.view("locks --limit 0"), scratch.view("holders"));
    let on_heap = row(&locks["rows"], "function", "wait_for_on_heap")["lock"].as_str().unwrap();
    assert!(on_heap.starts_with("mutex in wait_for_on_heap (locks.c:"));
    for (fact, lock) in [
        ("inheriting", ("inheriting", "pi-mutex", "release_all")),
        ("timed", ("timed", "mutex", "")),
        ("on_heap", (on_heap, "mutex", "release_all")),
        ("table_lock", ("table_lock", "rwlock", "release_all")),
        ("whole_file", ("journal.lock", "file-lock", "release_all")),
        ("record", ("records.db", "file-lock", "lock_record")),
        ("meeting", ("meeting", "barrier", "")),
        ("news", ("news", "condition", "")),
        ("slots", ("slots", "semaphore", "")),
        ("bare_word", ("bare_word", "futex", "")),
        ("vector_word", ("vector_word", "futex", "")),
    ] {
        assert_lock(&locks, &holders, lock, finished.fact(fact));
    }
    // Two processes, which see it at different addresses.
    assert_lock(
        &locks,
        &holders,
        ("segment+0x40", "mutex", "release_all"),
        finished.fact("shared_first") + finished.fact("shared_second"),
    );
    assert_eq!(
        (
            &row(&locks["rows"], "lock", "timed")["timeouts"],
            &row(&locks["rows"], "lock", "segment+0x40")["instances"]
        ),
        (&1.into(), &1.into())
    );
    assert!(list(&locks["rows"]).is_sorted_by_key(|lock| lock["class"] == "idle"));
}

#[test]
fn cpp_and_rust_locks_have_their_own_names_and_holders() {
    let (scratch, finished) = record_plainly("@guarded");
    let (locks, holders) = (scratch.view("locks"), scratch.view("holders"));
    assert_lock(&locks, &holders, ("bank::accounts", "mutex", "bank::audit"), finished.fact("accounts"));
    assert_lock(&locks, &holders, ("bank::rates", "rwlock", "bank::audit"), finished.fact("rates"));
    let (scratch, finished) = record_plainly("@rusty");
    assert_lock(
        &scratch.view("locks"),
        &scratch.view("holders"),
        ("rusty::GRID", "mutex", "rusty::solve"),
        finished.fact("waited"),
    );
}

#[test]
fn spinning_is_contention() {
    let stolen_before_ns = stolen_ns();
    let (scratch, finished) = record_plainly("@locks spin 2000");
    let lock = &scratch.view("locks")["rows"][0];
    assert!(
        lock["lock"] == "busy_lock" && lock["kind"] == "spinlock" && lock["spin_ns"] == lock["wait_ns"],
        "{lock}"
    );
    let true_ns = finished.fact("waited");
    // The workload's clock also counts the interrupts that land on it, which are slow when emulated.
    assert_near(
        "spinning",
        number(&lock["spin_ns"]),
        true_ns,
        sized(15, 30) as f64 + percent(stolen_ns() - stolen_before_ns, true_ns),
    );
    assert_eq!(scratch.view("summary")["rows"][0]["kind"], "lock");
}

#[test]
fn threads_that_map_memory_fight_over_the_address_space_lock() {
    let (scratch, _) = record_plainly("@locks address-space 1500");
    let locks = scratch.view("locks");
    let lock = &locks["rows"][0];
    assert_eq!([&lock["lock"], &lock["kind"], &lock["function"]], ["mmap_lock", "kernel-rwsem", "remap"]);
    let stack = lock["stacks"][0]["stack"].to_string();
    assert!(stack.contains("rwsem") && stack.contains("\"remap\""), "{stack}");
    let threads = scratch.view("threads");
    let workers_ns = list(&threads["rows"])[..2].iter().map(|thread| number(&thread["lifetime_ns"])).sum();
    assert_in("% of the two threads' time", percent(number(&lock["wait_ns"]), workers_ns), 10.0..=100.0);
    let findings = scratch.view("summary");
    assert!(row(&findings["rows"], "kind", "lock")["finding"].to_string().contains("address-space lock"));
}

#[test]
fn a_kernel_without_lock_tracepoints_says_unavailable() {
    let scratch = Scratch::new();
    write_btf_without(&scratch, "btf_trace_contention_begin");
    scratch
        .script(
            "unshare --mount",
            "mount -o bind btf /sys/kernel/btf/vmlinux; $PROFILER record -o out -- $WORKLOADS/guarded",
        )
        .ok();
    let locks = scratch.view("locks");
    assert!(
        locks["notes"].to_string().contains("Unavailable in out: kernel locks")
            && locks["rows"][0]["class"] == "contention"
    );
}
