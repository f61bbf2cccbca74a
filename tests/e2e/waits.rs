//! Sampled waits stand for all the others, and the long one is never missed.

use profiler::model::State;

use crate::support::*;

fn assert_stall_is_found(recording: &Recording, finished: &Finished, at_least_ns: i64) {
    let stalls = recording
        .waits
        .iter()
        .filter(|wait| wait.reason == State::Sleep && recording.passes(wait.stack_id, &["rare_stall"]));
    let [stall] = stalls.collect::<Vec<_>>()[..] else { panic!("not one stall") };
    assert!(recording.stack(stall.stack_id).complete && stall.weight_ns == stall.duration_ns);
    assert_in(
        "the stall, ns",
        stall.duration_ns as f64,
        at_least_ns as f64 * 0.9..=finished.fact("stall") as f64,
    );
}

fn assert_weights_match_ledger(recording: &Recording) {
    let weights_ns = |wanted: fn(State) -> bool| {
        recording.waits.iter().filter(|wait| wanted(wait.reason)).map(|wait| wait.weight_ns).sum()
    };
    let exact_ns = |wanted: fn(State) -> bool| {
        recording.threads.iter().map(|thread| recording.tally(thread, wanted).0).sum()
    };
    assert_near("blocked weights", weights_ns(State::is_blocked), exact_ns(State::is_blocked), 5.0);
    let is_runnable = |state| state == State::Runnable;
    assert_near("runnable weights", weights_ns(is_runnable), exact_ns(is_runnable), 5.0);
}

#[test]
fn one_sleep_among_a_million_short_waits_is_found() {
    let rounds = sized(500_000, 15_000);
    let (recording, finished) = record(&format!("@waits stall {rounds}"));
    assert_stall_is_found(&recording, &finished, 100 * MS);
    assert_weights_match_ledger(&recording);
    let switches: i64 =
        recording.ledger.iter().filter(|entry| entry.state == State::Running).map(|entry| entry.count).sum();
    assert!(switches >= 2 * rounds && (recording.waits.len() as i64) < switches / 5);
}

#[test]
fn a_busy_ping_pong_hides_no_long_wait_and_mixes_no_stacks() {
    let (rate, rounds) = (sized(10_000, 1_000), sized(150_000, 8_000));
    let (recording, finished) =
        record_with(&Scratch::new(), &format!("-F {rate}"), &format!("@waits beside {rounds}"));
    assert_stall_is_found(&recording, &finished, 2000 * MS);
    assert_weights_match_ledger(&recording);
    let bodies = ["compute", "pong", "ping", "long_wait"];
    let stacks = recording.samples.iter().map(|sample| (sample.thread_id, sample.stack_id));
    let mut owners = bodies.map(|_| std::collections::BTreeSet::new());
    for (thread, stack) in stacks.chain(recording.waits.iter().map(|wait| (wait.thread_id, wait.stack_id))) {
        for (body, owners) in bodies.iter().zip(&mut owners) {
            owners.extend(recording.passes(stack, &[body]).then_some(thread));
        }
    }
    assert!(owners.iter().all(|threads| threads.len() == 1), "{owners:?}");
    recording.assert_stacks_are_whole();
}

#[test]
fn wait_stacks_pass_through_libc() {
    let (recording, _) = record("@waits condition 100");
    let waits = recording.waits_of(recording.thread("waits"), State::Futex);
    let whole = waits.iter().filter(|wait| {
        recording.passes(wait.stack_id, &["futex_wait", "pthread_cond_timedwait", "inner", "outer", "main"])
    });
    let share =
        percent(whole.map(|wait| wait.weight_ns).sum(), waits.iter().map(|wait| wait.weight_ns).sum());
    assert_in("wait time with the whole chain, %", share, 99.0..=100.0);
}

#[test]
fn with_switches_every_wait_has_a_row_and_a_waker() {
    let (recording, _) =
        record_with(&Scratch::new(), "--with switches", &format!("@waits stall {}", sized(5000, 300)));
    let is_whole = recording.run.lost.values().all(|&lost| lost == 0);
    assert!(recording.run.settings.extras.every_switch && recording.waits.len() as i64 > sized(5000, 300));
    assert!(recording.waits.iter().all(|wait| wait.weight_ns == wait.duration_ns));
    for thread in &recording.threads {
        let (rows, (exact_ns, _)) = (
            recording.waits_of(thread, State::Runnable),
            recording.tally(thread, |state| state == State::Runnable),
        );
        let sum_ns: i64 = rows.iter().map(|wait| wait.duration_ns).sum();
        // The last census cannot see a thread that has been reaped, and only waits to leave its CPU for good.
        let own = recording.waits.iter().filter(|wait| wait.thread_id == thread.thread_id);
        let last_ns = own.map(|wait| wait.time_ns + wait.duration_ns).max().unwrap_or(thread.start_ns);
        let unseen_ns = if thread.end_ns == recording.run.duration_ns { thread.end_ns - last_ns } else { 0 };
        assert!(!is_whole || (0..=unseen_ns).contains(&(exact_ns - sum_ns)), "{sum_ns} of {exact_ns}");
    }
    let reads =
        Vec::from_iter(recording.waits.iter().filter(|wait| wait.reason.is_blocked() && !wait.is_open()));
    let woken = reads.iter().filter(|wait| wait.waker != profiler::model::Waker::Unknown).count();
    assert_in("waits with a waker, %", percent(woken as i64, reads.len() as i64), 95.0..=100.0);
}
