//! What a screen is made of: tabs, pages, rows and panes.

use crate::analysis::{GroupBy, View};

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Summary,
    Hotspots,
    Flame,
    Threading,
    Io,
    System,
    Timeline,
    Source,
}

pub const TABS: [(Tab, &str); 8] = [
    (Tab::Summary, "Summary"),
    (Tab::Hotspots, "Hotspots"),
    (Tab::Flame, "Flame"),
    (Tab::Threading, "Threading"),
    (Tab::Io, "I/O"),
    (Tab::System, "System"),
    (Tab::Timeline, "Timeline"),
    (Tab::Source, "Source"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Widget {
    Table,
    Findings,
    Flame,
    Timeline,
    Histogram,
    /// A cell for each CPU.
    Grid,
    /// The stacks of the selected row.
    Stacks,
}

/// How a pane follows the selected row of its page's first.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    None,
    /// Its query is about that row's function.
    Function,
    /// It has only the rows that agree with that one in these keys.
    Same(&'static [&'static str]),
}

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Always,
    /// If it has rows, and there is room.
    Useful,
    /// The same, but only live.
    Live,
}

#[derive(Clone, Copy)]
pub struct Pane {
    pub view: View,
    /// Empty for the view's main table.
    pub section: &'static str,
    pub widget: Widget,
    /// Keys, as `key` or `key=Heading`. Each `?` before one makes it likelier to go when room is short,
    /// `!` shows it only if `report` would,
    /// `#` gives a share a bar, and `*` is the table's picture. Empty for the columns of `report`.
    pub columns: &'static str,
    /// In place of the table's own.
    pub title: &'static str,
    pub link: Link,
    pub when: When,
    /// In place of the page's.
    pub group_by: Option<&'static [GroupBy]>,
    /// Only the last seconds of a live window.
    pub is_recent: bool,
}

pub struct Row {
    /// Its part of the height.
    pub weight: u16,
    /// Whether it gives up the height that it has no rows for.
    pub shrinks: bool,
    pub panes: &'static [Pane],
}

pub struct Page {
    pub tab: Tab,
    pub name: &'static str,
    /// What a row can be, the default first.
    pub groupings: &'static [&'static [GroupBy]],
    pub rows: &'static [Row],
}

impl Page {
    pub fn panes(&self) -> impl Iterator<Item = &'static Pane> + use<> {
        self.rows.iter().flat_map(|row| row.panes)
    }

    pub fn pane(&self, index: usize) -> &'static Pane {
        self.panes().nth(index).unwrap_or(&self.rows[0].panes[0])
    }
}

pub const fn table(view: View, section: &'static str, columns: &'static str) -> Pane {
    let (widget, link, when) = (Widget::Table, Link::None, When::Always);
    Pane { view, section, widget, columns, title: "", link, when, group_by: None, is_recent: false }
}

pub const fn picture(view: View, widget: Widget) -> Pane {
    Pane { widget, ..table(view, "", "") }
}

pub const fn extra(view: View, section: &'static str, columns: &'static str) -> Pane {
    Pane { when: When::Useful, group_by: Some(&[]), ..table(view, section, columns) }
}

pub const fn stacks(view: View, section: &'static str) -> Pane {
    Pane { widget: Widget::Stacks, title: "Stack, leaf first", group_by: None, ..extra(view, section, "") }
}

pub const fn fill(weight: u16, panes: &'static [Pane]) -> Row {
    Row { weight, shrinks: false, panes }
}

pub const fn fit(weight: u16, panes: &'static [Pane]) -> Row {
    Row { weight, shrinks: true, panes }
}

pub const fn page(tab: Tab, name: &'static str, rows: &'static [Row]) -> Page {
    Page { tab, name, groupings: &[], rows }
}
