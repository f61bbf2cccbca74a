//! The `timeline` view: what each thread, process or CPU did in each step of time.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::category::ByCategory;
use super::grouping::{GroupBy, Grouping, Key};
use super::heat::Steps;
use super::source::{Source, stretched};
use super::units::duration;
use super::{Category, Cell, Column, Fold, Page, Step, Table};
use crate::model::{Activity, Effort, clip};

const DEFAULT_STEPS: usize = 80;

/// The time range of all the results together.
#[derive(Default)]
pub struct Extent(Option<Range<i64>>);

impl Fold for Extent {
    fn add(&mut self, source: &Source) -> Result<()> {
        let spans = self.0.take().into_iter().chain([source.filter.shared_span(source.stored)]);
        self.0 = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        Ok(())
    }
}

#[derive(Default)]
struct Lane {
    /// The steps in which it existed.
    life: Option<Range<usize>>,
    /// From the start of its life on, so that brief threads take little room.
    times_ns: Vec<ByCategory<f32>>,
    running_ns: i64,
    stalled_ns: i64,
    spin_ns: i64,
}

impl Lane {
    fn add(&mut self, steps: &Steps, category: Category, span: Range<i64>) {
        let (life, length_ns) = (self.life.clone().unwrap_or_default(), span.end - span.start);
        *(if category.is_on_cpu() { &mut self.running_ns } else { &mut self.stalled_ns }) +=
            clip(length_ns, span.clone(), &steps.span);
        self.spin_ns +=
            if category == Category::Spin { clip(length_ns, span.clone(), &steps.span) } else { 0 };
        self.times_ns.resize(life.len(), ByCategory::default());
        steps.spread(length_ns, span, |step, time_ns| {
            if life.contains(&step) {
                self.times_ns[step - life.start][category as usize] += time_ns as f32;
            }
        });
    }

    /// A lane of many threads is full at the most that they ran.
    fn band(&self, steps: &Steps) -> Cell {
        let (life, step_ns) =
            (self.life.clone().unwrap_or_default(), (steps.edge(1) - steps.edge(0)).max(1) as f32);
        let full_ns = self
            .times_ns
            .iter()
            .map(|times_ns| times_ns[..Category::Runnable as usize].iter().sum())
            .fold(step_ns, f32::max);
        let step = |step: usize| {
            let times_ns = self.times_ns.get(step - life.start).copied().unwrap_or_default();
            let percent = 100.0 * times_ns.iter().sum::<f32>() / full_ns;
            // Every wake-up has a moment in the run queue.
            let category =
                Category::largest(&times_ns).filter(|category| category.is_on_cpu() || percent >= 1.0);
            category.map_or(Step { category: Category::Idle, percent: 0 }, |category| Step {
                category,
                percent: percent.ceil().min(100.0) as u8,
            })
        };
        Cell::Band((0..steps.count).map(|index| life.contains(&index).then(|| step(index))).collect())
    }
}

pub struct Timeline {
    grouping: Grouping,
    steps: Steps,
    lanes: FxHashMap<Key, Lane>,
    /// All the running time.
    all: Lane,
}

