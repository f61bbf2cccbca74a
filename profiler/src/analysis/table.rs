//! What a view yields: rows of typed cells, ready for any format.

use crate::model::Text;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell {
    Text(Text),
    /// An id or a line number.
    Number(i64),
    Count(i64),
    Duration(i64),
    /// A part, and the whole.
    Share(i64, i64),
    /// Functions, leaf first.
    Stack(Vec<Text>),
    /// A row's depth in a tree.
    Depth(usize),
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    /// Its name in JSON and CSV.
    pub key: String,
    /// Its name on screen. `None` keeps it off the screen.
    pub heading: Option<String>,
}

impl Column {
    pub fn shown(key: &str, heading: &str) -> Self {
        Self { key: key.to_owned(), heading: Some(heading.to_owned()) }
    }

    pub fn hidden(key: &str) -> Self {
        Self { key: key.to_owned(), heading: None }
    }
}

#[derive(Default)]
pub struct Table {
    /// What the rows divide up.
    pub title: String,
    pub columns: Vec<Column>,
    /// Most important first.
    pub rows: Vec<Vec<Cell>>,
    /// How many more rows there would be with no limit.
    pub omitted: usize,
}

impl Table {
    pub(super) fn truncate(&mut self, limit: usize) {
        self.omitted += self.rows.len().saturating_sub(limit);
        self.rows.truncate(limit);
    }
}
