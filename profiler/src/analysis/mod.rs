//! The views. Each is a fold over the rows of one result after another, under a filter, and merges
//! them by name. Every figure that is shown anywhere is computed here.

mod callers;
mod category;
mod caveats;
mod code;
mod concurrency;
mod counted;
mod counters;
mod dataset;
mod deadlocks;
pub mod diff;
mod efforts;
mod events;
mod files;
mod filter;
mod flame;
mod grouping;
mod heat;
mod hotspots;
mod hpc;
mod interference;
mod io;
mod levels;
mod library;
mod listing;
mod lock_order;
mod locks;
mod loops;
mod memory;
mod memory_access;
mod mpi;
mod openmp;
mod packages;
mod quality;
mod query;
mod readings;
mod regions;
mod site;
mod source;
mod summary;
mod system;
mod table;
mod tally;
mod threads;
mod timeline;
mod tree;
pub mod units;
mod wait_graph;
mod waits;
mod why;

use std::sync::atomic::AtomicBool;

use anyhow::Result;

pub use self::category::Category;
pub use self::dataset::Dataset;
pub use self::events::{Event, Events, each_result};
pub use self::filter::Filter;
pub use self::flame::{Branch, Flame};
pub use self::grouping::GroupBy;
use self::grouping::Grouping;
pub use self::query::{Bands, Query, StackMode, Time, View, name_of};
use self::source::Source;
pub use self::summary::{Finding, Summary};
pub use self::table::{Cell, Column, Page, Step, Table};
pub use self::why::Why;
use crate::store::Stored;

const MAX_NOTES: usize = 8;

pub struct Analysis {
    pub view: String,
    pub results: Vec<Stored>,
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

/// What a reader must know about some results.
#[derive(Default)]
struct Notes {
    caveats: Vec<String>,
    /// The filters that have matched nothing in any of them.
    unmatched: Option<Vec<String>>,
}

impl Notes {
    fn add(&mut self, source: &Source) {
        self.caveats.extend(caveats::of(source.stored));
        let here = source.filter.unmatched(source);
        self.unmatched.get_or_insert_with(|| here.clone()).retain(|note| here.contains(note));
    }

