//! What rows are grouped by: whose time it is, and which code spent it.

use anyhow::{Result, bail};
use clap::ValueEnum;
use rustc_hash::FxHashMap;

use super::library::source_line;
use super::source::Source;
use super::{Cell, Column, Query, View, name_of};
use crate::model::{Frame, FrameId, StackId, Thread, ThreadId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum GroupBy {
    Node,
    Rank,
    Process,
    Thread,
    Cpu,
    Module,
    Function,
    #[value(alias = "source-line")]
    Line,
}

const GROUPED: [View; 9] = [
    View::Hotspots,
    View::TopDown,
    View::BottomUp,
    View::Callers,
    View::Timeline,
    View::Threads,
    View::Waits,
    View::Concurrency,
    View::Counters,
];

/// Stands for one distinct list of cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(u32);

impl Key {
    /// No cells.
    pub const EMPTY: Self = Self(0);
}

/// Keys are by name, so that rows from different results merge.
pub struct Grouping {
    /// From `Node` to `Thread`.
    pub task: Option<GroupBy>,
    pub by_cpu: bool,
    /// `Module`, `Function` or `Line`.
    pub code: Option<GroupBy>,
    keys: FxHashMap<Vec<Cell>, Key>,
    cells: Vec<Vec<Cell>>,
    /// The current result's keys, by thread and CPU, and by frame.
    owners: FxHashMap<(ThreadId, i32), Key>,
    frames: Vec<Option<Key>>,
    /// Whether any result so far has ranks, or is one node of a job.
    has_ranks: bool,
    has_nodes: bool,
}

impl Grouping {
    pub fn new(query: &Query) -> Result<Self> {
        let finest = |range: std::ops::RangeInclusive<GroupBy>| {
            query.group_by.iter().copied().filter(|by| range.contains(by)).max()
        };
        let (mut task, mut code) =
            (finest(GroupBy::Node..=GroupBy::Thread), finest(GroupBy::Module..=GroupBy::Line));
        let by_cpu = query.group_by.contains(&GroupBy::Cpu);
        match (query.view, query.group_by.iter().max()) {
            (view, Some(_)) if !GROUPED.contains(&view) => {
                bail!(
                    "the {} view cannot be grouped. These can: {}",
                    name_of(&view),
                    GROUPED.map(|view| name_of(&view)).join(", ")
                )
            }
            (View::Threads, Some(by)) if *by > GroupBy::Thread => {
                bail!(
                    "the threads view groups by thread, process, rank or node. For {}, use --view hotspots",
                    name_of(by)
                )
            }
            (View::Timeline, Some(by)) if *by > GroupBy::Cpu => {
                bail!("the timeline groups by thread, process, rank, node or cpu")
            }
            (View::Callers, _) if task.is_some() || by_cpu => {
                bail!("the callers view groups by function, line or module")
            }
            (View::Threads | View::Timeline, None) => task = Some(GroupBy::Thread),
            (View::Hotspots | View::Counters | View::Concurrency | View::Summary, None)
            | (View::TopDown | View::BottomUp | View::Callers, _) => code = code.or(Some(GroupBy::Function)),
            _ => {}
        }
        let (keys, cells) = ([(Vec::new(), Key::EMPTY)].into_iter().collect(), vec![Vec::new()]);
        Ok(Self {
            task,
            by_cpu,
            code,
            keys,
            cells,
            owners: FxHashMap::default(),
            frames: Vec::new(),
            has_ranks: false,
            has_nodes: false,
        })
    }

    /// Call before each result.
    pub fn begin(&mut self, source: &Source) {
        self.owners.clear();
        self.has_ranks |= source.threads.iter().any(|thread| thread.rank >= 0);
        self.has_nodes |= source.stored.job.is_some();
        self.frames = vec![None; source.frames.len()];
    }

    pub fn key(&mut self, cells: Vec<Cell>) -> Key {
        *self.keys.entry(cells).or_insert_with_key(|cells| {
            self.cells.push(cells.clone());
            Key(self.cells.len() as u32 - 1)
        })
    }

    pub fn cells(&self, key: Key) -> &[Cell] {
        &self.cells[key.0 as usize]
    }

    pub fn has_owner(&self) -> bool {
        self.task.is_some() || self.by_cpu
    }

    pub fn owner_columns(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        if self.task == Some(GroupBy::Thread) {
            columns.extend([
                Column::shown("name", "Thread"),
                Column::shown("tid", "TID"),
                Column::hidden("thread_id"),
            ]);
        }
        if self.task >= Some(GroupBy::Process) {
            columns.extend(Column::parse("process=Process pid=PID process_id"));
        }
        let shown_if = |is_shown: bool, key: &str, heading: &str| Column {
            key: key.to_owned(),
            heading: is_shown.then(|| heading.to_owned()),
        };
        columns.extend(
            (self.task >= Some(GroupBy::Rank))
                .then(|| shown_if(self.has_ranks || self.task == Some(GroupBy::Rank), "rank", "Rank")),
        );
        columns.extend(
            self.has_owner()
                .then(|| shown_if(self.has_nodes || self.task == Some(GroupBy::Node), "node", "Node")),
        );
        columns.extend(self.by_cpu.then(|| Column::shown("cpu", "CPU")));
        columns.extend(self.has_owner().then(|| Column::hidden("recording")));
        columns
    }

    pub fn owner(&mut self, source: &Source, thread: &Thread, cpu: i32) -> Key {
        let known = (thread.thread_id, if self.by_cpu { cpu } else { 0 });
        if !self.has_owner() {
            return Key::EMPTY;
        } else if let Some(&key) = self.owners.get(&known) {
            return key;
        }
        let number = |number: i32| Cell::Number(number.into());
        let mut cells = Vec::new();
        if self.task == Some(GroupBy::Thread) {
            cells.extend([Cell::Text(thread.name.clone()), number(thread.tid), number(thread.thread_id.0)]);
        }
        if self.task >= Some(GroupBy::Process) {
            cells.extend([
                Cell::Text(thread.process.clone()),
                number(thread.pid),
                number(thread.process_id.0),
            ]);
        }
        cells.extend((self.task >= Some(GroupBy::Rank)).then(|| number(thread.rank)));
        cells.push(source.stored.node().into());
        cells.extend(self.by_cpu.then(|| number(cpu)));
        cells.push(source.stored.run.recording.as_str().into());
        let key = self.key(cells);
        self.owners.insert(known, key);
        key
    }

    /// An owner in a few words.
    pub fn owner_label(&self, key: Key) -> String {
        let (columns, mut words) = (self.owner_columns(), Vec::new());
        let shown = |wanted: &str| {
            let mut cells = columns.iter().zip(self.cells(key));
            cells.find(|(column, _)| column.key == wanted && column.heading.is_some()).map(|(_, cell)| cell)
        };
        let rank = shown("rank").and_then(Cell::as_integer).filter(|&rank| rank >= 0);
        match (self.cells(key), rank) {
            _ if self.task < Some(GroupBy::Rank) => {}
            ([Cell::Text(name), Cell::Number(id), ..], None) => words.push(format!("{name} ({id})")),
            ([Cell::Text(name), Cell::Number(id), ..], Some(rank)) => {
                words.push(format!("rank {rank}: {name} ({id})"))
            }
            (_, rank) => words.push(rank.map_or("no rank".to_owned(), |rank| format!("rank {rank}"))),
        }
        words.extend(shown("cpu").and_then(Cell::as_integer).map(|cpu| format!("CPU {cpu}")));
        if let Some(Cell::Text(node)) = shown("node") {
            words.push(node.to_string());
        }
        words.join(" on ")
    }

    pub fn code_columns(&self) -> Vec<Column> {
        let (function, module) = (Column::shown("function", "Function"), Column::shown("module", "Module"));
        match self.code {
            None => Vec::new(),
            Some(GroupBy::Module) => vec![module],
            Some(GroupBy::Line) => vec![
                function,
                module,
                Column::hidden("file"),
                Column::hidden("line"),
                Column::shown("source", "Source"),
            ],
            Some(_) => vec![function, module],
        }
    }

    pub fn code_of(&mut self, frame: &Frame) -> Key {
        let (function, module) = (Cell::Text(frame.function.clone()), Cell::Text(frame.module.clone()));
        self.key(match self.code {
            None => Vec::new(),
            Some(GroupBy::Module) => vec![module],
            Some(GroupBy::Line) => {
                let source = source_line(frame).unwrap_or_default();
                vec![
                    function,
                    module,
                    Cell::Text(frame.file.clone()),
                    Cell::Number(frame.line.into()),
                    source.as_str().into(),
                ]
            }
            Some(_) => vec![function, module],
        })
    }

    pub fn code(&mut self, source: &Source, id: FrameId) -> Key {
        let key = self.frames[id.index()].unwrap_or_else(|| self.code_of(source.frame(id)));
        *self.frames[id.index()].insert(key)
    }

    /// The current result's frames that [`code`](Self::code) was asked about.
    pub fn known_code(&self) -> impl Iterator<Item = (FrameId, Key)> {
        self.frames.iter().zip(0..).filter_map(|(key, id)| Some((FrameId(id), (*key)?)))
    }

    /// CPU time by owner and stack.
    pub fn cpu_time(&mut self, source: &Source) -> Result<FxHashMap<(Key, StackId), i64>> {
        self.begin(source);
        if !self.has_owner() {
            return Ok(source
                .cpu_by_stack()?
                .into_iter()
                .map(|(stack, time_ns)| ((Key::EMPTY, stack), time_ns))
                .collect());
        }
        let mut time_ns = FxHashMap::default();
        source.samples(|sample, thread| {
            *time_ns.entry((self.owner(source, thread, sample.cpu), sample.stack_id)).or_default() +=
                sample.weight_ns;
        })?;
        Ok(time_ns)
    }
}
