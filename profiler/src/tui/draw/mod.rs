//! Draws the screen: the frame around the page, and each of its panes by its widget.

mod charts;
mod chrome;
mod findings;
mod flame;
mod layout;
mod pen;
mod table;
mod timeline;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;

use self::pen::{ACCENT, BOLD, FAINT, PLAIN, Pen, WARNING, wrap};
use super::app::{App, Target};
use super::panes::{Link, Widget};
use crate::analysis::{Cell, units};
use crate::report::text::{stack_lines, wants_plain};

pub fn screen(app: &mut App, buffer: &mut Buffer) {
    app.size = buffer.area.as_size();
    app.targets.clear();
    let (body, footer) = chrome::frame(app, buffer);
    app.drawn_page = app.place.page;
    for (index, area) in layout::panes(app, body) {
        app.targets.push((area, Target::Pane(index)));
        pane(app, index, area, buffer);
    }
    chrome::footer(app, footer, buffer);
    chrome::overlay(app, buffer);
    if wants_plain() {
        buffer.content.iter_mut().for_each(|cell| (cell.fg, cell.bg) = (Color::Reset, Color::Reset));
    }
}

fn pane(app: &mut App, index: usize, mut area: Rect, buffer: &mut Buffer) {
    if area.x > 0 {
        for line in 0..area.height {
            Pen::new(buffer, area, line.into()).put(if line == 0 { '┬' } else { '│' }, FAINT);
        }
        (area.x, area.width) = (area.x + 1, area.width.saturating_sub(1));
    }
    title(app, index, Pen::new(buffer, area, 0));
    let (body, sheet) = (below(area, 1), &app.state().sheets[index]);
    let (widget, is_stale) = (app.page().pane(index).widget, sheet.is_stale);
    if let Some(error) = &sheet.error {
        let lines = wrap(error, body.width.into());
        return lines
            .iter()
            .enumerate()
            .for_each(|(line, text)| _ = Pen::new(buffer, body, line).write(text, WARNING));
    } else if sheet.analysis.is_none() {
        Pen::new(buffer, body, 0).write(" computing…", FAINT);
        return;
    } else if sheet.order.is_empty() && widget != Widget::Findings {
        Pen::new(buffer, body, 0).write(" Nothing to show.", FAINT);
        return;
    }
    match widget {
        Widget::Table => table::draw(app, index, body, buffer),
        Widget::Findings => findings::draw(app, body, buffer),
        Widget::Flame => flame::draw(app, body, buffer),
        Widget::Timeline => timeline::draw(app, body, buffer),
        Widget::Histogram => charts::histogram(&app.state().sheets[index], body, buffer),
        Widget::Grid => charts::grid(app, index, body, buffer),
        Widget::Stacks => {
            for (line, (time, text)) in stacks(app, body.width).into_iter().enumerate() {
                let mut pen = Pen::new(buffer, body, line);
                pen.write(&time, FAINT);
                pen.write(&text, PLAIN);
            }
        }
    }
    if is_stale {
        buffer.set_style(body, FAINT);
    }
}

/// An area without its first lines.
fn below(area: Rect, lines: u16) -> Rect {
    Rect { y: area.y + lines.min(area.height), height: area.height.saturating_sub(lines), ..area }
}

/// An area without its last lines, and those lines.
fn split_last(area: Rect, lines: u16) -> (Rect, Rect) {
    let height = area.height.saturating_sub(lines);
    (Rect { height, ..area }, below(area, height))
}

fn title(app: &App, index: usize, mut pen: Pen) {
    let (pane, sheet) = (app.page().pane(index), &app.state().sheets[index]);
    let has_focus = index == app.state().focus;
    let own =
        findings::headline(sheet).or(sheet.table().map(|table| table.title.clone())).unwrap_or_default();
    let text = if pane.title.is_empty() { &own } else { pane.title };
    let omitted = sheet.table().filter(|_| pane.link == Link::None).map_or(0, |table| table.omitted);
    if has_focus && matches!(pane.widget, Widget::Table | Widget::Timeline) && !sheet.order.is_empty() {
        let (count, more) = (units::thousands(sheet.order.len() as u64), if omitted > 0 { "+" } else { "" });
        pen.at_end(
            &format!(" {} of {count}{more} ─", units::thousands(sheet.cursor as u64 + 1)),
            text.len() + 4,
            FAINT,
        );
    }
    pen.put('─', FAINT);
    if !text.is_empty() {
        let width =
            (unicode_width::UnicodeWidthStr::width(&*crate::report::printable(text)) + 2).min(pen.room());
        pen.start_of(&format!(" {text} "), width, if has_focus { BOLD.patch(ACCENT) } else { BOLD });
    }
    pen.repeat('─', usize::MAX, FAINT);
}

/// The stacks of the selected row, or else of the first pane's, as lines that each start with a time or with room for one.
fn stacks(app: &App, width: u16) -> Vec<(String, String)> {
    let (sheets, width) = ([app.sheet(), &app.state().sheets[0]], usize::from(width));
    match sheets.into_iter().find_map(|sheet| sheet.cell("stack").or(sheet.cell("stacks"))) {
        Some(Cell::Stack(functions)) => {
            stack_lines(functions, width + 4).into_iter().map(|line| (" ".to_owned(), line)).collect()
        }
        Some(Cell::Stacks(stacks)) => {
            let lines = stacks.iter().flat_map(|(time_ns, functions)| {
                let times = [units::duration(*time_ns)].into_iter().chain(std::iter::repeat(String::new()));
                times.map(|time| format!("{time:>8}  ")).zip(stack_lines(functions, width.saturating_sub(4)))
            });
            lines.collect()
        }
        _ => Vec::new(),
    }
}
