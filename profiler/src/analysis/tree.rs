//! The `top-down` and `bottom-up` views: CPU time, waiting or both as a call tree, flattened in reading order.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::category::ByCategory;
use super::efforts::Efforts;
use super::grouping::{GroupBy, Grouping, Key};
use super::hotspots::{cpu_title, time_columns};
use super::library::is_scheduler;
use super::source::Source;
use super::tally::Tally;
use super::units::duration;
use super::{Category, Cell, Column, Fold, Page, Query, Table, Time, View};
use crate::model::{Effort, Frame, StackId, State, Text};

const ROOT: usize = 0;

#[derive(Default)]
struct Node {
    parent: usize,
    depth: usize,
    key: Key,
    is_owner: bool,
    self_ns: i64,
    total_ns: i64,
    /// Of the CPU time in its total.
    efforts: Efforts,
}

pub struct Tree {
    grouping: Grouping,
    top_down: bool,
    time: Time,
    no_idle: bool,
    nodes: Vec<Node>,
    children: FxHashMap<(usize, Key), usize>,
    /// The part of each node's total that was off the CPU. Empty in a tree of CPU time.
    waits: Vec<ByCategory<i64>>,
    /// What running in each piece of code means.
    code: FxHashMap<Key, Category>,
}

impl Tree {
    pub fn new(grouping: Grouping, query: &Query) -> Self {
        let (&Query { time, no_idle, .. }, (children, waits, code)) = (query, Default::default());
        let (top_down, nodes) = (query.view == View::TopDown, vec![Node::default()]);
        Self { grouping, top_down, time, no_idle, nodes, children, waits, code }
    }

    fn descend(&mut self, parent: usize, key: Key, is_owner: bool) -> usize {
        *self.children.entry((parent, key)).or_insert_with(|| {
            self.nodes.push(Node {
                parent,
                depth: self.nodes[parent].depth + 1,
                key,
                is_owner,
                ..Node::default()
            });
            self.nodes.len() - 1
        })
    }

    fn charge(&mut self, node: usize, time_ns: i64, wait: Option<(State, Category)>, effort: Effort) {
        self.nodes[node].total_ns += time_ns;
        self.nodes[node].efforts.add(effort, if wait.is_none() { time_ns } else { 0 });
        if let Some((_, category)) = wait {
            self.waits.resize(self.nodes.len(), ByCategory::default());
            self.waits[node][category as usize] += time_ns;
        }
    }

    fn mark(&mut self, function: Text, module: &str) -> Key {
        self.grouping.code_of(&Frame { function, module: module.into(), ..Frame::default() })
    }

    fn add_stack(
        &mut self,
        source: &Source,
        owner: Key,
        id: StackId,
        time_ns: i64,
        wait: Option<(State, Category)>,
    ) {
        let stack = source.stack(id);
        // A wait's leaf is its reason, in place of the scheduler's frames.
        let reason =
            wait.map(|(reason, _)| self.mark(format!("[waiting: {}]", reason.name()).into(), "[waiting]"));
        let frames =
            stack.frame_ids.iter().skip_while(|&&frame| wait.is_some() && is_scheduler(source.frame(frame)));
        let mut path: Vec<Key> =
            reason.into_iter().chain(frames.map(|&frame| self.grouping.code(source, frame))).collect();
        if self.grouping.code == Some(GroupBy::Module) {
            path.dedup();
        }
        // A stack that was cut short must not pass for one with another root.
        if !stack.complete {
            path.push(self.mark(stack.cut_mark(), "[incomplete]"));
        }
        if self.top_down {
            path.reverse();
        }
        let (mut node, leaf) = (ROOT, if self.top_down { path.len().saturating_sub(1) } else { 0 });
        self.charge(ROOT, time_ns, wait, stack.effort);
        if owner != Key::EMPTY {
            node = self.descend(ROOT, owner, true);
            self.charge(node, time_ns, wait, stack.effort);
        }
        for (position, key) in path.into_iter().enumerate() {
            node = self.descend(node, key, false);
            self.charge(node, time_ns, wait, stack.effort);
            if position == leaf {
                self.nodes[node].self_ns += time_ns;
            }
        }
    }

