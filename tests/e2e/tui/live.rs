//! `profiler top`, on real programs.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use profiler::model::{Frame, Stack, State};
use profiler::store::Stored;

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

fn top(scratch: &Scratch, arguments: &str) -> Terminal {
    let mut terminal = Terminal::start(&mut scratch.command(&format!("profiler top {arguments}")), LARGE);
    terminal.shows(&["● live", "Thread time"]);
    terminal
}

fn cued(scratch: &Scratch) -> Running {
    let mut target = Running::start(&mut scratch.command("@locks cued"));
    target.fact("ready");
    target
}

/// The time at the start of the line that has this text.
fn seconds(terminal: &Terminal, text: &str) -> f64 {
    let words = line_with(&terminal.text(), text);
    words[0].parse::<f64>().unwrap() / if words[1] == "s" { 1.0 } else { 1e3 }
}

#[test]
fn two_keys_lead_from_a_contended_program_to_the_holders_line() {
    let scratch = Scratch::new();
    let mut target = cued(&scratch);
    let mut terminal = top(&scratch, &format!("--pid {}", target.pid()));
    assert!(!terminal.text().contains("ledger_lock"));
    target.cue();
    terminal.shows(&["1. Contention on mutex ledger_lock", "caused by long_holder"]);
    terminal.press(ENTER).shows(&["Its holders", "long_holder"]);
    terminal.press(ENTER).shows(&[
        "long_holder in locks",
        "call <pthread_mutex_unlock>",
        "churn, inlined from common.h",
    ]);
    assert!(terminal.selected().contains("pthread_mutex_unlock(&ledger_lock);"), "{}", terminal.text());
    assert!(terminal.send("q").exit() == Some(0) && terminal.is_restored());
    assert_ne!(task_state(target.pid().as_raw().into()), 'Z');
}

#[test]
fn waits_grow_until_frozen_and_the_saved_window_has_the_figures_on_screen() {
    let scratch = Scratch::new();
    let mut target = cued(&scratch);
    target.cue();
    let mut terminal = top(&scratch, &format!("--window 3s --pid {}", target.pid()));
    terminal.press("4]]").shows(&["Still waiting", "pool_work"]);
    // Longer than the window, and than the collector takes to forget anything.
    assert!(terminal.wait_until(PATIENCE, |terminal| terminal.text().contains("pool_work")
        && seconds(terminal, "pool_work") > 7.0));
    terminal.press(" [[").shows(&["‖ frozen, 3.00 s", "Its holders"]);
    let frozen = terminal.settle().text();
    assert!(!terminal.wait_until(Duration::from_millis(2500), |terminal| terminal.text() != frozen));
    terminal.press("S").shows(&["Saved as r000"]).press(" ").shows(&["● live"]);
    let saved = Recording::saved(&scratch.path().join("r000"));
    assert_eq!(saved.run.duration_ns, 3000 * MS);
    assert_near("the parked threads' time", saved.total_ns(State::Futex), 204 * 3000 * MS, 2.0);
    let report = scratch.run("profiler report --view locks").ok().stdout;
    assert_eq!(line_with(&report, "ledger_lock")[..2], line_with(&frozen, "ledger_lock")[..2]);
    let listing = scratch.run("profiler report --view source --function long_holder").ok().stdout;
    assert!(
        listing.contains("call <pthread_mutex_unlock>")
            && listing.contains("spin_until(now_ns() + 10 * MS);")
    );
    assert!(
        !Stored::open(&scratch.path().join("r000"))
            .unwrap()
            .load::<profiler::model::Instruction>(&[])
            .unwrap()
            .is_empty()
    );
}