impl Fold for Timeline {
    fn add(&mut self, source: &Source) -> Result<()> {
        let Self { grouping, steps, lanes, all } = self;
        // The same steps, on this result's own clock.
        let offset_ns = source.stored.offset_ns();
        let steps = &Steps { span: steps.span.start - offset_ns..steps.span.end - offset_ns, ..*steps };
        grouping.begin(source);
        let (by_cpu, whole) = (grouping.by_cpu, Some(0..steps.count));
        for thread in source.threads.iter().filter(|thread| source.thread(thread.thread_id).is_some()) {
            let life = steps.covered(&(thread.start_ns..thread.end_ns));
            if !by_cpu && !life.is_empty() {
                let known = &mut lanes.entry(grouping.owner(source, thread, 0)).or_default().life;
                *known = Some(
                    known.take().map_or(life.clone(), |old| old.start.min(life.start)..old.end.max(life.end)),
                );
            }
        }
        let mut add = |owner: Key, category: Category, span: Range<i64>| {
            if category.is_on_cpu() {
                all.add(steps, category, span.clone());
            }
            if by_cpu {
                lanes.entry(owner).or_insert_with(|| Lane { life: whole.clone(), ..Lane::default() });
            }
            lanes.get_mut(&owner).into_iter().for_each(|lane| lane.add(steps, category, span.clone()));
        };
        // `activity` is finer than the samples, but knows neither CPUs nor code.
        if by_cpu || source.filter.is_on_code() || source.spins_much()? {
            let in_kernel = |stack| source.frames_of(stack).next().is_some_and(|leaf| leaf.kernel);
            let in_kernel: Vec<bool> =
                source.stacks.iter().map(|stack| by_cpu && in_kernel(stack.stack_id)).collect();
            source.samples(|sample, thread| {
                let category = match source.stack(sample.stack_id).effort {
                    Effort::Spin => Category::Spin,
                    _ if in_kernel[sample.stack_id.index()] => Category::Kernel,
                    _ => Category::Running,
                };
                let start_ns = sample.time_ns - sample.weight_ns / 2;
                add(
                    grouping.owner(source, thread, sample.cpu),
                    category,
                    start_ns..start_ns + sample.weight_ns,
                );
            })?;
        } else {
            source.scan(&[], |rows: &[Activity]| {
                for (row, thread) in rows.iter().filter_map(|row| Some((row, source.thread(row.thread_id)?)))
                {
                    add(
                        grouping.owner(source, thread, 0),
                        Category::Running,
                        row.time_ns..row.time_ns + row.duration_ns,
                    );
                }
            })?;
        }
        if by_cpu {
            return Ok(());
        }
        source.waits(|wait, thread, _| {
            let category = Category::of_wait(wait);
            if category != Category::Idle {
                add(grouping.owner(source, thread, 0), category, stretched(wait));
            }
        })
    }
}

impl Timeline {
    pub fn new(grouping: Grouping, extent: Extent, count: Option<usize>) -> Self {
        let steps = Steps { span: extent.0.unwrap_or_default(), count: count.unwrap_or(DEFAULT_STEPS) };
        Self {
            grouping,
            all: Lane { life: Some(0..steps.count), ..Lane::default() },
            steps,
            lanes: FxHashMap::default(),
        }
    }

    pub fn finish(self) -> Page {
        let Self { grouping, steps, lanes, all } = &self;
        let mut lanes: Vec<_> = lanes.iter().map(|(&key, lane)| (grouping.cells(key), lane)).collect();
        lanes.sort_unstable_by_key(|&(cells, lane)| {
            (Reverse(if grouping.by_cpu { 0 } else { lane.running_ns + lane.stalled_ns }), cells)
        });
        let row = |(cells, lane): (&[Cell], &Lane)| {
            [
                cells,
                &[lane.running_ns, lane.spin_ns, lane.stalled_ns].map(Cell::Duration),
                &[lane.band(steps)],
            ]
            .concat()
        };
        let spin = if all.spin_ns > 0 { "=Spin" } else { "" };
        let (figures, Range { start, end }) = (
            Column::parse(&format!("running_ns=Running spin_ns{spin} stalled_ns=Stalled steps=Steps")),
            steps.span.clone(),
        );
        let mut columns = [grouping.owner_columns(), figures.clone()].concat();
        if grouping.task == Some(GroupBy::Thread) {
            columns
                .iter_mut()
                .filter(|column| ["process", "pid"].contains(&&*column.key))
                .for_each(|column| column.heading = None);
        }
        let step_ns = steps.edge(1) - start;
        let title =
            format!("From {} to {}, in steps of {}", duration(start), duration(end), duration(step_ns));
        let facts = [("from_ns", start), ("to_ns", end), ("step_ns", step_ns)];
        Page {
            table: Table::new(&title, columns, lanes.into_iter().map(row)),
            sections: vec![("all", Table::new("All running time", figures, [row((&[], all))]))],
            facts: facts.map(|(key, time_ns)| (key.to_owned(), Cell::Duration(time_ns))).to_vec(),
            ..Page::default()
        }
    }
}
