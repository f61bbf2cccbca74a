//! OpenMP programs that time themselves, under each runtime and each way of waiting.

use serde_json::Value;

use super::build_and;
use crate::support::*;

const GCC: &str = "gcc -O2 -g -fopenmp $BUILT/stencil.c";
const CLANG: &str = "clang -O2 -g -fopenmp $BUILT/stencil.c";
const GFORTRAN: &str = "gfortran -O2 -g -fopenmp $BUILT/stencil.f90";

fn record_stencil(compile: &str, policy: &str, arguments: &str) -> (Scratch, Finished) {
    let scratch = Scratch::new();
    let finished = build_and(
        &scratch,
        "",
        &format!("{compile}; OMP_WAIT_POLICY={policy} record -- ./a.out {arguments} 2"),
    );
    (scratch, finished)
}

fn kinds(summary: &Value) -> Vec<&str> {
    list(&summary["rows"]).iter().map(|row| row["kind"].as_str().unwrap()).collect()
}

/// Compares shares of the two threads' time, or of one's.
fn assert_share(what: &str, (time_ns, wall_ns): (&Value, &Value), finished: &Finished, threads: i64) {
    let own = percent(finished.fact(what), threads * finished.fact("wall"));
    assert_in(
        &format!("error in {what}, points of {own:.0}"),
        percent(number(time_ns), threads * number(wall_ns)) - own,
        -5.0..=5.0,
    );
}

#[test]
fn imbalance_and_serial_time_match_the_programs_own_timers() {
    for (compile, policy) in
        [GCC, CLANG, GFORTRAN].into_iter().flat_map(|compile| [(compile, "active"), (compile, "passive")])
    {
        // A step spans several samples, so that a period that happens to divide it moves no share far.
        let (scratch, finished) = record_stencil(compile, policy, "900 220 0");
        let (view, summary) = (scratch.view("openmp"), scratch.view("summary"));
        let (region, source) =
            (&view["rows"][0], format!("{}:{}", compile.rsplit('/').next().unwrap(), finished.fact("line")));
        assert!(region["source"] == source && region["threads"] == 2, "{region}");
        assert_share("imbalance", (&region["imbalance_ns"], &view["wall_ns"]), &finished, 2);
        assert_share("serial", (&view["serial_ns"], &view["wall_ns"]), &finished, 1);
        assert!(kinds(&summary).contains(&"imbalance") && kinds(&summary).contains(&"serial"));
        assert!(row(&summary["rows"], "kind", "imbalance")["finding"].as_str().unwrap().contains(&source));
        let spin_ns: i64 =
            list(&scratch.view("threads")["rows"]).iter().map(|row| number(&row["spin_ns"])).sum();
        let waiting_ns = finished.fact("imbalance") + finished.fact("serial");
        assert_in(
            "spin, % of waiting",
            percent(spin_ns, waiting_ns),
            if policy == "active" { 75.0..=110.0 } else { 0.0..=15.0 },
        );
    }
}

#[test]
fn a_balanced_program_has_no_such_finding() {
    for compile in [GCC, CLANG] {
        // A neighbour that takes a CPU unbalances it, as its own timers then show.
        let (scratch, finished) = record_stencil(compile, "active", "0 0 0");
        let (summary, is_balanced) =
            (scratch.view("summary"), finished.fact("imbalance") * 10 < finished.fact("wall"));
        assert!(
            !kinds(&summary).iter().any(|&kind| ["serial", "overhead", "lock"].contains(&kind)
                || (kind == "imbalance" && is_balanced))
        );
        assert!(kinds(&summary).contains(&"hotspot"));
    }
}

#[test]
fn time_for_a_critical_section_is_the_regions_and_the_locks() {
    for (compile, policy) in [(GCC, "active"), (GCC, "passive"), (CLANG, "active")] {
        let (scratch, finished) = record_stencil(compile, policy, "0 0 100");
        let view = scratch.view("openmp");
        assert_share("locks", (&view["rows"][0]["lock_ns"], &view["wall_ns"]), &finished, 2);
        assert_near(
            "waiting",
            number(&scratch.view("locks")["rows"][0]["wait_ns"]),
            finished.fact("locks"),
            25.0,
        );
    }
}

#[test]
fn spinning_is_told_from_work_after_a_late_attach_and_in_every_view() {
    let scratch = Scratch::new();
    build_and(&scratch, "", GCC);
    let target = Running::start(&mut scratch.command("env OMP_WAIT_POLICY=active ./a.out 200 65 0 1000"));
    sleep_ms(300);
    attach(&scratch, &format!("-p {}", target.pid()), || sleep_ms(1000));
    let total =
        |view: &str| list(&scratch.view(view)["rows"]).iter().map(|row| number(&row["spin_ns"])).sum::<i64>();
    let spin_ns = number(&scratch.view("summary")["spin_ns"]);
    assert_in(
        "spin, % of running",
        percent(spin_ns, number(&scratch.view("summary")["running_ns"])),
        30.0..=47.0,
    );
    for view in ["threads", "hotspots", "timeline"] {
        assert_near(view, total(view), spin_ns, 10.0);
    }
    for view in ["top-down", "concurrency"] {
        assert_near(view, number(&scratch.view(view)["spin_ns"]), spin_ns, 10.0);
    }
}
