//! A terminal's screen as SVG.

use std::fmt::Write;

use vt100::{Cell, Color};

use crate::Terminal;

const CELL: (f64, f64) = (9.0, 18.0);
const MARGIN: f64 = 10.0;

/// One of the 240 colours that all terminals agree on.
fn hex(colour: Color, default: &str) -> String {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let [red, green, blue] = match colour {
        Color::Idx(index @ 16..232) => [36, 6, 1].map(|place| level((index - 16) / place % 6)),
        Color::Idx(index @ 232..) => [8 + 10 * (index - 232); 3],
        _ => return default.to_owned(),
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// Terminals draw these themselves, so that they join up. Each is a rectangle within its cell, and its opacity.
fn block(character: char) -> Option<[f64; 5]> {
    let eighths = |first: char| f64::from((character as u32).abs_diff(first as u32) + 1) / 8.0;
    Some(match character {
        '▁'..='█' => [0.0, 1.0 - eighths('▁'), 1.0, eighths('▁'), 1.0],
        '▉'..='▏' => [0.0, 0.0, eighths('▏'), 1.0, 1.0],
        '░'..='▓' => [0.0, 0.0, 1.0, 1.0, 2.0 * eighths('░')],
        '─' => [0.0, 0.47, 1.0, 0.06, 1.0],
        '━' => [0.0, 0.44, 1.0, 0.12, 1.0],
        '│' => [0.44, 0.0, 0.12, 1.0, 1.0],
        _ => return None,
    })
}

impl Terminal {
    pub fn svg(&self, is_light: bool) -> String {
        let (ink, paper) = if is_light { ("#1f2328", "#ffffff") } else { ("#dde3ea", "#14181f") };
        let (lines, columns) = self.size();
        let (width, height) =
            (f64::from(columns) * CELL.0 + 2.0 * MARGIN, f64::from(lines) * CELL.1 + 2.0 * MARGIN);
        let (mut shapes, mut texts) =
            (format!("<rect width='{width}' height='{height}' rx='8' fill='{paper}'/>\n"), String::new());
        let looks = |cell: &Cell| {
            let (fore, back) = (hex(cell.fgcolor(), ink), hex(cell.bgcolor(), paper));
            let (fore, back) = if cell.inverse() { (back, fore) } else { (fore, back) };
            (
                fore,
                back,
                cell.bold(),
                cell.dim(),
                cell.underline(),
                cell.contents().chars().next().and_then(block),
            )
        };
        for line in 0..lines {
            let cells: Vec<(u16, &Cell)> =
                (0..columns).filter_map(|column| Some((column, self.screen().cell(line, column)?))).collect();
            for run in cells
                .chunk_by(|a, b| looks(a.1) == looks(b.1) && looks(a.1).5.is_none_or(|block| block[2] == 1.0))
            {
                let ((fore, back, is_bold, is_dim, is_underlined, block), count) =
                    (looks(run[0].1), run.len() as f64);
                let (x, y) =
                    (|column: u16| MARGIN + f64::from(column) * CELL.0, MARGIN + f64::from(line) * CELL.1);
                let opacity = if is_dim { 0.55 } else { 1.0 };
                let mut rectangle = |[left, top, wide, high, solid]: [f64; 5], colour: &str, opacity: f64| {
                    let (x, y, width, height) =
                        (x(run[0].0) + left * CELL.0, y + top * CELL.1, wide * count * CELL.0, high * CELL.1);
                    _ = writeln!(
                        shapes,
                        "<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{colour}' opacity='{:.2}'/>",
                        solid * opacity
                    );
                };
                (back != paper).then(|| rectangle([0.0, 0.0, 1.0, 1.0, 1.0], &back, 1.0));
                is_underlined.then(|| rectangle([0.0, 0.92, 1.0, 0.06, 1.0], &fore, opacity));
                if let Some(block) = block {
                    rectangle(block, &fore, opacity);
                    continue;
                }
                // Each word is placed by itself, so that any font keeps to the columns.
                for word in
                    run.split(|(_, cell)| cell.contents().trim().is_empty()).filter(|word| !word.is_empty())
                {
                    let text: String = word.iter().map(|(_, cell)| cell.contents()).collect();
                    let (text, weight) = (
                        text.replace('&', "&amp;").replace('<', "&lt;"),
                        if is_bold { " font-weight='bold'" } else { "" },
                    );
                    let (x, y, length) = (x(word[0].0), y + 14.0, word.len() as f64 * CELL.0);
                    _ = writeln!(
                        texts,
                        "<text x='{x}' y='{y}' textLength='{length}' fill='{fore}' opacity='{opacity}'{weight}>{text}</text>"
                    );
                }
            }
        }
        let font = "font-family=\"'DejaVu Sans Mono',Menlo,Consolas,monospace\" font-size='14.95'";
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}' shape-rendering='crispEdges' {font}>\n{shapes}{texts}</svg>\n"
        )
    }
}
