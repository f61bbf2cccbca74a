//! The options of `record` and `top` that ask for more than the usual.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use profiler_common::wire::MAX_REGIONS;

use crate::model::Extras;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Extra {
    /// Every context switch and wake-up, rather than a sample of the short waits
    Switches,
    /// The CPU's counters, the memory's bandwidth, huge pages and NUMA nodes
    Counters,
    /// A sample of the allocations, for the views memory and leaks
    Heap,
    /// The order in which pthread locks are taken
    LockOrder,
}

#[derive(Args)]
pub struct ExtraArguments {
    /// Record more, at a cost
    #[arg(long, value_enum, value_name = "WHAT", value_delimiter = ',', ignore_case = true)]
    with: Vec<Extra>,
    /// Sample on this event too: a name from sysfs, cpu/event=0x3c,umask=1/ or r13c
    #[arg(short, long, value_name = "NAME")]
    event: Vec<String>,
    /// As --with heap, but follow every allocation
    #[arg(long)]
    every_allocation: bool,
    /// Time each call of this function, or between two USDT markers: START..END
    #[arg(long, value_name = "FUNCTION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    region: Vec<String>,
}

/// Splits at the commas that are not between slashes.
fn event_names(list: &str) -> impl Iterator<Item = String> {
    let mut is_inside = false;
    let names = list.split(move |c| {
        is_inside ^= c == '/';
        c == ',' && !is_inside
    });
    names.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty())
}

impl ExtraArguments {
    pub fn extras(&self) -> Result<Extras> {
        ensure!(self.region.len() <= MAX_REGIONS, "one recording has at most {MAX_REGIONS} regions");
        Ok(Extras {
            every_switch: self.with.contains(&Extra::Switches),
            counters: self.with.contains(&Extra::Counters),
            events: self.event.iter().flat_map(|list| event_names(list)).collect(),
            heap: self.every_allocation || self.with.contains(&Extra::Heap),
            every_allocation: self.every_allocation,
            lock_order: self.with.contains(&Extra::LockOrder),
            regions: self.region.iter().map(|name| name.trim().to_owned()).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_of_events_keeps_the_commas_of_raw_ones() {
        assert!(super::event_names("a, cpu/event=1,umask=2/,r3,").eq(["a", "cpu/event=1,umask=2/", "r3"]));
    }
}
