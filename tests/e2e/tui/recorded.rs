//! `profiler view`: its figures, its ways about, and its ways out.

use nix::sys::signal::{Signal, kill};
use profiler_tests::example;

use super::*;

/// Runs the command that the interface gives for its present pane.
fn same_from_report(scratch: &Scratch, terminal: &mut Terminal) -> String {
    let screen = terminal.press("c").text();
    terminal.press("c").shows(&["quit"]);
    let command = screen[screen.find("profiler report").unwrap()..].replacen("profiler", "$PROFILER", 1);
    scratch.script("env", &command).ok().stdout
}

#[test]
fn figures_on_screen_are_those_of_the_command_that_it_gives() {
    let scratch = example(example::SMALL);
    let mut terminal = view(&scratch, LARGE);
    // Narrowed to a range of time, and then to a process.
    terminal.press("7").shows(&["worker-0"]).press("LLvLLLLf").shows(&["Only", "s to"]);
    terminal
        .press("4]b")
        .shows(&["by process", "auditor"])
        .press("/auditor\rf\x7f")
        .shows(&["process auditor (102)"]);
    let panes = [
        ("2", "Callers of", " audit "),
        ("]", "Bottom-up", "memcmp"),
        ("]tt", "on and off the CPU", "start_thread"),
        ("4b", "by thread", "worker-2"),
        ("[", "Its holders", "books_lock"),
        ("5]", "Waiting for files", "books.db"),
        ("2[[/settle\r\r", "Assembly", "rate(day)"),
    ];
    for (keys, sign, name) in panes {
        let screen = terminal.press(keys).shows(&[sign, name]).settle().text();
        let report = same_from_report(&scratch, &mut terminal);
        // Each time, with its unit, on the line with that name.
        let times = |text: &str| {
            let words = line_with(text, name);
            let is_time = |pair: &&[String]| ["s", "ms", "us"].contains(&&*pair[1]);
            words.windows(2).filter(is_time).map(|pair| pair.join(" ")).collect::<Vec<_>>()
        };
        let (shown, printed) = (times(&screen), times(&report));
        assert!(
            !shown.is_empty() && shown.iter().all(|time| printed.contains(time)),
            "{name}: {shown:?}\n{screen}\n{report}"
        );
    }
}

#[test]
fn each_finding_opens_its_evidence_and_esc_comes_back() {
    let scratch = example(example::SMALL);
    let mut terminal = view(&scratch, LARGE);
    terminal.shows(&["1. Deadlock", "2. Contention on mutex books_lock"]);
    terminal.press(ENTER).shows(&["Deadlocks", "teller-0", "lock_b"]).send("\x1b").shows(&["1. Deadlock"]);
    terminal
        .press("j\r")
        .shows(&["Its holders", "books.c:9"])
        .press(ENTER)
        .shows(&["Assembly", "pthread_mutex_unlock(&books_lock)"]);
    assert!(terminal.selected().contains("pthread_mutex_unlock(&books_lock)"));
    terminal
        .press(BACK)
        .press(BACK)
        .shows(&["1. Deadlock"])
        .press("/audit\r\r")
        .shows(&["Callers of audit", "memcmp"]);
}

#[test]
fn the_mouse_picks_a_view_a_range_and_a_column() {
    let scratch = example(example::SMALL);
    let mut terminal = view(&scratch, SMALL);
    let click = |terminal: &mut Terminal, text: &str| {
        let screen = terminal.shows(&[text]).text();
        let (y, line) = screen.lines().enumerate().find(|(_, line)| line.contains(text)).unwrap();
        let x = line[..line.find(text).unwrap()].chars().count();
        terminal.send(&format!("\x1b[<0;{0};{1}M\x1b[<0;{0};{1}m", x + 1, y + 1));
    };
    click(&mut terminal, "Timeline");
    // 59 steps from column 21 cover 5 s. These are the 11th to the 20th.
    terminal
        .shows(&["worker-0"])
        .send("\x1b[<0;31;7M\x1b[<32;40;7M\x1b[<0;40;7mf")
        .shows(&["Only  0.8474s to 1.6949s"]);
    click(&mut terminal, "Hotspots");
    terminal.shows(&["Only  0.8474s to 1.6949s", "Callers"]);
    click(&mut terminal, "Function");
    assert!(terminal.settle().selected().contains("__x64_sys_read"), "{}", terminal.text());
}

#[test]
fn the_terminal_is_restored_on_every_exit() {
    let scratch = example(example::SMALL);
    for way in [Err("q"), Err("\x03"), Ok(Signal::SIGTERM), Ok(Signal::SIGINT), Ok(Signal::SIGHUP)] {
        let mut terminal = view(&scratch, SMALL);
        assert!(!terminal.is_restored());
        match way {
            Ok(signal) => kill(terminal.pid(), signal).unwrap(),
            Err(key) => _ = terminal.send(key),
        }
        assert!(terminal.exit() == Some(0) && terminal.is_restored(), "{way:?}");
    }
    let mut terminal = view(&scratch, SMALL);
    terminal.hang_up();
    std::assert_matches!(terminal.exit(), Some(0 | 1));
}

#[test]
fn a_damaged_table_is_named_in_its_pane_and_costs_no_other() {
    let scratch = example(example::SMALL);
    std::fs::write(scratch.path().join("out/io/part-000000-000000.parquet"), "rubbish").unwrap();
    view(&scratch, LARGE).press("5").shows(&["cannot read out/io/part-"]).press("2").shows(&["settle"]);
}

#[test]
fn with_no_terminal_it_says_what_to_use_instead() {
    let scratch = example(example::SMALL);
    scratch.run("profiler view out").fails(1, &["needs a terminal", "profiler report"]);
    scratch.run("profiler top").fails(1, &["needs a terminal", "profiler record"]);
}
