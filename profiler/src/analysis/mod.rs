//! The views. Each is a fold over the rows of one result after another, under a filter, and merges
//! them by name. Every figure that is shown anywhere is computed here.

mod filter;
mod grouping;
mod hotspots;
mod library;
mod source;
mod summary;
mod table;
mod threads;
mod tree;
pub mod units;
mod waits;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

pub use self::filter::Filter;
pub use self::grouping::GroupBy;
use self::grouping::Grouping;
use self::source::Source;
pub use self::summary::Summary;
pub use self::table::{Cell, Column, Table};
use crate::model::Run;

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum View {
    /// How thread time divides, and what to fix first
    #[default]
    Summary,
    /// CPU time in each function, by itself and with its callees
    Hotspots,
    /// CPU time as a tree, from the roots to the leaves
    TopDown,
    /// CPU time as a tree, from the leaves to their callers
    BottomUp,
    /// Each thread's exact running, runnable and blocked time
    Threads,
    /// Time off the CPU, by reason and stack
    Waits,
}

#[derive(Default)]
pub struct Query {
    pub view: View,
    pub filter: Filter,
    pub group_by: Vec<GroupBy>,
    /// Charge inlined code to the function that it was inlined into.
    pub no_inline: bool,
    pub limit: Option<usize>,
}

pub struct Analysis {
    pub view: String,
    pub results: Vec<(PathBuf, Run)>,
    pub table: Table,
    /// For the summary, what its table of findings does not hold.
    pub summary: Option<Summary>,
    /// What a reader must know to trust the figures.
    pub notes: Vec<String>,
}

trait Fold {
    fn add(&mut self, source: &Source) -> Result<()>;
}

/// Holds one result in memory at a time, and of that only the threads, stacks and frames.
pub fn analyse(directories: &[PathBuf], query: &Query) -> Result<Analysis> {
    let (mut results, mut notes, mut unmatched) = (Vec::new(), Vec::new(), None::<Vec<String>>);
    let mut run = |fold: &mut dyn Fold| {
        for directory in directories {
            let source = Source::open(directory, query)?;
            fold.add(&source)?;
            notes.extend(source.caveats());
            let here = query.filter.unmatched(&source);
            unmatched.get_or_insert_with(|| here.clone()).retain(|note| here.contains(note));
            results.push((source.stored.directory, source.stored.run));
        }
        anyhow::Ok(())
    };
    let grouping = Grouping::new(query)?;
    let limit = query.limit.unwrap_or(usize::MAX);
    let mut summary = None;
    let mut table = match query.view {
        View::Summary => {
            let fold = folded(summary::Overview::default(), &mut run)?;
            summary.insert(fold.finish(limit)).table()
        }
        View::Hotspots => folded(hotspots::Hotspots::new(grouping), &mut run)?.finish(),
        View::TopDown | View::BottomUp => {
            folded(tree::Tree::new(grouping, query.view), &mut run)?.finish(limit)
        }
        View::Threads => folded(threads::Threads::new(grouping), &mut run)?.finish(),
        View::Waits => folded(waits::Waits::new(grouping), &mut run)?.finish(),
    };
    table.truncate(limit);
    notes.extend(unmatched.into_iter().flatten());
    if query.filter.is_on_code() && matches!(query.view, View::Summary | View::Threads) {
        notes.push("Under --function or --module, thread times are estimates from samples.".to_owned());
    }
    Ok(Analysis { view: name_of(&query.view), results, table, summary, notes })
}

fn folded<F: Fold>(mut fold: F, run: &mut impl FnMut(&mut dyn Fold) -> Result<()>) -> Result<F> {
    run(&mut fold).map(|()| fold)
}

/// A choice as the command line spells it.
fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
