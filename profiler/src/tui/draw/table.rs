//! Draws a table, a tree or one side of a listing, with as many of its columns as there is room for.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::pen::{ACCENT, BOLD, FAINT, PLAIN, Pen, SELECTED, WARNING, colour, found};
use super::{below, split_last};
use crate::analysis::{Category, Cell, Table, View, units};
use crate::report::{pictures, text};
use crate::tui::app::{App, Target};
use crate::tui::sheet::Sheet;

const BAR_WIDTH: usize = 8;
/// Columns are dropped before a name, the name that a row is about, or a line of code is squeezed below these.
const NAME_WIDTH: usize = 16;
const MAIN_NAME_WIDTH: usize = 26;
const CODE_WIDTH: usize = 40;
/// Widths go by the rows on screen and by these first ones, so that they seldom change.
const MEASURED_ROWS: usize = 100;
/// A line stands out if it has one part in this many of its function's time.
const HOT_PARTS: i64 = 10;
const MAX_INDENT: usize = 30;
/// The rows that stay in sight beyond the cursor.
const MARGIN: usize = 2;
const DIVISION: [Category; 6] =
    [Category::Running, Category::Spin, Category::Runnable, Category::Lock, Category::Io, Category::Idle];

struct Column<'a> {
    index: usize,
    key: &'a str,
    heading: String,
    /// How ready it is to go. 0 stays.
    spare: usize,
    has_bar: bool,
    /// Whether it starts at its left, and can be squeezed.
    is_elastic: bool,
    width: usize,
}

/// The columns that a pane names and its table has.
fn named<'a>(table: &'a Table, names: &str) -> Vec<Column<'a>> {
    let column = |index: usize, heading: Option<&str>, spare: usize, has_bar: bool| {
        let (own, cell) = (&table.columns[index], &table.rows[0][index]);
        let from_key = || {
            own.key
                .get(..1)
                .map(str::to_uppercase)
                .into_iter()
                .chain(own.key.get(1..).map(str::to_owned))
                .collect()
        };
        let heading = heading.map(str::to_owned).or(own.heading.clone()).unwrap_or_else(from_key);
        let is_elastic = matches!(cell, Cell::Text(_) | Cell::Heat(..) | Cell::Bar(..) | Cell::Division(_));
        Column { index, key: &own.key, heading, spare, has_bar, is_elastic, width: 0 }
    };
    if names.is_empty() {
        let shown = (0..table.columns.len()).filter(|&index| table.columns[index].heading.is_some());
        return shown
            .enumerate()
            .map(|(place, index)| column(index, None, usize::from(place > 2), false))
            .collect();
    }
    let parse = |word: &str| {
        let name = word.trim_start_matches(['?', '#', '!']);
        let (key, heading) = name.split_once('=').map_or((name, None), |(key, heading)| (key, Some(heading)));
        Some(column(
            table
                .column(key.trim_matches('*'))
                .filter(|&index| !word.contains('!') || table.columns[index].heading.is_some())?,
            heading,
            word.matches('?').count(),
            word.contains('#'),
        ))
    };
    names.split_whitespace().filter_map(parse).collect()
}

fn fit(columns: &mut Vec<Column>, gap: usize, room: usize) {
    let total = |columns: &[Column], width: &dyn Fn(&Column) -> usize| {
        columns.iter().map(|column| width(column) + gap).sum::<usize>().saturating_sub(gap)
    };
    let least = |column: &Column| match (column.is_elastic, column.key) {
        (true, "text") => column.width.min(CODE_WIDTH).min(room * 3 / 5),
        (true, "function" | "lock" | "file") => column.width.min(MAIN_NAME_WIDTH).min(room / 2),
        (true, _) => column.width.min(NAME_WIDTH),
        _ => column.width,
    };
    while total(columns, &least) > room
        && let Some(spare) = (0..columns.len())
            .filter(|&place| columns[place].spare > 0)
            .max_by_key(|&place| columns[place].spare)
    {
        columns.remove(spare);
    }
    for _ in room..total(columns, &|column| column.width) {
        // What is furthest above its least gives way.
        let widest =
            columns.iter_mut().filter(|column| column.is_elastic && column.width > 4).max_by_key(|column| {
                column.width + CODE_WIDTH - least(&Column { width: room, heading: String::new(), ..**column })
            });
        widest.into_iter().for_each(|column| column.width -= 1);
    }
}

