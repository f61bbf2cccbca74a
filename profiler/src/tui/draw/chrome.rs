//! What is around every page: the tabs, the state, the filter, the notes, the keys and the overlays.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::widgets::{Clear, Widget as _};

use super::pen::{ACCENT, BOLD, FAINT, PLAIN, Pen, SELECTED, WARNING, colour, wrap};
use super::{below, split_last};
use crate::analysis::{Category, View, name_of, units};
use crate::tui::app::{App, Overlay, Target};
use crate::tui::command::{self, seconds};
use crate::tui::keys::{self, Action};
use crate::tui::pages::PAGES;
use crate::tui::panes::{TABS, Tab};

/// On a lower screen, the page has all but the tabs and the keys.
const ROOMY_HEIGHT: u16 = 10;
const MAX_NOTES: usize = 3;

/// Draws all but the footer. Returns the areas of the page and of that.
pub fn frame(app: &mut App, buffer: &mut Buffer) -> (Rect, Rect) {
    let (area, footer) = split_last(buffer.area, 1);
    tabs(app, Pen::new(buffer, area, 0));
    let mut body = below(area, 1);
    if area.height >= ROOMY_HEIGHT {
        pages(app, Pen::new(buffer, body, 0));
        body = below(body, 1);
    }
    if app.is_filtered() {
        filter(app, Pen::new(buffer, body, 0));
        body = below(body, 1);
    }
    let notes = if area.height >= ROOMY_HEIGHT { notes(app, body.width) } else { Vec::new() };
    let (body, foot) = split_last(body, notes.len() as u16);
    for (line, (text, is_warning)) in notes.into_iter().enumerate() {
        Pen::new(buffer, foot, line).write(&format!(" {text}"), if is_warning { WARNING } else { FAINT });
    }
    (body, footer)
}

fn tabs(app: &mut App, mut pen: Pen) {
    let width = |padding: usize| TABS.iter().map(|(_, name)| name.len() + 2 + padding).sum::<usize>();
    let (is_wide, has_names) = (pen.room() >= width(2), pen.room() > width(1));
    for (index, (tab, name)) in TABS.into_iter().enumerate() {
        let is_current = tab == app.page().tab;
        let (start, padding) = (pen.rest, if is_wide { " " } else { "" });
        let styles = if is_current { [SELECTED.patch(ACCENT).patch(BOLD); 2] } else { [FAINT, PLAIN] };
        pen.skip(usize::from(!is_wide && (has_names || pen.room() > 24)));
        pen.write(&format!("{padding}{}", index + 1), styles[0]);
        if has_names || is_current {
            pen.write(&format!(" {name}{padding}"), styles[1]);
        }
        app.targets.push((Rect { width: pen.rest.x - start.x, ..start }, Target::Do(Action::GoToTab(index))));
    }
}

/// The tab's pages and the grouping, and at the right what is being looked at.
fn pages(app: &mut App, mut pen: Pen) {
    let results = app.engine.results();
    let length =
        units::duration(results.iter().map(|result| result.whole_ns() - result.from_ns).max().unwrap_or(0));
    let (state, style) = match (&app.live, results) {
        _ if app.state().sheets.iter().any(|sheet| sheet.is_stale) => ("computing… ".to_owned(), WARNING),
        (Some(live), _) if live.is_frozen => (format!("‖ frozen, {length} "), WARNING),
        (Some(live), _) if live.has_ended => (format!("■ ended, {length} "), WARNING),
        (Some(_), _) => (format!("● live, {length} "), colour(Category::Running).patch(BOLD)),
        (None, [result]) => (
            format!(
                "{}, {length} ",
                result.directory.file_name().unwrap_or(result.directory.as_os_str()).display()
            ),
            FAINT,
        ),
        (None, _) => (format!("{}, {length} ", units::count(results.len() as u64, "result")), FAINT),
    };
    pen.at_end(&state, if style == FAINT { 50 } else { 0 }, style);
    let siblings: Vec<_> = PAGES.iter().enumerate().filter(|(_, page)| page.tab == app.page().tab).collect();
    if let ([result], Tab::Summary) = (results, app.page().tab)
        && !result.run.host.is_empty()
    {
        pen.left(&format!(" {}, Linux {}", result.run.host, result.run.kernel), usize::MAX, FAINT);
    }
    for &(index, page) in siblings.iter().filter(|_| siblings.len() > 1) {
        pen.skip(1);
        let is_current = index == app.place.page;
        let area = pen.write(page.name, if is_current { BOLD.patch(ACCENT).underlined() } else { PLAIN });
        app.targets.push((area, Target::Page(index)));
        pen.skip(1);
    }
    if !app.page().groupings.is_empty() {
        let words = format!(" by {}", app.grouping().first().map_or("stack".to_owned(), name_of));
        if pen.room() > words.len() {
            app.targets.push((pen.write(&words, FAINT), Target::Do(Action::Group)));
        }
    }
}

