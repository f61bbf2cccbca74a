//! Leaks and lock order beside valgrind's, other allocators, and Inspector's command lines.

use super::SOURCES;
use crate::support::*;

#[test]
fn every_allocation_adds_up_to_what_valgrind_has_in_use_at_exit() {
    for line in ["@heap every-way 1", "@heap leaky 20", "@thrower"] {
        let scratch = Scratch::new();
        let report = scratch.run(&format!("valgrind {line}")).ok().stderr;
        let in_use =
            report.split_once("in use at exit: ").unwrap().1.split(' ').next().unwrap().replace(',', "");
        record_with(&scratch, "--every-allocation", line);
        let view = scratch.view("leaks");
        assert_eq!(view["heap_bytes"].to_string(), in_use, "{line}");
        assert_eq!(
            number(&view["bytes"]) - number(&view["heap_bytes"]),
            if line.contains("every") { 2 << 20 } else { 0 }
        );
    }
}

#[test]
fn verdicts_agree_with_helgrinds() {
    for (scene, has_cycle) in [("inverted 3", true), ("ordered 3", false), ("reused 1", false)] {
        let scratch = Scratch::new();
        let report = scratch.run(&format!("valgrind --tool=helgrind @order {scene}")).ok().stderr;
        record_with(&scratch, "--with lock-order", &format!("@order {scene}"));
        assert_eq!(
            (report.contains("lock order"), scratch.view("lock-order")["cycles"] == 1),
            (has_cycle, has_cycle),
            "{scene}"
        );
    }
}

#[test]
fn jemalloc_and_rust_are_followed_too() {
    let scratch = Scratch::new();
    let line = words("profiler record -o out --every-allocation -- @thrower").join(" ");
    scratch
        .script("", &line.replace("-- ", "-- env LD_PRELOAD=/usr/lib/x86_64-linux-gnu/libjemalloc.so.2 "))
        .ok();
    let leaks = scratch.view("leaks --function shop::order");
    assert_eq!(
        (&leaks["rows"][0]["function"], number(&leaks["heap_bytes"])),
        (&"shop::order".into(), 900 * 1024)
    );
    let build = format!(
        "rm -r out; {} -O -g --edition 2024 {SOURCES}/workloads/built/forget.rs; $PROFILER record -o out --with heap -- ./forget",
        env!("RUSTC")
    );
    scratch.script("", &build).ok();
    let leak = &scratch.view("leaks")["rows"][0];
    assert_eq!((&leak["function"], number(&leak["bytes"])), (&"forget::hoard".into(), 5_000_000));
}

#[test]
fn inspectors_and_vtunes_names_lead_to_these_views_and_the_web_page_has_them() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(profiler_path(), scratch.path().join("inspxe-cl")).unwrap();
    let inspector = |line: &str| scratch.run(&format!("{}/inspxe-cl {line}", scratch.path().display())).ok();
    for (kind, program, shown) in
        [("mi2", "@heap leaky 5", "set_up"), ("ti1", "@order inverted 1", "backwards")]
    {
        let finished = inspector(&format!("-c {kind} -r {kind} -- {program}"));
        assert!(
            finished.stderr.contains(shown)
                && finished.stderr.contains("Invalid accesses and data races are not checked")
        );
        assert!(inspector(&format!("-report problems -r {kind}")).stdout.contains(shown));
        assert!(
            scratch
                .run(&format!("profiler export {kind} --format html"))
                .ok()
                .stdout
                .contains(&format!(">{}</h2>", if kind == "mi2" { "Leaks" } else { "Order" }))
        );
    }
    scratch.run("profiler -collect memory-consumption -r mc -- @heap every-way 0").ok();
    assert!(scratch.run("profiler -report memory-consumption -r mc").ok().stdout.contains("hold_peak"));
    scratch.run("profiler -collect anomaly-detection -- true").fails(1, &["region=FUNCTION"]);
    scratch.run("profiler record --all --with heap").fails(1, &["a command, --pid or --cgroup"]);
}