/// In a listing, the line that says whose code starts at this row.
fn divider(table: &Table, row: usize) -> Option<String> {
    let owner =
        |row: usize| Some((table.text(&table.rows[row], "function")?, table.text(&table.rows[row], "file")?));
    let line = |row: usize| table.cell(&table.rows[row], "line")?.as_integer();
    let ((function, file), before) = (owner(row)?, row.checked_sub(1)?);
    let (name, is_own) = (file.rsplit('/').next()?, owner(0)?.0 == function);
    match owner(before)? == (function, file) {
        true => (line(before)? + 1 != line(row)?).then(|| "…".to_owned()),
        false => Some(if is_own { name.to_owned() } else { format!("{function}, inlined from {name}") }),
    }
}

/// Scrolls as little as keeps the cursor in sight; after a jump, to the middle.
pub fn follow_cursor(sheet: &mut Sheet, height: usize) {
    let margin = MARGIN.min(height.saturating_sub(1) / 2);
    if sheet.cursor + height / 2 < sheet.scroll || sheet.cursor > sheet.scroll + height + height / 2 {
        sheet.scroll = sheet.cursor.saturating_sub(height / 2);
    }
    let lowest = (sheet.cursor + margin + 1).saturating_sub(height.max(1));
    sheet.scroll = sheet
        .scroll
        .max(lowest)
        .min(sheet.cursor.saturating_sub(margin))
        .min(sheet.order.len().saturating_sub(height));
}

/// What the rows of one pane share.
struct Rows<'a> {
    sheet: &'a Sheet,
    table: &'a Table,
    columns: Vec<Column<'a>>,
    is_listing: bool,
    gap: usize,
    /// The depth that is drawn at the left edge.
    least_depth: usize,
    search: &'a str,
}

