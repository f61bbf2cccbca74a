//! One program, built in every way. `nm` says which function each frame is in.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use profiler::model::{Ending, Frame, Stack};

use super::{build_and, result};
use crate::support::*;

/// Each function of the workload, and those that call it. A signal can interrupt only `outer`.
const CALLERS: [(&str, &[&str]); 5] = [
    ("leaf", &["compare", "middle", "outer", "handler"]),
    ("compare", &["middle"]),
    ("middle", &["outer"]),
    ("handler", &["outer"]),
    ("outer", &[]),
];

/// The workload's own functions, by address.
fn functions(scratch: &Scratch, file: &str) -> Vec<(Range<i64>, &'static str)> {
    let symbol = |line: &str| {
        let [start, bytes, _, name] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let name =
            name.trim_start_matches("main.").trim_start_matches("chain::").trim_start_matches("__grid_MOD_");
        let [start, bytes] = [start, bytes].map(|number| i64::from_str_radix(number, 16).unwrap());
        let (name, _) = CALLERS.iter().find(|(own, _)| name.split('.').next() == Some(own))?;
        Some((start..start + bytes, *name))
    };
    scratch
        .run(&format!("nm --print-size --demangle {file}"))
        .ok()
        .stdout
        .lines()
        .filter_map(symbol)
        .collect()
}

