//! Stacks are whole, and their names and lines are right.

use profiler::model::{Ending, Stack, State};

use crate::support::*;

#[test]
fn hundreds_of_brief_processes_have_whole_named_stacks() {
    // Our time and getrusage's differ by a fixed amount for each process: 20 us, but 700 under emulation.
    let (scene, children) = if is_guest() { ("spawn-longer", 100) } else { ("spawn", 1000) };
    let scratch = Scratch::new();
    let _load = Running::start(&mut scratch.command("@cpu busy 1000000"));
    let stolen_before_ns = stolen_ns();
    let (recording, finished) = record_with(&scratch, "", &format!("@processes {scene} {children}"));
    // A child has one row before its exec, and one after.
    assert_eq!(recording.threads.len() as i64, 1 + 2 * children);
    recording.assert_stacks_are_whole();
    // Without debug packages, the loader's and libc's inner functions are named by their address.
    assert_in(
        "named leaves, %",
        recording.sample_percent(|stack| !stack.function.starts_with('[') || &*stack.module == "[vdso]"),
        99.0..=100.0,
    );
    let parent = recording.threads.iter().min_by_key(|thread| thread.start_ns).unwrap();
    let sampled_ns = recording
        .samples
        .iter()
        .filter(|sample| sample.thread_id != parent.thread_id)
        .map(|sample| sample.weight_ns)
        .sum();
    let usage_ns = finished.fact("children_usage");
    let allowance = percent(stolen_ns() - stolen_before_ns, usage_ns);
    assert_in(
        "running, % of getrusage",
        percent(recording.total_ns(State::Running) - recording.time_ns(parent, State::Running), usage_ns),
        97.0..=103.0 + allowance,
    );
    assert_near("sampled", sampled_ns, usage_ns, 10.0 + allowance);
}

#[test]
fn a_thousand_deep_recursion_is_whole() {
    let (recording, _) = record("@cpu deep 1000");
    recording.assert_stacks_are_whole();
    let mut chain = vec!["burn"];
    chain.extend(["recurse"; 1000].iter().chain(&["main"]));
    assert_eq!(recording.sampled_ns(&chain), recording.sampled_ns(&["burn"]));
    // Stacks this large are taken less often, and weigh more.
    assert_near("time at the bottom", recording.sampled_ns(&chain), recording.total_ns(State::Running), 25.0);
}

#[test]
fn a_stack_past_the_limit_says_so() {
    let (recording, _) = record("@cpu deep 10000");
    let at_bottom: Vec<_> = recording
        .stacks
        .iter()
        .filter(|stack| recording.passes(stack.stack_id, &["burn", "recurse"]))
        .collect();
    assert!(
        !at_bottom.is_empty()
            && at_bottom.iter().all(|stack| !stack.complete && stack.ending == Ending::TooDeep)
    );
}

#[test]
fn a_call_that_is_being_bound_has_all_its_callers() {
    let (recording, _) = record("env LD_BIND_NOT=1 @shapes library 1");
    let is_binding = |stack: &Stack| {
        stack.module.starts_with("ld-") && recording.passes(stack.stack_id, &["call_library"])
    };
    let binding = recording.sample_percent(is_binding);
    let whole = recording.sample_percent(|stack| {
        is_binding(stack) && stack.complete && recording.passes(stack.stack_id, &["main"])
    });
    assert_in("in the loader, %", binding, 30.0..=100.0);
    assert_in("of that, whole, %", whole / binding * 100.0, 99.0..=100.0);
}

#[test]
fn a_call_that_never_returns_belongs_to_its_own_function() {
    let (recording, _) = record("@cpu no-return");
    assert!(recording.sampled_ns(&["never_returns", "ends_in_call", "main"]) > 100 * MS);
    assert_eq!(recording.sampled_ns(&["next_function"]), 0);
}

#[test]
fn a_function_that_left_by_a_tail_call_is_put_back_and_marked() {
    let (recording, _) = record("@locks kinds 50");
    let is = |name: &str, restored| {
        recording.frames.iter().any(|frame| &*frame.function == name && frame.restored == restored)
    };
    assert!(is("sem_wait", true) && is("wait_for_slots", false) && !is("wait_for_slots", true));
}

#[test]
fn stacks_pass_through_signal_handlers() {
    let (recording, _) = record("@cpu in-handler");
    assert!(recording.sampled_ns(&["handler", "raise", "in_handler", "main"]) > 150 * MS);
}

#[test]
fn cpp_has_its_names_lines_and_inlined_functions() {
    let (recording, finished) = record("@inlined");
    let hot: Vec<_> = recording
        .stacks
        .iter()
        .filter(|stack| &*stack.function == "relax_cell" || &*stack.function == "grid::relax_cell")
        .collect();
    assert_in(
        "in the inlined function, %",
        recording.sample_percent(|stack| hot.contains(&stack)),
        50.0..=100.0,
    );
    for stack in hot {
        let [leaf, caller] = [0, 1].map(|depth| &recording.frames[stack.frame_ids[depth].index()]);
        assert!(leaf.inlined && leaf.file.ends_with("workloads/inlined.cpp") && !caller.inlined);
        assert_eq!(
            (leaf.line.into(), caller.line.into()),
            (finished.fact("hot_line"), finished.fact("call_line"))
        );
        assert_eq!(&*caller.function, "grid::relax<10000>");
    }
}

#[test]
fn rust_is_demangled() {
    let (recording, _) = record("@rusty");
    assert!(recording.sampled_ns(&["rusty::Grid::relax", "rusty::solve", "main", "_start"]) > 50 * MS);
}
