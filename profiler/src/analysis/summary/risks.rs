//! Findings that are not about time: memory that grows, locks that could deadlock, and slow outliers.

use anyhow::Result;

use super::Finding;
use crate::analysis::lock_order::LockOrder;
use crate::analysis::memory::leaks::Leaks;
use crate::analysis::memory::resident::Resident;
use crate::analysis::regions::Regions;
use crate::analysis::source::Source;
use crate::analysis::units::{bytes, count, duration, thousands};
use crate::analysis::{Fold, View};
use crate::model::Text;

const SHOWN: usize = 3;

#[derive(Default)]
pub struct Risks {
    resident: Resident,
    leaks: Leaks,
    order: LockOrder,
    regions: Regions,
}

impl Fold for Risks {
    fn add(&mut self, source: &Source) -> Result<()> {
        [&mut self.resident as &mut dyn Fold, &mut self.leaks, &mut self.order, &mut self.regions]
            .into_iter()
            .try_for_each(|fold| fold.add(source))
    }
}

fn finding(kind: &'static str, title: String, evidence: Vec<String>, function: &str, next: View) -> Finding {
    Finding {
        kind,
        title,
        evidence,
        function: function.into(),
        time_ns: 0,
        gain: 0.0,
        next,
        object: Text::default(),
    }
}

impl Risks {
    /// Those that come before all others: a kill, and what the user has asked to have checked.
    pub fn first(&self) -> Vec<Finding> {
        let killed = self.resident.processes.iter().find(|process| process.was_killed).map(|process| {
            let title = format!(
                "{} ({}) was killed for want of memory, at {}",
                process.name,
                process.pid,
                bytes(process.peak_bytes)
            );
            finding(
                "out-of-memory",
                title,
                vec!["the node had no more, or its cgroup's limit was reached".to_owned()],
                "",
                View::Memory,
            )
        });
        let cycle = self.order.ranked().first().map(|(steps, _)| {
            let title = format!(
                "Locks in a cycle: {}",
                Vec::from_iter(steps.iter().map(|step| &*step.held)).join(", ")
            );
            let evidence = steps
                .iter()
                .take(SHOWN)
                .map(|step| format!("{} takes {} while holding {}", step.spot, step.wanted, step.held));
            finding("lock-order", title, evidence.collect(), &steps[0].spot.function, View::LockOrder)
        });
        let leak =
            self.leaks.ranked().into_iter().find(|(_, leak)| leak.is_growth()).map(|((maker, ..), leak)| {
                let evidence = format!(
                    "{} from {}, made throughout and never freed",
                    count(leak.blocks(), "block"),
                    maker.callee
                );
                finding(
                    "leak",
                    format!("Leak in {}, {}", maker.spot, bytes(leak.bytes)),
                    vec![evidence],
                    &maker.spot.function,
                    View::Leaks,
                )
            });
        let outliers = self.regions.outliers().first().map(|slowest| {
            let (outliers, calls) = self.regions.numbers(&slowest.region);
            let title = format!(
                "Slow calls of {}: {} of {}, where the median is {}",
                slowest.region,
                thousands(outliers as u64),
                thousands(calls as u64),
                duration(slowest.median_ns)
            );
            let own =
                self.regions.outliers().iter().filter(|outlier| outlier.region == slowest.region).take(SHOWN);
            let evidence = own
                .map(|outlier| {
                    format!("one of {} {}", duration(outlier.duration_ns), outlier.cause.in_words())
                })
                .collect();
            finding("outliers", title, evidence, &slowest.cause.function.function, View::Regions)
        });
        [killed, cycle, leak, outliers].into_iter().flatten().collect()
    }

    /// A program may well mean to grow, so this comes last.
    pub fn last(&self) -> Option<Finding> {
        let (process, (grown, length_ns)) = self
            .resident
            .processes
            .iter()
            .find_map(|process| Some((process, process.growth.filter(|_| !process.was_killed)?)))?;
        let title = format!(
            "{} ({}) grew steadily, by {} in {}",
            process.name,
            process.pid,
            bytes(grown),
            duration(length_ns)
        );
        let advice = if self.leaks.has_heap { "" } else { "; record --with heap says who allocates" };
        Some(finding(
            "growth",
            title,
            vec![format!("it was still growing at {}{advice}", bytes(process.last_bytes))],
            "",
            View::Memory,
        ))
    }

    pub fn sentences(&self) -> Vec<String> {
        [
            self.leaks.has_heap.then(|| self.leaks.sentence()),
            self.order.was_asked.then(|| self.order.sentence()),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// That of the largest process.
    pub fn peak_bytes(&self) -> Option<i64> {
        self.resident.processes.first().map(|process| process.peak_bytes)
    }
}
