//! Draws a top-down tree as a flame graph, with its roots at the top.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};

use super::pen::{BOLD, FAINT, PLAIN, Pen, WARNING, colour};
use super::split_last;
use crate::analysis::{Category, Cell, Table, Time, units};
use crate::report::pictures;
use crate::report::text::wants_plain;
use crate::tui::app::{App, Target};
use crate::tui::sheet::{Sheet, contains};

/// For each category, pale shades that black reads on. Lines alternate between them.
const SHADES: [[u8; 2]; 8] =
    [[79, 115], [152, 116], [221, 222], [211, 218], [183, 177], [209, 216], [111, 117], [250, 252]];

fn fill(category: Category, shade: usize) -> Style {
    let style = Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(SHADES[category as usize][shade % 2]));
    if wants_plain() { style.add_modifier(Modifier::REVERSED) } else { style }
}

/// A frame's left edge tells its category without colour.
fn edge(category: Category) -> char {
    match category {
        Category::Running => '▏',
        Category::Library => '┊',
        category => pictures::pattern(category),
    }
}

struct Frames<'a> {
    sheet: &'a Sheet,
    table: &'a Table,
}

impl Frames<'_> {
    fn figure(&self, row: usize, key: &str) -> i64 {
        self.table.cell(&self.table.rows[row], key).and_then(Cell::as_integer).unwrap_or(0)
    }

    fn name(&self, row: usize) -> String {
        let mut words =
            ["function", "source"].into_iter().filter_map(|key| self.table.text(&self.table.rows[row], key));
        let first = words.next().or(self.table.text(&self.table.rows[row], "module"));
        first.into_iter().chain(words).map(|word| &**word).collect::<Vec<_>>().join(" ")
    }

    /// Each frame that is at least a column wide, and the columns that it covers.
    fn place(&self, root: Option<usize>, all_ns: i64, width: u16) -> Vec<(usize, u16, u16)> {
        let whole_ns = root.map_or(all_ns, |root| self.figure(root, "total_ns"));
        let column =
            |time_ns: i64| (units::percent(time_ns, whole_ns) / 100.0 * f64::from(width)).round() as u16;
        let above = std::iter::successors(root, |&row| self.sheet.nodes[row].parent);
        let (mut placed, mut unvisited): (Vec<_>, _) =
            (above.map(|row| (row, 0, width)).collect(), vec![(root, 0)]);
        while let Some((parent, mut start_ns)) = unvisited.pop() {
            for row in self.sheet.children(parent) {
                let end_ns = start_ns + self.figure(row, "total_ns");
                // Rounding alone must not make a sliver look like a column's worth.
                if column(end_ns) > column(start_ns) && column(end_ns - start_ns) > 0 {
                    placed.push((row, column(start_ns), column(end_ns).min(width)));
                    unvisited.push((Some(row), start_ns));
                }
                start_ns = end_ns;
            }
        }
        placed
    }

    /// The time under the frames that match, none counted twice.
    fn found_ns(&self, search: &str) -> i64 {
        let (mut row, mut time_ns) = (0, 0);
        while row < self.table.rows.len() {
            let name = ["function", "module"]
                .into_iter()
                .find_map(|key| self.table.text(&self.table.rows[row], key));
            let is_found = name.is_some_and(|name| contains(name, search));
            time_ns += if is_found { self.figure(row, "total_ns") } else { 0 };
            row = if is_found { self.sheet.nodes[row].end } else { row + 1 };
        }
        time_ns
    }
}

