//! Findings about OpenMP and MPI, and the node that stands out in a job.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::Finding;
use crate::analysis::mpi::{Mpi, Rank};
use crate::analysis::openmp::OpenMp;
use crate::analysis::source::Source;
use crate::analysis::tally::Tally;
use crate::analysis::units::{count, duration, share};
use crate::analysis::{Cell, Column, Fold, Table, View};
use crate::model::{Effort, Text};

/// Less than this share of wall time is noise, or the price of having threads or ranks at all.
const MIN_GAIN: f64 = 0.08;
/// A node stands out if its work differs from the usual by this factor.
const OUTLYING: f64 = 1.15;

struct Node {
    name: Text,
    ranks: usize,
    effective_ns: i64,
    start_ns: i64,
    duration_ns: i64,
}

#[derive(Default)]
pub struct Parallel {
    openmp: OpenMp,
    mpi: Mpi,
    nodes: Vec<Node>,
}

impl Fold for Parallel {
    fn add(&mut self, source: &Source) -> Result<()> {
        self.openmp.add(source)?;
        self.mpi.add(source)?;
        if source.stored.job.is_some() {
            let effective = source
                .cpu_by_stack()?
                .into_iter()
                .filter(|&(stack, _)| source.stack(stack).effort == Effort::Effective);
            let ranks: FxHashSet<i32> =
                source.threads.iter().map(|thread| thread.rank).filter(|&rank| rank >= 0).collect();
            self.nodes.push(Node {
                name: source.stored.node().into(),
                ranks: ranks.len(),
                effective_ns: effective.map(|(_, time_ns)| time_ns).sum(),
                start_ns: source.stored.offset_ns(),
                duration_ns: source.duration_ns(),
            });
        }
        Ok(())
    }
}

fn finding(
    kind: &'static str,
    title: String,
    evidence: Vec<String>,
    function: &Text,
    times: [i64; 3],
    next: View,
) -> Option<Finding> {
    let [time_ns, gain_ns, wall_ns] = times;
    let gain = (gain_ns as f64 / wall_ns.max(1) as f64).min(1.0);
    (gain >= MIN_GAIN).then(|| Finding {
        kind,
        title,
        evidence,
        function: function.clone(),
        time_ns,
        gain,
        next,
        object: Text::default(),
    })
}

impl Parallel {
    /// Whether a runtime explains why threads wait for each other better than their waits do.
    pub fn has_runtime(&self) -> bool {
        !self.openmp.regions.is_empty() || self.has_mpi()
    }

    pub fn findings(&self) -> Vec<Finding> {
        let OpenMp { regions, wall_ns, serial, serial_gain_ns } = &self.openmp;
        let mut findings = vec![self.rank_imbalance(), self.communication(), self.start_up()];
        for (spot, region) in regions {
            let ([least, most], threads) =
                (region.extremes_ns.map(|time_ns| share(time_ns, region.wall_ns)), region.threads as i64);
            let busiest =
                region.functions.top().map_or_default(|(spot, _)| format!(", most of all in {spot}"));
            let evidence = vec![format!(
                "of {threads} threads, the least busy works for {least} of it, and the busiest for {most}{busiest}"
            )];
            let place = format!("OpenMP region {spot}, {} of wall time", share(region.wall_ns, *wall_ns));
            let times = [region.imbalance_ns, region.gain_ns, *wall_ns];
            findings.push(finding(
                "imbalance",
                format!("Imbalance in {place}"),
                evidence,
                &spot.function,
                times,
                View::Openmp,
            ));
            let evidence = vec![format!(
                "{} of it goes on starting and scheduling: use larger chunks or regions",
                share(region.overhead_ns / threads, region.wall_ns)
            )];
            let times = [region.overhead_ns, region.overhead_ns / threads, *wall_ns];
            findings.push(finding(
                "overhead",
                format!("Overhead in {place}"),
                evidence,
                &spot.function,
                times,
                View::Openmp,
            ));
        }
        if let Some((spot, time_ns)) = serial.top() {
            let title = format!("Serial code, {} of wall time", share(serial.total(), *wall_ns));
            let evidence = vec![format!(
                "{} of it in {spot}, outside any OpenMP region",
                share(time_ns, serial.total())
            )];
            findings.push(finding(
                "serial",
                title,
                evidence,
                &spot.function,
                [serial.total(), *serial_gain_ns, *wall_ns],
                View::Openmp,
            ));
        }
        findings.into_iter().flatten().collect()
    }

