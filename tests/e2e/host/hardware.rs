//! Counters beside perf's, a real BLAS, and Advisor's command lines.

use crate::support::*;

#[test]
fn counts_agree_with_perf_stat() {
    let scratch = Scratch::new();
    let line = words("@memory instructions 2000").join(" ");
    for (event, key, line) in [
        ("instructions", "instructions", &*line),
        ("minor-faults", "minor_faults", &words("@memory touch 5000").join(" ")),
    ] {
        let counted = scratch.run(&format!("perf stat -x, -e {event} {line}")).stderr;
        let truth: i64 = counted.lines().filter_map(|line| line.split(',').next()?.parse::<i64>().ok()).sum();
        if truth == 0 && event == "instructions" {
            eprintln!("SKIPPED: this machine has no hardware counters");
            continue;
        }
        _ = std::fs::remove_dir_all(scratch.path().join("out"));
        record_with(&scratch, &format!("--with counters --event {event}"), line);
        assert_near(event, number(&scratch.view("counters")[key]), truth, 3.0);
    }
}

#[test]
fn a_counter_that_cannot_overflow_is_charged_by_the_clock() {
    if !std::path::Path::new("/sys/bus/event_source/devices/msr/events/tsc").exists() {
        return eprintln!("SKIPPED: this machine has no msr/tsc event");
    }
    let scratch = Scratch::new();
    let (_, finished) = record_with(&scratch, "--event tsc", "@cpu shares 60");
    let view = scratch.view("counters");
    let [half, fifth] = ["half", "fifth"]
        .map(|function| number(&scratch.view(&format!("counters --function {function}"))["tsc"]));
    assert!(half + fifth < number(&view["tsc"]));
    assert_in(
        "error in the share, points",
        percent(fifth, half + fifth)
            - percent(finished.fact("fifth"), finished.fact("half") + finished.fact("fifth")),
        -4.0..=4.0,
    );
}

#[test]
fn a_real_blas_is_not_called_scalar() {
    let scratch = Scratch::new();
    let python = std::env::var("PROFILER_TEST_PYTHON").unwrap();
    let program = "import numpy\na = numpy.ones((1500, 1500))\nfor _ in range(8): a @ a";
    let mut command = scratch.command(&format!("profiler record -o out -- {python} -c"));
    let finished = run(command.arg(program).env("OPENBLAS_NUM_THREADS", "1")).ok();
    let view = scratch.view("loops");
    let hot = &view["rows"][0];
    assert!(
        hot["module"].as_str().unwrap().contains("blas")
            && hot["kind"] == "vector"
            && hot["precision"] == "double"
    );
    assert!(
        number(&view["vector_ns"]) * 10 > number(&view["floating_point_ns"]) * 9
            && !finished.stderr.contains("Scalar loop")
    );
}

#[test]
fn advisors_and_vtunes_names_lead_to_these_views() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(profiler_path(), scratch.path().join("advixe-cl")).unwrap();
    let advisor = |line: &str| scratch.run(&format!("{}/advixe-cl {line}", scratch.path().display()));
    assert!(
        advisor("--collect survey --project-dir p -- @matrix scalar 200")
            .ok()
            .stderr
            .contains("scalar double")
    );
    assert!(
        advisor("--collect=suitability --project-dir=p -- @matrix sum 200")
            .ok()
            .stderr
            .contains("Wall time:")
    );
    assert!(advisor("--report survey --project-dir p --format csv").ok().stdout.contains("sum_in_order"));
    for name in ["dependencies", "map"] {
        advisor(&format!("--collect {name} --project-dir p -- true")).fails(1, &[name, "not supported"]);
    }
    scratch.run("profiler -collect memory-access -r out -- @memory huge 0").ok();
    assert!(scratch.run("profiler -report memory-access -r out").ok().stdout.contains("Huge pages"));
    assert!(scratch.run("profiler -report hw-events -r out").ok().stdout.contains("Page faults"));
}
