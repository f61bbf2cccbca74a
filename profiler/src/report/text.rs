//! A table for a terminal or a log.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use ratatui::crossterm::style::{Attribute, Stylize};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::analysis::{Analysis, Cell, units};

/// The width of a file or a pipe.
const LOG_WIDTH: usize = 160;
const GAP: &str = "  ";
/// No column of text is squeezed below this.
const MIN_TEXT_WIDTH: usize = 12;
/// Deeper rows start again at the left, with their depth.
const MAX_INDENT: usize = 24;
const STACK_INDENT: &str = "      ";
const STACK_LINES: usize = 4;

/// Where text is going.
#[derive(Clone, Copy)]
pub struct Screen {
    pub width: usize,
    styled: bool,
}

impl Screen {
    pub fn of(stream: &impl IsTerminal) -> Self {
        let size = ratatui::crossterm::terminal::window_size;
        let columns = stream
            .is_terminal()
            .then(size)
            .and_then(Result::ok)
            .map(|size| size.columns)
            .filter(|&columns| columns > 0);
        let wants_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self { width: columns.map_or(LOG_WIDTH, usize::from), styled: stream.is_terminal() && !wants_plain }
    }

    pub(super) fn styled(self, text: &str, attribute: Attribute) -> String {
        if self.styled { text.attribute(attribute).to_string() } else { text.to_owned() }
    }
}

/// Text from the target, made unable to move the cursor, change colours or reverse what follows it.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, &[])
}

pub(super) fn escape<'a>(text: &'a str, allowed: &[char]) -> Cow<'a, str> {
    let is_unsafe = |c: char| {
        (c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'))
            && !allowed.contains(&c)
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Cuts the middle out, since both ends of a long name tell something.
pub(super) fn fit(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let take = |characters: &mut dyn Iterator<Item = char>, mut room: usize| -> Vec<char> {
        characters
            .take_while(|c| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some())
            .collect()
    };
    let (head, tail) = (
        take(&mut text.chars(), width / 2),
        take(&mut text.chars().rev(), width.saturating_sub(width / 2 + 1)),
    );
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

pub fn write(analysis: &Analysis, screen: Screen, out: &mut impl Write) -> io::Result<()> {
    let table = &analysis.table;
    writeln!(out, "{}\n", screen.styled(&table.title, Attribute::Bold))?;
    let Some(first) = table.rows.first() else {
        writeln!(out, "Nothing to show.")?;
        return write_notes(analysis, out);
    };
    let is_shown =
        |&index: &usize| table.columns[index].heading.is_some() && !matches!(first[index], Cell::Stack(_));
    let shown: Vec<usize> = (0..first.len()).filter(is_shown).collect();
    let is_text: Vec<bool> = shown.iter().map(|&index| matches!(first[index], Cell::Text(_))).collect();
    let headings = shown.iter().filter_map(|&index| table.columns[index].heading.clone()).collect();
    let cells = |row: &Vec<Cell>| {
        shown.iter().map(|&index| draw(&row[index], &row[index.saturating_sub(1)])).collect()
    };
    let lines: Vec<Vec<String>> = [headings].into_iter().chain(table.rows.iter().map(cells)).collect();
    let widths = widths(&lines, &is_text, screen.width);
    let join = |line: &Vec<String>| {
        let pad = |((text, &width), &is_text): ((&String, &usize), &bool)| {
            let text = fit(text, width);
            let padding = " ".repeat(width.saturating_sub(text.width()));
            if is_text { text + &padding } else { padding + &text }
        };
        line.iter().zip(&widths).zip(&is_text).map(pad).collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    };
    writeln!(out, "{}", screen.styled(&join(&lines[0]), Attribute::Bold))?;
    for (line, row) in lines[1..].iter().zip(&table.rows) {
        writeln!(out, "{}", join(line))?;
        for line in row.iter().flat_map(|cell| stack_lines(cell, screen.width)) {
            writeln!(out, "{STACK_INDENT}{}", screen.styled(&line, Attribute::Dim))?;
        }
    }
    if table.omitted > 0 {
        writeln!(out, "\n{} more. --limit 0 shows all.", units::thousands(table.omitted as u64))?;
    }
    write_notes(analysis, out)
}

pub(super) fn write_notes(analysis: &Analysis, out: &mut impl Write) -> io::Result<()> {
    analysis.notes.iter().try_for_each(|note| writeln!(out, "{}", printable(note)))
}

/// Text that follows a depth is indented by it.
fn draw(cell: &Cell, before: &Cell) -> String {
    match (cell, before) {
        (Cell::Text(text), &Cell::Depth(depth @ MAX_INDENT..)) => {
            format!("{}{depth}: {}", " ".repeat(depth % MAX_INDENT), printable(text))
        }
        (Cell::Text(text), &Cell::Depth(depth)) => format!("{}{}", " ".repeat(depth), printable(text)),
        (Cell::Text(text), _) => printable(text).into_owned(),
        (Cell::Number(..0) | Cell::Stack(_) | Cell::Depth(_), _) => "-".to_owned(),
        (Cell::Number(number), _) => number.to_string(),
        (Cell::Count(count), _) => units::thousands(*count as u64),
        (Cell::Duration(ns), _) => units::duration(*ns),
        (Cell::Share(part, whole), _) => format!("{:.1}", units::percent(*part, *whole)),
    }
}

/// Each column's natural width, with the widest text squeezed until the line fits.
fn widths(lines: &[Vec<String>], is_text: &[bool], room: usize) -> Vec<usize> {
    let natural = |column: usize| lines.iter().map(|line| line[column].width()).max().unwrap_or(0).min(room);
    let mut widths: Vec<usize> = (0..is_text.len()).map(natural).collect();
    for _ in room..widths.iter().sum::<usize>() + GAP.len() * widths.len().saturating_sub(1) {
        let widest = widths
            .iter_mut()
            .zip(is_text)
            .filter(|(width, is_text)| **is_text && **width > MIN_TEXT_WIDTH)
            .max();
        widest.into_iter().for_each(|(width, _)| *width -= 1);
    }
    widths
}

/// A stack as a short paragraph, leaf first.
fn stack_lines(cell: &Cell, width: usize) -> Vec<String> {
    let Cell::Stack(functions) = cell else { return Vec::new() };
    let room = width.saturating_sub(STACK_INDENT.len()).max(MIN_TEXT_WIDTH + 2);
    let mut lines: Vec<String> = Vec::new();
    for run in functions.chunk_by(|a, b| a == b) {
        let repeats = if run.len() > 1 { format!(" x{}", run.len()) } else { String::new() };
        let name = fit(&format!("{}{repeats}", printable(&run[0])), room - 2);
        match lines.last_mut() {
            Some(line) if line.width() + 3 + name.width() <= room => *line += &format!(" < {name}"),
            Some(_) => lines.push(format!("< {name}")),
            None => lines.push(name),
        }
    }
    if lines.len() > STACK_LINES + 1 {
        lines.splice(STACK_LINES - 1..lines.len() - 1, ["< …".to_owned()]);
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_fits_and_is_harmless() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let name: String = (0..random.usize(..40))
                .map(|_| random.choice(['a', '界', '\x1b', '\n', '\u{202e}', '\u{9b}']).unwrap())
                .collect();
            let width = random.usize(1..30);
            let shown = fit(&printable(&name), width);
            assert!(
                shown.width() <= width && !shown.contains(['\x1b', '\n', '\u{202e}', '\u{9b}']),
                "{shown:?}"
            );
        }
        assert_eq!(fit("abcdefghij", 7), "abc…hij");
    }
}