fn filter(app: &App, mut pen: Pen) {
    let filter = &app.place.filter;
    let named = |id: &String| {
        app.names
            .iter()
            .rfind(|(other, _)| other == id)
            .map_or(id.clone(), |(_, name)| format!("{name} ({id})"))
    };
    let range = (filter.from_ns.is_some() || filter.to_ns.is_some()).then(|| {
        format!(
            "{} to {}",
            seconds(filter.from_ns.unwrap_or(0)),
            filter.to_ns.map_or("the end".to_owned(), seconds)
        )
    });
    let parts = range
        .into_iter()
        .chain(filter.last_ns.map(|last_ns| format!("the last {}", seconds(last_ns))))
        .chain(filter.processes.iter().map(|id| format!("process {}", named(id))))
        .chain(filter.threads.iter().map(|id| format!("thread {}", named(id))))
        .chain(filter.ranks.iter().map(|rank| format!("rank {rank}")))
        .chain(filter.modules.iter().map(|name| format!("module {name}")))
        .chain(filter.functions.iter().map(|name| format!("function {name}")));
    pen.write(" Only", BOLD);
    for part in parts {
        pen.skip(1);
        pen.write(&format!(" {part} "), SELECTED.patch(colour(Category::Kernel)));
    }
}

/// What a reader of the page must know, each line with whether it is a warning.
fn notes(app: &App, width: u16) -> Vec<(String, bool)> {
    let first = app
        .state()
        .sheets
        .iter()
        .zip(app.page().panes())
        .find_map(|(sheet, pane)| Some((sheet.analysis.as_ref()?, pane)));
    let Some((analysis, pane)) = first else { return Vec::new() };
    let sentences = analysis.page.sentences.iter().map(|sentence| (sentence, pane.view == View::Source));
    let all = sentences.chain(analysis.notes.iter().map(|note| (note, false)));
    let lines = all.flat_map(|(text, is_warning)| {
        wrap(text, usize::from(width).saturating_sub(1)).into_iter().map(move |line| (line, is_warning))
    });
    lines.take(MAX_NOTES.max(usize::from(app.size.height / 6))).collect()
}

pub fn footer(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let mut pen = Pen::new(buffer, area, 0);
    if app.is_typing {
        pen.write(&format!("/{}", app.search), BOLD);
        pen.put(' ', SELECTED);
    }
    if let Some(notice) = &app.notice {
        pen.write(&format!(" {notice}"), WARNING);
    }
    if app.is_typing || app.notice.is_some() {
        return;
    }
    let listed = keys::current(app).filter(|binding| !binding.hint.0.is_empty());
    let mut hints: Vec<_> =
        listed.map(|binding| (binding.label(binding.hint.1), binding.hint.0, binding.keys[0].1)).collect();
    // Help and quit come last, and stay.
    while hints.len() > 2
        && hints.iter().map(|(label, hint, _)| label.len() + hint.len() + 3).sum::<usize>() > pen.room() + 1
    {
        hints.remove(hints.len() - 3);
    }
    for (label, hint, action) in hints {
        let area =
            pen.write(&format!(" {label}"), BOLD.patch(ACCENT)).union(pen.write(&format!(" {hint} "), PLAIN));
        app.targets.push((area, Target::Do(action)));
    }
}

/// A band across the foot of the screen. It has no sides, so that its text can be copied.
pub fn overlay(app: &mut App, buffer: &mut Buffer) {
    let (width, room) = (usize::from(buffer.area.width), usize::from(buffer.area.height.saturating_sub(1)));
    let (title, lines): (_, Vec<(String, String)>) = match app.overlay {
        None => return,
        Some(Overlay::Command) => {
            ("The same from a shell. Shift and drag selects it", command_lines(app, width))
        }
        Some(Overlay::Help(scroll)) => {
            let all: Vec<_> = keys::current(app)
                .map(|binding| (format!(" {:>16}  ", binding.label(8)), binding.help.to_owned()))
                .collect();
            let scroll = scroll.min(all.len().saturating_sub(room));
            app.overlay = Some(Overlay::Help(scroll));
            (
                if scroll + room < all.len() {
                    "Keys on this screen. ↓ shows more"
                } else {
                    "Keys on this screen"
                },
                all[scroll..].to_vec(),
            )
        }
    };
    let (_, area) = split_last(buffer.area, lines.len().min(room) as u16 + 1);
    Clear.render(area, buffer);
    let mut pen = Pen::new(buffer, area, 0);
    pen.write(&format!("━ {title} "), BOLD.patch(ACCENT));
    pen.repeat('━', usize::MAX, ACCENT);
    for (line, (key, text)) in lines.iter().enumerate() {
        let mut pen = Pen::new(buffer, area, line + 1);
        pen.write(key, BOLD.patch(ACCENT));
        pen.write(text, PLAIN);
    }
}

fn command_lines(app: &App, width: usize) -> Vec<(String, String)> {
    let (results, Some(query)) = (app.engine.results(), app.query(app.pane())) else { return Vec::new() };
    let (mut directories, origin_ns, advice) = match &app.live {
        Some(_) => (
            Vec::new(),
            results.first().map_or(0, |window| window.from_ns),
            Some("# after S has saved this window"),
        ),
        None => (results.iter().map(|result| result.argument()).collect(), 0, None),
    };
    directories.dedup();
    let lines = wrap(&command::report(&directories, &query, origin_ns), width.saturating_sub(4));
    // A shell joins lines that end in a backslash, but not between single quotes.
    let (last, mut is_quoted, mut joined) =
        (lines.len() - 1, false, Vec::from_iter(advice.map(str::to_owned)));
    for (index, line) in lines.into_iter().enumerate() {
        let reopened = if is_quoted { "'" } else { "" };
        is_quoted ^= line.replace(r"\'", "").matches('\'').count() % 2 == 1;
        joined.push(format!(
            "{reopened}{line}{}{}",
            if is_quoted { "'" } else { "" },
            if index < last { "\\" } else { "" }
        ));
    }
    joined.into_iter().map(|line| (String::new(), line)).collect()
}
