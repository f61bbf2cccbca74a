//! A table for a terminal or a log.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use ratatui::crossterm::style::{Attribute, Stylize};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::pictures;
use crate::analysis::{Analysis, Category, Cell, Table, units};
use crate::model::Text;

/// The width of a file or a pipe.
const LOG_WIDTH: usize = 160;
const GAP: &str = "  ";
/// No column of text is squeezed below this.
const MIN_TEXT_WIDTH: usize = 12;
/// Deeper rows start again at the left, with their depth.
const MAX_INDENT: usize = 24;
const STACK_INDENT: &str = "      ";
const STACK_LINES: usize = 4;
/// Of a row's several stacks, how many are shown at most, and the least that one must have.
const STACKS_SHOWN: usize = 3;
const MIN_STACK_PERCENT: f64 = 10.0;
const MIN_STACK_NS: i64 = 5_000_000;
const BAR_WIDTH: f64 = 40.0;
const MAX_HEAT_WIDTH: usize = 40;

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

        Self { width: columns.map_or(LOG_WIDTH, usize::from), styled: stream.is_terminal() && !wants_plain() }
    }

    pub(super) fn styled(self, text: &str, attribute: Attribute) -> String {
        if self.styled { text.attribute(attribute).to_string() } else { text.to_owned() }
    }
}

pub fn wants_plain() -> bool {
    std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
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
    // With no early exit, this is checked many bytes at a time.
    let is_plain = text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Cuts the middle out, since both ends of a long name tell something.
pub fn fit(text: &str, width: usize) -> String {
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
    let page = &analysis.page;
    write_table(&page.table, screen, out)?;
    if !page.sentences.is_empty() {
        writeln!(out, "\n{}", escape(&page.sentences.join("\n"), &['\n']))?;
    }
    for (_, table) in
        page.sections.iter().filter(|(_, table)| !table.rows.is_empty() && !table.title.is_empty())
    {
        writeln!(out)?;
        write_table(table, screen, out)?;
    }
    if page.table.column("steps").is_some() {
        let legend = [
            Category::Running,
            Category::Kernel,
            Category::Spin,
            Category::Runnable,
            Category::Lock,
            Category::Io,
            Category::Idle,
        ];
        writeln!(
            out,
            "\n{}",
            legend.map(|category| format!("{} {}", pictures::pattern(category), category.name())).join("  ")
        )?;
    }
    write_notes(analysis, out)
}

fn write_table(table: &Table, screen: Screen, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}\n", screen.styled(&printable(&table.title), Attribute::Bold))?;
    let Some(first) = table.rows.first() else { return writeln!(out, "Nothing to show.") };
    let is_shown = |&index: &usize| {
        table.columns[index].heading.is_some() && !matches!(first[index], Cell::Stack(_) | Cell::Stacks(_))
    };
    let shown: Vec<usize> = (0..first.len()).filter(is_shown).collect();
    let is_text: Vec<bool> =
        shown.iter().map(|&index| matches!(first[index], Cell::Text(_) | Cell::Bar(..))).collect();
    let headings = shown.iter().filter_map(|&index| table.columns[index].heading.clone()).collect();
    let cells = |row: &Vec<Cell>| {
        let draw = |&index: &usize| match &row[index] {
            // Most lines of a listing have no time.
            Cell::Duration(0) | Cell::Share(0, _) if table.column("rank").is_some() && table.is_whole => {
                String::new()
            }
            cell => indentation(&row[index.saturating_sub(1)]) + &draw(cell),
        };
        shown.iter().map(draw).collect()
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
        for line in row.iter().flat_map(|cell| lines_below(cell, screen.width)) {
            writeln!(out, "{STACK_INDENT}{}", screen.styled(&line, Attribute::Dim))?;
        }
    }
    if table.omitted > 0 {
        writeln!(out, "\n{} more. --limit 0 shows all.", units::thousands(table.omitted as u64))?;
    }
    Ok(())
}

pub(super) fn write_notes(analysis: &Analysis, out: &mut impl Write) -> io::Result<()> {
    analysis.notes.iter().try_for_each(|note| writeln!(out, "{}", printable(note)))
}

/// What follows a depth is indented by it.
fn indentation(before: &Cell) -> String {
    match *before {
        Cell::Depth(depth @ MAX_INDENT..) => format!("{}{depth}: ", " ".repeat(depth % MAX_INDENT)),
        Cell::Depth(depth) => " ".repeat(depth),
        _ => String::new(),
    }
}

/// A cell on one line.
pub fn draw(cell: &Cell) -> String {
    match cell {
        Cell::Text(text) => printable(text).into_owned(),
        Cell::Ratio(part, whole) => {
            units::ratio(*part, *whole).map_or("-".to_owned(), |ratio| format!("{ratio:.2}"))
        }
        Cell::Bar(part, whole) => {
            "█".repeat((units::percent(*part, *whole) / 100.0 * BAR_WIDTH).round() as usize)
        }
        Cell::Heat(amounts, hottest) => {
            let amounts = pictures::resample(amounts, amounts.len().min(MAX_HEAT_WIDTH));
            amounts.map(|amount| pictures::heat(amount, *hottest)).collect()
        }
        Cell::Band(steps) => steps.iter().copied().map(pictures::step).collect(),
        Cell::Category(category) => category.name().to_owned(),
        Cell::Number(..0)
        | Cell::Numbers(_)
        | Cell::Stacks(_)
        | Cell::Stack(_)
        | Cell::Depth(_)
        | Cell::Division(_) => "-".to_owned(),
        Cell::Number(number) => number.to_string(),
        Cell::Count(count) => units::thousands(*count as u64),
        Cell::Bytes(amount) => units::bytes(*amount),
        Cell::Duration(ns) => units::duration(*ns),
        Cell::Change(ns) => units::change(*ns),
        Cell::Share(part, whole) => format!("{:.1}", units::percent(*part, *whole)),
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

fn lines_below(cell: &Cell, width: usize) -> Vec<String> {
    match cell {
        Cell::Stack(functions) => stack_lines(functions, width),
        Cell::Stacks(stacks) => {
            let all_ns = stacks.iter().map(|(time_ns, _)| time_ns).sum();
            let major = stacks.iter().take(STACKS_SHOWN).filter(|&&(time_ns, _)| {
                time_ns >= MIN_STACK_NS && units::percent(time_ns, all_ns) >= MIN_STACK_PERCENT
            });
            let lines = major.flat_map(|(time_ns, functions)| {
                let labels = [units::duration(*time_ns)].into_iter().chain(std::iter::repeat(String::new()));
                labels
                    .zip(stack_lines(functions, width.saturating_sub(9)))
                    .map(|(label, line)| format!("{label:>7}  {line}"))
            });
            lines.collect()
        }
        _ => Vec::new(),
    }
}

/// A stack as a short paragraph, leaf first.
pub fn stack_lines(functions: &[Text], width: usize) -> Vec<String> {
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