    /// Its waiting, and the meaning of most of its time.
    fn meaning(&self, node: usize) -> (i64, Category) {
        let mut times_ns = self.waits.get(node).copied().unwrap_or_default();
        let (wait_ns, Node { key, total_ns, efforts, .. }) =
            (times_ns.iter().sum::<i64>(), &self.nodes[node]);
        times_ns[self.code.get(key).copied().unwrap_or_default() as usize] =
            total_ns - wait_ns - efforts.get(Effort::Spin);
        times_ns[Category::Spin as usize] = efforts.get(Effort::Spin);
        (wait_ns, Category::largest(&times_ns).unwrap_or_default())
    }

    fn title(&self) -> String {
        let (all_ns, idle) =
            (self.nodes[ROOT].total_ns, if self.no_idle { ", without idle waits" } else { "" });
        match self.time {
            Time::Cpu => cpu_title(all_ns),
            Time::Waiting => format!("Time off the CPU{idle}: {}, estimated", duration(all_ns)),
            Time::Both => format!("Time on and off the CPU{idle}: {}, estimated", duration(all_ns)),
        }
    }

    /// Keeps the `limit` heaviest nodes. No node outweighs its parent, so they still make a tree.
    pub fn finish(mut self, limit: usize) -> Page {
        let mut owners = FxHashMap::default();
        for (index, node) in self.nodes.iter_mut().enumerate().filter(|(_, node)| node.is_owner) {
            let ids = self.grouping.cells(node.key).get(1).and_then(Cell::as_integer);
            owners.extend(ids.filter(|_| self.grouping.task >= Some(GroupBy::Process)).map(|id| (index, id)));
            let label: Text = self.grouping.owner_label(node.key).into();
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
            let &Node { depth, key, self_ns, total_ns, efforts, .. } = &nodes[index];
            let row = rows.len() as i64;
            let times = [
                Cell::Duration(self_ns),
                Cell::Share(self_ns, all_ns),
                Cell::Duration(total_ns),
                Cell::Share(total_ns, all_ns),
            ];
            let place = [Cell::Number(row), Cell::Number(parent_row), Cell::Depth(depth - 1)];
            let ((wait_ns, category), task) =
                (self.meaning(index), owners.get(&index).copied().unwrap_or(-1));
            let rest = [Cell::Duration(wait_ns), Cell::Category(category), Cell::Number(task)];
            rows.push([&times, &efforts.cells()[..], &place, grouping.cells(key), &rest].concat());
            unvisited.extend(children.remove(&index).into_iter().flatten().map(|child| (child, row)));
        }
        let task = if grouping.task == Some(GroupBy::Thread) { "tid" } else { "pid" };
        let [place, rest] =
            [["id", "parent", "depth"], ["wait_ns", "category", task]].map(|keys| keys.map(Column::hidden));
        let columns =
            [&time_columns()[..], &nodes[ROOT].efforts.columns(), &place, &grouping.code_columns(), &rest]
                .concat();
        let table =
            Table { omitted: nodes.len() - 1 - rows.len(), ..Table::new(&self.title(), columns, rows) };
        let facts = [("total_ns".to_owned(), Cell::Duration(all_ns))]
            .into_iter()
            .chain(nodes[ROOT].efforts.facts())
            .collect();
        Page { facts, ..table.into() }
    }
}

impl Fold for Tree {
    fn add(&mut self, source: &Source) -> Result<()> {
        self.grouping.begin(source);
        if self.time != Time::Waiting {
            for ((owner, stack), time_ns) in self.grouping.cpu_time(source)? {
                self.add_stack(source, owner, stack, time_ns, None);
            }
        }
        let mut waits = Tally::default();
        if self.time != Time::Cpu {
            source.waits(|wait, thread, weight| {
                let (owner, category) =
                    (self.grouping.owner(source, thread, wait.cpu), Category::of_wait(wait));
                if category != Category::Idle || !self.no_idle {
                    waits.add((owner, wait.stack_id, wait.reason, category), weight.time_ns);
                }
            })?;
        }
        for (&(owner, stack, reason, category), time_ns) in waits.iter() {
            self.add_stack(source, owner, stack, time_ns, Some((reason, category)));
        }
        for (frame, key) in self.grouping.known_code() {
            self.code.entry(key).or_insert_with(|| Category::of_code(source.frame(frame)));
        }
        Ok(())
    }
}
