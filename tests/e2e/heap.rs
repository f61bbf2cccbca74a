//! Resident memory and allocations, against what the workloads know that they did.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::*;

/// The definitions of uprobes that recordings have left in the kernel.
pub fn uprobes(scratch: &Scratch) -> usize {
    let list = scratch
        .script("unshare --mount", "mkdir -p t; mount -t tracefs none t; cat t/uprobe_events")
        .ok()
        .stdout;
    list.matches(":profiler_").count()
}

#[test]
fn a_leak_among_a_hundred_times_as_much_ranks_first_and_is_told_from_set_up() {
    let scratch = Scratch::new();
    let (recording, finished) =
        record_with(&scratch, "--with heap", &format!("@heap leaky {}", sized(2000, 100)));
    let leaks = scratch.view("leaks");
    let (leak, set_up) = (row(&leaks["rows"], "function", "leak"), row(&leaks["rows"], "function", "set_up"));
    assert_near("leaked", number(&leak["bytes"]), finished.fact("leaked"), sized(15, 40) as f64);
    assert!((is_guest() || leaks["rows"][0] == *leak) && list(&leaks["rows"]).len() == 2);
    assert_eq!(
        (&leak["kind"], &set_up["kind"], number(&set_up["bytes"])),
        (&"growth".into(), &"set-up".into(), 3_000_000)
    );
    let churn = &scratch.view("memory")["churn"][0];
    assert_eq!(churn["function"], "churn_heap");
    assert_near("churned", number(&churn["freed_bytes"]), finished.fact("churned"), sized(5, 15) as f64);
    assert!(finished.stderr.contains("1. Leak in leak (heap.c:") && finished.stderr.contains("Uprobes took"));
    assert_in("complete stacks, %", recording.sample_percent(|stack| stack.complete), 97.0..=100.0);
}

#[test]
fn a_program_that_frees_everything_has_no_leak_and_its_peak_has_a_holder() {
    for options in ["--with heap", "--every-allocation"] {
        let scratch = Scratch::new();
        let (_, finished) = record_with(&scratch, options, "@heap every-way 0");
        assert!(
            list(&scratch.view("leaks")["rows"]).is_empty() && finished.stderr.contains("No leak was found")
        );
        let holder = &scratch.view("memory")["peak"][0];
        assert_eq!((&holder["function"], number(&holder["bytes"])), (&"hold_peak".into(), 32 << 20));
    }
}

#[test]
fn what_was_set_up_before_a_quiet_time_is_no_growth_and_is_still_there_in_it() {
    let scratch = Scratch::new();
    record_with(&scratch, "--every-allocation", "@heap settle 1500");
    for view in ["leaks", "leaks --call-stack-mode user-only"] {
        let leaks = scratch.view(view);
        let cache = row(&leaks["rows"], "function", "fill_cache");
        assert!(cache["kind"] == "set-up" && leaks["bytes"] == 2_000_000 + (1 << 20), "{leaks}");
    }
    let (whole, late) = (scratch.view("memory"), scratch.view("memory --from 1s --to 1.1s"));
    assert!(late["heap_peak_bytes"] == whole["heap_peak_bytes"] && late["peak"] == whole["peak"], "{late}");
}

#[test]
fn forks_and_execs_are_followed_from_their_first_call() {
    let scratch = Scratch::new();
    record_with(&scratch, "--with heap", "@heap family 111111");
    // The child's, and the second program's. What the first had went with it.
    let mut leaks =
        Vec::from_iter(list(&scratch.view("leaks")["rows"]).iter().map(|row| number(&row["bytes"])));
    leaks.sort_unstable();
    assert_eq!(leaks, [111_111, 222_222]);
}

#[test]
fn a_running_process_is_watched_between_marks_and_a_bystander_is_never_patched() {
    let scratch = Scratch::new();
    let [mut server, mut bystander, mut witness] = ["server 100000", "bystander 2", "bystander 3"]
        .map(|scene| Running::start(&mut scratch.command(&format!("@heap {scene}"))));
    let patched = |process: &mut Running| (process.cue(), process.next_fact("patched")).1;
    assert_eq!([server.fact("ready"), bystander.fact("patched"), witness.fact("patched")], [0; 3]);
    attach(&scratch, &format!("--with heap -p {},{}", server.pid(), witness.pid()), || {
        // The first part is written after the probes have gone in.
        eventually("a part is written", || !Recording::open(&scratch.path().join("out")).threads.is_empty());
        assert_eq!([patched(&mut bystander), patched(&mut witness)], [0, 1]);
        for mark in ["one", "two", "three"] {
            server.cue();
            server.next_fact("ready");
            scratch.run(&format!("profiler control out mark {mark}")).ok();
        }
    });
    assert_eq!(patched(&mut witness), 0);
    assert_eq!(
        ["leaks", "leaks --from one --to two"].map(|view| number(&scratch.view(view)["bytes"])),
        [700_000, 200_000]
    );
}

#[test]
fn a_collector_that_is_killed_leaves_no_uprobe() {
    let scratch = Scratch::new();
    let (before, mut target) = (uprobes(&scratch), Running::start(&mut scratch.command("@heap bystander 2")));
    target.fact("patched");
    let mut launcher = Running::start(
        &mut scratch.command(&format!("profiler record -o out --with heap -p {}", target.pid())),
    );
    eventually("the probes are in", || uprobes(&scratch) > before);
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", launcher.pid())).unwrap();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(children.trim().parse().unwrap()), Signal::SIGKILL)
        .unwrap();
    launcher.wait();
    eventually("they are out", || uprobes(&scratch) == before);
    target.cue();
    assert_eq!(target.next_fact("patched"), 0);
}

#[test]
fn steady_growth_is_a_finding_and_the_peak_is_the_kernels_even_of_a_brief_spike() {
    for (scene, is_growing) in [("grow 150", true), ("spike 100", false)] {
        let scratch = Scratch::new();
        let (_, finished) = record_with(&scratch, "", &format!("@heap {scene}"));
        let process = &scratch.view("memory")["rows"][0];
        assert_near("the peak", number(&process["peak_bytes"]), finished.fact("peak"), 1.0);
        assert_eq!(
            (process["trend"] == "growing", finished.stderr.contains("grew steadily")),
            (is_growing, is_growing)
        );
    }
}

#[test]
#[ignore = "limits a cgroup's memory: runs in guests"]
fn a_kill_for_want_of_memory_is_the_first_finding() {
    let scratch = Scratch::new();
    scratch.script("", "cd /sys/fs/cgroup; echo +memory > cgroup.subtree_control; mkdir small; echo 40M > small/memory.max; dmesg -n 1").ok();
    let finished = scratch.script(
        "profiler record -o out --",
        "echo $$ > /sys/fs/cgroup/small/cgroup.procs; exec $WORKLOADS/heap grow 100",
    );
    scratch.script("", "rmdir /sys/fs/cgroup/small; dmesg -n 5").ok();
    finished.fails(137, &["1. heap (", "killed for want of memory"]);
    assert_near("the peak", number(&scratch.view("memory")["rows"][0]["peak_bytes"]), 40 << 20, 10.0);
}
