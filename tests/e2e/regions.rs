//! The slow calls among many, each with its cause.

use crate::support::*;

#[test]
fn five_slow_calls_among_thousands_each_have_their_own_cause() {
    let (scratch, calls) = (Scratch::new(), sized(10_000, 1_000));
    let (recording, finished) =
        record_with(&scratch, "--region handle --region calls:begin..end", &format!("@calls serve {calls}"));
    let view = scratch.view("regions");
    for name in ["handle", "calls:begin..end"] {
        let region = row(&view["rows"], "region", name);
        assert_eq!(number(&region["calls"]), calls);
        assert_near("the longest", number(&region["longest_ns"]), finished.fact("longest"), 2.0);
        // A busy machine adds outliers of its own, of a few time slices.
        let slowest = list(&view["outliers"])
            .iter()
            .filter(|row| row["region"] == name && row["cause"] != "preemption")
            .take(5);
        let mut causes = Vec::from_iter(slowest.map(|row| {
            ["cause", "object", "function"].map(|key| row[key].as_str().unwrap().split(':').next().unwrap())
        }));
        causes.sort_unstable();
        assert_eq!(
            causes,
            [
                ["code", "", "compact"],
                ["code", "", "rebuild_index"],
                ["file", "pipe", "handle"],
                ["lock", "table_lock", "handle"],
                ["sleep", "", "handle"]
            ]
        );
    }
    assert!(finished.stderr.contains("1. Slow calls of"));
    assert_eq!(
        recording.sampled_ns(&["rebuild_index", "serve", "main"]),
        recording.sampled_ns(&["rebuild_index"])
    );
}

#[test]
fn exceptions_pass_through_a_region_and_new_is_charged_to_its_caller() {
    let scratch = Scratch::new();
    let (_, finished) = record_with(
        &scratch,
        "--region order --region absent --region memchr --every-allocation",
        "@thrower",
    );
    assert_eq!((finished.fact("caught"), number(&scratch.view("regions")["rows"][0]["calls"])), (100, 900));
    assert!(finished.stderr.contains("--region absent: no program or library"));
    // What goes by that name only picks a function, once.
    assert_eq!(list(&scratch.view("regions")["rows"]).len(), 1);
    let leaks = scratch.view("leaks");
    assert!(
        list(&leaks["rows"]).iter().all(|row| row["function"] == "shop::order")
            && leaks["bytes"] == 900 * 1024
    );
}