pub fn draw(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let (graph, foot) = split_last(area, if area.height > 5 { 2 } else { 0 });
    let sheet = &app.pages[app.place.page].sheets[0];
    let (Some(analysis), Some(table), Some(selected)) = (&sheet.analysis, sheet.table(), sheet.selected())
    else {
        return;
    };
    let (frames, all_ns) = (Frames { sheet, table }, analysis.page.fact("total_ns").unwrap_or(0));
    let holds = |outer: usize, inner: usize| (outer..sheet.nodes[outer].end).contains(&inner);
    let mut root = app
        .flame
        .root
        .and_then(|id| sheet.row_of(id))
        .filter(|&root| holds(root, selected) || holds(selected, root));
    let (mut placed, outwards) = (frames.place(root, all_ns, graph.width), || {
        std::iter::successors(Some(selected), |&row| sheet.nodes[row].parent)
    });
    let in_sight = outwards().find(|&row| placed.iter().any(|&(other, ..)| other == row));
    match (std::mem::take(&mut app.flame.seeks), in_sight) {
        (_, Some(row)) if row == selected => {}
        (false, Some(row)) => {
            app.sheet_mut().reveal(row);
            return draw(app, area, buffer);
        }
        _ => {
            root = outwards()
                .take_while(|&row| frames.figure(row, "total_ns") / 8 <= frames.figure(selected, "total_ns"))
                .last();
            placed = frames.place(root, all_ns, graph.width);
        }
    }
    let (height, depth) = (usize::from(graph.height).max(1), sheet.nodes[selected].depth);
    let deepest = placed.iter().map(|&(row, ..)| sheet.nodes[row].depth).max().unwrap_or(0);
    let scroll = root
        .map_or(0, |root| sheet.nodes[root].depth.saturating_sub(1))
        .max(app.flame.scroll)
        .max((depth + 1 + height / 4).saturating_sub(height));
    app.flame.scroll = scroll.min((deepest + 1).saturating_sub(height)).min(depth);
    app.flame.root = root.map(|root| sheet.id(root));
    for (row, start, end) in placed {
        let Some(line) = sheet.nodes[row].depth.checked_sub(app.flame.scroll) else { continue };
        let category = if let Some(Cell::Category(category)) = table.cell(&table.rows[row], "category") {
            *category
        } else {
            Category::Idle
        };
        let name = frames.name(row);
        let style = match (row == selected, contains(&name, &app.search)) {
            (true, _) if wants_plain() => BOLD.underlined(),
            (true, _) => BOLD.reversed(),
            (_, true) => fill(category, 0).fg(Color::Indexed(231)).bg(Color::Indexed(90)).bold().underlined(),
            _ => fill(category, sheet.nodes[row].depth),
        };
        let mut pen =
            Pen::new(buffer, Rect { x: graph.x + start, width: end.saturating_sub(start), ..graph }, line);
        let whole = pen.rest;
        let rim = pen.write(&edge(category).to_string(), PLAIN);
        pen.start_of(if pen.room() > 1 { &name } else { "" }, pen.room(), PLAIN);
        buffer.set_style(whole, style.remove_modifier(Modifier::DIM));
        if row != selected && category > Category::Library {
            buffer.set_style(rim, colour(category));
        }
        app.targets.push((whole, Target::Row(0, row)));
    }
    let mut pen = Pen::new(buffer, foot, 0);
    let [total_ns, self_ns, wait_ns] =
        ["total_ns", "self_ns", "wait_ns"].map(|key| frames.figure(selected, key));
    let waiting = if wait_ns > 0 { format!(", waiting {}", units::duration(wait_ns)) } else { String::new() };
    let (total, own) = (units::duration(total_ns), units::duration(self_ns));
    pen.at_end(
        &format!("  {total}, {:.1}%, self {own}{waiting} ", units::percent(total_ns, all_ns)),
        10,
        PLAIN,
    );
    let module = table.text(&table.rows[selected], "module").filter(|_| table.column("function").is_some());
    pen.at_end(&module.map_or_default(|module| format!("  {module}")), 30, FAINT);
    pen.left(&format!(" {}", frames.name(selected)), usize::MAX, BOLD);
    let mut pen = Pen::new(buffer, foot, 1);
    if !app.search.is_empty() {
        pen.at_end(
            &format!(" {} matches {:.1}% ", app.search, units::percent(frames.found_ns(&app.search), all_ns)),
            0,
            WARNING,
        );
    }
    let has_spin =
        app.sheet().analysis.as_ref().is_some_and(|analysis| analysis.page.fact("spin_ns") > Some(0));
    let is_shown = |category: &Category| match app.settings.time {
        _ if *category == Category::Spin && !has_spin => false,
        _ if category.is_on_cpu() => app.settings.time != Time::Waiting,
        time => time != Time::Cpu && (*category != Category::Idle || !app.settings.no_idle),
    };
    for category in Category::ALL.into_iter().filter(is_shown) {
        pen.skip(1);
        pen.put(
            edge(category),
            fill(category, 0).patch(if category > Category::Library { colour(category) } else { PLAIN }),
        );
        pen.write(
            &format!("{} ", if category == Category::Running { "program" } else { category.name() }),
            fill(category, 0),
        );
    }
}