    fn rank_imbalance(&self) -> Option<Finding> {
        let (mpi, wall_ns) = (&self.mpi, self.mpi.wall_ns());
        let Rank { rank, node, compute_ns, function: (function, function_ns), .. } = mpi.slowest()?;
        let mean = duration(mpi.mean_ns(|rank| rank.compute_ns));
        let mut evidence = vec![format!(
            "it computes for {}, against a mean of {mean}; {} of that in {function}",
            duration(*compute_ns),
            share(*function_ns, *compute_ns)
        )];
        evidence.extend(
            mpi.calls.top().map(|((name, from), _)| format!("they wait most in {name}, from {from}")),
        );
        let title = format!("MPI ranks wait for rank {rank}, on {node}");
        finding(
            "imbalance",
            title,
            evidence,
            &function.function,
            [mpi.imbalance_ns() * mpi.ranks.len() as i64, mpi.imbalance_ns(), wall_ns],
            View::Mpi,
        )
    }

    fn start_up(&self) -> Option<Finding> {
        let setup_ns = self.mpi.mean_ns(|rank| rank.setup_ns);
        let (title, wall_ns) =
            (format!("Starting and ending MPI, {}", duration(setup_ns)), setup_ns + self.mpi.wall_ns());
        let evidence = vec!["a longer run pays no more for it".to_owned()];
        finding(
            "start-up",
            title,
            evidence,
            &Text::default(),
            [setup_ns * self.mpi.ranks.len() as i64, setup_ns, wall_ns],
            View::Mpi,
        )
    }

    pub fn has_mpi(&self) -> bool {
        !self.mpi.ranks.is_empty()
    }

    /// The time in MPI that even the slowest rank has.
    fn communication(&self) -> Option<Finding> {
        let (rank, wall_ns) = (self.mpi.slowest()?, self.mpi.wall_ns());
        let mut by_name = Tally::default();
        rank.calls.iter().for_each(|((name, _), time_ns)| by_name.add(name, *time_ns));
        let (name, time_ns) = by_name.top()?;
        let ((_, from), _) = rank.calls.iter().find(|((other, _), _)| other == *name)?;
        let whose = if self.mpi.ranks.len() > 1 { "even the busiest rank's" } else { "this rank's" };
        let title = format!("Time in MPI, {} of {whose}", share(rank.mpi_ns, rank.mpi_ns + rank.compute_ns));
        let evidence =
            vec![format!("{} of it in {name}, most of all from {from}", share(time_ns, rank.mpi_ns))];
        finding(
            "mpi",
            title,
            evidence,
            &from.function,
            [rank.mpi_ns * self.mpi.ranks.len() as i64, rank.mpi_ns, wall_ns],
            View::Mpi,
        )
    }

    /// The node whose useful CPU time for each rank is furthest from the median, and that ratio.
    pub fn outlier(&self) -> Option<(Text, String)> {
        let work = |node: &Node| (node.effective_ns as f64 / node.ranks.max(1) as f64).max(1.0);
        let mut nodes: Vec<&Node> = self.nodes.iter().collect();
        nodes.sort_by(|a, b| work(a).total_cmp(&work(b)));
        let ([least, .., most], usual) = (&nodes[..], work(nodes.get(nodes.len().checked_sub(1)? / 2)?))
        else {
            return None;
        };
        // One that works more holds the others up, and so matters more.
        let node = [most, least].into_iter().find(|node| (work(node) / usual).ln().abs() >= OUTLYING.ln())?;
        let others = if nodes.len() == 2 {
            "the other".to_owned()
        } else {
            format!("the median of {}", count(nodes.len() as u64, "node"))
        };
        Some((
            node.name.clone(),
            format!(
                "Node {} stands out: its ranks compute {:.2} times as long as those of {others}.",
                node.name,
                work(node) / usual
            ),
        ))
    }

    pub fn nodes(&self) -> Table {
        let row = |node: &Node| {
            let times = [node.effective_ns, node.start_ns, node.duration_ns].map(Cell::Duration);
            [Cell::Text(node.name.clone()), Cell::Count(node.ranks as i64)].into_iter().chain(times).collect()
        };
        Table::new(
            "",
            Column::parse("node ranks effective_ns start_ns duration_ns"),
            self.nodes.iter().map(row),
        )
        .whole()
    }
}
