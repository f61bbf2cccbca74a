//! What may be done only to a machine of our own.

use std::fs;

use profiler::model::State;

use crate::support::*;
use crate::targets::check_cgroup;

#[test]
#[ignore = "records the whole node: runs in guests"]
fn an_idle_node_has_sane_times_and_no_disk_waits() {
    let scratch = Scratch::new();
    let recording = attach(&scratch, "--all", || sleep_ms(1500));
    let threads = recording.thread("kthreadd");
    assert_eq!((threads.pid, threads.host_pid), (2, 2));
    assert!(recording.named("outside").is_empty() && recording.threads.len() > 30);
    assert!(
        recording.total_ns(State::Idle) > 20 * recording.run.duration_ns
            && recording.total_ns(State::Disk) == 0
    );
    assert!(recording.total_ns(State::Running) < 2 * recording.run.duration_ns);
}

#[test]
#[ignore = "mounts a cgroup hierarchy: runs in guests"]
fn a_v1_cgroup_has_those_in_it_below_it_and_moved_into_it() {
    for options in ["pids", "none,name=jobs"] {
        let scratch = Scratch::new();
        scratch.script("", &format!("mkdir v1; mount -t cgroup -o {options} none v1")).ok();
        check_cgroup(&scratch, &scratch.path().join("v1"));
        scratch.run("umount v1").ok();
    }
}

#[test]
#[ignore = "takes a CPU offline: runs in guests"]
fn cpus_may_go_and_come_before_and_during_a_recording() {
    let set_online = |online| fs::write("/sys/devices/system/cpu/cpu1/online", online).unwrap();
    let scratch = Scratch::new();
    set_online("0");
    let recording = attach(&scratch, "--all", || {
        for program in ["@cpu busy 6000", "@processes work 6000"] {
            set_online("0");
            set_online("1");
            scratch.run(&format!("taskset 2 {program}")).ok();
        }
    });
    assert_eq!((&recording.run.cpus[..], recording.run.lost["cpu-restarts"]), (&[0][..], 2));
    assert!(
        recording.sampled_ns(&["busy", "main"]) > 500 * MS
            && recording.sampled_ns(&["brief_work", "main"]) > 500 * MS
    );
}

#[test]
#[ignore = "sets a sysctl: runs in guests"]
fn hidden_kernel_addresses_cost_only_kernel_names() {
    fs::write("/proc/sys/kernel/kptr_restrict", "2").unwrap();
    let (recording, finished) = record("@waits condition 20");
    fs::write("/proc/sys/kernel/kptr_restrict", "0").unwrap();
    assert!(
        finished.stderr.contains("kptr_restrict") && recording.run.unavailable.contains_key("kernel names")
    );
    assert!(
        recording.waits.iter().any(|wait| recording.passes(wait.stack_id, &["[kernel]", "inner", "main"]))
    );
}

#[test]
#[ignore = "loads a kernel module: runs in guests"]
fn a_module_that_is_loaded_during_a_recording_has_its_names() {
    let scratch = Scratch::new();
    let script = "sleep 1; insmod /modules/dm-mod.ko; insmod /modules/dm-delay.ko
        dmsetup create late --noudevsync --table '0 200000 linear /dev/fast 0'; dmsetup mknodes
        dd if=/dev/mapper/late of=/dev/null bs=4k count=3000 iflag=direct; dmsetup remove late --noudevsync";
    scratch.script("", "rmmod dm_delay; rmmod dm_mod").ok();
    scratch.script("profiler record -o out --", script).ok();
    let recording = Recording::finished(&scratch.path().join("out"));
    assert!(
        recording
            .frames
            .iter()
            .any(|frame| (&*frame.module, &*frame.function) == ("[dm_mod]", "dm_submit_bio"))
    );
}

#[test]
#[ignore = "needs a kernel with CONFIG_HARDENED_USERCOPY: runs in guests"]
fn a_kernel_that_copying_stacks_could_hang_gives_leaves_and_says_why() {
    let scratch = Scratch::new();
    let script =
        "echo 6.2.0 > name; for file in osrelease version; do mount --bind name /proc/sys/kernel/$file; done
        $PROFILER record -o out -- $WORKLOADS/cpu busy 300";
    let finished = scratch.script("unshare --mount", script).ok();
    assert!(
        finished.stderr.contains("user stacks: copying them can hang Linux 6.2.0"),
        "{}",
        finished.stderr
    );
    let recording = Recording::finished(&scratch.path().join("out"));
    assert!(recording.sampled_ns(&["busy"]) > 150 * MS && recording.sampled_ns(&["busy", "main"]) == 0);
}
