//! The `lock-order` view: locks that are taken in orders which could deadlock, though they may not have.

mod cycles;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::library::functions;
use super::site::{Site, Spot};
use super::source::Source;
use super::units::count;
use super::{Cell, Column, Fold, Page, Table};
use crate::model::{Order, Text};

/// One thread's part in a cycle.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step {
    pub spot: Spot,
    /// These tell apart the users of a function that only wraps a lock.
    callers: Vec<Text>,
    pub held: Text,
    pub wanted: Text,
    thread: (Text, i32),
    stack: Vec<Text>,
}

type Code = (Spot, Vec<Text>);

#[derive(Default)]
pub struct LockOrder {
    /// By the code that takes part: one cycle, and how many sets of locks have it.
    cycles: FxHashMap<Vec<Code>, (Vec<Step>, i64)>,
    pub was_asked: bool,
    orders: usize,
    is_cut_short: bool,
}

impl Fold for LockOrder {
    fn add(&mut self, source: &Source) -> Result<()> {
        let mut orders = Vec::new();
        // An order is sent only the first time, so one from before the time range still holds.
        let is_sound = |row: &&Order| {
            row.locks.len() > 1
                && [row.names.len(), row.shared.len()] == [row.locks.len(); 2]
                && row.stack_id.index() < source.stacks.len()
        };
        source.scan(&[], |rows: &[Order]| {
            orders
                .extend(rows.iter().filter(is_sound).filter(|row| row.time_ns <= source.span().end).cloned())
        })?;
        let (cycles, is_finished) = cycles::find(&orders);
        let step = |&(index, place): &cycles::Link| {
            let order = &orders[index];
            let (spot, callers) = Site::of(source, order.stack_id)
                .map_or_default(|site| (Spot::of(site.innermost), site.callers));
            Step {
                spot,
                callers,
                held: order.names[place].clone(),
                wanted: order.names[order.names.len() - 1].clone(),
                thread: source
                    .any_thread(order.thread_id)
                    .map_or_default(|thread| (thread.name.clone(), thread.tid)),
                stack: functions(source, order.stack_id, |_| false),
            }
        };
        // A live window outlasts the threads that it has orders of.
        let is_kept = |&(index, _): &cycles::Link| {
            let Order { thread_id, stack_id, .. } = orders[index];
            source.keeps(thread_id, stack_id).is_some() || source.any_thread(thread_id).is_none()
        };
        for cycle in cycles.iter().filter(|cycle| cycle.iter().any(is_kept)) {
            let steps = Vec::from_iter(cycle.iter().map(step));
            let mut code = Vec::from_iter(steps.iter().map(|step| (step.spot.clone(), step.callers.clone())));
            code.sort();
            self.cycles.entry(code).or_insert((steps, 0)).1 += 1;
        }
        self.was_asked |= source.stored.run.settings.extras.lock_order;
        (self.orders, self.is_cut_short) = (self.orders + orders.len(), self.is_cut_short || !is_finished);
        Ok(())
    }
}

impl LockOrder {
    /// The shortest first.
    pub fn ranked(&self) -> Vec<&(Vec<Step>, i64)> {
        let mut cycles = Vec::from_iter(self.cycles.values());
        cycles.sort_by_key(|(steps, _)| (steps.len(), steps));
        cycles
    }

    pub fn sentence(&self) -> String {
        let orders = count(self.orders as u64, "order");
        match self.cycles.len() {
            _ if !self.was_asked => "Unavailable: the order of locks: record --with lock-order.".to_owned(),
            _ if self.is_cut_short => {
                format!("Not all of the {orders} were searched, so there may be more cycles.")
            }
            0 => format!("No cycle was found in {orders} of pthread locks."),
            cycles => {
                format!("{} could deadlock, in {orders} of pthread locks.", count(cycles as u64, "cycle"))
            }
        }
    }

    pub fn page(self) -> Page {
        let row = |step: &Step, cycle, sets| {
            let names = [&*step.held, &step.wanted, &step.spot.function, &step.spot.source, &step.thread.0]
                .map(Cell::from);
            [
                &[Cell::Number(cycle)][..],
                &names,
                &[Cell::Number(step.thread.1.into()), Cell::Count(sets), Cell::Stack(step.stack.clone())],
            ]
            .concat()
        };
        let rows = self
            .ranked()
            .into_iter()
            .zip(1..)
            .flat_map(|((steps, sets), cycle)| steps.iter().map(move |step| row(step, cycle, *sets)));
        let columns = Column::parse(
            "cycle=Cycle held=Holding lock=Takes function=Function source=Source thread=Thread tid sets_of_locks stack",
        );
        Page {
            facts: Vec::from_iter(
                self.was_asked.then(|| ("cycles".to_owned(), Cell::Count(self.cycles.len() as i64))),
            ),
            sentences: vec![self.sentence()],
            ..Table::new("Cycles in the order of locks", columns, rows).into()
        }
    }
}
