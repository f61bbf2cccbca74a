//! Draws the summary: how thread time divides, and the findings.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::below;
use super::pen::{ACCENT, BOLD, FAINT, PLAIN, Pen, SELECTED, WARNING, colour, found, wrap};
use crate::analysis::{Category, Finding, Form, Summary, units};
use crate::tui::app::{App, Target};
use crate::tui::sheet::Sheet;

/// The bar, its legend and a blank line.
const HEAD: usize = 3;
const INDENT: usize = 6;
const GAIN_BAR: usize = 10;

fn summary(sheet: &Sheet) -> Option<&Summary> {
    if let Form::Summary(summary) = &sheet.analysis.as_ref()?.form { Some(summary) } else { None }
}

pub fn headline(sheet: &Sheet) -> Option<String> {
    summary(sheet).map(Summary::headline)
}

fn evidence(finding: &Finding, width: u16) -> Vec<String> {
    let (one_line, room) = (finding.evidence.join("; "), usize::from(width).saturating_sub(INDENT + 1));
    let parts = if one_line.len() <= room { &[one_line][..] } else { &finding.evidence };
    parts.iter().filter(|part| !part.is_empty()).flat_map(|part| wrap(part, room)).collect()
}

fn sentences(summary: &Summary) -> impl Iterator<Item = String> {
    summary.sentences().into_iter()
}

pub fn height(sheet: &Sheet, width: u16) -> usize {
    summary(sheet).map_or(0, |summary| {
        let findings: usize = summary.findings.iter().map(|finding| 1 + evidence(finding, width).len()).sum();
        HEAD + findings.max(1) + 1 + sentences(summary).count()
    })
}

fn category(finding: &Finding) -> Category {
    match finding.kind {
        "hotspot" | "scalar-loop" | "serial" | "bottleneck" => Category::Running,
        "kernel" | "out-of-memory" | "growth" | "leak" => Category::Kernel,
        "imbalance" | "overhead" | "mpi" => Category::Spin,
        "lock" | "deadlock" | "lock-order" => Category::Lock,
        "file" => Category::Io,
        "wait" => Category::Idle,
        _ => Category::Runnable,
    }
}

pub fn draw(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let (state, mut targets) = (app.state(), Vec::new());
    let (sheet, Some(summary)) = (&state.sheets[0], summary(&state.sheets[0])) else { return };
    let head = if usize::from(area.height) > HEAD + summary.findings.len() { HEAD } else { 0 };
    let (top, area) = (Rect { height: head as u16, ..area }, below(area, head as u16));
    let times_ns: Vec<i64> = summary.by_category().map(|(_, time_ns)| time_ns).collect();
    let mut pen = Pen::new(buffer, top, 0);
    pen.write(" Thread time ", PLAIN);
    pen.division(&times_ns, pen.room().saturating_sub(1));
    let mut pen = Pen::new(buffer, top, 1);
    pen.skip(if pen.room() >= 80 { " Thread time ".len() } else { 1 });
    for (category, time_ns) in summary.by_category().filter(|&(_, time_ns)| time_ns > 0) {
        pen.key(category, &format!("{} {}", category.name(), units::share(time_ns, times_ns.iter().sum())));
    }
    // Short of room, only the selected finding has its evidence.
    let spare = usize::from(area.height).saturating_sub(summary.findings.len());
    let is_roomy =
        summary.findings.iter().map(|finding| evidence(finding, area.width).len()).sum::<usize>() <= spare;
    let (first, mut line) = ((sheet.cursor + 1).saturating_sub(area.height.into()), 0);
    for (index, finding) in summary.findings.iter().enumerate().skip(first) {
        let mut pen = Pen::new(buffer, area, line);
        let (whole, is_selected) = (pen.rest, index == sheet.cursor);
        let bar = pen.at_end(&" ".repeat(GAIN_BAR + 2), 80, PLAIN);
        pen.at_end(
            &format!(" {:>15} ", finding.gain_in_words()),
            30,
            if finding.gain.is_finite() { PLAIN } else { WARNING },
        );
        pen.write(&format!(" {}. ", index + 1), ACCENT);
        pen.left(&finding.title, usize::MAX, found(BOLD, &finding.title, &app.search));
        if is_selected && state.focus == 0 {
            buffer.set_style(Rect { width: whole.width - bar.width, ..whole }, SELECTED);
        }
        let mut pen = Pen::new(buffer, bar, 0);
        pen.skip(1);
        pen.bar((finding.gain.min(1.0) * 1e3) as i64, 1000, GAIN_BAR, colour(category(finding)));
        targets.push((whole, Target::Row(0, index)));
        line += 1;
        for text in evidence(finding, area.width).iter().take(if is_roomy || is_selected { spare } else { 0 })
        {
            Pen::new(buffer, area, line).write(&format!("{}{text}", " ".repeat(INDENT)), PLAIN);
            line += 1;
        }
    }
    if summary.findings.is_empty() {
        Pen::new(buffer, area, 0).write(" No findings: too little happened.", PLAIN);
        line += 1;
    }
    for (index, sentence) in sentences(summary).enumerate() {
        Pen::new(buffer, area, line + 1 + index).write(&format!(" {sentence}"), FAINT);
    }
    app.targets.extend(targets);
}
