//! The right tasks are recorded, under the right identities.

use std::collections::BTreeSet;
use std::path::Path;

use profiler::model::{State, Thread};

use crate::support::*;

const NAMESPACE: &str = "unshare --pid --fork --mount-proc";

#[test]
fn descendants_are_followed_and_strangers_are_not() {
    let scratch = Scratch::new();
    let _stranger = Running::start(&mut scratch.command("@cpu busy 1000000"));
    let worker = "$WORKLOADS/processes work 50";
    // The last worker is orphaned, but holds the pipe that the shell reads.
    scratch
        .script(
            "profiler record -o out --",
            &format!("{worker} & {worker} & {worker} & _=$({worker} &); wait"),
        )
        .ok();
    let recording = Recording::finished(&scratch.path().join("out"));
    assert_eq!(recording.named("processes").len(), 4);
    assert_eq!(
        recording.threads.iter().map(|thread| &*thread.name).collect::<BTreeSet<_>>(),
        ["processes", "sh"].into()
    );
}

#[test]
fn a_pid_brings_its_present_and_future_descendants_and_ends_with_them() {
    let scratch = Scratch::new();
    let script = "($WORKLOADS/waits many 2 <&3; true) 3<&0 | (read -r ready; echo $ready; cat); $WORKLOADS/cpu busy 100";
    let mut target = Running::start(scratch.command("sh -c").arg(script));
    target.fact("ready");
    let mut profiler =
        Running::start(&mut scratch.command(&format!("profiler record -q -o out -p {}", target.pid())));
    eventually("the recording has begun", || scratch.path().join("out/run.json").exists());
    target.cue();
    assert_eq!((target.wait(), profiler.wait()), (Some(0), Some(0)));
    let recording = Recording::finished(&scratch.path().join("out"));
    assert_eq!(recording.threads.iter().filter(|thread| &*thread.process == "waits").count(), 3);
    assert!(recording.sampled_ns(&["busy", "main"]) > 50 * MS);
}

#[test]
fn in_a_pid_namespace_ids_are_local_and_the_rest_is_one_row() {
    let scratch = Scratch::new();
    let _outsider = Running::start(&mut scratch.command("@waits crowd 1000000"));
    let script = "$WORKLOADS/cpu busy 1000000 & echo beside=$!
        unshare --pid --fork $WORKLOADS/processes work 1000000 & echo above=$!
        $PROFILER record -o out --all -d 1s";
    let finished = scratch.script(NAMESPACE, script).ok();
    let recording = Recording::finished(&scratch.path().join("out"));
    let (beside, deeper) = (recording.thread("cpu"), recording.thread("processes"));
    assert_eq!(i64::from(beside.pid), finished.fact("beside"));
    assert!(
        i64::from(deeper.pid) > finished.fact("above") && deeper.pid < 20 && beside.host_pid > beside.pid
    );
    assert!(recording.sampled_ns(&["busy", "main"]) > 0 && recording.sampled_ns(&["brief_work", "main"]) > 0);
    let outside = recording.thread("outside");
    assert!(recording.time_ns(outside, State::Running) > 0 && recording.named("spinner").is_empty());
    assert!(recording.samples.iter().all(|sample| sample.thread_id != outside.thread_id));
}

#[test]
fn an_exec_from_a_thread_makes_a_new_process_with_no_wait_left_open() {
    let (recording, _) = record("@processes thread-exec");
    let [main, worker, new] = ["old-main", "old-worker", "exe"].map(|name| recording.thread(name));
    assert_eq!((new.tid, new.pid, new.start_ns), (main.pid, main.pid, worker.end_ns));
    assert!(main.process_id == worker.process_id && main.process_id != new.process_id);
    assert!(
        recording.threads.iter().all(|thread| !thread.alive)
            && recording.waits.iter().all(|wait| !wait.clipped)
    );
    assert!(recording.sampled_ns(&["brief_work", "main"]) > 100 * MS);
}

#[test]
fn a_reused_pid_is_two_processes() {
    let scratch = Scratch::new();
    scratch.run(&format!("{NAMESPACE} profiler record -o out -- @processes reuse 500")).ok();
    let recording = Recording::finished(&scratch.path().join("out"));
    let [first, second] = ["first", "second"].map(|name| recording.thread(name));
    assert!(first.pid == 500 && second.pid == 500 && first.process_id != second.process_id);
    assert_eq!((&*first.process, &*second.process), ("first", "second"));
}

