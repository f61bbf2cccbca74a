//! The terminal interface, through a pseudo-terminal.

mod extras;
mod live;
mod recorded;
mod screens;
mod source;

use profiler_tests::Terminal;
use profiler_tests::example::{self, Shape};

use crate::support::*;

const SMALL: (u16, u16) = (80, 24);
const LARGE: (u16, u16) = (150, 44);
const ENTER: &str = "\r";
/// Esc alone cannot be told from the start of the next key's sequence. Backspace does the same.
const BACK: &str = "\x7f";

/// The made-up result in `out`, and its source.
fn example(shape: Shape) -> Scratch {
    let scratch = Scratch::new();
    example::write(&scratch.path().join("out"), shape);
    std::fs::write(scratch.path().join("books.c"), example::SOURCE).unwrap();
    scratch
}

fn view(scratch: &Scratch, size: (u16, u16)) -> Terminal {
    let mut terminal = Terminal::start(&mut scratch.command("profiler view out --source-dir ."), size);
    terminal.shows(&["quit"]).settle();
    terminal
}

/// The words of the first line that has this text.
#[track_caller]
fn line_with(screen: &str, text: &str) -> Vec<String> {
    let line =
        screen.lines().find(|line| line.contains(text)).unwrap_or_else(|| panic!("no {text} in\n{screen}"));
    line.split([' ', '▌', '│']).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}
