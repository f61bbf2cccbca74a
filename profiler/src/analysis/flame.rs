//! The top-down tree, laid out as a flame graph.

use anyhow::Result;

use super::diff::Verdict;
use super::{Category, Cell, GroupBy, Query, View, analyse};
use crate::model::Text;
use crate::store::Stored;

pub struct Branch {
    pub name: Text,
    pub module: Text,
    pub depth: usize,
    /// The time of all that is to its left.
    pub start_ns: i64,
    pub self_ns: i64,
    pub total_ns: i64,
    pub wait_ns: i64,
    pub category: Category,
    /// In a comparison, its total in the earlier result.
    pub before: Option<(i64, Verdict)>,
}

pub struct Flame {
    pub title: String,
    pub total_ns: i64,
    /// Each comes before its callees.
    pub branches: Vec<Branch>,
    pub notes: Vec<String>,
}

impl Flame {
    pub fn of(results: &[Stored], query: &Query) -> Result<Self> {
        let analysis = analyse(results.to_vec(), &Query { view: View::TopDown, ..query.clone() })?;
        let (table, mut ends_ns) = (&analysis.page.table, vec![0]);
        let branch = |row: &Vec<Cell>| {
            let text = |key| table.text(row, key).cloned();
            let depth = if let Some(&Cell::Depth(depth)) = table.cell(row, "depth") { depth } else { 0 };
            let (start_ns, total_ns) = (ends_ns[depth], table.integer(row, "total_ns"));
            ends_ns.splice(depth.., [start_ns + total_ns, start_ns]);
            let name = text("function").or_else(|| text("module")).unwrap_or_default();
            let line = text("source").filter(|_| query.group_by.contains(&GroupBy::Line));
            Branch {
                name: line.map(|line| format!("{name} ({line})").into()).unwrap_or(name),
                module: text("module").unwrap_or_default(),
                depth,
                start_ns,
                self_ns: table.integer(row, "self_ns"),
                total_ns,
                wait_ns: table.integer(row, "wait_ns"),
                category: match table.cell(row, "category") {
                    Some(&Cell::Category(category)) => category,
                    _ => Category::default(),
                },
                before: None,
            }
        };
        Ok(Self {
            title: table.title.clone(),
            total_ns: analysis.page.fact("total_ns").unwrap_or(0),
            branches: table.rows.iter().map(branch).collect(),
            notes: analysis.notes,
        })
    }
}
