//! The `top-down` and `bottom-up` views: CPU time as a call tree, flattened in reading order.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::grouping::{GroupBy, Grouping, Key};
use super::hotspots::{cpu_title, time_columns};
use super::source::Source;
use super::{Cell, Column, Fold, Table, View};
use crate::model::Frame;

const ROOT: usize = 0;

struct Node {
    parent: usize,
    depth: usize,
    key: Key,
    is_owner: bool,
    self_ns: i64,
    total_ns: i64,
}

pub struct Tree {
    grouping: Grouping,
    top_down: bool,
    nodes: Vec<Node>,
    children: FxHashMap<(usize, Key), usize>,
}

impl Tree {
    pub fn new(grouping: Grouping, view: View) -> Self {
        let root = Node { parent: ROOT, depth: 0, key: Key::EMPTY, is_owner: false, self_ns: 0, total_ns: 0 };
        Self { grouping, top_down: view == View::TopDown, nodes: vec![root], children: FxHashMap::default() }
    }

    fn descend(&mut self, parent: usize, key: Key, is_owner: bool, time_ns: i64) -> usize {
        let child = *self.children.entry((parent, key)).or_insert_with(|| {
            self.nodes.push(Node {
                parent,
                depth: self.nodes[parent].depth + 1,
                key,
                is_owner,
                self_ns: 0,
                total_ns: 0,
            });
            self.nodes.len() - 1
        });
        self.nodes[child].total_ns += time_ns;
        child
    }

    /// Keeps the `limit` heaviest nodes. No node outweighs its parent, so they still make a tree.
    pub fn finish(mut self, limit: usize) -> Table {
        for node in self.nodes.iter_mut().filter(|node| node.is_owner) {
            let label: crate::model::Text = self.grouping.owner_label(node.key).into();
            let module = if self.grouping.code == Some(GroupBy::Module) { label.clone() } else { "".into() };
            node.key = self.grouping.code_of(&Frame { function: label, module, ..Frame::default() });
        }
        let (nodes, grouping) = (&self.nodes, &self.grouping);
        let mut kept: Vec<usize> = (1..nodes.len()).collect();
        kept.sort_unstable_by_key(|&index| {
            (Reverse(nodes[index].total_ns), nodes[index].depth, grouping.cells(nodes[index].key))
        });
        kept.truncate(limit);
        let mut children = FxHashMap::<usize, Vec<usize>>::default();
        kept.iter().rev().for_each(|&index| children.entry(nodes[index].parent).or_default().push(index));
        let all_ns = nodes[ROOT].total_ns;
        let mut rows = Vec::new();
        let mut unvisited: Vec<(usize, i64)> =
            children.remove(&ROOT).into_iter().flatten().map(|index| (index, -1)).collect();
        while let Some((index, parent_row)) = unvisited.pop() {
            let &Node { depth, key, self_ns, total_ns, .. } = &nodes[index];
            let row = rows.len() as i64;
            let times = [
                Cell::Duration(self_ns),
                Cell::Share(self_ns, all_ns),
                Cell::Duration(total_ns),
                Cell::Share(total_ns, all_ns),
            ];
            rows.push(
                [
                    &times,
                    &[Cell::Number(row), Cell::Number(parent_row), Cell::Depth(depth - 1)][..],
                    grouping.cells(key),
                ]
                .concat(),
            );
            unvisited.extend(children.remove(&index).into_iter().flatten().map(|child| (child, row)));
        }
        let shape = ["id", "parent", "depth"].map(Column::hidden);
        let columns = [&time_columns()[..], &shape, &grouping.code_columns()].concat();
        Table { title: cpu_title(all_ns), columns, omitted: nodes.len() - 1 - rows.len(), rows }
    }
}

impl Fold for Tree {
    fn add(&mut self, source: &Source) -> Result<()> {
        for ((owner, id), time_ns) in self.grouping.cpu_time(source)? {
            let stack = source.stack(id);
            let mut path: Vec<Key> =
                stack.frame_ids.iter().map(|&frame| self.grouping.code(source, frame)).collect();
            if self.grouping.code == Some(GroupBy::Module) {
                path.dedup();
            }
            // A stack that was cut short must not pass for one with another root.
            if !stack.complete {
                path.push(self.grouping.code_of(&Frame {
                    function: stack.cut_mark(),
                    module: "[incomplete]".into(),
                    ..Frame::default()
                }));
            }
            if self.top_down {
                path.reverse();
            }
            self.nodes[ROOT].total_ns += time_ns;
            let mut node = if owner == Key::EMPTY { ROOT } else { self.descend(ROOT, owner, true, time_ns) };
            let leaf = if self.top_down { path.len().saturating_sub(1) } else { 0 };
            for (position, key) in path.into_iter().enumerate() {
                node = self.descend(node, key, false, time_ns);
                if position == leaf {
                    self.nodes[node].self_ns += time_ns;
                }
            }
        }
        Ok(())
    }
}
