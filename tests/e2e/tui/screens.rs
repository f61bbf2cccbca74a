//! Every screen, at two sizes and under strain.

use std::fs;

use profiler_tests::example::{self, Shape};

use super::*;

/// Each screen, and the keys that lead to it from the one before.
const TOUR: [(&str, &str); 30] = [
    ("summary", ""),
    ("quality", "]"),
    ("hotspots", "2"),
    ("hotspots by line", "b"),
    ("bottom-up", "]l"),
    ("top-down", "]"),
    ("flame graph", "3"),
    ("flame graph with waits, zoomed and searched", "ttjj\r/settle\r"),
    ("locks", "\x7f\x7f4"),
    ("threads", "]"),
    ("waits", "]"),
    ("concurrency", "]"),
    ("concurrency with other thresholds", "+<<<"),
    ("wait graph", "]"),
    ("OpenMP", "]"),
    ("MPI", "]"),
    ("devices", "5"),
    ("files", "]"),
    ("slowest requests", "]"),
    ("CPUs", "6"),
    ("processes", "]"),
    ("interference", "]"),
    ("power", "]"),
    ("timeline", "7"),
    ("timeline with a range", "LvL"),
    ("timeline by CPU, filtered", "fbb"),
    ("command", "c"),
    ("source", "cF2[[bbbbb/settle\r\r"),
    ("assembly", "w."),
    ("help", "?"),
];

/// `UPDATE_SCREENS=1` rewrites the file.
fn check(name: &str, shape: Shape, size: (u16, u16), tour: &[(&str, &str)]) {
    let path = format!("{}/e2e/expected/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    let (scratch, is_updating) = (example(shape), std::env::var_os("UPDATE_SCREENS").is_some());
    let (mut terminal, expected, mut seen) =
        (view(&scratch, size), fs::read_to_string(&path).unwrap_or_default(), String::new());
    for (screen, keys) in tour {
        let title = format!("==== {screen}\n");
        let wanted =
            expected.split_once(&title).and_then(|(_, rest)| rest.split("==== ").next()).unwrap_or_default();
        let text = terminal.press(keys).text();
        assert!(is_updating || text == wanted, "{screen} should be\n{wanted}but is\n{text}");
        seen += &(title + &terminal.text());
    }
    if is_updating {
        fs::write(path, seen).unwrap();
    }
}

#[test]
fn every_screen_at_80_by_24() {
    check("screens-80x24", example::SMALL, SMALL, &TOUR);
}

#[test]
fn every_screen_at_150_by_44() {
    check("screens-150x44", example::SMALL, LARGE, &TOUR);
}

#[test]
fn a_node_of_256_cpus_fits_80_by_24() {
    let shape = Shape { workers: 300, cpus: 256, seconds: 2, period_ns: 20 * MS, ..example::SMALL };
    check("screens-256-cpus", shape, SMALL, &[("CPUs", "6"), ("concurrency", "4]]]")]);
}

/// Random keys, clicks and sizes. Afterwards the summary must show `wanted`.
fn shake(shape: Shape, seed: u64, wanted: &str) {
    let (scratch, mut random) = (example(shape), fastrand::Rng::with_seed(seed));
    let mut terminal = view(&scratch, SMALL);
    for _ in 0..40 {
        let size = random.choice([(20, 5), (1, 1), (2, 60), (200, 2), (59, 11), SMALL, LARGE]).unwrap();
        terminal.resize(size);
        for _ in 0..60 {
            let (x, y, button) = (
                random.u16(1..=size.0),
                random.u16(1..size.1.max(2)),
                random.choice([0, 0, 32, 64, 65]).unwrap(),
            );
            let key = random
                .choice(
                    "12345678\t[]]jjkhlHLgG\r\r\r\x7f\x7fbbwzsfFtiaovv++-<>{}.,nNc?"
                        .chars()
                        .collect::<Vec<_>>(),
                )
                .unwrap();
            let input = match random.u8(..20) {
                // On the last line, a click could quit.
                0..4 if size.1 > 1 => {
                    format!("\x1b[<{button};{x};1M\x1b[<{button};{x};{}M", y.min(2 + y % 20))
                }
                4 => "/e\r".to_owned(),
                _ => key.to_string(),
            };
            terminal.send(&input).read(2);
        }
    }
    terminal.resize(LARGE);
    terminal.send("\x7f\x7fF1").settle();
    // It may have been left on another page, or with one pane widened.
    for key in ["z", "]", "z", "]", "z"] {
        if !["Thread time", wanted].iter().all(|part| terminal.text().contains(part)) {
            terminal.press(key);
        }
    }
    terminal.shows(&["1 Summary", "Thread time", wanted]);
    assert_eq!(terminal.send("q").exit(), Some(0));
    assert!(terminal.is_restored() && terminal.screen().contents().is_empty());
}

#[test]
fn no_key_click_or_size_breaks_an_empty_result() {
    shake(Shape { seconds: 0, ..example::SMALL }, 1, "No findings");
}

#[test]
fn nor_one_whose_names_are_full_of_escape_codes_and_wide_characters() {
    let suffix = "界\x1b[?1049l\x1b]0;x\x07\n\u{202e}e\u{301}👩\u{200d}💻";
    shake(
        Shape {
            cpus: 20,
            workers: 30,
            functions: 30,
            stacks: 100,
            period_ns: 10 * MS,
            suffix,
            ..example::SMALL
        },
        2,
        r"bank界\u{1b}[?1049l\u{1b}]0;x\u{7}\n\u{202e}",
    );
}

#[test]
fn with_no_color_nothing_has_a_colour_and_the_selection_still_shows() {
    let scratch = example(example::SMALL);
    let mut terminal = Terminal::start(scratch.command("profiler view out").env("NO_COLOR", "1"), SMALL);
    for (key, text) in [("1", "Thread time"), ("3", "program"), ("7", "All running"), ("2", "Callers")] {
        let screen = terminal.shows(&["quit"]).press(key).shows(&[text]).screen();
        let cells = |line| (0..SMALL.0).filter_map(move |column| screen.cell(line, column));
        assert!(
            (0..SMALL.1).flat_map(cells).all(|cell| (cell.fgcolor(), cell.bgcolor()) == Default::default())
        );
        assert!((2..SMALL.1).flat_map(cells).any(|cell| cell.inverse()), "{text}");
    }
}
