//! The `files` view: waiting by file and by what was asked of it. It needs no block device.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::library::{functions, is_scheduler};
use super::site::{Site, Spot};
use super::source::{Source, Weight};
use super::tally::Tally;
use super::units::duration;
use super::{Cell, Column, Fold, Table};
use crate::model::{FileKind, StackId, State, Text, Wait};

#[derive(Default)]
struct Usage {
    weight: Weight,
    longest_ns: i64,
    file_system: Text,
    places: Tally<Spot>,
    stacks: Tally<Vec<Text>>,
}

#[derive(Default)]
pub struct Files {
    /// By kind, name and operation.
    uses: FxHashMap<(FileKind, Text, Text), Usage>,
}

/// Whether a file's name is only a number, so that the other end says more.
fn is_anonymous(wait: &Wait) -> bool {
    wait.file.starts_with("pipe:[") || wait.file.starts_with("socket:[")
}

/// The system call, unless the wait was for something else on the way.
pub fn operation(source: &Source, reason: State, syscall: &Text, stack: StackId) -> Text {
    match reason {
        State::PageFault => "page fault".into(),
        _ if source
            .frames_of(stack)
            .take_while(|frame| frame.kernel)
            .any(|frame| frame.function.starts_with("balance_dirty_pages")) =>
        {
            "dirty-page throttling".into()
        }
        _ => syscall.clone(),
    }
}

impl Fold for Files {
    fn add(&mut self, source: &Source) -> Result<()> {
        let (mut by_stack, mut peers) =
            (FxHashMap::<_, (Weight, i64, Text)>::default(), FxHashMap::<_, Tally<Text>>::default());
        source.waits(|wait, _, weight| {
            if wait.file_kind != FileKind::None {
                let key =
                    (wait.file_kind, wait.file.clone(), wait.reason, wait.syscall.clone(), wait.stack_id);
                let (sum, longest_ns, _) =
                    by_stack.entry(key).or_insert_with(|| (Weight::default(), 0, wait.file_system.clone()));
                *sum += weight;
                *longest_ns =
                    source.within_range(wait.time_ns..wait.time_ns + wait.duration_ns).max(*longest_ns);
            }
            if is_anonymous(wait) {
                let waker = source
                    .any_thread(wait.waker_thread_id)
                    .map(|thread| format!("{} ({})", thread.process, thread.pid).into());
                let peer = waker.or(Some(wait.waker_name.clone()).filter(|name| !name.is_empty()));
                peer.into_iter().for_each(|peer| {
                    peers.entry((wait.file.clone(), wait.reason)).or_default().add(peer, weight.time_ns)
                });
            }
        })?;
        for ((kind, file, reason, syscall, stack), (weight, longest_ns, file_system)) in by_stack {
            let peer = peers.get(&(file.clone(), reason)).and_then(Tally::top);
            let direction = match reason {
                State::Read => "from",
                _ => "to",
            };
            let name = peer.map_or(file, |(peer, _)| format!("{} {direction} {peer}", kind.name()).into());
            let usage =
                self.uses.entry((kind, name, operation(source, reason, &syscall, stack))).or_default();
            usage.weight += weight;
            (usage.longest_ns, usage.file_system) = (usage.longest_ns.max(longest_ns), file_system);
            Site::of(source, stack)
                .into_iter()
                .for_each(|site| usage.places.add(Spot::of(site.innermost), weight.time_ns));
            usage.stacks.add(functions(source, stack, is_scheduler), weight.time_ns);
        }
        Ok(())
    }
}

impl Files {
    /// Files come first: to wait on a pipe, a socket or a terminal is often just to be idle.
    pub fn finish(self) -> Table {
        let mut uses: Vec<_> = self.uses.iter().collect();
        uses.sort_by_key(|&(key, usage)| (key.0 != FileKind::File, Reverse(usage.weight.time_ns), key));
        let total = |on_files| {
            duration(
                uses.iter()
                    .filter(|(key, _)| (key.0 == FileKind::File) == on_files)
                    .map(|(_, usage)| usage.weight.time_ns)
                    .sum(),
            )
        };
        let row = |&((kind, file, operation), usage): &(&(FileKind, Text, Text), &Usage)| {
            let spot = usage.places.top().map_or_default(|(spot, _)| spot.clone());
            let figures = [
                Cell::Duration(usage.weight.time_ns),
                Cell::Count(usage.weight.count.round() as i64),
                Cell::Duration(usage.longest_ns),
            ];
            let names = [operation, file, &*usage.file_system, kind.name(), &spot.function, &spot.source]
                .map(Cell::from);
            [&figures[..], &names, &[Cell::top_stacks(&usage.stacks)]].concat()
        };
        let columns = Column::parse(
            "wait_ns=Waited count=Count longest_ns=Longest syscall=In file=File file_system=Type kind function source stacks=",
        );
        Table::new(
            &format!("Waiting for files: {}. For pipes, sockets and devices: {}", total(true), total(false)),
            columns,
            uses.iter().map(row),
        )
    }
}
