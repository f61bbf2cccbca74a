//! Draws the timeline: a ruler, all running time, and a band for each thread, process or CPU.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Modifier;

use super::pen::{ACCENT, BOLD, FAINT, PLAIN, Pen, SELECTED, colour, found};
use super::table::follow_cursor;
use super::{below, split_last};
use crate::analysis::{Category, Cell, Step, Table, units};
use crate::report::pictures;
use crate::tui::app::{App, Target};
use crate::tui::timeline::widths;

/// The least number of columns from one mark of the ruler to the next.
const MARK_COLUMNS: i64 = 10;

fn band<'a>(table: &Table, row: &'a [Cell]) -> &'a [Option<Step>] {
    if let Some(Cell::Band(steps)) = table.cell(row, "steps") { steps } else { &[] }
}

fn draw_band(pen: &mut Pen, steps: &[Option<Step>]) {
    steps
        .iter()
        .for_each(|&step| pen.put(pictures::step(step), step.map_or(PLAIN, |step| colour(step.category))));
}

fn label(table: &Table, row: &[Cell]) -> String {
    let id = |key| table.cell(row, key).and_then(Cell::as_integer);
    let name = table.text(row, "name").or(table.text(row, "process"));
    name.zip(id("tid").or(id("pid")))
        .map_or_else(|| format!("CPU {}", id("cpu").unwrap_or(0)), |(name, id)| format!("{name} {id}"))
}

/// In seconds, with the digits that tell times this far apart.
fn time(time_ns: i64, apart_ns: i64) -> String {
    format!("{:.*} s", 9usize.saturating_sub(apart_ns.max(1).ilog10() as usize), time_ns as f64 / 1e9)
}

/// Marks round times.
fn ruler(app: &App, area: Rect, buffer: &mut Buffer) {
    let (span, step_ns) = (app.shown_span(), (app.time_of(1) - app.time_of(0)).max(1));
    let power_ns = 10i64.pow((step_ns * MARK_COLUMNS).ilog10());
    let apart_ns = [1, 2, 5]
        .map(|times| times * power_ns)
        .into_iter()
        .find(|&ns| ns >= step_ns * MARK_COLUMNS)
        .unwrap_or(10 * power_ns);
    for mark_ns in ((span.start + apart_ns - 1) / apart_ns * apart_ns..span.end).step_by(apart_ns as usize) {
        let (mut pen, text) = (Pen::new(buffer, area, 0), format!("▏{}", time(mark_ns, apart_ns)));
        pen.skip(((mark_ns - span.start) / step_ns) as usize);
        if pen.room() >= text.chars().count() {
            pen.write(&text, FAINT);
        }
    }
}

pub fn draw(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let (name_width, steps) = widths(area.width);
    let (head, is_roomy) = (if area.height > 6 { 2 } else { 0 }, area.height > 6);
    let (lanes, foot) = split_last(below(area, head), u16::from(is_roomy));
    let field =
        Rect { x: area.x + name_width, width: steps, height: head + lanes.height, ..area }.intersection(area);
    follow_cursor(app.sheet_mut(), lanes.height.into());
    app.timeline.cursor = app.timeline.cursor.min(usize::from(steps) - 1);
    let (sheet, mut targets) = (app.sheet(), Vec::new());
    let Some((analysis, table)) = sheet.analysis.as_ref().zip(sheet.table()) else { return };
    if let Some(all) = analysis.page.section("all").filter(|_| is_roomy) {
        ruler(app, field, buffer);
        let mut pen = Pen::new(buffer, area, 1);
        pen.left(" All running", name_width.into(), BOLD);
        all.rows.iter().for_each(|row| draw_band(&mut pen, band(all, row)));
    }
    for (line, &row) in sheet.order.iter().skip(sheet.scroll).take(lanes.height.into()).enumerate() {
        let (mut pen, name) = (Pen::new(buffer, lanes, line), label(table, &table.rows[row]));
        let whole = pen.rest;
        pen.skip(1);
        pen.left(&name, usize::from(name_width).saturating_sub(2), found(PLAIN, &name, &app.search));
        pen.skip(1);
        draw_band(&mut pen, band(table, &table.rows[row]));
        if sheet.selected() == Some(row) {
            buffer.set_style(Rect { width: name_width.saturating_sub(1), ..whole }, SELECTED);
        }
        targets.push((whole, Target::Row(0, row)));
    }
    let (cursor, step_ns) = (app.timeline.cursor, app.time_of(1) - app.time_of(0));
    let marked = app.timeline.marked().unwrap_or(cursor..cursor + 1);
    let height = head + targets.len() as u16;
    let marked = Rect { x: field.x + marked.start as u16, width: marked.len() as u16, height, ..field }
        .intersection(field);
    // Over the lanes only its edges are drawn, and only where they hide nothing.
    buffer.set_style(
        Rect { height: 1.min(marked.height), ..marked },
        ACCENT.add_modifier(Modifier::REVERSED).remove_modifier(Modifier::DIM),
    );
    for (line, x) in (1..height).flat_map(|line| [(line, marked.x), (line, marked.right().saturating_sub(1))])
    {
        if buffer.cell((x, marked.y + line)).is_some_and(|cell| [" ", "·"].contains(&cell.symbol())) {
            Pen::new(buffer, Rect { x, width: 1.min(marked.width), ..marked }, line.into()).put('│', ACCENT);
        }
    }
    let step = sheet.selected().and_then(|row| *band(table, &table.rows[row]).get(cursor)?);
    let words = match (app.marked_range(), step) {
        (Some(range), _) => format!(
            "{} to {}: {}",
            time(range.start, step_ns),
            time(range.end, step_ns),
            units::duration(range.end - range.start)
        ),
        (_, Some(step)) => format!("{}: {}", time(app.time_of(cursor), step_ns), step.category.name()),
        _ => time(app.time_of(cursor), step_ns),
    };
    let mut pen = Pen::new(buffer, foot, 0);
    pen.at_end(&format!("{words} "), 0, BOLD.patch(ACCENT));
    pen.skip(1);
    let by_thread = [Category::Running, Category::Runnable, Category::Lock, Category::Io, Category::Idle];
    let legend = if table.column("cpu").is_some() {
        &[Category::Running, Category::Kernel, Category::Idle][..]
    } else {
        &by_thread
    };
    let spin = table.column("spin_ns").filter(|&index| table.columns[index].heading.is_some());
    legend
        .iter()
        .copied()
        .chain(spin.map(|_| Category::Spin))
        .for_each(|category| pen.key(category, category.name()));
    targets.push((field, Target::Steps));
    app.targets.extend(targets);
}
