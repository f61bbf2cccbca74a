//! Loops are classed as their compiler says that it built them.

use serde_json::Value;

use crate::support::*;

/// The hottest loop of a scene. If gcc vectorised the multiply, it is at the line and of a width that gcc reports.
pub fn check_multiply(scene: &str, bits: i64) -> Scratch {
    let scratch = Scratch::new();
    let (_, finished) = record_with(&scratch, "", &format!("@matrix {scene} 400"));
    let (view, line) = (scratch.view("loops"), finished.fact("inner_line"));
    let hot = &view["rows"][0];
    assert_eq!(
        (&hot["function"], &hot["precision"], number(&hot["line"])),
        (&"multiply".into(), &"double".into(), line)
    );
    assert_eq!(
        (hot["kind"].as_str(), number(&hot["bits"])),
        (Some(if bits > 0 { "vector" } else { "scalar" }), bits)
    );
    assert!(number(&hot["cpu_bits"]) >= bits.max(128) && hot["innermost"] == 1);
    let report = std::fs::read_to_string(format!("{}/matrix.txt", env!("OUT_DIR"))).unwrap();
    let width = if scene == "sve" { "variable length".to_owned() } else { format!("{} byte", bits / 8) };
    let is_reported = |text: &str| text.contains(&format!("matrix.c:{line}:")) && text.contains(&width);
    assert_eq!(report.lines().any(is_reported), bits > 0, "{report}");
    assert_eq!(finished.stderr.contains("Scalar loop in multiply"), bits == 0);
    scratch
}

fn hottest(scene: &str) -> (Value, Finished) {
    let scratch = Scratch::new();
    let (_, finished) = record_with(&scratch, "", &format!("@matrix {scene} 300"));
    (scratch.view("loops")["rows"][0].clone(), finished)
}

#[test]
fn a_scalar_multiply_is_a_finding_with_the_flag_that_explains_it() {
    let scratch = check_multiply("scalar", 0);
    let summary = scratch.view("summary");
    assert!(
        row(&summary["rows"], "kind", "scalar-loop")["evidence"]
            .as_str()
            .unwrap()
            .contains("-fopt-info-vec-missed")
    );
    assert_eq!(scratch.view("hpc")["vector_percent"], 0.0);
}

#[test]
fn a_multiply_for_the_vectors_that_every_cpu_has_is_128_bits_wide() {
    let scratch = check_multiply(if cfg!(target_arch = "aarch64") { "neon" } else { "sse2" }, 128);
    let view = scratch.view("hpc");
    assert_in("vectorised, %", view["vector_percent"].as_f64().unwrap(), 95.0..=100.0);
    assert_in("one of the CPUs, %", view["effective_cpu_percent"].as_f64().unwrap(), 0.1..=50.0);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn wider_multiplies_and_gathers_are_seen_where_the_cpu_can_run_them() {
    assert!(is_x86_feature_detected!("avx2"), "this test needs a CPU with AVX2");
    check_multiply("avx2", 256);
    assert!(number(&hottest("gather").0["gathers"]) > 0);
    match is_x86_feature_detected!("avx512f") {
        true => drop(check_multiply("avx512", 512)),
        false => eprintln!("SKIPPED: this CPU has no AVX-512"),
    }
}

#[test]
fn divisions_roots_and_calls_are_named_with_what_they_prevent() {
    let (sum, finished) = hottest("sum");
    assert_eq!(
        (&sum["function"], &sum["precision"], number(&sum["divisions"])),
        (&"sum_in_order".into(), &"single".into(), 1)
    );
    assert!(finished.stderr.contains("-ffast-math"));
    let (roots, _) = hottest("call");
    assert_eq!((&roots["function"], number(&roots["square_roots"])), (&"roots".into(), 1));
    assert!(roots["calls"].as_str().unwrap().contains("cos") && roots["self_percent"].as_f64() > Some(80.0));
}