/// Each build is a name, and a command that makes `$1`. A stripped copy of each runs too.
fn check(builds: &[(&str, &str)], leaf: &str) {
    let scratch = Scratch::new();
    let build = |(name, command): &(&str, &str)| {
        format!("set -- {name}; {command}; strip -o $1-stripped $1; echo \"./$1; ./$1-stripped\" >> all\n")
    };
    build_and(&scratch, "", &(builds.iter().map(build).collect::<String>() + "record -F 4000 -- sh -e all"));
    let (recording, mut faults) = (result(&scratch), Vec::new());
    let mut by_program = BTreeMap::<_, Vec<&Stack>>::new();
    let programs: BTreeMap<_, _> =
        recording.threads.iter().map(|thread| (thread.thread_id, &*thread.process)).collect();
    for sample in &recording.samples {
        by_program.entry(programs[&sample.thread_id]).or_default().push(recording.stack(sample.stack_id));
    }
    for (name, _) in builds {
        let known = functions(&scratch, name);
        for program in [name.to_string(), format!("{name}-stripped")] {
            let stacks = &by_program[&program[..program.len().min(15)]];
            let own = |frame: &Frame| {
                let found =
                    known.iter().find(|(code, _)| *frame.module == *program && code.contains(&frame.offset));
                found.filter(|_| !frame.inlined).map(|&(_, name)| name)
            };
            let (mut names, mut in_leaf) = (BTreeSet::new(), 0);
            for stack in stacks {
                let frames = || stack.frame_ids.iter().map(|id| &recording.frames[id.index()]);
                let chain: Vec<&str> = frames().filter_map(own).collect();
                let calls = |pair: &[&str]| {
                    CALLERS.iter().any(|(callee, callers)| *callee == pair[0] && callers.contains(&pair[1]))
                };
                if !chain.windows(2).all(calls)
                    || (stack.complete && chain.last().is_some_and(|&root| root != "outer"))
                {
                    faults.push(format!("{program}: a false caller in {:?}", stack.functions));
                }
                names.extend(frames().filter_map(|frame| Some((own(frame)?, &*frame.function))));
                in_leaf += usize::from(chain.first() == Some(&"leaf"));
            }
            let complete =
                percent(stacks.iter().filter(|stack| stack.complete).count() as i64, stacks.len() as i64);
            println!("{program}: {} samples, {complete:.1}% complete", stacks.len());
            // With no symbol and no unwind data, nothing tells one function from the next.
            names.retain(|(_, shown)| !(program.contains("bare") && shown.starts_with('[')));
            let (meant, shown): (BTreeSet<&str>, BTreeSet<&str>) = names.iter().copied().unzip();
            let is_right = |(meant, shown): &(&str, &str)| {
                shown.ends_with(meant) || shown.starts_with(&format!("{program}+0x"))
            };
            let is_named =
                names.contains(&("leaf", leaf)) || (program.ends_with("stripped") && !name.starts_with("go"));
            if meant.len() != names.len()
                || shown.len() != names.len()
                || !names.iter().all(is_right)
                || !is_named
            {
                faults.push(format!("{program}: wrong names {names:?}"));
            }
            if complete < 99.0 || in_leaf * 2 < stacks.len() {
                let cut = stacks
                    .iter()
                    .rfind(|stack| !stack.complete)
                    .map(|stack| (stack.ending, &stack.functions));
                faults.push(format!("{program}: {complete:.1}% complete, {in_leaf} in the leaf: {cut:?}"));
            }
        }
    }
    faults.dedup();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn c_from_every_compiler_linker_and_library() {
    let c = |compiler: &str, flags: &str| format!("{compiler} -O2 -pthread {flags} $BUILT/chain.c -o $1");
    let no_tables = "-fno-asynchronous-unwind-tables";
    let builds = [
        ("gcc", c("gcc", "-g")),
        ("gcc-O0", c("gcc", "-O0")),
        ("fixed", c("gcc", "-no-pie")),
        ("static", c("gcc", "-static")),
        ("static-pie", c("gcc", "-static-pie")),
        ("lld", c("gcc", "-fuse-ld=lld")),
        ("lld-fixed", c("gcc", "-fuse-ld=lld -no-pie")),
        ("mold", c("gcc", "-fuse-ld=mold")),
        ("mold-fixed", c("gcc", "-fuse-ld=mold -no-pie")),
        ("clang", c("clang", "-g")),
        ("clang-lld", c("clang", "-fuse-ld=lld -static")),
        ("musl", c("musl-gcc", "")),
        ("musl-static", c("musl-gcc", "-static")),
        ("bare", c("gcc", no_tables)),
        ("bare-fp", c("gcc", &format!("{no_tables} -fno-omit-frame-pointer"))),
        ("bare-clang", c("clang", &format!("{no_tables} -fno-omit-frame-pointer"))),
        ("bare-g", c("gcc", &format!("{no_tables} -g -gz"))),
        (
            "split",
            c("gcc", "-g")
                + "; objcopy --only-keep-debug $1 $1.debug; objcopy -g --add-gnu-debuglink $1.debug $1",
        ),
    ];
    check(&builds.each_ref().map(|(name, command)| (*name, &**command)), "leaf");
}

#[test]
fn fortran() {
    let [usual, fixed] =
        ["-g", "-static"].map(|flags| format!("gfortran -O2 -fno-inline {flags} $BUILT/chain.f90 -o $1"));
    check(&[("fortran", &usual), ("f-static", &fixed)], "grid::leaf");
}

#[test]
fn rust() {
    let rustc =
        |flags| format!("{} -O --edition 2024 -Dwarnings {flags} $BUILT/chain.rs -o $1", env!("RUSTC"));
    let builds = [
        ("rust", "-g"),
        ("rust-bfd", "-C linker-features=-lld"),
        ("rust-static", "-C target-feature=+crt-static"),
    ];
    let builds = builds.map(|(name, flags)| (name, rustc(flags)));
    check(&builds.each_ref().map(|(name, command)| (*name, &**command)), "chain::leaf");
}

#[test]
fn go() {
    let go = |flags| format!("HOME=$PWD go build {flags} -o $1 $BUILT/chain.go");
    check(&[("go", &go("")), ("go-w", &go("-ldflags=-w")), ("go-pie", &go("-buildmode=pie"))], "main.leaf");
}

#[test]
fn fortran_with_automatic_arrays_of_2_mb() {
    let scratch = Scratch::new();
    build_and(
        &scratch,
        "",
        "gfortran -O2 -fno-inline -fstack-arrays $BUILT/chain.f90; record -- ./a.out large",
    );
    let recording = result(&scratch);
    let is_whole =
        |stack: &Stack| stack.complete && recording.passes(stack.stack_id, &["grid::outer", "main"]);
    assert_in("whole, %", recording.sample_percent(is_whole), 95.0..=100.0);
    assert!(recording.sampled_ns(&["grid::leaf", "grid::middle", "grid::outer"]) > 500 * MS);
}

#[test]
fn a_file_with_no_section_headers_is_unwound_by_its_segments() {
    let scratch = Scratch::new();
    let blank =
        |at, bytes| format!("dd if=/dev/zero of=a.out bs=1 seek={at} count={bytes} conv=notrunc status=none");
    build_and(
        &scratch,
        "",
        &format!("gcc -O2 -pthread $BUILT/chain.c; {}; {}; record -- ./a.out", blank(40, 8), blank(60, 4)),
    );
    let recording = result(&scratch);
    recording.assert_stacks_are_whole();
    let by_address = |stack: &Stack| stack.function.starts_with("a.out+0x") && !stack.guessed;
    assert_in("named by address, %", recording.sample_percent(by_address), 60.0..=100.0);
}

#[test]
fn a_32_bit_process_has_its_time_its_leaves_and_a_label() {
    let scratch = Scratch::new();
    build_and(
        &scratch,
        "",
        "gcc -m32 -idirafter /usr/include/x86_64-linux-gnu -O2 -pthread $BUILT/chain.c; record -- ./a.out",
    );
    let recording = result(&scratch);
    assert_in("labelled, %", recording.sample_percent(|stack| stack.ending == Ending::Bits32), 95.0..=100.0);
    assert!(recording.sampled_ns(&["leaf"]) > 120 * MS);
    assert!(
        row(&scratch.view("quality")["rows"], "module", "a.out")["why"].as_str().unwrap().contains("32-bit")
    );
}
