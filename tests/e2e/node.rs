//! The rest of the node: its load, its neighbours, its quotas and its sleep.

use std::fs;

use crate::support::*;

#[test]
fn a_hog_on_the_targets_cpu_is_named() {
    let scratch = Scratch::new();
    let hog = Running::start(&mut scratch.command("taskset 1 @processes work 1000000"));
    record_with(&scratch, "", "taskset 1 @cpu busy 700");
    let name = format!("processes ({})", hog.pid());
    assert!(
        row(&scratch.view("summary")["rows"], "kind", "interference")["finding"]
            .as_str()
            .unwrap()
            .contains(&name)
    );
    let system = scratch.view("system");
    assert!(
        system["interference"][0]["occupant"] == *name
            && row(&system["processes"], "process", &name)["target"] == "no"
    );
    assert!(scratch.run("profiler report out").ok().stdout.contains("Other processes used"));
}

#[test]
fn threads_on_one_cpu_beside_an_idle_one_are_crowded() {
    let scratch = Scratch::new();
    record_with(&scratch, "", "@waits crowd 1500");
    let idle_percent = scratch.view("system")["rows"][1]["idle_percent"].as_f64().unwrap();
    // If something else keeps the other CPU busy, there is no better place for them.
    let (kind, words) = if idle_percent > 55.0 { ("crowding", "crowded on CPU 0") } else { ("", "CPU") };
    let findings = scratch.view("summary");
    assert!(
        list(&findings["rows"])
            .iter()
            .any(|row| row["kind"].to_string().contains(kind) && row["finding"].to_string().contains(words))
    );
}

#[test]
fn known_loads_come_out_on_their_cpus() {
    let scratch = Scratch::new();
    let (_, finished) = record_with(&scratch, "", "@cpu loads 4000");
    let view = scratch.view("system");
    let (wall_ns, share) =
        (number(&view["duration_ns"]), |cpu: usize, key: &str| view["rows"][cpu][key].as_f64().unwrap());
    // Whatever else the machine runs is in the node's figures too, and so is the collector.
    let others: i64 = list(&view["processes"])
        .iter()
        .filter(|row| row["target"] == "no")
        .map(|row| number(&row["cpu_ns"]))
        .sum();
    let slack = 3.0 + percent(others, wall_ns) + share(0, "stolen_percent") + share(0, "interrupt_percent");
    assert_in(
        "user time on CPU 0, less the truth",
        share(0, "user_percent") - percent(finished.fact("computing"), wall_ns),
        -slack..=slack,
    );
    assert_in("idle time on CPU 1", share(1, "idle_percent"), 0.0..=3.0);
    let in_kernel = share(1, "kernel_percent") + share(1, "interrupt_percent") + share(1, "stolen_percent");
    assert_in("kernel time on CPU 1", in_kernel, 100.0 - slack..=100.0);
    let total = |key| list(&view["timeline"]).iter().map(|step| number(&step[key])).sum::<i64>();
    assert_near("the timeline", total("duration_ns"), wall_ns, 3.0);
    assert!(total("switches") > 400 && total("memory_bytes") > 0);
}

#[test]
#[ignore = "sets a CPU quota: runs in guests"]
fn a_quota_is_named_as_throttling_under_v1_and_v2() {
    for (prepare, undo) in [
        (
            "echo +cpu > /sys/fs/cgroup/cgroup.subtree_control; cd /sys/fs/cgroup; mkdir job; echo 30000 100000 > job/cpu.max",
            "echo -cpu > cgroup.subtree_control",
        ),
        (
            "mkdir v1; until mount -t cgroup -o cpu,cpuacct none v1; do sleep 1; done; cd v1; mkdir job; echo 30000 > job/cpu.cfs_quota_us",
            "cd ..; umount v1",
        ),
    ] {
        let scratch = Scratch::new();
        let job = "sh -c 'echo $$ > job/cgroup.procs; exec $WORKLOADS/cpu busy 900'";
        scratch
            .script(
                "",
                &format!("here=$PWD; {prepare}; $PROFILER record -o $here/out -- {job}; rmdir job; {undo}"),
            )
            .ok();
        let finding = &scratch.view("summary")["rows"][0];
        assert!(
            finding["kind"] == "throttling" && finding["evidence"].to_string().contains("cgroup /job"),
            "{finding}"
        );
    }
}

#[test]
fn sleep_matches_idle_time_and_what_is_missing_is_said() {
    let scratch = Scratch::new();
    record_with(&scratch, "", "@waits condition 300");
    let (power, system) = (scratch.view("power"), scratch.view("system"));
    let total =
        |view: &serde_json::Value, key| list(&view["rows"]).iter().map(|row| number(&row[key])).sum::<i64>();
    // Idle time includes any polling before a sleep, and a sleep the interrupt that ends it.
    let (asleep_ns, idle_ns) = (total(&power, "time_ns"), total(&system, "idle_ns"));
    let ceiling = percent(idle_ns + total(&system, "interrupt_ns") + total(&system, "kernel_ns"), idle_ns);
    assert_in("asleep, % of idle", percent(asleep_ns, idle_ns), 50.0..=ceiling + 5.0);
    let woken =
        list(&power["wakers"]).iter().find(|row| row["cause"].to_string().contains("waits (")).unwrap();
    assert_in("wake-ups for the workload", number(&woken["count"]) as f64, 100.0..=450.0);
    let has_rapl = fs::read_dir("/sys/class/powercap").is_ok_and(|mut zones| zones.next().is_some());
    assert_eq!(power["unavailable"].to_string().contains("energy"), !has_rapl);
}
