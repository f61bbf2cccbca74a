//! Writing on the screen, and the colours. They are mid-tones, which read on light and dark alike, in the
//! hues that the colour-blind tell apart best. No colour says anything that a pattern or a word does not.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use unicode_width::UnicodeWidthStr;

use crate::analysis::{Category, units};
use crate::report::text::fit;
use crate::report::{pictures, printable};
use crate::tui::sheet::contains;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const FAINT: Style = Style::new().add_modifier(Modifier::DIM);
pub const ACCENT: Style = Style::new().fg(Color::Indexed(32));
pub const WARNING: Style = Style::new().fg(Color::Indexed(166)).add_modifier(Modifier::BOLD);
pub const SELECTED: Style =
    Style::new().fg(Color::Reset).add_modifier(Modifier::REVERSED).remove_modifier(Modifier::DIM);
const FOUND: Style = Style::new().add_modifier(Modifier::UNDERLINED.union(Modifier::BOLD));
const EIGHTHS: [char; 8] = ['▏', '▎', '▍', '▌', '▋', '▊', '▉', '█'];

pub fn colour(category: Category) -> Style {
    Style::new().fg(Color::Indexed([36, 73, 178, 168, 134, 202, 33, 245][category as usize]))
}

/// Marks a text that the search finds.
pub fn found(style: Style, text: &str, search: &str) -> Style {
    if contains(text, search) { style.patch(FOUND) } else { style }
}

/// Writes along one line, and never beyond it. All text is made harmless on the way.
pub struct Pen<'a> {
    buffer: &'a mut Buffer,
    /// What is left of the line.
    pub rest: Rect,
}

impl<'a> Pen<'a> {
    /// On a line of an area. If there is no such line, it writes nothing.
    pub fn new(buffer: &'a mut Buffer, area: Rect, line: usize) -> Self {
        let rest = area.intersection(buffer.area).rows().nth(line).unwrap_or_default();
        Self { buffer, rest }
    }

    pub fn room(&self) -> usize {
        self.rest.width.into()
    }

    /// Passes over some columns, and returns them.
    pub fn skip(&mut self, columns: usize) -> Rect {
        let passed = Rect { width: columns.min(self.room()) as u16, ..self.rest };
        (self.rest.x, self.rest.width) = (passed.right(), self.rest.width - passed.width);
        passed
    }

    /// Returns where it went.
    pub fn write(&mut self, text: &str, style: Style) -> Rect {
        if self.rest.is_empty() {
            return self.rest;
        }
        let (end, _) = self.buffer.set_stringn(self.rest.x, self.rest.y, printable(text), self.room(), style);
        self.skip((end - self.rest.x).into())
    }

    pub fn put(&mut self, character: char, style: Style) {
        self.write(character.encode_utf8(&mut [0; 4]), style);
    }

    pub fn repeat(&mut self, character: char, count: usize, style: Style) {
        (0..count.min(self.room())).for_each(|_| self.put(character, style));
    }

    /// Takes exactly this width, and cuts the middle out of what is longer.
    pub fn left(&mut self, text: &str, width: usize, style: Style) {
        let width = width.min(self.room());
        if width > 0 {
            let written = self.write(&fit(&printable(text), width), style);
            self.skip(width.saturating_sub(written.width.into()));
        }
    }

    pub fn right(&mut self, text: &str, width: usize, style: Style) {
        let padding = width.saturating_sub(text.width());
        self.skip(padding);
        self.left(text, width - padding, style);
    }

    /// The same, but cuts the end off.
    pub fn start_of(&mut self, text: &str, width: usize, style: Style) {
        let (area, is_cut) = (self.skip(width), printable(text).width() > width);
        let mut pen =
            Pen::new(self.buffer, Rect { width: area.width.saturating_sub(is_cut.into()), ..area }, 0);
        let end = pen.write(text, style).right();
        Pen::new(self.buffer, Rect { x: end, width: u16::from(is_cut && !area.is_empty()), ..area }, 0)
            .put('…', FAINT);
    }

    /// Takes the end of the line, if that leaves this much of it.
    pub fn at_end(&mut self, text: &str, leaving: usize, style: Style) -> Rect {
        let width = printable(text).width();
        if self.room() < width + leaving {
            return Rect::default();
        }
        self.rest.width -= width as u16;
        Pen::new(self.buffer, Rect { x: self.rest.right(), width: width as u16, ..self.rest }, 0)
            .write(text, style)
    }

    pub fn bar(&mut self, part: i64, whole: i64, width: usize, style: Style) {
        let eighths =
            ((units::percent(part, whole) / 100.0 * (8 * width) as f64).round() as usize).min(8 * width);
        self.repeat(EIGHTHS[7], eighths / 8, style);
        self.repeat(EIGHTHS[(eighths + 7) % 8], usize::from(!eighths.is_multiple_of(8)), style);
        self.skip(width - eighths.div_ceil(8));
    }

    /// Each category's share, end to end.
    pub fn division(&mut self, times_ns: &[i64], width: usize) {
        let (all_ns, mut so_far_ns, mut drawn) = (times_ns.iter().sum(), 0, 0);
        for (category, time_ns) in Category::ALL.into_iter().zip(times_ns) {
            so_far_ns += time_ns;
            let end = ((units::percent(so_far_ns, all_ns) / 100.0 * width as f64).round() as usize)
                .clamp(drawn, width);
            self.repeat(
                pictures::pattern(category),
                end - std::mem::replace(&mut drawn, end),
                colour(category),
            );
        }
        self.skip(width - drawn);
    }

    /// One entry of a legend, if it fits.
    pub fn key(&mut self, category: Category, words: &str) {
        if self.room() >= words.width() + 2 {
            self.put(pictures::pattern(category), colour(category));
            self.write(&format!(" {words}  "), PLAIN);
        }
    }
}

/// Breaks text into lines, at spaces where it can.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in printable(text).split_inclusive(' ') {
        let mut starts_word = true;
        for character in word.chars() {
            let needed = if std::mem::take(&mut starts_word) {
                word.trim_end().width()
            } else {
                usize::from(character != ' ')
            };
            if lines
                .last()
                .is_some_and(|line| !line.is_empty() && line.width() + needed > width && needed > 0)
            {
                lines.push(String::new());
            }
            lines.last_mut().into_iter().for_each(|line| line.push(character));
        }
    }
    lines
}
