//! Stacks of odd shapes are whole, and code that has no ordinary file or symbol is named.

use profiler::model::{Ending, Runtime, Stack, State};

use crate::support::*;

const ARRAYS: [&str; 4] = ["innermost", "automatic_array", "fixed_array", "outer_array"];

#[test]
fn a_chain_of_three_2_mb_frames_is_whole_on_any_thread() {
    // An emulated collector learns slowly.
    let (recording, _) = record(&format!("@shapes huge {}", sized(2000, 6000)));
    let is_whole = |stack: &Stack| stack.complete && recording.passes(stack.stack_id, &ARRAYS);
    assert_in("whole, %", recording.sample_percent(is_whole), 95.0..=100.0);
    let in_main = recording.sampled_ns(&["outer_array", "huge", "main"]);
    assert_in("under main, %", percent(in_main, recording.sampled_ns(&ARRAYS)), 40.0..=60.0);
}

#[test]
fn threads_that_went_to_sleep_under_such_frames_have_whole_stacks() {
    let scratch = Scratch::new();
    let mut target = Running::start(&mut scratch.command("@shapes huge -1000000"));
    target.fact("ready");
    let tasks = || std::fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap().flatten();
    let is_asleep =
        |task: std::fs::DirEntry| task_state(task.file_name().to_str().unwrap().parse().unwrap()) == 'S';
    eventually("both sleep", || tasks().map(is_asleep).eq([true; 2]));
    let recording = attach(&scratch, &format!("-p {}", target.pid()), || sleep_ms(300));
    let sleeps: Vec<_> = recording.waits.iter().filter(|wait| wait.reason == State::Sleep).collect();
    assert_eq!(sleeps.len(), 2);
    for wait in sleeps {
        assert!(recording.stack(wait.stack_id).complete && recording.passes(wait.stack_id, &ARRAYS));
    }
}

#[test]
fn a_handler_on_a_stack_of_its_own_leads_back_to_main() {
    // The one comes from the heap, and the other from a mapping just below the thread's own data.
    for bytes in [64 << 10, 256 << 10] {
        let (recording, _) = record(&format!("@shapes other-stack {bytes}"));
        let whole_ns = recording.sampled_ns(&["handler", "raise", "on_other_stack", "main"]);
        assert_in(
            "whole, %",
            percent(whole_ns, recording.sampled_ns(&["handler"])),
            sized(80, 30) as f64..=100.0,
        );
    }
}

#[test]
fn a_coroutine_ends_at_its_base_and_claims_no_caller() {
    let (recording, _) = record("@shapes coroutine 65536");
    let inside: Vec<_> =
        recording.stacks.iter().filter(|stack| recording.passes(stack.stack_id, &["innermost"])).collect();
    assert!(!inside.is_empty());
    for stack in inside {
        let below_base = &stack.functions[stack.functions.len() - 2];
        assert!(
            stack.ending == Ending::Coroutine && stack.complete && &**below_base == "coroutine",
            "{stack:?}"
        );
    }
}

#[test]
fn the_vdso_and_call_stubs_have_names_and_callers() {
    let (recording, _) = record("@shapes clock 400");
    recording.assert_stacks_are_whole();
    let in_vdso =
        |stack: &&Stack| stack.frame_ids.iter().any(|id| &*recording.frames[id.index()].module == "[vdso]");
    let through: Vec<_> = recording.stacks.iter().filter(in_vdso).collect();
    assert!(
        !through.is_empty()
            && through.iter().all(|stack| recording.passes(stack.stack_id, &["read_clock", "main"]))
    );
    assert_in(
        "unknown leaves, %",
        recording.sample_percent(|stack| stack.function.ends_with(']')),
        0.0..=1.0,
    );

    let (recording, _) = record(&format!("@shapes library {}", sized(400, 20)));
    recording.assert_stacks_are_whole();
    let in_stub = recording.sampled_ns(&["pthread_self@plt"]);
    assert!(in_stub > 0 && in_stub == recording.sampled_ns(&["pthread_self@plt", "call_library", "main"]));
}

#[test]
fn assembly_with_no_unwind_data_has_its_true_caller() {
    let (recording, _) = record("@shapes assembly 400");
    let leaf_ns = recording.sampled_ns(&["bare_assembly"]);
    assert!(
        leaf_ns > 200 * MS && leaf_ns == recording.sampled_ns(&["bare_assembly", "call_assembly", "main"])
    );
    assert_eq!(recording.sampled_ns(&["decoy"]), 0);
}

