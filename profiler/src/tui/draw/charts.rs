//! Draws the histogram of concurrency, and the grid of CPUs.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::pen::{BOLD, FAINT, PLAIN, Pen, colour};
use super::split_last;
use crate::analysis::{Category, Cell, units};
use crate::report::{pictures, text};
use crate::tui::app::App;
use crate::tui::sheet::Sheet;

const HEIGHTS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_BAR_WIDTH: usize = 14;
/// Up to this many CPUs, their table says it all.
const LISTED_CPUS: usize = 16;
const GRID_LABEL: usize = 6;

pub fn histogram(sheet: &Sheet, area: Rect, buffer: &mut Buffer) {
    let Some(table) = sheet.table() else { return };
    let (plot, axis) = split_last(area, 2);
    let room = usize::from(area.width).saturating_sub(2).max(1);
    let figure = |row: &Vec<Cell>, key| table.cell(row, key).and_then(Cell::as_integer).unwrap_or(0);
    let band = |row: &Vec<Cell>| table.text(row, "band").cloned().unwrap_or_default();
    // With more counts than columns, neighbours in one band share a bar.
    let shared = table.rows.len().div_ceil(room.saturating_sub(3).max(1));
    let bars: Vec<&[Vec<Cell>]> =
        table.rows.chunk_by(|a, b| band(a) == band(b)).flat_map(|rows| rows.chunks(shared)).collect();
    let wall_ns = |rows: &[Vec<Cell>]| rows.iter().map(|row| figure(row, "wall_ns")).sum::<i64>();
    let (tallest_ns, all_ns) =
        (bars.iter().map(|rows| wall_ns(rows)).max().unwrap_or(0), wall_ns(&table.rows));
    let (width, height) =
        ((room / bars.len()).clamp(1, MAX_BAR_WIDTH), usize::from(plot.height).saturating_sub(1));
    let (solid, mut labelled) = (if width > 2 { width - 1 } else { width }, [0; 2]);
    for (index, rows) in bars.iter().enumerate() {
        let (name, x) = (band(&rows[0]), 1 + index * width);
        let style = colour(match &*name {
            "idle" => Category::Idle,
            "poor" => Category::Lock,
            "ok" => Category::Kernel,
            _ => Category::Running,
        });
        let eighths = pictures::level(wall_ns(rows), tallest_ns, 8 * height + 1);
        for level in 0..eighths.div_ceil(8) {
            let mut pen = Pen::new(buffer, plot, height - level);
            pen.skip(x);
            pen.repeat(HEIGHTS[(eighths - 8 * level).min(8) - 1], solid, style);
        }
        let (time, share) = (units::duration(wall_ns(rows)), units::share(wall_ns(rows), all_ns));
        let mut pen = Pen::new(buffer, plot, height - eighths.div_ceil(8));
        pen.skip(x);
        let caption = [format!("{share} {time}"), share]
            .into_iter()
            .find(|caption| caption.len() <= solid && eighths > 0);
        pen.write(&caption.unwrap_or_default(), PLAIN);
        let count = format!(
            "{}{} ",
            figure(&rows[0], "cpus"),
            if index == 0 && width > 11 { " CPUs busy" } else { "" }
        );
        let starts_band = index == 0 || band(&bars[index - 1][0]) != name;
        let labels = [Some((count, FAINT)), starts_band.then(|| (format!("{name} "), style.patch(BOLD)))];
        for (line, (text, label_style)) in
            labels.into_iter().enumerate().filter_map(|(line, label)| Some((line, label?)))
        {
            if x >= labelled[line] || line == 1 {
                let mut pen = Pen::new(buffer, axis, line);
                pen.skip(x.max(labelled[line]));
                pen.write(&text, label_style);
                labelled[line] = x.max(labelled[line]) + text.len() + usize::from(width < 3 && line == 0) * 2;
            }
        }
    }
}

/// Idle, at work, or saturated.
fn load(part: i64, whole: i64) -> Style {
    colour(match units::percent(part, whole) {
        ..5.0 => Category::Idle,
        ..90.0 => Category::Running,
        _ => Category::Lock,
    })
}

/// A power of two, so that sockets and threads line up.
fn cpus_per_line(width: u16) -> usize {
    1 << (usize::from(width).saturating_sub(GRID_LABEL) / 2).clamp(1, 64).ilog2()
}

pub fn grid_height(sheet: &Sheet, width: u16) -> usize {
    if sheet.order.len() > LISTED_CPUS { sheet.order.len().div_ceil(cpus_per_line(width)) + 1 } else { 0 }
}

/// The CPU that is selected in the next pane is marked.
pub fn grid(app: &App, pane: usize, area: Rect, buffer: &mut Buffer) {
    let (sheets, (cells, legend)) = (&app.state().sheets, split_last(area, 1));
    let Some(table) = sheets[pane].table() else { return };
    // With too few lines, a CPU has one column, not two.
    let is_tight = grid_height(&sheets[pane], area.width) > area.height.into();
    let (per_line, width) =
        if is_tight { (2 * cpus_per_line(area.width), 1) } else { (cpus_per_line(area.width), 2) };
    for (line, rows) in table.rows.chunks(per_line).enumerate() {
        let mut pen = Pen::new(buffer, cells, line);
        pen.right(&table.cell(&rows[0], "cpu").map_or_default(text::draw), GRID_LABEL - 1, FAINT);
        pen.skip(1);
        for (index, row) in rows.iter().enumerate() {
            let Some(&Cell::Share(part, whole)) = table.cell(row, "busy_percent") else { continue };
            pen.put(pictures::height(part, whole), load(part, whole));
            let is_selected = sheets.get(pane + 1).and_then(Sheet::selected) == Some(line * per_line + index);
            pen.repeat(if is_selected { '◂' } else { ' ' }, width - 1, BOLD);
        }
    }
    let mut pen = Pen::new(buffer, legend, 0);
    pen.skip(GRID_LABEL);
    for percent in [0, 25, 50, 75, 100] {
        pen.put(pictures::height(percent, 100), load(percent, 100));
        pen.write(&format!(" {percent}%  "), FAINT);
    }
}
