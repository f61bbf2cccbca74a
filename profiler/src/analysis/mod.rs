//! The views. Each is a fold over the rows of one result after another, under a filter, and merges
//! them by name. Every figure that is shown anywhere is computed here.

mod concurrency;
mod deadlocks;
mod files;
mod filter;
mod grouping;
mod hotspots;
mod interference;
mod io;
mod levels;
mod library;
mod locks;
mod readings;
mod source;
mod summary;
mod system;
mod table;
mod tally;
mod threads;
mod tree;
pub mod units;
mod wait_graph;
mod waits;
mod why;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

pub use self::filter::Filter;
pub use self::grouping::GroupBy;
use self::grouping::Grouping;
use self::source::Source;
pub use self::summary::Summary;
pub use self::table::{Cell, Column, Page, Table};
pub use self::why::Why;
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
    /// Each lock that threads waited or spun for, contention first
    Locks,
    /// The code that held each lock, charged with the waiting that it caused
    Holders,
    /// Wall time by the number of busy CPUs, and by function
    Concurrency,
    /// Who waits for whom, and the root causes
    WaitGraph,
    /// Block I/O by process and device, and the slowest requests
    Io,
    /// Waiting by file, pipe or socket
    Files,
    /// The node's CPUs, memory, disks and processes, and who kept the target from a CPU
    System,
    /// Sleep states, frequencies, energy, and what wakes idle CPUs
    Power,
    /// What each thread is doing, for `profiler why`.
    #[value(skip)]
    Why,
}

#[derive(Default)]
pub struct Query {
    pub view: View,
    pub filter: Filter,
    pub group_by: Vec<GroupBy>,
    /// Charge inlined code to the function that it was inlined into.
    pub no_inline: bool,
    /// The number of busy CPUs that counts as ideal.
    pub target_cpus: Option<usize>,
    pub limit: Option<usize>,
}

pub struct Analysis {
    pub view: String,
    pub results: Vec<(PathBuf, Run)>,
    pub page: Page,
    pub form: Form,
    /// What a reader must know to trust the figures.
    pub notes: Vec<String>,
}

/// How a view reads as text. CSV and JSON always come from its page.
pub enum Form {
    Tables,
    Summary(Box<Summary>),
    Why(Why),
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
    let tables = |page| (page, Form::Tables);
    let (mut page, form) = match query.view {
        View::Summary => {
            let summary =
                folded(summary::Overview::new(grouping, query.target_cpus), &mut run)?.finish(limit);
            (summary.page(), Form::Summary(Box::new(summary)))
        }
        View::Hotspots => tables(folded(hotspots::Hotspots::new(grouping), &mut run)?.finish().into()),
        View::TopDown | View::BottomUp => {
            tables(folded(tree::Tree::new(grouping, query.view), &mut run)?.finish(limit).into())
        }
        View::Threads => tables(folded(threads::Threads::new(grouping), &mut run)?.finish().into()),
        View::Waits => tables(folded(waits::Waits::new(grouping), &mut run)?.finish().into()),
        View::Locks => tables(folded(locks::Locks::default(), &mut run)?.table().into()),
        View::Holders => tables(folded(locks::Locks::default(), &mut run)?.holders_table().into()),
        View::Concurrency => {
            let fold = concurrency::Concurrency::new(grouping, query.target_cpus);
            tables(folded(fold, &mut run)?.finish(!query.group_by.is_empty()))
        }
        View::WaitGraph => tables(folded(wait_graph::WaitGraph::default(), &mut run)?.finish()),
        View::Io => tables(folded(io::BlockIo::default(), &mut run)?.finish()),
        View::Files => tables(folded(files::Files::default(), &mut run)?.finish().into()),
        View::System => tables(system::system(&folded(interference::Interference::default(), &mut run)?)),
        View::Power => tables(system::power(&folded(readings::Readings::default(), &mut run)?)),
        View::Why => folded(Why::default(), &mut run).map(|why| (why.page(), Form::Why(why)))?,
    };
    page.truncate(limit);
    notes.extend(unmatched.into_iter().flatten());
    if query.filter.is_on_code() && matches!(query.view, View::Summary | View::Threads) {
        notes.push("Under --function or --module, thread times are estimates from samples.".to_owned());
    }
    Ok(Analysis {
        view: if query.view == View::Why { "why".to_owned() } else { name_of(&query.view) },
        results,
        page,
        form,
        notes,
    })
}

fn folded<F: Fold>(mut fold: F, run: &mut impl FnMut(&mut dyn Fold) -> Result<()>) -> Result<F> {
    run(&mut fold).map(|()| fold)
}

/// A choice as the command line spells it.
fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
