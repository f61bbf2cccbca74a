//! One pane's table as the user has arranged it: sorted, folded, and with a row selected.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};

use super::engine::Outcome;
use crate::analysis::{Analysis, Cell, Table};
use crate::model::Text;

/// The keys that make a row the same one after its figures have changed.
const IDENTITY: [&str; 19] = [
    "function", "module", "line", "offset", "lock", "kind", "process", "pid", "tid", "cpu", "file",
    "syscall", "reason", "device", "cause", "waiter", "waker", "occupant", "stack",
];
/// A top-down tree starts with the nodes open that have this share of all time.
const OPEN_PERCENT: i64 = 10;

/// Cells that a row must have.
pub type Pattern = Vec<(&'static str, Cell)>;

/// A row's place in a tree. The rows of a plain table are all roots.
#[derive(Clone, Default)]
pub struct Node {
    id: u64,
    pub depth: usize,
    pub parent: Option<usize>,
    /// The row after its last descendant.
    pub end: usize,
}

#[derive(Default)]
pub struct Sheet {
    pub analysis: Option<Arc<Analysis>>,
    section: &'static str,
    /// Whether the analysis answers an earlier question than the one now asked.
    pub is_stale: bool,
    pub error: Option<String>,
    pub nodes: Vec<Node>,
    /// The rows on show, from the top.
    pub order: Vec<usize>,
    /// These two are places in `order`.
    pub cursor: usize,
    pub scroll: usize,
    /// The row that the user picked, which stays selected wherever it moves.
    chosen: Option<u64>,
    /// The key of the column to sort by.
    pub sort: Option<String>,
    pub opens_hot_paths: bool,
    opened: FxHashMap<u64, bool>,
    only: Pattern,
    /// Rows to select once the analysis is there, the best first.
    pub sought: Vec<Pattern>,
}

fn matches(table: &Table, pattern: &Pattern) -> impl Fn(&Vec<Cell>) -> bool {
    let columns: Vec<_> = pattern.iter().map(|(key, cell)| (table.column(key), cell)).collect();
    move |row| columns.iter().all(|&(column, cell)| column.is_some_and(|column| row[column] == *cell))
}

/// Names and ids rise, and figures fall.
fn compare(a: &Cell, b: &Cell) -> Ordering {
    match (a, b) {
        (Cell::Text(_) | Cell::Number(_) | Cell::Category(_), _) => a.cmp(b),
        (Cell::Share(a, a_whole), Cell::Share(b, b_whole))
        | (Cell::Ratio(a, a_whole), Cell::Ratio(b, b_whole)) => {
            let cross = |part: i64, whole: i64| i128::from(part) * i128::from(whole.max(1));
            cross(*b, *a_whole).cmp(&cross(*a, *b_whole))
        }
        _ => b.cmp(a),
    }
}

/// Whether a text has another in it, which must be in lower case.
pub fn contains(text: &str, wanted: &str) -> bool {
    match wanted.as_bytes() {
        [] => false,
        bytes if wanted.is_ascii() => {
            text.as_bytes().windows(bytes.len()).any(|part| part.eq_ignore_ascii_case(bytes))
        }
        _ => text.to_lowercase().contains(wanted),
    }
}

impl Sheet {
    pub fn table(&self) -> Option<&Table> {
        self.analysis.as_ref()?.page.section(self.section)
    }

    pub fn selected(&self) -> Option<usize> {
        self.order.get(self.cursor).copied()
    }

    pub fn cell(&self, key: &str) -> Option<&Cell> {
        let table = self.table()?;
        table.cell(&table.rows[self.selected()?], key)
    }

    pub fn text(&self, key: &str) -> Option<&Text> {
        let table = self.table()?;
        table.text(&table.rows[self.selected()?], key)
    }

    /// An id, unless it stands for none.
    pub fn number(&self, key: &str) -> Option<i64> {
        self.cell(key)?.as_integer().filter(|&number| number >= 0)
    }

    /// `outcome` is `None` while it is being worked out.
    pub fn show(&mut self, outcome: Option<&Outcome>, section: &'static str, only: Pattern) {
        (self.is_stale, self.error) = (outcome.is_none(), outcome.and_then(|outcome| outcome.clone().err()));
        let analysis = outcome.map_or(self.analysis.clone(), |outcome| outcome.clone().ok());
        let is_new = analysis.as_ref().map(Arc::as_ptr) != self.analysis.as_ref().map(Arc::as_ptr);
        if is_new {
            (self.analysis, self.section) = (analysis, section);
            self.nodes = self.table().map_or_default(nodes);
        }
        if is_new || only != self.only {
            self.only = only;
            self.arrange();
        }
        if !self.is_stale && !self.sought.is_empty() {
            let sought = std::mem::take(&mut self.sought);
            let find = |table: &Table| {
                sought.iter().find_map(|pattern| table.rows.iter().position(matches(table, pattern)))
            };
            self.table().and_then(find).into_iter().for_each(|row| self.reveal(row));
        }
    }

    /// The rows just below one, or the roots.
    pub fn children(&self, parent: Option<usize>) -> impl Iterator<Item = usize> {
        let (first, end) =
            parent.map_or((0, self.nodes.len()), |parent| (parent + 1, self.nodes[parent].end));
        std::iter::successors(Some(first), |&row| Some(self.nodes.get(row)?.end))
            .take_while(move |&row| row < end)
    }

    pub fn has_children(&self, row: usize) -> bool {
        self.nodes[row].end > row + 1
    }

    pub fn is_open(&self, row: usize) -> bool {
        let is_hot = || {
            let share = self.table().and_then(|table| table.cell(&table.rows[row], "total_percent"));
            matches!(share, Some(Cell::Share(part, whole)) if *part >= whole / 100 * OPEN_PERCENT)
        };
        self.has_children(row)
            && self
                .opened
                .get(&self.nodes[row].id)
                .copied()
                .unwrap_or_else(|| self.opens_hot_paths && is_hot())
    }

    pub fn set_open(&mut self, row: usize, is_open: bool) {
        self.opened.insert(self.nodes[row].id, is_open);
        self.chosen = Some(self.nodes[row].id);
        self.arrange();
    }

    pub fn sort_by(&mut self, key: Option<String>) {
        (self.sort, self.chosen) = (key, None);
        self.arrange();
    }

    fn arrange(&mut self) {
        let mut order = Vec::new();
        if let Some(table) = self.table() {
            let (column, is_kept) =
                (self.sort.as_ref().and_then(|key| table.column(key)), matches(table, &self.only));
            let below = |parent| {
                let mut rows: Vec<usize> =
                    self.children(parent).filter(|&row| is_kept(&table.rows[row])).collect();
                column.inspect(|&column| {
                    rows.sort_by(|&a, &b| compare(&table.rows[a][column], &table.rows[b][column]))
                });
                rows.into_iter().rev()
            };
            let mut unvisited: Vec<usize> = below(None).collect();
            while let Some(row) = unvisited.pop() {
                order.push(row);
                unvisited.extend(self.is_open(row).then(|| below(Some(row))).into_iter().flatten());
            }
        }
        self.order = order;
        // Of rows that are alike, the one that is where the cursor was.
        let is_chosen = |row: &usize| Some(self.nodes[*row].id) == self.chosen;
        if !self.order.get(self.cursor).is_some_and(is_chosen) {
            self.cursor = self.order.iter().position(is_chosen).unwrap_or(0);
        }
    }

    pub fn select(&mut self, place: usize) {
        self.cursor = place.min(self.order.len().saturating_sub(1));
        self.chosen = self.selected().map(|row| self.nodes[row].id);
    }

    /// Selects a row, and opens the nodes above it.
    pub fn reveal(&mut self, row: usize) {
        if !self.order.contains(&row) {
            let above = std::iter::successors(self.nodes[row].parent, |&row| self.nodes[row].parent);
            self.opened.extend(above.map(|row| (self.nodes[row].id, true)));
            self.arrange();
        }
        self.order.iter().position(|&other| other == row).into_iter().for_each(|place| self.select(place));
    }

    pub fn id(&self, row: usize) -> u64 {
        self.nodes[row].id
    }

    pub fn row_of(&self, id: u64) -> Option<usize> {
        self.nodes.iter().position(|node| node.id == id)
    }

    /// Selects the next row that has this text or id, or with a `step` of 0 the first.
    pub fn find(&mut self, wanted: &str, step: isize) -> bool {
        let Some(table) = self.table() else { return false };
        let (mut rows, id) = (self.order.clone(), wanted.parse().ok());
        // A tree is searched through its folded rows too, the heaviest first.
        if let Some(total) = table.column("depth").and(table.column("total_ns")) {
            rows = (0..table.rows.len()).collect();
            rows.sort_by(|&a, &b| compare(&table.rows[a][total], &table.rows[b][total]));
        }
        let start =
            rows.iter().position(|&row| Some(row) == self.selected()).filter(|_| step != 0).unwrap_or(0);
        let has_it = |row: &usize| {
            table.columns.iter().zip(&table.rows[*row]).any(|(column, cell)| match cell {
                Cell::Text(text) => {
                    (column.heading.is_some() || column.key == "finding") && contains(text, wanted)
                }
                Cell::Number(number) => column.heading.is_some() && Some(*number) == id,
                _ => false,
            })
        };
        let onwards = (0..rows.len() as isize)
            .map(|count| start as isize + step + if step < 0 { -count } else { count });
        let found = onwards.map(|place| rows[place.rem_euclid(rows.len() as isize) as usize]).find(has_it);
        found.map(|row| self.reveal(row)).is_some()
    }
}

fn nodes(table: &Table) -> Vec<Node> {
    let (keys, depth): (Vec<usize>, _) =
        (IDENTITY.iter().filter_map(|key| table.column(key)).collect(), table.column("depth"));
    let (mut nodes, mut path) = (Vec::<Node>::with_capacity(table.rows.len()), Vec::<usize>::new());
    for (index, row) in table.rows.iter().enumerate() {
        let depth = if let Some(&Cell::Depth(depth)) = depth.map(|column| &row[column]) { depth } else { 0 };
        path.drain(depth.min(path.len())..).for_each(|ended| nodes[ended].end = index);
        let (parent, mut hasher) = (path.last().copied(), FxHasher::default());
        parent.map(|parent| nodes[parent].id).hash(&mut hasher);
        keys.iter().for_each(|&column| row[column].hash(&mut hasher));
        nodes.push(Node { id: hasher.finish(), depth, parent, end: table.rows.len() });
        path.push(index);
    }
    nodes
}
