//! CPU time goes where the workload's own clock says that it went.

use profiler::model::State;

use crate::support::*;

fn assert_shares(recording: &Recording, finished: &Finished, functions: &[&str]) {
    let true_ns: i64 = functions.iter().map(|function| finished.fact(function)).sum();
    let sampled_ns: i64 = functions.iter().map(|function| recording.sampled_ns(&[function])).sum();
    for function in functions {
        let error = percent(recording.sampled_ns(&[function]), sampled_ns)
            - percent(finished.fact(function), true_ns);
        assert_in(&format!("error in the share of {function}, points"), error, -3.0..=3.0);
    }
}

#[test]
fn known_shares_and_the_total_come_out_right() {
    let stolen_before_ns = stolen_ns();
    let (recording, finished) = record("@cpu shares 60");
    assert_shares(&recording, &finished, &["half", "through_libc", "fifth"]);
    let in_callback_ns = recording.sampled_ns(&["compare"]);
    assert!(in_callback_ns * 2 > recording.sampled_ns(&["through_libc"]));
    assert_eq!(recording.sampled_ns(&["compare", "through_libc", "main"]), in_callback_ns);
    let usage_ns = finished.fact("usage");
    let allowance = percent(stolen_ns() - stolen_before_ns, usage_ns);
    assert_in(
        "running, % of getrusage",
        percent(recording.total_ns(State::Running), usage_ns),
        97.0..=103.0 + allowance,
    );
}

#[test]
fn a_strictly_periodic_step_does_not_beat_with_the_timer() {
    let (recording, finished) = record("@cpu periodic 2500");
    assert_shares(&recording, &finished, &["early_phase", "late_phase"]);
}

#[test]
fn a_thread_that_mostly_sleeps_is_not_oversampled() {
    let (recording, finished) = record("@cpu duty 3000");
    assert_shares(&recording, &finished, &["always_busy", "seldom_busy"]);
}

#[test]
fn an_excessive_rate_is_clamped_with_a_notice() {
    let scratch = Scratch::new();
    let finished = scratch.run("profiler record -o out -F 10000000 -d 1ms -- true").ok();
    assert!(finished.stderr.contains("not 10000000"), "{finished:?}");
    assert!(Recording::finished(&scratch.path().join("out")).run.settings.frequency_hz <= 20_000);
}

#[test]
fn a_chosen_rate_sets_the_weights() {
    let (recording, _) = record_with(&Scratch::new(), "-F 100", "@cpu busy 500");
    assert!(recording.samples.len() >= 40);
    assert!(recording.samples.iter().all(|sample| (9 * MS..11 * MS).contains(&sample.weight_ns)));
}

#[test]
fn work_on_a_cpu_that_the_profiler_may_not_use_is_seen() {
    let scratch = Scratch::new();
    scratch.run("taskset 1 profiler record -o out -- taskset 2 @cpu busy 300").ok();
    let recording = Recording::finished(&scratch.path().join("out"));
    let on_other = recording
        .samples
        .iter()
        .filter(|sample| sample.cpu == 1 && recording.passes(sample.stack_id, &["busy"]));
    assert!(on_other.count() > 100);
}