pub fn draw(app: &mut App, pane: usize, area: Rect, buffer: &mut Buffer) {
    let (declared, has_focus) = (app.page().pane(pane), app.state().focus == pane);
    let (is_listing, has_legend) =
        (declared.view == View::Source, declared.view == View::Threads && declared.title.is_empty());
    let (body, legend) = split_last(below(area, 1), u16::from(has_legend && area.height > 5));
    let (height, sheet) = (usize::from(body.height), &mut app.state_mut().sheets[pane]);
    follow_cursor(sheet, height);
    let dividers = |sheet: &Sheet| {
        (sheet.scroll..=sheet.cursor)
            .filter(|&row| sheet.table().is_some_and(|table| divider(table, row).is_some()))
            .count()
    };
    while is_listing && sheet.scroll < sheet.cursor && sheet.cursor - sheet.scroll + dividers(sheet) >= height
    {
        sheet.scroll += 1;
    }
    let (sheets, mut targets) = (&app.pages[app.place.page].sheets, Vec::new());
    let (sheet, Some(table)) = (&sheets[pane], sheets[pane].table()) else { return };
    let shown = &sheet.order[sheet.scroll..(sheet.scroll + height).min(sheet.order.len())];
    let least_depth = shown.iter().map(|&row| sheet.nodes[row].depth).min().unwrap_or(0);
    let gap = if is_listing && area.width < 70 { 1 } else { 2 };
    let mut rows =
        Rows { sheet, table, columns: Vec::new(), is_listing, gap, least_depth, search: &app.search };
    rows.choose_columns(declared.columns, shown, usize::from(area.width).saturating_sub(2));
    let mut pen = Pen::new(buffer, area, 0);
    pen.skip(1);
    for column in &rows.columns {
        let (start, is_sorted) = (pen.rest, sheet.sort.as_deref() == Some(column.key));
        let style = if is_sorted { BOLD.patch(ACCENT).underlined() } else { FAINT };
        let bar = if column.has_bar { BAR_WIDTH + 1 } else { 0 };
        if matches!(table.rows[0][column.index], Cell::Heat(..)) {
            let [from, to] = [app.whole_span().start, app.whole_span().end].map(units::duration);
            let mut axis = Pen::new(buffer, Rect { width: column.width as u16, ..start }, 0);
            axis.at_end(&to, 0, FAINT);
            axis.write(&format!("{from} "), FAINT);
            axis.left(&format!("{:╌^1$}", " time ", axis.room().saturating_sub(1)), usize::MAX, FAINT);
            break;
        } else if column.is_elastic {
            pen.left(&column.heading, column.width, style)
        } else {
            pen.right(&column.heading, column.width - bar, style)
        }
        pen.skip(bar + gap);
        if !is_listing && !column.key.is_empty() {
            targets.push((
                Rect { width: pen.rest.x - start.x, ..start },
                Target::Heading(pane, column.key.to_owned()),
            ));
        }
    }
    let mut line = 0;
    for &row in shown {
        if let Some(text) = divider(table, row).filter(|_| is_listing) {
            Pen::new(buffer, body, line).write(&format!(" ╌╌ {text}"), ACCENT);
            line += 1;
        }
        let is_selected = sheet.selected() == Some(row);
        let is_marked = if is_listing {
            is_in_step(sheets, pane, row)
        } else {
            is_selected && pane == 0 && sheets.len() > 1
        };
        let mut pen = Pen::new(buffer, body, line);
        let whole = pen.rest;
        pen.put(if is_marked && !(is_selected && has_focus) { '▌' } else { ' ' }, ACCENT);
        let pictures = rows.draw(row, pen, if is_marked && !has_focus { BOLD } else { PLAIN });
        if is_selected && has_focus {
            whole
                .positions()
                .filter(|&at| !pictures.iter().any(|area| area.contains(at)))
                .for_each(|at| _ = buffer[at].set_style(SELECTED));
        }
        targets.push((whole, Target::Row(pane, row)));
        line += 1;
    }
    let mut pen = Pen::new(buffer, legend, 0);
    pen.skip(1);
    DIVISION.into_iter().for_each(|category| pen.key(category, category.name()));
    app.targets.extend(targets);
}

/// Whether a line is one of the selected instruction's, or an instruction is of the selected line.
fn is_in_step(sheets: &[Sheet], pane: usize, row: usize) -> bool {
    let (line, instruction) =
        if pane == 0 { (Some(row), sheets[1].selected()) } else { (sheets[0].selected(), Some(row)) };
    let lines = sheets[1]
        .table()
        .zip(instruction)
        .and_then(|(table, row)| table.cell(&table.rows[row], "source_rows"));
    matches!((lines, line), (Some(Cell::Numbers(lines)), Some(line)) if lines.contains(&(line as i64)))
}

impl<'a> Rows<'a> {
    fn choose_columns(&mut self, names: &str, shown: &[usize], room: usize) {
        let (table, mut columns) = (self.table, named(self.table, names));
        let is_blank =
            |cell: &Cell| matches!(cell, Cell::Duration(0)) && self.is_listing || *cell == Cell::from("");
        columns.retain(|column| {
            column.key == "text" || !table.rows.iter().all(|row| is_blank(&row[column.index]))
        });
        for column in &mut columns {
            let width = |&row: &usize| match &table.rows[row][column.index] {
                Cell::Heat(..) | Cell::Bar(..) | Cell::Division(_) => room,
                cell => {
                    self.indent(row, column).width()
                        + text::draw(cell).width()
                        + if column.has_bar { BAR_WIDTH + 1 } else { 0 }
                }
            };
            let widest =
                self.sheet.order.iter().take(MEASURED_ROWS).chain(shown).map(width).max().unwrap_or(0);
            column.width =
                widest.max(column.heading.width() + if column.has_bar { BAR_WIDTH + 1 } else { 0 });
            column.width = if column.is_elastic { column.width.min(room) } else { column.width };
        }
        fit(&mut columns, self.gap, room);
        self.columns = columns;
    }

