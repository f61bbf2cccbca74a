//! The views that came with the interface, through `report`: source, callers, timeline, and trees of waits.

use std::fs;

use profiler::model::{Release, Sample, StackId, Wait};
use profiler::store::Stored;
use profiler_tests::example;
use serde_json::{Value, json};

use super::*;

const PROGRAM: &str = "\
#include <stdio.h>
static inline unsigned long mix(unsigned long value) {
    for (int i = 0; i < 1000; i++) value = value * value + i;
    return value;
}
__attribute__((noipa)) unsigned long stir(unsigned long value) {
    for (int i = 0; i < 300000; i++) value = mix(value);
    return value;
}
__attribute__((noipa)) unsigned long cold(unsigned long value) { return stir(value) + 1; }
int main(int count, char **words) { return printf(\"%lu %s\\n\", cold(count), *words) < 0; }
";

fn texts(rows: &Value) -> String {
    list(rows).iter().map(|row| row["text"].as_str().unwrap()).collect::<Vec<_>>().join("\n")
}

#[test]
fn source_and_assembly_follow_files_that_move_change_or_go() {
    let scratch = Scratch::new();
    fs::write(scratch.path().join("stir.c"), PROGRAM).unwrap();
    scratch
        .script("env", "gcc -O2 -g stir.c -o stir; $PROFILER record -qo out -- ./stir; mkdir -p moved/deep")
        .ok();
    let listing = |more: &str| scratch.view(&format!("source --function stir {more}"));
    let state = |view: &Value| view["files"][0]["state"].as_str().unwrap().to_owned();
    let view = listing("");
    assert_eq!((state(&view), &scratch.view("source")["function"]), ("same".to_owned(), &json!("stir")));
    for (function, line) in [("stir", 7), ("mix", 3)] {
        let row = list(&view["rows"])
            .iter()
            .find(|row| row["function"] == function && row["line"] == line)
            .unwrap();
        assert!(
            row["text"] == PROGRAM.lines().nth(line - 1).unwrap() && row["percent"].as_f64() > Some(90.0),
            "{row}"
        );
    }
    // The instructions are those that binutils sees, and share out all of the time.
    let dump = scratch.run("objdump --disassemble=stir --no-show-raw-insn stir").ok().stdout;
    let addresses: Vec<&str> =
        dump.lines().filter_map(|line| Some(line.split_once(":\t")?.0.trim())).collect();
    assert_eq!(
        Vec::from_iter(list(&view["instructions"]).iter().map(|row| row["address"].as_str().unwrap())),
        addresses
    );
    let total_ns: i64 = list(&view["instructions"]).iter().map(|row| number(&row["total_ns"])).sum();
    assert_eq!(total_ns, number(&row(&scratch.view("hotspots")["rows"], "function", "stir")["total_ns"]));
    assert!(texts(&scratch.view("source --function mix")["instructions"]).contains("imul"));

    scratch
        .script(
            "env",
            "mv stir stir.c moved/deep; { echo; cat moved/deep/stir.c; } > stir.c; gcc -O1 -g stir.c -o stir",
        )
        .ok();
    let changed = listing("");
    assert_eq!((state(&changed), texts(&changed["rows"]).trim()), ("changed".to_owned(), ""));
    assert_eq!(changed["instructions"].as_array().map(Vec::len), Some(addresses.len()));
    assert!(
        scratch
            .run("profiler report out --view source")
            .ok()
            .stdout
            .contains("stir.c has changed since the recording")
    );
    assert_eq!(listing("--source-dir moved/deep")["rows"], view["rows"]);

    // With no code in the result, only the very same build will do.
    scratch.script("env", "rm stir.c out/instructions/*").ok();
    assert_eq!((state(&listing("")), texts(&listing("")["instructions"]).trim()), ("missing".to_owned(), ""));
    assert_eq!(texts(&listing("--binary-dir moved/deep")["instructions"]), texts(&view["instructions"]));
    scratch.run("profiler report out --source-dir nowhere").fails(1, &["no such directory: nowhere"]);
}

#[test]
fn callers_trees_and_the_timeline_add_up_to_the_tables() {
    let scratch = example(example::SMALL);
    let stored = Stored::open(&scratch.path().join("out")).unwrap();
    let (samples, waits): (Vec<Sample>, Vec<Wait>) = (stored.load(&[]).unwrap(), stored.load(&[]).unwrap());
    let sampled = |stacks: &[i32]| {
        samples.iter().filter(|row| stacks.contains(&row.stack_id.0)).map(|row| row.weight_ns).sum::<i64>()
    };
    let callers = scratch.view("callers --function audit");
    assert_eq!(number(&row(&callers["rows"], "function", "worker")["total_ns"]), sampled(&[2, 3]));
    assert_eq!(
        [&row(&callers["callees"], "function", "memcmp")["total_ns"], &callers["self_ns"]].map(number),
        [sampled(&[3]), sampled(&[2])]
    );

    let (all_ns, waited_ns) = (sampled(&[0, 1, 2, 3, 4]), waits.iter().map(|row| row.weight_ns).sum::<i64>());
    assert_eq!(number(&scratch.view("top-down --time both")["total_ns"]), all_ns + waited_ns);
    let disk = row(&scratch.view("bottom-up --time waiting")["rows"], "function", "[waiting: disk]").clone();
    let read_ns: i64 = waits.iter().filter(|row| row.stack_id == StackId(7)).map(|row| row.weight_ns).sum();
    assert_eq!((number(&disk["total_ns"]), &disk["category"]), (read_ns, &json!("io")));

    let caused_ns: i64 = stored.load::<Release>(&[]).unwrap().iter().map(|row| row.weight_ns).sum();
    assert_eq!(
        number(&row(&scratch.view("source --function settle")["rows"], "source", "books.c:9")["caused_ns"]),
        caused_ns
    );

    // A step is a slice, in which a thread did one thing.
    let timeline = scratch.view("timeline --steps 250");
    assert_eq!(number(&timeline["all"][0]["running_ns"]), all_ns);
    let steps = list(&row(&timeline["rows"], "name", "worker-1")["steps"]).to_vec();
    for wait in waits.iter().filter(|wait| wait.thread_id.0 == 1) {
        let category = ["lock", "io", "runnable"]
            [["futex", "disk", "runnable"].iter().position(|&name| name == wait.reason.name()).unwrap()];
        assert_eq!(steps[(wait.time_ns / (20 * MS)) as usize], json!([category, 100]));
    }
    let teller = list(&row(&timeline["rows"], "name", "teller-0")["steps"]).to_vec();
    assert_eq!([&teller[199], &teller[200]], [&Value::Null, &json!(["lock", 100])]);
    assert_eq!(scratch.view("timeline --last 1s")["from_ns"], 4000 * MS);
    scratch.run("profiler report out --view hotspots --time both").fails(1, &["top-down"]);
}
