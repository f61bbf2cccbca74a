//! Comparisons of programs whose differences were planted.

use super::build_and;
use crate::support::*;

const RECORD: &str = "$PROFILER record -q -F 10000 -o";

fn changes(scratch: &Scratch, arguments: &str) -> Vec<serde_json::Value> {
    let diff: serde_json::Value =
        scratch.run(&format!("profiler diff --format json {arguments}")).ok().stdout.parse().unwrap();
    println!("{}", scratch.run(&format!("profiler diff {arguments}")).stdout);
    list(&diff["rows"])
        .iter()
        .filter(|row| row["verdict"] == "more" || row["verdict"] == "less")
        .cloned()
        .collect()
}

/// Time that a hypervisor steals is a real difference between two runs, so such a run is made again. Returns its time in `parse`.
fn record_calmly(scratch: &Scratch, out: &str, command: &str) -> i64 {
    let attempt = |_| {
        let own_ns =
            scratch.script("", &format!("rm -rf {out}; {RECORD} {out} -- {command}")).ok().fact("parse");
        let sampled_ns = Recording::finished(&scratch.path().join(out)).sampled_ns(&["parse"]);
        ((sampled_ns - own_ns).abs() < 7 * MS).then_some(own_ns)
    };
    (0..30).find_map(attempt).expect("in 30 runs, the samples never agreed with the workload's clock")
}

#[test]
fn a_slower_function_and_a_new_lock_are_found_across_a_rebuild() {
    let scratch = Scratch::new();
    let script = format!(
        "gcc -O2 -pthread -no-pie -falign-functions=256 $BUILT/../versions.c -o rebuilt; {RECORD} c -- ./rebuilt run 3"
    );
    build_and(&scratch, "", &script);
    let before_ns = record_calmly(&scratch, "a", "$WORKLOADS/versions run 1");
    let truth_ns = record_calmly(&scratch, "b", "./rebuilt run 2") - before_ns;
    let slower = changes(&scratch, "a b");
    let parse = slower.iter().find(|row| row["name"] == "parse").expect("parse is no change");
    assert_near("the change in parse", number(&parse["change_ns"]), truth_ns, 30.0);
    let locked = changes(&scratch, "a c");
    assert!(
        locked[0]["kind"] == "lock" && locked[0]["name"] == "cache_lock" && locked[0]["verdict"] == "more"
    );
    assert_eq!(changes(&scratch, "c a")[0]["verdict"], "less");
    scratch.run("profiler diff a c --fail-above 10%").fails(3, &["lock cache_lock +"]);
    scratch.run("profiler diff a a --fail-above 0").ok();
    scratch.run("profiler diff a b --fail-above lots").fails(2, &["such as 5"]);
    assert!(
        scratch
            .run("profiler diff a b --format csv")
            .ok()
            .stdout
            .starts_with("before_ns,after_ns,change_ns,ratio,")
    );
    scratch.run("profiler diff a b -o flame.svg").ok();
    let flame = std::fs::read_to_string(scratch.path().join("flame.svg")).unwrap();
    assert!(flame.lines().any(|line| line.contains("<title>parse in") && line.contains(r#"class="more""#)));
}

#[test]
#[ignore = "measures a rate, in 40 recordings: run it with `cargo xtask e2e two_runs -- --include-ignored`"]
fn two_runs_of_one_program_are_no_change_in_19_pairs_of_20() {
    let is_changed = |_: &i32| {
        let scratch = Scratch::new();
        scratch
            .script("", &format!("for out in a b; do {RECORD} $out -- $WORKLOADS/versions run 3; done"))
            .ok();
        !changes(&scratch, "a b").is_empty()
    };
    assert_in("pairs with a change", (0..20).filter(is_changed).count() as f64, 0.0..=1.0);
}
