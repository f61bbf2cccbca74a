//! Which counters really counted, and what follows from their totals.

use std::collections::BTreeMap;

use anyhow::Result;

use super::readings::Readings;
use super::source::Source;
use super::tally::Tally;
use super::units::share;
use super::{Cell, Column, Fold, Table};
use crate::model::event::{BRANCH_MISSES, CACHE_MISSES, CYCLES, INSTRUCTIONS, PAGE_FAULTS, TOP_DOWN};
use crate::model::{Run, Text};

const TOP_DOWN_COLUMNS: &str = "retiring_percent=Retire_% front_end_percent=Front_% back_end_percent=Back_% bad_speculation_percent=Bad_%";

#[derive(Default)]
pub struct Counted {
    pub readings: Readings,
    /// Whether any result was recorded `--with counters`, and whether any of those found no PMU.
    pub was_asked: bool,
    lacks_pmu: bool,
    has_faults: bool,
}

impl Fold for Counted {
    fn add(&mut self, source: &Source) -> Result<()> {
        let run = &source.stored.run;
        self.was_asked |= run.settings.extras.counters;
        self.lacks_pmu |= run.unavailable.contains_key(Run::HARDWARE);
        self.has_faults |= run.tables.iter().any(|table| table == "counts")
            && !run.unavailable.contains_key(Run::PAGE_FAULTS);
        self.readings.add(source)
    }
}

/// Some counts, with what has become of their counters.
pub struct Figures<'a> {
    pub counted: &'a Counted,
    pub counts: &'a Tally<Text>,
}

impl Counted {
    /// For each counter that was opened: its count over the whole node, and for how long it had a place and was wanted.
    fn counters(&self) -> BTreeMap<&Text, [i64; 3]> {
        let totals = |name: &Text| {
            ["count", "running_ns", "enabled_ns"]
                .map(|metric| self.readings.total("counter", Some(name), metric))
        };
        self.readings.each("counter", "enabled_ns").map(|(name, ..)| (name, totals(name))).collect()
    }

    /// A counter that never moved is not known to work.
    pub fn has(&self, event: &str) -> bool {
        if event == PAGE_FAULTS {
            self.has_faults
        } else {
            self.readings.total("counter", Some(event), "count") > 0
        }
    }

    fn top_down(&self) -> Option<&'static [(&'static str, [i64; 4])]> {
        TOP_DOWN.into_iter().find(|events| events.iter().all(|(name, _)| self.has(name)))
    }

    /// Those that a user named, and that have no meaning of their own.
    pub fn others(&self) -> Vec<&Text> {
        let known = [CYCLES, INSTRUCTIONS, BRANCH_MISSES, CACHE_MISSES, "slots"].into_iter();
        let known = Vec::from_iter(known.chain(self.top_down().into_iter().flatten().map(|(name, _)| *name)));
        self.counters().into_keys().filter(|name| self.has(name) && !known.contains(&&***name)).collect()
    }

    /// Each with the target's total.
    pub fn table(&self, totals: &Tally<Text>) -> Table {
        let row = |(name, [_, running_ns, enabled_ns]): (&Text, [i64; 3])| {
            vec![Cell::Text(name.clone()), Cell::Count(totals.get(name)), Cell::Share(running_ns, enabled_ns)]
        };
        let rows = self.counters().into_iter().filter(|(name, _)| self.has(name)).map(row);
        Table::new("Counters", Column::parse("event=Event count=Count counted_percent=Counted_%"), rows)
            .whole()
    }

    /// Why there is no figure from a counter.
    pub fn lack(&self) -> &'static str {
        match self {
            Self { was_asked: false, .. } => "record --with counters",
            Self { lacks_pmu: true, .. } => "this machine has no hardware counters",
            _ => "this CPU has no such counter, or it never moved",
        }
    }

    /// What is missing, and what is scaled.
    pub fn sentences(&self) -> Vec<String> {
        let counters = self.counters();
        let usual = [CYCLES, INSTRUCTIONS, BRANCH_MISSES, CACHE_MISSES]
            .into_iter()
            .filter(|name| !self.has(name) && !counters.keys().any(|own| &***own == *name));
        let missing = Vec::from_iter(usual.chain(self.top_down().is_none().then_some("top-down")));
        let still = Vec::from_iter(counters.keys().filter(|name| !self.has(name)).map(|name| &***name));
        let shared = counters.iter().filter(|(name, [_, running_ns, enabled_ns])| {
            self.has(name) && running_ns * 100 < enabled_ns * 99
        });
        let least = shared
            .map(|(_, &[_, running_ns, enabled_ns])| {
                (running_ns * 100 / enabled_ns, share(running_ns, enabled_ns))
            })
            .min();
        let sentences = [
            (!missing.is_empty()).then(|| format!("Unavailable: {}: {}.", missing.join(", "), self.lack())),
            (!still.is_empty())
                .then(|| format!("Unavailable: {}: the counter never moved.", still.join(", "))),
            least.map(|(_, least)| {
                format!("Counters took turns, some for {least} of the time, and are scaled up.")
            }),
        ];
        sentences.into_iter().flatten().collect()
    }
}

impl Figures<'_> {
    pub fn count(&self, event: &str) -> Option<i64> {
        self.counted.has(event).then(|| self.counts.get(&event.into()))
    }

    /// Only those that are available. Every row of a table has the same.
    pub fn cells(&self) -> Vec<(Column, Cell)> {
        let (cycles, instructions) = (self.count(CYCLES), self.count(INSTRUCTIONS));
        let per_thousand = |event| Some(Cell::Ratio(self.count(event)?.saturating_mul(1000), instructions?));
        let counts = [
            cycles,
            instructions,
            self.count(BRANCH_MISSES),
            self.count(CACHE_MISSES),
            self.count(PAGE_FAULTS),
        ];
        let ratios = [
            instructions.zip(cycles).map(|(instructions, cycles)| Cell::Ratio(instructions, cycles)),
            per_thousand(BRANCH_MISSES),
            per_thousand(CACHE_MISSES),
        ];
        let slots = self.counted.top_down().map(|events| {
            let part = |part: usize| {
                events
                    .iter()
                    .map(|(name, factors)| factors[part] * self.counts.get(&(*name).into()))
                    .sum::<i64>()
                    .max(0)
            };
            [0, 1, 2, 3].map(part)
        });
        let shares = [0, 1, 2, 3].map(|part| slots.map(|slots| Cell::Share(slots[part], slots.iter().sum())));
        let faults = if cycles.is_some() { "page_faults" } else { "page_faults=Page_faults" };
        let columns = Column::parse(&format!(
            "cycles=Cycles instructions=Instructions branch_misses cache_misses {faults} ipc=IPC branch_misses_per_thousand=Branch_MPKI \
             cache_misses_per_thousand=Cache_MPKI {TOP_DOWN_COLUMNS}"
        ));
        let cells = counts.map(|count| count.map(Cell::Count)).into_iter().chain(ratios).chain(shares);
        let other = |name: &Text| {
            (
                Column::shown(&name.replace(|c: char| !c.is_alphanumeric(), "_"), name),
                Cell::Count(self.counts.get(name)),
            )
        };
        let known = columns.into_iter().zip(cells).filter_map(|(column, cell)| Some((column, cell?)));
        known.chain(self.counted.others().into_iter().map(other)).collect()
    }
}