#[test]
fn what_has_left_the_window_is_forgotten_and_its_ids_serve_again() {
    let scratch = Scratch::new();
    let script = "$WORKLOADS/cpu deep 100; sleep 6; exec $WORKLOADS/locks convoy-for 60000";
    let mut terminal =
        Terminal::start(scratch.command("profiler top --window 2s -- sh -c").arg(script), LARGE);
    terminal
        .shows(&["● live"])
        .press("2]]")
        .shows(&["recurse"])
        .press("1")
        .shows(&["caused by long_holder (locks.c:40)"]);
    terminal.press("S").shows(&["Saved as r000"]);
    let (_, stored) =
        (Recording::saved(&scratch.path().join("r000")), Stored::open(&scratch.path().join("r000")).unwrap());
    let (frames, stacks): (Vec<Frame>, Vec<Stack>) = (stored.load(&[]).unwrap(), stored.load(&[]).unwrap());
    assert!(frames.iter().all(|frame| &*frame.module != "cpu"));
    let of_locks = |stack: &Stack| stack.functions.iter().any(|name| &**name == "long_holder");
    // With no id used twice, the last program's stacks would all come after those that were forgotten.
    let is_in =
        |stack: &Stack, module| stack.frame_ids.iter().any(|id| &*frames[id.index()].module == module);
    let first = stacks.iter().position(|stack| is_in(stack, "locks")).unwrap();
    let is_older = |stack: &Stack| stack.frame_ids.is_empty() || is_in(stack, "sleep");
    assert!(first == 0 || stacks[first..].iter().any(is_older), "no id was used again");
    for stack in stacks.iter().filter(|stack| of_locks(stack)) {
        assert!(stack.functions.iter().any(|name| &**name == "slow_thread"), "{:?}", stack.functions);
    }
}

#[test]
fn it_narrows_from_the_node_to_a_process_and_back() {
    let scratch = Scratch::new();
    let (mut target, _other) = (cued(&scratch), Running::start(&mut scratch.command("@cpu busy 1000000")));
    target.cue();
    let mut terminal = top(&scratch, "");
    terminal.shows(&["All of", "Processes"]).press("4]b").shows(&["by process", " cpu ", " locks "]);
    terminal
        .press(&format!("/{}\r\r", target.pid()))
        .shows(&[&format!("Only  process locks ({})", target.pid()), "205 threads"]);
    terminal
        .press("4")
        .shows(&["by process", "1 of 1 "])
        .press(BACK)
        .press(BACK)
        .shows(&["by process", " cpu "]);
    assert!(!terminal.text().contains("Only"));
}

#[test]
fn when_the_target_exits_its_last_window_stays_and_its_output_and_status_come_after() {
    let scratch = Scratch::new();
    let script = "$WORKLOADS/processes work 300; echo from the command; exit 7";
    let mut terminal = Terminal::start(scratch.command("profiler top -- sh -c").arg(script), LARGE);
    terminal.shows(&["■ ended", "Hot code in brief_work"]).press("8").shows(&["Assembly"]);
    assert!(!terminal.text().contains("from the command"));
    assert_eq!(terminal.send("q").exit(), Some(7));
    assert!(terminal.is_restored() && terminal.text().contains("from the command"));
    let mut target = cued(&scratch);
    let mut terminal = top(&scratch, &format!("--pid {}", target.pid()));
    target.signal(Signal::SIGKILL);
    target.wait();
    kill(terminal.shows(&["■ ended", "201 threads"]).pid(), Signal::SIGTERM).unwrap();
    assert!(terminal.exit() == Some(0) && terminal.is_restored());
}

#[test]
fn what_cannot_start_is_said_on_a_plain_terminal() {
    let scratch = Scratch::new();
    for (arguments, code, complaint) in [
        ("-- no-such-thing", 127, "no such command"),
        ("--pid 999999", 1, "no such process"),
        ("--window 1s", 1, "--window"),
    ] {
        let mut terminal = Terminal::start(&mut scratch.command(&format!("profiler top {arguments}")), LARGE);
        assert_eq!(terminal.exit(), Some(code));
        assert!(terminal.is_restored() && terminal.text().contains(complaint), "{}", terminal.text());
    }
}