#[test]
fn among_thousands_of_paths_none_is_made_up_and_the_hot_one_is_intact() {
    let (recording, _) = record(&format!("@shapes paths {}", sized(50_000, 2000)));
    let turns = |stack: &Stack, way: &str| stack.functions.iter().filter(|name| &***name == way).count();
    let deepest =
        recording.stacks.iter().filter(|stack| turns(stack, "turn_left") + turns(stack, "turn_right") == 18);
    let rights: Vec<usize> = deepest.map(|stack| turns(stack, "turn_right")).collect();
    assert!(rights.len() > 200 && rights.iter().all(|count| count % 2 == 0));
    assert!(recording.sampled_ns(&["turn_right"; 18]) > 200 * MS);
}

#[test]
fn generated_code_in_a_container_has_the_name_of_its_moment() {
    let scratch = Scratch::new();
    let inside = "mount -t tmpfs none /tmp; exec $WORKLOADS/shapes generate 1";
    scratch.script("profiler record -o out -- unshare --pid --fork --mount", inside).ok();
    let recording = Recording::finished(&scratch.path().join("out"));
    for name in ["first", "second"] {
        let time_ns = recording.sampled_ns(&["called_back", name, "generate", "main", "_start"]);
        assert_in(name, percent(time_ns, recording.sampled_ns(&["called_back"])), 35.0..=65.0);
    }
    let generated = recording.frames.iter().filter(|frame| frame.runtime == Runtime::Other);
    assert!(generated.map(|frame| &*frame.function).eq(["first", "second"]));
}

#[test]
fn a_map_that_is_stale_or_a_strangers_or_a_link_is_not_believed() {
    let scratch = Scratch::new();
    let forge = |number, how| {
        let forge = format!("echo '1000 7fffffff0000 forged' > /tmp/perf-1.map; {how} /tmp/perf-1.map");
        format!(
            "unshare --pid --fork --mount sh -ec \"mount -t tmpfs none /tmp; {forge}; exec $WORKLOADS/shapes generate 0\" & job{number}=$!"
        )
    };
    let ways = ["touch -t 200001010000", "chown 42", "mv /tmp/perf-1.map /tmp/other; ln -s other"];
    let script =
        ways.iter().enumerate().map(|(number, how)| forge(number, how)).collect::<Vec<_>>().join("\n");
    let finished = scratch
        .script("profiler record -o out --", &format!("{script}\nwait $job0; wait $job1; wait $job2"))
        .ok();
    let recording = Recording::finished(&scratch.path().join("out"));
    assert!(
        recording.sampled_ns(&["forged"]) == 0
            && recording.sampled_ns(&["called_back", "[jit]", "main"]) > 1000 * MS
    );
    assert!(finished.stderr.contains("/tmp/perf-PID.map"), "{}", finished.stderr);
}

/// Records the program `cpu`, served over FUSE to one user.
fn record_served(user: u32, opens: u32) -> (Scratch, Recording) {
    let scratch = Scratch::new();
    let script = format!(
        r#"server=$($WORKLOADS/served $WORKLOADS/cpu {user} {opens}); trap 'kill $server' EXIT
        $PROFILER record -o out -- sh -ec "/usr/bin/setpriv --reuid {user} --regid {user} --clear-groups env mount/program busy 500; $WORKLOADS/processes work 300""#
    );
    scratch.script("unshare --mount", &script).ok();
    let recording = Recording::finished(&scratch.path().join("out"));
    (scratch, recording)
}

#[test]
fn a_program_that_root_may_not_read_is_read_as_its_user() {
    let (_, recording) = record_served(NOBODY, 1000);
    assert!(recording.sampled_ns(&["churn", "busy", "main", "_start"]) > 300 * MS);
}

#[test]
fn a_file_that_hangs_costs_only_its_own_names() {
    let (scratch, recording) = record_served(0, 1);
    assert!(
        recording.sampled_ns(&["[program]"]) > 300 * MS
            && recording.sampled_ns(&["brief_work", "main"]) > 150 * MS
    );
    assert!(
        row(&scratch.view("quality")["rows"], "module", "program")["why"].as_str().unwrap().contains("hung")
    );
}
