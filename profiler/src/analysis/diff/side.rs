//! One side of a comparison, under names that outlast a rebuild.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Kind;
use super::noise::Estimate;
use crate::analysis::{Query, Time, View, analyser, each_result};
use crate::model::{Frame, State, Text};
use crate::store::Stored;

#[derive(Clone, Default)]
pub struct Figure {
    pub estimate: Estimate,
    pub module: Text,
    /// A lock on which threads only rested.
    pub is_idle: bool,
}

#[derive(Default)]
pub struct Side {
    pub elapsed_ns: i64,
    pub states: Vec<(State, i64)>,
    pub figures: BTreeMap<(Kind, Text), Figure>,
    /// All the samples.
    pub cpu: Estimate,
    pub notes: Vec<String>,
}

/// Addresses move with every build, so code with no name counts for its module.
pub fn function_name(function: &Text, module: &str) -> Text {
    let is_unnamed = function.strip_prefix(module).is_some_and(|rest| rest.starts_with("+0x"));
    if is_unnamed { format!("[{module}]").into() } else { function.clone() }
}

/// So do lines: `mutex in f (a.c:9)` is `mutex in f`.
fn lock_name(name: &str) -> &str {
    let is_line = |end: &str| {
        end.rsplit_once(':').is_some_and(|(_, line)| line.trim_end_matches(')').parse::<u32>().is_ok())
    };
    name.rsplit_once(" (").filter(|(_, end)| is_line(end)).map_or(name, |(start, _)| start)
}

impl Side {
    pub fn of(results: &[Stored], query: &Query) -> Result<Self> {
        let analyse = analyser(results)?;
        let view = |view| analyse(&Query { view, group_by: Vec::new(), limit: None, ..query.clone() });
        let (mut side, threads) = (Self::default(), view(View::Threads)?);
        let table = &threads.page.table;
        for &state in State::ALL {
            let key = crate::analysis::threads::state_key(state);
            side.states.push((state, table.rows.iter().map(|row| table.integer(row, &key)).sum()));
        }
        side.notes = threads.notes;
        side.add_functions(results, query)?;
        let locks = view(View::Locks)?.page.table;
        for row in &locks.rows {
            let name = locks.text(row, "lock").map_or("", |name| lock_name(name));
            let idle = Figure { is_idle: true, ..Figure::default() };
            let figure = side.figures.entry((Kind::Lock, name.into())).or_insert(idle);
            figure.estimate += Estimate::waited(locks.integer(row, "wait_ns"));
            figure.is_idle &= locks.text(row, "class").is_some_and(|class| &**class == "idle");
        }
        let files = view(View::Files)?.page.table;
        for row in
            files.rows.iter().filter(|row| files.text(row, "kind").is_some_and(|kind| &**kind == "file"))
        {
            let name = files.text(row, "file").cloned().unwrap_or_default();
            side.figures.entry((Kind::File, name)).or_default().estimate +=
                Estimate::waited(files.integer(row, "wait_ns"));
        }
        Ok(side)
    }

    fn add_functions(&mut self, results: &[Stored], query: &Query) -> Result<()> {
        each_result(results, &Query { time: Time::Cpu, ..query.clone() }, |events| {
            self.elapsed_ns = self.elapsed_ns.max(events.span().end);
            let mut by_stack = FxHashMap::<_, (Frame, Estimate)>::default();
            events.each(|event| {
                let leaf =
                    || (events.frames(&event).into_iter().next().unwrap_or_default(), Estimate::default());
                by_stack.entry(event.stack_id).or_insert_with(leaf).1 +=
                    Estimate::sampled(event.weight_ns, event.weight_ns as f64);
                Ok(())
            })?;
            for (leaf, estimate) in by_stack.into_values() {
                let figure = self
                    .figures
                    .entry((Kind::Function, function_name(&leaf.function, &leaf.module)))
                    .or_default();
                figure.estimate += estimate;
                figure.module = figure.module.clone().max(leaf.module);
                self.cpu += estimate;
            }
            Ok(())
        })?;
        let starts = results.iter().map(|result| query.filter.shared_span(result).start);
        self.elapsed_ns -= starts.min().unwrap_or(0);
        Ok(())
    }

    pub fn running_ns(&self) -> i64 {
        self.states.iter().find(|(state, _)| *state == State::Running).map_or(0, |&(_, time_ns)| time_ns)
    }

    /// The time that a sample typically stands for.
    pub fn grain_ns(&self) -> f64 {
        self.cpu.variance / self.cpu.time_ns.max(1) as f64
    }

    pub fn estimate(&self, key: &(Kind, Text)) -> Estimate {
        let estimate = self.figures.get(key).map_or_default(|figure| figure.estimate);
        if key.0 == Kind::Function { estimate.within(self.cpu.time_ns) } else { estimate }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_what_a_rebuild_changes() {
        assert_eq!(["mutex in f (a.c:9)", "f (int)", "m"].map(lock_name), ["mutex in f", "f (int)", "m"]);
        let name = |function: &str| function_name(&function.into(), "app");
        assert_eq!([&*name("app+0x1f0"), &*name("append")], ["[app]", "append"]);
    }
}