#[test]
fn a_process_outlives_its_main_thread() {
    for attach_first in [true, false] {
        let scratch = Scratch::new();
        let mut target = Running::start(
            &mut scratch.command(&format!("@processes main-exits {}", u8::from(attach_first))),
        );
        target.fact(if attach_first { "started" } else { "main_gone" });
        let recording = attach(&scratch, &format!("-p {}", target.pid()), || {
            if attach_first {
                target.cue();
                target.fact("main_gone");
            }
            target.cue();
            target.wait();
        });
        let in_library = |stack: &profiler::model::Stack| {
            stack.module.starts_with("libm") && recording.passes(stack.stack_id, &["use_library"])
        };
        assert_in("in the late library, %", recording.sample_percent(in_library), 30.0..=100.0);
        recording.assert_stacks_are_whole();
    }
}

#[test]
fn odd_thread_names_appear_in_every_format() {
    let scratch = Scratch::new();
    let (recording, finished) = record_with(&scratch, "", "@processes odd-names");
    let names = ["a) (b", "line\nbreak", "a;b,\"c\"", "cut-in-a-lette\u{fffd}", "\x1b[2J", "=1+1"];
    let report =
        |format| scratch.run(&format!("profiler report out --view threads --format {format}")).ok().stdout;
    let (json, text, csv) =
        (report("json").parse::<serde_json::Value>().unwrap(), report("text"), report("csv"));
    for name in names {
        assert!(recording.time_ns(recording.thread(name), State::Running) > 20 * MS);
        assert!(json["rows"].as_array().unwrap().iter().any(|row| row["name"] == name));
    }
    assert!(text.contains(r"line\nbreak") && csv.contains(",'=1+1,") && csv.contains(r#","a;b,""c""","#));
    assert!(![text, csv, finished.stderr].concat().contains('\x1b'));
}

#[test]
fn the_rank_comes_from_the_environment_and_nothing_else_does() {
    let scratch = Scratch::new();
    scratch
        .script(
            "env SECRET=hunter2 profiler record -o out --",
            "SLURM_PROCID=0 PMIX_RANK=3 $WORKLOADS/cpu busy 300; true",
        )
        .ok();
    let recording = Recording::finished(&scratch.path().join("out"));
    assert_eq!((recording.thread("cpu").rank, recording.named("sh")[0].rank), (3, -1));
    assert!(!format!("{:?}{:?}", recording.run, recording.threads).contains("hunter2"));
}

/// `parent` is a cgroup in which the test may make its own.
pub fn check_cgroup(scratch: &Scratch, parent: &Path) {
    let group = parent.join(format!("profiler-test-{}", std::process::id()));
    let (inner, outside) = (group.join("inner"), parent.join("cgroup.procs"));
    std::fs::create_dir_all(&inner).unwrap();
    let start = |line: &str, ready: &str| {
        let mut running = Running::start(&mut scratch.command(line));
        running.fact(ready);
        running
    };
    let put = |running: &Running, procs: &Path| std::fs::write(procs, running.pid().to_string()).unwrap();
    let (resident, visitor) = (start("@waits steady", "pid"), start("@waits many 3", "ready"));
    let _stranger = start("@processes count-signals", "ready");
    put(&resident, &inner.join("cgroup.procs"));
    let mut can_freeze = false;
    let recording = attach(scratch, &format!("--cgroup {}", group.display()), || {
        put(&visitor, &group.join("cgroup.procs"));
        scratch
            .script("", &format!("echo $$ > {}/cgroup.procs; $WORKLOADS/cpu busy 300; true", inner.display()))
            .ok();
        put(&visitor, &outside);
        // Only cgroup v2 has this.
        can_freeze = std::fs::write(inner.join("cgroup.freeze"), "1").is_ok();
        sleep_ms(300);
    });
    drop(resident);
    eventually("the cgroup is empty", || std::fs::remove_dir(&inner).is_ok());
    std::fs::remove_dir(&group).unwrap();
    let visitors: Vec<&Thread> =
        recording.threads.iter().filter(|thread| thread.pid == visitor.pid().as_raw()).collect();
    assert!(
        visitors.len() == 4 && visitors.iter().all(|thread| thread.start_ns > 0 && !thread.alive),
        "{visitors:?}"
    );
    assert_eq!(recording.total_ns(profiler::model::State::Stopped) > 200 * MS, can_freeze);
    assert!(recording.thread("spinner").alive && recording.named("processes").is_empty());
    assert!(recording.sampled_ns(&["spinner"]) > 0 && recording.sampled_ns(&["busy", "main"]) > 150 * MS);
}

#[test]
fn a_v2_cgroup_has_those_in_it_below_it_and_moved_into_it() {
    let mounts = std::fs::read_to_string("/proc/mounts").unwrap();
    let root = mounts
        .lines()
        .find(|line| line.contains(" cgroup2 "))
        .expect("cgroup v2 is not mounted")
        .split(' ')
        .nth(1)
        .unwrap();
    let own = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    check_cgroup(
        &Scratch::new(),
        &Path::new(root).join(own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap()),
    );
}
