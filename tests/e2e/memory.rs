//! Page faults, huge pages and software events, against the kernel's own counts.

use crate::support::*;

#[test]
fn page_faults_are_charged_to_the_code_that_touched_the_pages_and_to_their_mapping() {
    let scratch = Scratch::new();
    let (_, finished) = record_with(&scratch, "", &format!("@memory touch {}", sized(10_000, 2_000)));
    let view = scratch.view("memory-access");
    let file = scratch.path().join("paged").display().to_string();
    for (function, mapping) in
        [("touch_anonymous", "[anonymous]"), ("touch_file", &file), ("clear_heap", "[heap]")]
    {
        assert_near(
            function,
            number(&row(&view["rows"], "function", function)["page_faults"]),
            finished.fact(function),
            5.0,
        );
        let found = list(&view["mappings"]).iter().find(|row| row["mapping"] == mapping).unwrap();
        assert_near(mapping, number(&found["page_faults"]), finished.fact(function), 5.0);
        assert_near("its size", number(&found["mapping_bytes"]), 4096 * finished.fact(function), 5.0);
    }
    assert!(
        scratch.run("profiler report out --view memory-access").stdout.contains("record --with counters")
    );
}

#[test]
fn huge_pages_match_the_kernels_and_every_view_says_what_it_lacks() {
    let scratch = Scratch::new();
    let (recording, finished) = record_with(&scratch, "--with counters", "@memory huge 0");
    let process = &scratch.view("memory-access")["huge_pages"][0];
    assert_eq!(number(&process["huge_bytes"]), finished.fact("huge_bytes"));
    assert_near("resident", number(&process["resident_bytes"]), 65 << 20, 5.0);
    let counters = scratch.view("counters");
    assert!(number(&counters["rows"][0]["self_ns"]) > 0);
    if recording.run.unavailable.contains_key("hardware counters") {
        assert!(counters["rows"][0].get("cycles").is_none() && counters.get("ipc").is_none());
        for view in ["counters", "memory-access", "hpc"] {
            let text = scratch.run(&format!("profiler report out --view {view}")).ok().stdout;
            assert!(
                text.split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" ")
                    .contains("this machine has no hardware counters"),
                "{text}"
            );
        }
    }
}

#[test]
fn a_named_event_has_its_exact_total_and_one_that_never_moves_is_unavailable() {
    let scratch = Scratch::new();
    let (_, finished) =
        record_with(&scratch, "--event context-switches,alignment-faults", "@memory doze 1000");
    let view = scratch.view("counters --group-by thread");
    assert_near("switches", number(&view["context_switches"]), finished.fact("switches"), 2.0);
    assert!(view.get("alignment_faults").is_none());
    assert!(
        scratch
            .run("profiler report out --view counters")
            .stdout
            .contains("alignment-faults: the counter never moved")
    );
    scratch.run("profiler record --event nothing -- true").fails(1, &["--event nothing", "no such event"]);
}