    /// What comes before a name in a tree.
    fn indent(&self, row: usize, column: &Column) -> String {
        if !matches!(self.table.rows[row][column.index.saturating_sub(1)], Cell::Depth(_)) {
            return String::new();
        }
        let mark = match (self.sheet.has_children(row), self.sheet.is_open(row)) {
            (_, true) => '▾',
            (true, _) => '▸',
            _ => ' ',
        };
        format!(
            "{}{mark} ",
            " ".repeat(self.sheet.nodes[row].depth.saturating_sub(self.least_depth).min(MAX_INDENT))
        )
    }

    /// Returns where its pictures are.
    fn draw(&self, row: usize, mut pen: Pen, style: Style) -> Vec<Rect> {
        let (cells, mut pictures) = (&self.table.rows[row], Vec::new());
        let category = match (self.table.cell(cells, "category"), self.table.text(cells, "class")) {
            (Some(Cell::Category(category)), _) => *category,
            (_, Some(class)) if &**class == "idle" => Category::Idle,
            _ if self.table.column("lock").is_some() => Category::Lock,
            _ if self.table.column("occupant").is_some() => Category::Runnable,
            _ if self.table.column("device").is_some() || self.table.column("requests").is_some() => {
                Category::Io
            }
            _ => Category::Running,
        };
        let style = if category == Category::Idle { style.patch(FAINT) } else { style };
        for column in &self.columns {
            let (cell, width, start) = (&cells[column.index], column.width, pen.rest);
            let picture = |x: usize| Rect {
                x: start.x.saturating_add(x as u16),
                width: (width - x) as u16 + 1,
                ..start
            };
            match *cell {
                Cell::Duration(0) | Cell::Share(0, _) if self.is_listing => _ = pen.skip(width),
                Cell::Share(part, whole) if self.is_listing => pen.right(
                    &text::draw(cell),
                    width,
                    if part * HOT_PARTS >= whole { WARNING } else { style },
                ),
                Cell::Share(part, whole) if column.has_bar => {
                    pen.right(&text::draw(cell), width - BAR_WIDTH - 1, style);
                    pen.skip(1);
                    pen.bar(part, whole, BAR_WIDTH, colour(category));
                    pictures.push(picture(width - BAR_WIDTH));
                }
                Cell::Bar(part, whole) => pen.bar(part, whole, width, colour(category)),
                Cell::Division(ref times_ns) => pen.division(&**times_ns, width),
                Cell::Heat(ref amounts, hottest) => pictures::resample(amounts, width).for_each(|amount| {
                    pen.put(
                        pictures::heat(amount, hottest),
                        colour(if amount > 0 { category } else { Category::Idle }),
                    )
                }),
                Cell::Text(ref name) if column.key == "text" => {
                    pen.start_of(name, width, found(style, name, self.search))
                }
                Cell::Text(ref name) => {
                    let indent = self.indent(row, column);
                    let indent =
                        pen.write(&indent[indent.len().saturating_sub(4 + width / 2)..], ACCENT).width;
                    let is_aside = ["module", "source", "address"].contains(&column.key)
                        && self.columns.iter().any(|other| ["function", "text"].contains(&other.key));
                    pen.left(
                        name,
                        width.saturating_sub(indent.into()),
                        found(if is_aside { FAINT } else { style }, name, self.search),
                    );
                }
                _ => pen.right(&text::draw(cell), width, if column.key == "line" { FAINT } else { style }),
            }
            pictures.extend(
                matches!(cell, Cell::Bar(..) | Cell::Division(_) | Cell::Heat(..)).then(|| picture(0)),
            );
            pen.skip(self.gap);
        }
        pictures
    }
}
