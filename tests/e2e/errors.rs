//! Each refusal names its cause and its cure, and leaves nothing behind.

use std::fs;

use crate::support::*;

fn assert_nothing_is_left(scratch: &Scratch) {
    assert!(!scratch.path().join("r000").exists() && !scratch.path().join("ran").exists());
}

#[test]
fn a_missing_target_is_named() {
    let scratch = Scratch::new();
    scratch.run("profiler record -p 4194304").fails(1, &["no such process", "4194304"]);
    scratch.run("profiler record --cgroup /no/where").fails(1, &["no such cgroup", "/no/where"]);
    scratch
        .run("profiler record -- no-such-program")
        .fails(127, &["no such command: no-such-program", "PATH"]);
    scratch.run("profiler record -- /dev/null").fails(126, &["cannot run /dev/null"]);
    scratch.run("profiler record").fails(2, &["--pid", "--all"]);
    assert_nothing_is_left(&scratch);
}

#[test]
fn output_is_never_overwritten_or_followed() {
    let scratch = Scratch::new();
    scratch.script("", "mkdir old; echo kept > old/run.json; ln -s target link").ok();
    scratch.run("profiler record -o old -- touch ran").fails(1, &["old exists", "-o"]);
    scratch.run("profiler record -o link -- touch ran").fails(1, &["link exists"]);
    scratch.run("profiler record -o /proc/out -- touch ran").fails(1, &["cannot write /proc/out", "-o"]);
    assert_eq!(fs::read_to_string(scratch.path().join("old/run.json")).unwrap(), "kept\n");
    assert!(!scratch.path().join("target").exists());
    assert_nothing_is_left(&scratch);
}

#[test]
fn without_root_or_sudo_it_says_so() {
    let scratch = Scratch::new();
    scratch.share_profiler();
    let user = format!("/usr/bin/setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups env PATH=/nowhere");
    scratch.run(&format!("{user} ./shared record -- touch ran")).fails(1, &["no privilege", "sudo"]);
    scratch
        .run("/usr/bin/setpriv --bounding-set -sys_admin profiler record -- touch ran")
        .fails(1, &["no privilege", "CAP_SYS_ADMIN"]);
    assert_nothing_is_left(&scratch);
}

/// Shows the profiler a made-up file in place of one of the kernel's.
#[track_caller]
fn assert_refused_after(scratch: &Scratch, mount: &str, naming: &[&str]) {
    scratch.script("unshare --mount", &format!("{mount}; $PROFILER record -- touch ran")).fails(1, naming);
    let doctor = scratch.script("unshare --mount", &format!("{mount}; $PROFILER doctor"));
    assert!(doctor.code == Some(1) && naming.iter().all(|words| doctor.stdout.contains(words)), "{doctor:?}");
    assert_nothing_is_left(scratch);
}

#[test]
fn an_unfit_kernel_is_explained() {
    let scratch = Scratch::new();
    assert_refused_after(
        &scratch,
        "mount -t tmpfs none /sys/kernel/btf",
        &["no BTF", "CONFIG_DEBUG_INFO_BTF"],
    );
    write_btf_without(&scratch, "bpf_task_pt_regs");
    assert_refused_after(&scratch, "mount -o bind btf /sys/kernel/btf/vmlinux", &["kernel too old", "5.15"]);
    scratch.run("unshare --pid --fork profiler record -- touch ran").fails(1, &["/proc", "--mount-proc"]);
}

#[test]
fn the_doctor_finds_a_fit_machine_ready() {
    let shown = Scratch::new().run("profiler doctor").ok().stdout;
    // A virtual machine seldom has a PMU.
    let is_limited =
        shown.lines().any(|line| line.starts_with("limited") && !line.contains("hardware counters"));
    assert!(shown.contains("Ready to record") && !is_limited, "{shown}");
}

/// Verifiers differ, so each guest runs this too.
#[test]
fn no_probe_needs_a_tenth_of_what_the_verifier_allows() {
    let facts = Scratch::new()
        .script("profiler record -q --with counters,heap,lock-order --", "cat /proc/[0-9]*/fdinfo/* || true")
        .ok()
        .stdout;
    let counts = facts.lines().filter_map(|line| line.strip_prefix("verified_insns:")?.trim().parse().ok());
    let counts: Vec<u32> = counts.collect();
    println!("verified instructions: {counts:?}");
    assert!(counts.len() >= 15 && counts.iter().all(|&count| count < 100_000), "{counts:?}");
}
