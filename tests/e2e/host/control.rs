//! Pauses, marks and the limit on size.

use profiler::model::State;

use super::{build_and, result};
use crate::support::*;

const PHASES: &str = "$WORKLOADS/cpu busy 300; $PROFILER control out resume; $WORKLOADS/processes work 300; $PROFILER control out pause
    $WORKLOADS/cpu busy 300; sleep 1; $PROFILER control out resume; $PROFILER control out mark 'last phase'; $WORKLOADS/shapes assembly 300
    $PROFILER control out stop; $WORKLOADS/cpu busy 100; echo went=1";

#[test]
fn paused_time_is_left_out_and_a_mark_is_a_place_in_time() {
    let scratch = Scratch::new();
    let finished = scratch.script("profiler record -o out --paused --", PHASES).ok();
    let recording = Recording::saved(&scratch.path().join("out"));
    assert!(
        finished.fact("went") == 1
            && recording.sampled_ns(&["busy"]) == 0
            && recording.total_ns(State::Sleep) < 200 * MS
    );
    for function in ["brief_work", "call_assembly"] {
        assert_near(function, recording.sampled_ns(&[function]), 300 * MS, 20.0);
    }
    let [first, second] = recording.run.pauses[..] else { panic!("{:?}", recording.run) };
    assert!(first.time_ns == 0 && first.duration_ns >= 300 * MS && second.duration_ns >= 1300 * MS);
    assert!(
        recording.run.marks[0].time_ns >= second.time_ns
            && recording.run.duration_ns < second.time_ns + 1200 * MS
    );
    let late =
        run(scratch.command("profiler report out --view hotspots --from").arg("last phase")).ok().stdout;
    assert!(
        late.contains("bare_assembly") && !late.contains("brief_work") && late.contains("was paused for")
    );
    scratch.run("profiler report out --from nowhere").fails(1, &["neither a time nor a mark"]);
    scratch.run("profiler control out pause").fails(1, &["has finished"]);
}

#[test]
fn a_delay_skips_the_start_and_the_duration_counts_from_there() {
    let scratch = Scratch::new();
    scratch
        .script(
            "profiler record -o out --delay 1s -d 0.6s --",
            "$WORKLOADS/processes work 200; $WORKLOADS/shapes clock 2500",
        )
        .ok();
    let recording = Recording::saved(&scratch.path().join("out"));
    assert!(recording.sampled_ns(&["brief_work"]) == 0 && recording.sampled_ns(&["read_clock"]) > 300 * MS);
    assert_in("recorded, s", recording.run.duration_ns as f64 / 1e9, 0.4..=0.9);
}

#[test]
fn an_order_to_a_recording_that_was_killed_fails_at_once_and_leaves_nothing() {
    let scratch = Scratch::new();
    let script = "unshare --pid --kill-child --mount-proc $PROFILER record -o out -- sleep 1000 & until [ -e out/run.json ]; do sleep 0.1; done
        kill -9 $!; flock out true; ! $PROFILER control out mark; ls -A out";
    let finished = build_and(&scratch, "", script);
    assert!(finished.stderr.contains("nothing is recording to out") && !finished.stdout.contains(".order"));
}

#[test]
fn a_result_that_outgrows_its_limit_is_thinned_evenly_and_keeps_its_totals() {
    let scratch = Scratch::new();
    let script =
        "record -F 20000 --max-size 500k -- sh -c '$WORKLOADS/waits mutex 2500; $WORKLOADS/cpu shares 120'
        echo bytes=$(find out -type f | xargs cat | wc -c)";
    let (finished, recording) = (build_and(&scratch, "", script), result(&scratch));
    assert!(
        finished.fact("bytes") <= 500_000
            && recording.run.grain_ns > 0
            && finished.stderr.contains("thinned")
    );
    assert!(recording.samples.iter().all(|sample| sample.weight_ns >= recording.run.grain_ns));
    let all_ns = recording.sampled_ns(&["shares"]);
    for function in ["half", "fifth"] {
        let error = percent(recording.sampled_ns(&[function]), all_ns)
            - percent(finished.fact(function), finished.fact("usage"));
        assert_in(&format!("error in the share of {function}, points"), error, -3.0..=3.0);
    }
    assert_near("sampled", recording.sampled_ns(&[]), recording.total_ns(State::Running), 15.0);
}
