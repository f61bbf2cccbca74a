//! The `summary` view: how thread time divides, and the findings, ranked by what fixing each could gain.

mod cpu;
mod parallel;
mod queueing;
mod risks;
mod stalls;
mod threading;
mod vectors;

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashSet;

use self::cpu::CpuUse;
use self::parallel::Parallel;
use self::risks::Risks;
use self::stalls::Stalls;
use self::threading::Threading;
use super::concurrency::Concurrency;
use super::grouping::Grouping;
use super::interference::Interference;
use super::loops::Loops;
use super::quality::map_advice;
use super::source::Source;
use super::tally::Tally;
use super::threads::{StateTimes, state_key};
use super::units::{count, duration, share};
use super::{Category, Cell, Column, Fold, Page, Query, Table, View, name_of};
use crate::model::{Cost, Effort, Ending, Runtime, State, Target, Text};

const MAX_FINDINGS: usize = 5;
/// Only the first finding is shown if it could gain less than this.
const MIN_GAIN: f64 = 0.03;
const FIRST_GAIN: f64 = 0.2;
/// Fewer samples than this say nothing about which code lacks names.
const MIN_SAMPLES_FOR_NAMES: u64 = 100;

pub struct Finding {
    /// A word for scripts.
    pub kind: &'static str,
    pub title: String,
    pub evidence: Vec<String>,
    /// The function to look at, or empty.
    pub function: Text,
    /// The thread time that it accounts for.
    pub time_ns: i64,
    /// The share of the run that mending it could save at best. Infinite if the run would never end.
    pub gain: f64,
    /// The view that shows more.
    pub next: View,
    /// The lock or the file that it is about, or empty.
    pub object: Text,
}

/// What gains are measured against.
#[derive(Clone, Copy)]
struct Scale {
    wall_ns: i64,
    /// The thread time that held the target up.
    active_ns: i64,
}

impl Scale {
    fn of_wall(self, time_ns: i64) -> f64 {
        (time_ns as f64 / self.wall_ns.max(1) as f64).min(1.0)
    }

    fn of_active(self, time_ns: i64) -> f64 {
        (time_ns as f64 / self.active_ns.max(1) as f64).min(1.0)
    }
}

impl Finding {
    /// Hot code always promises much. What keeps threads from running is the thing to mend before it.
    fn comes_first(&self) -> bool {
        let stalls = ["deadlock", "lock", "bottleneck", "interference", "throttling", "crowding"];
        (stalls.contains(&self.kind) && self.gain >= FIRST_GAIN)
            || (matches!(self.next, View::Openmp | View::Mpi)
                && self.kind != "start-up"
                && self.gain >= FIRST_GAIN / 2.0)
    }

    /// The module to which the next view is narrowed.
    pub fn module(&self) -> Option<&'static str> {
        (self.kind == "kernel").then_some("kernel")
    }

    /// The arguments to `profiler report` that show more.
    pub fn next_arguments(&self) -> String {
        let module = self.module().map(|module| format!(" --module {module}"));
        format!("--view {}{}", name_of(&self.next), module.unwrap_or_default())
    }

    pub fn gain_in_words(&self) -> String {
        match self.next {
            View::Memory | View::Leaks => "memory".to_owned(),
            View::LockOrder => "it could hang".to_owned(),
            View::Regions => "latency".to_owned(),
            _ if self.gain.is_finite() => format!("gain up to {:.0}%", (100.0 * self.gain).max(1.0)),
            _ => "it hangs".to_owned(),
        }
    }
}

pub struct Summary {
    pub subject: String,
    pub duration_ns: i64,
    pub threads: usize,
    pub processes: usize,
    pub cpus: usize,
    times: StateTimes,
    pub findings: Vec<Finding>,
    /// What the checks of memory and locks found, and whether the node was busy with something else.
    remarks: Vec<String>,
    peak_bytes: Option<i64>,
    /// In a job, the node that stands out, and a sentence.
    outlier: Option<(Text, String)>,
    nodes: Table,
    has_mpi: bool,
    quality: Quality,
    pub cost: Cost,
}

#[derive(Default)]
pub struct Quality {
    pub samples: u64,
    pub waits: u64,
    /// Of those, how many have a stack that was cut short, by why.
    incomplete: Tally<Ending>,
    /// Samples in code that has no symbol, by module.
    unnamed: Tally<String>,
    /// Samples under a runtime that wrote no perf map.
    unmapped: Tally<Runtime>,
    lost: u64,
    /// Samples in which a thread was serving a uprobe.
    probed: i64,
}

