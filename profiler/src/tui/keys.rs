//! The keys. This one table yields the handlers, the footer and the help.

use ratatui::crossterm::event::KeyCode::{
    self, BackTab, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up,
};

use self::Action::*;
use super::app::App;
use super::pages::PAGES;
use super::panes::{Tab, Widget};
use crate::analysis::View;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Move(isize),
    Leaf(isize),
    Side(isize),
    Open,
    Back,
    Source,
    GoToTab(usize),
    TurnTab(isize),
    TurnPage(isize),
    NextPane,
    Maximise,
    Group,
    Sort,
    Find,
    Match(isize),
    Narrow,
    Unfilter,
    Time,
    Idle,
    FullNames,
    Zoom(isize),
    Mark,
    Target(isize),
    Band(usize, isize),
    Hot(i64),
    Freeze,
    Save,
    Command,
    Help,
    Quit,
}

pub struct Binding {
    pub keys: &'static [(KeyCode, Action)],
    pub applies: fn(&App) -> bool,
    /// For the footer, with the number of its keys to name there. Empty keeps it out.
    pub hint: (&'static str, usize),
    pub help: &'static str,
}

const fn bind(
    keys: &'static [(KeyCode, Action)],
    applies: fn(&App) -> bool,
    hint: (&'static str, usize),
    help: &'static str,
) -> Binding {
    Binding { keys, applies, hint, help }
}

const UNLISTED: (&str, usize) = ("", 0);

fn always(_: &App) -> bool {
    true
}

fn is_live(app: &App) -> bool {
    app.live.is_some()
}

fn has_panes(app: &App) -> bool {
    app.selectable().count() > 1
}

fn is_tree(app: &App) -> bool {
    matches!(app.pane().view, View::TopDown | View::BottomUp)
}

fn on(app: &App, widget: Widget) -> bool {
    app.page().pane(0).widget == widget
}

const DIGITS: [(KeyCode, Action); 8] = {
    let (mut keys, mut tab) = ([(Enter, Quit); 8], 0);
    while tab < keys.len() {
        keys[tab] = (Char((b'1' + tab as u8) as char), GoToTab(tab));
        tab += 1;
    }
    keys
};

/// In the order of the footer. Of two that apply and share a key, the first has it.
pub const BINDINGS: &[Binding] = &[
    bind(&[(Enter, Zoom(1))], |app| on(app, Widget::Flame), ("zoom", 1), "Zoom into the selected frame"),
    bind(
        &[(Char('v'), Mark)],
        |app| on(app, Widget::Timeline),
        ("select", 1),
        "Start or drop a time range; or drag",
    ),
    bind(
        &[(Enter, Open)],
        |app| !on(app, Widget::Flame) && !on(app, Widget::Timeline),
        ("open", 1),
        "Go in: to evidence, source or a process",
    ),
    bind(&[(Esc, Back), (KeyCode::Backspace, Back)], App::can_go_back, ("back", 1), "Go back"),
    bind(
        &[(Char('.'), Hot(1)), (Char(','), Hot(-1))],
        |app| app.page().tab == Tab::Source,
        ("next hot", 1),
        "The next hottest line, and the one before",
    ),
    bind(
        &[(Char('+'), Target(1)), (Char('-'), Target(-1))],
        |app| on(app, Widget::Histogram),
        ("target", 2),
        "The ideal number of busy CPUs",
    ),
    bind(
        &[(Char('<'), Band(0, -5)), (Char('>'), Band(0, 5))],
        |app| on(app, Widget::Histogram),
        ("poor", 2),
        "Move the end of the poor band",
    ),
    bind(
        &[(Char('{'), Band(1, -5)), (Char('}'), Band(1, 5))],
        |app| on(app, Widget::Histogram),
        ("OK", 2),
        "Move the end of the OK band",
    ),
    bind(
        &[(Char('+'), Zoom(1)), (Char('-'), Zoom(-1)), (Char('='), Zoom(1))],
        |app| on(app, Widget::Timeline),
        ("zoom", 2),
        "Zoom in, to the range if there is one, and out",
    ),
    bind(
        &[(Char('+'), Zoom(1)), (Char('-'), Zoom(-1)), (Char('='), Zoom(1))],
        |app| on(app, Widget::Flame),
        UNLISTED,
        "Zoom in and out",
    ),
    bind(
        &[(Char('f'), Narrow), (Enter, Narrow)],
        |app| on(app, Widget::Timeline),
        ("filter", 1),
        "Narrow every view to the range, or else the lane",
    ),
    bind(&[(Char(' '), Freeze)], is_live, ("freeze", 1), "Freeze the window, or let it run"),
    bind(
        &[(Char('['), TurnPage(-1)), (Char(']'), TurnPage(1))],
        |app| PAGES.iter().filter(|page| page.tab == app.page().tab).count() > 1,
        ("page", 2),
        "The other pages of this view",
    ),
    bind(&[(Char('t'), Time)], is_tree, ("cpu/wait", 1), "CPU time, waiting, or both"),
    bind(
        &[(Char('b'), Group)],
        |app| !app.page().groupings.is_empty(),
        ("group", 1),
        "Group by something else",
    ),
    bind(&[(Char('w'), NextPane)], has_panes, ("pane", 1), "The next pane"),
    bind(&[(Char('z'), Maximise)], has_panes, ("widen", 1), "Give this pane the whole page, or not"),
    bind(
        &[(Char('o'), Source)],
        |app| on(app, Widget::Flame) || on(app, Widget::Findings),
        ("source", 1),
        "Open the selected function's source",
    ),
    bind(
        &[(Char('o'), Source)],
        |app| !on(app, Widget::Flame) && !on(app, Widget::Findings) && app.function().is_some(),
        UNLISTED,
        "Open the selected function's source",
    ),
    bind(
        &[(Char('f'), Narrow)],
        |app| !on(app, Widget::Timeline) && app.narrowing().is_some(),
        ("filter", 1),
        "Narrow every view to this thread, process or module",
    ),
    bind(&[(Char('F'), Unfilter)], App::is_filtered, ("unfilter", 1), "Drop every filter"),
    bind(&[(Char('i'), Idle)], is_tree, UNLISTED, "Show or hide idle waits"),
    bind(&[(Char('a'), FullNames)], always, UNLISTED, "Full names, with their arguments, or short ones"),
    bind(&[(Char('S'), Save)], is_live, ("save", 1), "Save the window as a result"),
    bind(
        &[(Char('/'), Find), (Char('n'), Match(1)), (Char('N'), Match(-1))],
        always,
        ("find", 1),
        "Find; the next match, and the one before",
    ),
    bind(
        &[(Char('s'), Sort)],
        |app| app.pane().widget == Widget::Table && app.page().tab != Tab::Source,
        ("sort", 1),
        "Sort by the next column; or click one",
    ),
    bind(&[(Char('c'), Command)], always, ("command", 1), "The `report` command for this pane"),
    bind(
        &[(Char('j'), Move(1)), (Char('k'), Move(-1)), (Down, Move(1)), (Up, Move(-1))],
        always,
        UNLISTED,
        "Down and up",
    ),
    bind(
        &[(Char('h'), Side(-1)), (Char('l'), Side(1)), (Left, Side(-1)), (Right, Side(1))],
        always,
        UNLISTED,
        "Left and right; in a tree, fold and unfold",
    ),
    bind(
        &[(Char('H'), Side(-10)), (Char('L'), Side(10))],
        |app| on(app, Widget::Timeline),
        UNLISTED,
        "The same, by ten steps",
    ),
    bind(&[(PageDown, Leaf(1)), (PageUp, Leaf(-1))], always, UNLISTED, "A screen down and up"),
    bind(
        &[
            (Char('g'), Move(isize::MIN)),
            (Char('G'), Move(isize::MAX)),
            (Home, Move(isize::MIN)),
            (End, Move(isize::MAX)),
        ],
        always,
        UNLISTED,
        "The first row, and the last",
    ),
    bind(&DIGITS, always, UNLISTED, "Go to a view"),
    bind(
        &[(KeyCode::Tab, TurnTab(1)), (BackTab, TurnTab(-1))],
        always,
        UNLISTED,
        "The next view, and the one before",
    ),
    bind(&[(Char('?'), Help)], always, ("help", 1), "These keys"),
    bind(&[(Char('q'), Quit)], always, ("quit", 1), "Quit"),
];

impl Binding {
    /// Its first few keys, as they are written on them.
    pub fn label(&self, keys: usize) -> String {
        let name = |&(key, _): &(KeyCode, Action)| match key {
            Char(' ') => "Space".to_owned(),
            Up => "↑".to_owned(),
            Down => "↓".to_owned(),
            Left => "←".to_owned(),
            Right => "→".to_owned(),
            PageUp => "PgUp".to_owned(),
            PageDown => "PgDn".to_owned(),
            BackTab => "Shift-Tab".to_owned(),
            key => key.to_string(),
        };
        self.keys.iter().take(keys).map(name).collect::<Vec<_>>().join(" ")
    }
}

pub fn current(app: &App) -> impl Iterator<Item = &'static Binding> {
    BINDINGS.iter().filter(|binding| (binding.applies)(app))
}

pub fn action(app: &App, pressed: KeyCode) -> Option<Action> {
    current(app).flat_map(|binding| binding.keys).find(|(key, _)| *key == pressed).map(|&(_, action)| action)
}