    fn finish(self) -> Vec<String> {
        let mut notes = self.caveats;
        if let more @ 2.. = notes.len().saturating_sub(MAX_NOTES) {
            // Gaps come first.
            notes.sort_by_key(|note| !note.contains("incomplete"));
            notes.splice(
                MAX_NOTES..,
                [format!("{more} more such notes. Report on one result to see its own.")],
            );
        }
        notes.extend(self.unmatched.into_iter().flatten());
        notes
    }
}

trait Fold {
    fn add(&mut self, source: &Source) -> Result<()>;
}

/// Hands each result in turn to a function.
type Results<'a> = &'a dyn Fn(&mut dyn FnMut(&Dataset) -> Result<()>) -> Result<()>;

/// Holds one result in memory at a time, and of that only the threads, stacks and frames.
pub fn analyse(results: Vec<Stored>, query: &Query) -> Result<Analysis> {
    let each: Results = &|visit| results.iter().try_for_each(|result| visit(&Dataset::load(result.clone())?));
    answer(each, query, &AtomicBool::new(false))
}

/// The same for results that stay open. It fails soon after `cancelled` is set.
pub fn analyse_open(datasets: &[Dataset], query: &Query, cancelled: &AtomicBool) -> Result<Analysis> {
    answer(&|visit| datasets.iter().try_for_each(visit), query, cancelled)
}

/// For several views of the same results. One result is loaded only once; a job of many is read a node at a time.
pub fn analyser(results: &[Stored]) -> Result<impl Fn(&Query) -> Result<Analysis>> {
    let open = if let [result] = results { Some([Dataset::load(result.clone())?]) } else { None };
    Ok(move |query: &Query| match &open {
        Some(open) => analyse_open(open, query, &false.into()),
        None => analyse(results.to_vec(), query),
    })
}

fn answer(each: Results, query: &Query, cancelled: &AtomicBool) -> Result<Analysis> {
    let grouping = Grouping::new(query)?;
    if matches!(query.view, View::Source | View::Callers) && query.filter.functions.is_empty() {
        let hot = Query {
            view: View::Hotspots,
            group_by: Vec::new(),
            no_inline: true,
            limit: Some(1),
            ..query.clone()
        };
        let table = answer(each, &hot, cancelled)?.page.table;
        if let Some(function) = table.rows.first().and_then(|row| table.text(row, "function")) {
            let filter = Filter { functions: vec![function.to_string()], ..query.filter.clone() };
            return answer(each, &Query { filter, ..query.clone() }, cancelled);
        }
    }
    let (mut results, mut notes) = (Vec::new(), Notes::default());
    let mut run = |fold: &mut dyn Fold| {
        (results, notes) = Default::default();
        each(&mut |dataset| {
            let source = Source::new(dataset, query, cancelled);
            fold.add(&source)?;
            notes.add(&source);
            results.push(source.stored.clone());
            Ok(())
        })
    };
    let limit = query.limit.unwrap_or(usize::MAX);
    let tables = |page| (page, Form::Tables);
    let (mut page, form) = match query.view {
        View::Summary => {
            let summary = folded(summary::Overview::new(grouping, query), &mut run)?.finish(limit);
            (summary.page(), Form::Summary(Box::new(summary)))
        }
        View::Hotspots => tables(folded(hotspots::Hotspots::new(grouping), &mut run)?.finish().into()),
        View::TopDown | View::BottomUp => {
            tables(folded(tree::Tree::new(grouping, query), &mut run)?.finish(limit))
        }
        View::Callers => tables(folded(callers::Callers::new(grouping), &mut run)?.finish()),
        View::Source => tables(folded(listing::Listing::new(query), &mut run)?.finish()),
        View::Timeline => {
            let extent = folded(timeline::Extent::default(), &mut run)?;
            tables(folded(timeline::Timeline::new(grouping, extent, query.steps), &mut run)?.finish())
        }
        View::Threads => tables(folded(threads::Threads::new(grouping), &mut run)?.finish().into()),
        View::Waits => tables(folded(waits::Waits::new(grouping), &mut run)?.finish()),
        View::Locks => tables(folded(locks::Locks::default(), &mut run)?.page()),
        View::Holders => tables(folded(locks::Locks::default(), &mut run)?.holders_table().into()),
        View::Concurrency => {
            let fold = concurrency::Concurrency::new(grouping, query);
            tables(folded(fold, &mut run)?.finish(!query.group_by.is_empty()))
        }
        View::WaitGraph => tables(folded(wait_graph::WaitGraph::default(), &mut run)?.finish()),
        View::Openmp => tables(folded(openmp::OpenMp::default(), &mut run)?.page()),
        View::Mpi => tables(folded(mpi::Mpi::default(), &mut run)?.page()),
        View::Counters => tables(folded(counters::Counters::new(grouping), &mut run)?.finish()),
        View::MemoryAccess => tables(folded(memory_access::MemoryAccess::default(), &mut run)?.page()),
        View::Loops => {
            tables(folded(loops::Loops::reading_files(&query.binary_directories), &mut run)?.page())
        }
        View::Hpc => tables(folded(hpc::Hpc::new(query), &mut run)?.page()),
        View::Memory => tables(folded(memory::Memory::default(), &mut run)?.page()),
        View::Leaks => tables(folded(memory::leaks::Leaks::default(), &mut run)?.page()),
        View::LockOrder => tables(folded(lock_order::LockOrder::default(), &mut run)?.page()),
        View::Regions => tables(folded(regions::Regions::default(), &mut run)?.page()),
        View::Io => tables(folded(io::BlockIo::default(), &mut run)?.finish()),
        View::Files => tables(folded(files::Files::default(), &mut run)?.finish().into()),
        View::System => tables(system::system(&folded(interference::Interference::default(), &mut run)?)),
        View::Power => tables(system::power(&folded(readings::Readings::default(), &mut run)?)),
        View::Quality => tables(folded(quality::Quality::default(), &mut run)?.finish(limit)),
        View::Why => folded(Why::default(), &mut run).map(|why| (why.page(), Form::Why(why)))?,
    };
    page.truncate(limit);
    let mut notes = notes.finish();
    if query.filter.is_on_code() && matches!(query.view, View::Summary | View::Threads) {
        notes.push("Under --function or --module, thread times are estimates from samples.".to_owned());
    }
    let view = if query.view == View::Why { "why".to_owned() } else { name_of(&query.view) };
    Ok(Analysis { view, results, page, form, notes })
}

fn folded<F: Fold>(mut fold: F, run: &mut impl FnMut(&mut dyn Fold) -> Result<()>) -> Result<F> {
    run(&mut fold).map(|()| fold)
}
