//! What a view yields: rows of typed cells, ready for any format.

use super::Category;
use super::category::ByCategory;
use super::tally::Tally;
use crate::model::Text;

const STACKS_KEPT: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell {
    Text(Text),
    /// An id or a line number.
    Number(i64),
    Count(i64),
    Duration(i64),
    Bytes(i64),
    /// The difference of two durations.
    Change(i64),
    /// A part, and the whole.
    Share(i64, i64),
    /// A quotient. With nothing to divide by, it is unbounded.
    Ratio(i64, i64),
    /// A share, as a picture. Only for the screen.
    Bar(i64, i64),
    /// How time divides, as a picture. Only for the screen.
    Division(Box<ByCategory<i64>>),
    /// An amount for each step of time, and the amount that is the hottest.
    Heat(Box<[i64]>, i64),
    /// What went on in each step of time; nothing before a start or after an end.
    Band(Vec<Option<Step>>),
    Category(Category),
    Numbers(Vec<i64>),
    /// Stacks with their times, longest first.
    Stacks(Vec<(i64, Vec<Text>)>),
    /// Functions, leaf first.
    Stack(Vec<Text>),
    /// A row's depth in a tree.
    Depth(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step {
    /// What most of the time that was not idle went on.
    pub category: Category,
    /// How much of the step was not idle.
    pub percent: u8,
}

impl Cell {
    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::Number(value)
            | Self::Count(value)
            | Self::Duration(value)
            | Self::Bytes(value)
            | Self::Change(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Text {
        if let Self::Text(text) = self { text.clone() } else { Text::default() }
    }

    pub(super) fn top_stacks(stacks: &Tally<Vec<Text>>) -> Self {
        Self::Stacks(
            stacks
                .ranked()
                .into_iter()
                .take(STACKS_KEPT)
                .map(|(stack, time_ns)| (time_ns, stack.clone()))
                .collect(),
        )
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    /// Its name in JSON and CSV. Empty keeps it out of them.
    pub key: String,
    /// Its name on screen. `None` keeps it off the screen.
    pub heading: Option<String>,
}

impl Column {
    pub fn shown(key: &str, heading: &str) -> Self {
        Self { key: key.to_owned(), heading: Some(heading.to_owned()) }
    }

    pub fn all(keys_and_headings: &[(&str, &str)]) -> Vec<Self> {
        keys_and_headings.iter().map(|(key, heading)| Self::shown(key, heading)).collect()
    }

    /// From words: `key=Heading` for a column that is shown, with `_` for a space in its heading, or a bare `key`.
    pub fn parse(words: &str) -> Vec<Self> {
        let column = |word: &str| {
            word.split_once('=').map_or_else(
                || Self::hidden(word),
                |(key, heading)| Self::shown(key, &heading.replace('_', " ")),
            )
        };
        words.split_whitespace().map(column).collect()
    }

    pub fn hidden(key: &str) -> Self {
        Self { key: key.to_owned(), heading: None }
    }
}

#[derive(Clone, Default)]
pub struct Table {
    /// What the rows divide up.
    pub title: String,
    pub columns: Vec<Column>,
    /// Most important first.
    pub rows: Vec<Vec<Cell>>,
    /// How many more rows there would be with no limit.
    pub omitted: usize,
    /// Whether its order is that of a scale or a text, so that a limit must not cut it.
    pub is_whole: bool,
}

impl Table {
    pub fn new(title: &str, columns: Vec<Column>, rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        Self { title: title.to_owned(), columns, rows: rows.into_iter().collect(), ..Self::default() }
    }

    pub fn whole(self) -> Self {
        Self { is_whole: true, ..self }
    }

    pub fn column(&self, key: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.key == key)
    }

    pub fn cell<'a>(&self, row: &'a [Cell], key: &str) -> Option<&'a Cell> {
        row.get(self.column(key)?)
    }

    /// A row's number under a key, or 0.
    pub fn integer(&self, row: &[Cell], key: &str) -> i64 {
        self.cell(row, key).and_then(Cell::as_integer).unwrap_or(0)
    }

    /// A row's text under a key, unless it is empty.
    pub fn text<'a>(&self, row: &'a [Cell], key: &str) -> Option<&'a Text> {
        match self.cell(row, key)? {
            Cell::Text(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    /// A row's cells that belong in JSON and CSV, with their keys.
    pub fn keyed<'a>(&'a self, row: &'a [Cell]) -> impl Iterator<Item = (&'a str, &'a Cell)> {
        self.columns.iter().map(|column| column.key.as_str()).zip(row).filter(|(key, _)| !key.is_empty())
    }
}

/// A whole view.
#[derive(Default)]
pub struct Page {
    /// The `rows` of JSON, and all of CSV.
    pub table: Table,
    /// Further tables, each with its key in JSON.
    pub sections: Vec<(&'static str, Table)>,
    /// Single figures for scripts, and the same in words.
    pub facts: Vec<(String, Cell)>,
    pub sentences: Vec<String>,
}

impl From<Table> for Page {
    fn from(table: Table) -> Self {
        Self { table, ..Self::default() }
    }
}

impl Page {
    /// A section by its key or, for an empty key, the main table.
    pub fn section(&self, key: &str) -> Option<&Table> {
        let found = self.sections.iter().find(|(other, _)| *other == key).map(|(_, table)| table);
        found.or(key.is_empty().then_some(&self.table))
    }

    pub fn fact(&self, key: &str) -> Option<i64> {
        self.facts.iter().find(|(other, _)| other == key)?.1.as_integer()
    }

    pub(super) fn truncate(&mut self, limit: usize) {
        let tables = self.sections.iter_mut().map(|(_, table)| table).chain([&mut self.table]);
        for table in tables.filter(|table| !table.is_whole) {
            table.omitted += table.rows.len().saturating_sub(limit);
            table.rows.truncate(limit);
        }
    }
}