#[derive(Default)]
struct Totals {
    subject: String,
    results: usize,
    span: Option<Range<i64>>,
    /// Wall time with no thread running.
    idle_ns: i64,
    threads: usize,
    processes: usize,
    cpus: usize,
    times: StateTimes,
    cpu: CpuUse,
    stalls: Stalls,
    interference: Interference,
    quality: Quality,
    cost: Cost,
}

pub struct Overview {
    totals: Totals,
    threading: Threading,
    parallel: Parallel,
    loops: Loops,
    risks: Risks,
}

impl Fold for Overview {
    fn add(&mut self, source: &Source) -> Result<()> {
        let Threading { locks, graph, concurrency } = &mut self.threading;
        let folds: [&mut (dyn Fold + Send); 7] = [
            &mut self.totals,
            &mut self.risks,
            &mut self.parallel,
            &mut self.loops,
            locks,
            graph,
            concurrency,
        ];
        // Most of them need it, and it is worked out once.
        source.running()?;
        std::thread::scope(|threads| {
            let started =
                folds.map(|fold| std::thread::Builder::new().spawn_scoped(threads, || fold.add(source)));
            started.into_iter().try_for_each(|thread| {
                thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }
}

impl Fold for Totals {
    fn add(&mut self, source: &Source) -> Result<()> {
        let run = &source.stored.run;
        let (mut threads, mut processes) = (FxHashSet::default(), FxHashSet::default());
        source.states(|thread, state, weight| {
            if !thread.is_outside() {
                self.times.add(state, weight);

                // An exec makes a new row, but to a user it is the same thread.
                threads.insert(thread.tid);
                processes.insert(thread.pid);
            }
        })?;
        self.cpu.add(source, &mut self.quality, &mut self.times)?;
        self.stalls.add(source, &mut self.quality, &mut self.times)?;
        self.interference.add(source)?;
        self.results += 1;
        self.subject = match (self.results, &source.stored.job) {
            (1, _) => subject(source),
            (nodes, Some(_)) => format!("{} on {}", subject(source), count(nodes as u64, "node")),
            (results, None) => count(results as u64, "result"),
        };
        let span = source.filter.shared_span(source.stored);
        self.span =
            self.span.take().into_iter().chain([span]).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        self.idle_ns += source.running()?.idle_ns();
        self.threads += threads.len();
        self.processes += processes.len();
        self.cpus += run.cpus.len();
        self.quality.lost += run.lost.values().sum::<u64>();
        self.cost.cpu_ns += run.cost.cpu_ns;
        self.cost.peak_memory_bytes = self.cost.peak_memory_bytes.max(run.cost.peak_memory_bytes);
        Ok(())
    }
}

fn subject(source: &Source) -> String {
    let run = &source.stored.run;
    match &run.target {
        Target::Command { arguments, .. } => {
            arguments.iter().take(1).filter_map(|program| program.rsplit('/').next()).collect()
        }
        Target::Processes { pids } => {
            match (&pids[..], source.threads.iter().find(|thread| pids.contains(&(thread.pid as u32)))) {
                ([pid], Some(thread)) => format!("{} (PID {pid})", thread.process),
                _ => count(pids.len() as u64, "PID"),
            }
        }
        Target::Cgroup { path } => format!("cgroup {path}"),
        Target::All => format!("All of {}", run.host),
    }
}

impl Overview {
    pub fn new(grouping: Grouping, query: &Query) -> Self {
        let (locks, graph) = Default::default();
        Self {
            totals: Totals::default(),
            parallel: Parallel::default(),
            loops: Loops::default(),
            risks: Risks::default(),
            threading: Threading { locks, graph, concurrency: Concurrency::new(grouping, query) },
        }
    }

    pub fn finish(self, limit: usize) -> Summary {
        let Totals {
            subject,
            span,
            idle_ns,
            threads,
            processes,
            cpus,
            times,
            cpu,
            stalls,
            interference,
            quality,
            cost,
            ..
        } = self.totals;
        // A pool that wakes all at once queues for a lot of thread time in very little wall time.
        let runnable_ns = stalls.runnable_ns(&times);
        let head_ns = runnable_ns.min(self.threading.concurrency.queue_head_ns);
        let active_ns = times.time_ns(State::Running)
            + stalls.stalled_ns(&times, idle_ns)
            + self.threading.lock_waiting_ns()
            - (runnable_ns - head_ns);
        let scale = Scale { wall_ns: self.threading.concurrency.wall_ns, active_ns };
        let mut findings = self.threading.findings(scale);
        findings.retain(|finding| {
            !(self.parallel.has_runtime() && ["bottleneck", "serial"].contains(&finding.kind))
        });
        findings.extend(self.parallel.findings());
        let in_kernel_lock =
            findings.iter().any(|finding| finding.kind == "lock") && self.threading.waits_in_kernel();
        findings.extend(stalls.findings(&times, idle_ns, scale, in_kernel_lock));
        findings.extend(queueing::finding(&interference, runnable_ns, head_ns, scale));
        findings.extend(vectors::finding(&self.loops, scale.wall_ns - idle_ns, scale));
        // A bottleneck names its own hot function.
        let named = findings
            .iter()
            .find(|finding| finding.kind == "bottleneck")
            .map(|finding| finding.function.clone());
        findings.extend(
            cpu.findings(times.time_ns(State::Running), scale)
                .into_iter()
                .filter(|hot| Some(&hot.function) != named.as_ref()),
        );
        findings.sort_by(|a, b| {
            // Of two waits that cover the same idle time, the shorter fits it better.
            let ties = || (a.time_ns, &a.title).cmp(&(b.time_ns, &b.title));
            b.comes_first().cmp(&a.comes_first()).then(b.gain.total_cmp(&a.gain)).then_with(ties)
        });
        let worthwhile = findings.iter().take_while(|finding| finding.gain >= MIN_GAIN).count();
        findings.truncate(worthwhile.clamp(1, MAX_FINDINGS));
        let hangs = findings.iter().take_while(|finding| !finding.gain.is_finite()).count();
        findings.splice(hangs..hangs, self.risks.first());
        findings.extend(self.risks.last());
        findings.truncate(limit);
        Summary {
            subject,
            duration_ns: span.map_or(0, |span| span.end - span.start),
            outlier: self.parallel.outlier(),
            nodes: self.parallel.nodes(),
            has_mpi: self.parallel.has_mpi(),
            threads,
            processes,
            cpus,
            times,
            findings,
            remarks: self
                .risks
                .sentences()
                .into_iter()
                .chain(queueing::neighbours(&interference, cpus))
                .collect(),
            peak_bytes: self.risks.peak_bytes(),
            quality,
            cost,
        }
    }
}

impl Summary {
    pub fn headline(&self) -> String {
        let mut who = count(self.threads as u64, "thread");
        if self.processes > 1 {
            who += &format!(" in {}", count(self.processes as u64, "process"));
        }
        let (efforts, mean) =
            (self.times.efforts(), |time_ns: i64| time_ns as f64 / self.duration_ns.max(1) as f64);
        let useful = efforts
            .is_notable()
            .then(|| format!(", {:.2} with useful work", mean(efforts.get(Effort::Effective))));
        format!(
            "{}: {who}, {}. {:.2} of {} busy{}.",
            self.subject,
            duration(self.duration_ns),
            mean(self.times.time_ns(State::Running)),
            count(self.cpus as u64, "CPU"),
            useful.unwrap_or_default()
        )
    }

    /// What follows the findings.
    pub fn sentences(&self) -> Vec<String> {
        let outlier = self.outlier.iter().map(|(_, sentence)| sentence);
        outlier.chain(&self.remarks).cloned().chain(self.quality.sentences()).collect()
    }

    pub fn by_category(&self) -> impl Iterator<Item = (Category, i64)> + use<> {
        Category::ALL.into_iter().zip(self.times.by_category())
    }

    /// Running, then the other states that took a share worth a word.
    pub fn division(&self) -> Vec<String> {
        let is_left_out = |state| self.has_mpi && state == State::Poll;
        let total_ns = self.times.total_ns() - if self.has_mpi { self.times.time_ns(State::Poll) } else { 0 };
        let others =
            self.times.ranked().into_iter().filter(|&(state, ns)| {
                state != State::Running && !is_left_out(state) && ns * 200 >= total_ns
            });
        let efforts = self.times.efforts();
        let running: Vec<_> = match efforts.is_notable() {
            true => Effort::ALL
                .iter()
                .map(|&effort| (effort.name(), efforts.get(effort)))
                .filter(|(_, ns)| ns * 200 >= total_ns)
                .collect(),
            false => vec![(State::Running.name(), self.times.time_ns(State::Running))],
        };
        let parts = running.into_iter().chain(others.map(|(state, time_ns)| (state.name(), time_ns))).take(6);
        let parts = parts.map(|(name, time_ns)| format!("{name} {}", share(time_ns, total_ns)));
        parts.chain(self.has_mpi.then(|| "(without MPI's polling helpers)".to_owned())).collect()
    }

    /// The figures behind the text, for scripts.
    fn facts(&self) -> Vec<(String, Cell)> {
        let quality = &self.quality;
        let stacks = (quality.samples + quality.waits) as i64;
        let facts = [
            ("duration_ns", Cell::Duration(self.duration_ns)),
            ("threads", Cell::Count(self.threads as i64)),
            ("processes", Cell::Count(self.processes as i64)),
            ("cpus", Cell::Count(self.cpus as i64)),
            ("samples", Cell::Count(quality.samples as i64)),
            ("waits", Cell::Count(quality.waits as i64)),
            ("complete_stacks_percent", Cell::Share(stacks - quality.incomplete.total(), stacks)),
            ("blocked_ns", Cell::Duration(self.times.blocked_ns())),
        ];
        let states =
            State::ALL.iter().map(|&state| (state_key(state), Cell::Duration(self.times.time_ns(state))));
        let categories = self.by_category().skip(Category::Lock as usize);
        let categories = categories
            .map(|(category, time_ns)| (format!("all_{}_ns", category.name()), Cell::Duration(time_ns)));
        facts
            .into_iter()
            .map(|(key, cell)| (key.to_owned(), cell))
            .chain(self.peak_bytes.map(|bytes| ("peak_resident_bytes".to_owned(), Cell::Bytes(bytes))))
            .chain(states)
            .chain(categories)
            .chain(self.times.efforts().facts())
            .chain(
                self.outlier.iter().map(|(node, _)| ("outlying_node".to_owned(), Cell::Text(node.clone()))),
            )
            .collect()
    }

    pub fn page(&self) -> Page {
        let row = |finding: &Finding| {
            let [title, evidence, function] =
                [&*finding.title, &finding.evidence.join("; "), &finding.function].map(Cell::from);
            let gain = Cell::Share((finding.gain.min(1.0) * 1e4).round() as i64, 10_000);
            vec![
                finding.kind.into(),
                title,
                evidence,
                function,
                Cell::Duration(finding.time_ns),
                gain,
                finding.next_arguments().as_str().into(),
            ]
        };
        let columns = ["kind", "finding", "evidence", "function", "time_ns", "gain_percent", "next"]
            .map(Column::hidden)
            .to_vec();
        let table = Table { columns, rows: self.findings.iter().map(row).collect(), ..Table::default() };
        Page { facts: self.facts(), sections: vec![("nodes", self.nodes.clone())], ..table.into() }
    }
}

impl Quality {
    fn add_stack(&mut self, ending: Ending, times: i64) {
        if !ending.is_complete() {
            self.incomplete.add(ending, times);
        }
    }

    pub fn sentences(&self) -> Vec<String> {
        let (stacks, incomplete) = ((self.samples + self.waits) as i64, self.incomplete.total());
        let mut clauses = vec![count(self.samples, "sample"), count(self.waits, "wait")];
        clauses.extend((stacks > 0).then(|| match self.incomplete.top() {
            None => "all stacks complete".to_owned(),
            Some(_) if incomplete * 100 < stacks => {
                format!("{} of stacks complete", share(stacks - incomplete, stacks))
            }
            Some((why, _)) => {
                format!("{} of stacks cut short (mostly {})", share(incomplete, stacks), why.name())
            }
        }));
        clauses.extend((self.lost == 0).then(|| "nothing lost".to_owned()));
        let mut sentences = vec![clauses.join(", ") + "."];
        if let Some((module, _)) = self.unnamed.top().filter(|_| {
            self.samples >= MIN_SAMPLES_FOR_NAMES && self.unnamed.total() * 20 >= self.samples as i64
        }) {
            let unnamed = share(self.unnamed.total(), self.samples as i64);
            sentences.push(format!(
                "{unnamed} of samples are in code with no symbol, mostly in {module}: see --view quality."
            ));
        }
        sentences.extend((self.probed * 100 > self.samples as i64).then(|| {
            format!(
                "Uprobes took {} of the CPU time, which shows as overhead.",
                share(self.probed, self.samples as i64)
            )
        }));
        let unmapped =
            self.unmapped.ranked().into_iter().filter(|&(_, samples)| samples * 20 >= self.samples as i64);
        sentences.extend(unmapped.map(|(&runtime, _)| format!("{}.", map_advice(runtime))));
        sentences
    }
}
