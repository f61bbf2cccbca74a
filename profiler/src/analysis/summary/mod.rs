//! The `summary` view: how thread time divides, and the findings, ranked by what fixing each could gain.

mod cpu;
mod stalls;
mod tally;

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashSet;

use self::cpu::CpuUse;
use self::stalls::Stalls;
use self::tally::Tally;
use super::source::Source;
use super::threads::{StateTimes, state_key};
use super::units::{count, duration, share};
use super::{Cell, Column, Fold, Table};
use crate::model::{Cost, Ending, State, Target};

const MAX_FINDINGS: usize = 5;
/// Only the first finding is shown if it could gain less than this.
const MIN_GAIN_PERCENT: i64 = 3;

pub struct Finding {
    /// A word for scripts.
    pub kind: &'static str,
    pub title: String,
    pub evidence: Vec<String>,
    /// The function to look at, or empty.
    pub function: String,
    /// The thread time that it accounts for.
    pub time_ns: i64,
    /// The part of that which held the target up.
    pub gain_ns: i64,
    /// The arguments to `profiler report` that show more.
    pub next: &'static str,
}

pub struct Summary {
    pub subject: String,
    pub duration_ns: i64,
    pub threads: usize,
    pub processes: usize,
    pub cpus: usize,
    times: StateTimes,
    /// The thread time that held the target up, against which gains are measured.
    pub active_ns: i64,
    pub findings: Vec<Finding>,
    pub quality: Quality,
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
    lost: u64,
}

#[derive(Default)]
pub struct Overview {
    subject: String,
    results: usize,
    duration_ns: i64,
    /// Time for which no thread of a result can have been running.
    unused_ns: i64,
    threads: usize,
    processes: usize,
    cpus: usize,
    times: StateTimes,
    cpu: CpuUse,
    stalls: Stalls,
    quality: Quality,
    cost: Cost,
}

impl Fold for Overview {
    fn add(&mut self, source: &Source) -> Result<()> {
        let (run, running_before_ns) = (&source.stored.run, self.times.time_ns(State::Running));
        let (mut threads, mut processes) = (FxHashSet::default(), FxHashSet::default());
        source.states(|thread, state, weight| {
            if !thread.is_outside() {
                self.times.add(state, weight);
                self.stalls.add_state(thread, state, weight);
                // An exec makes a new row, but to a user it is the same thread.
                threads.insert(thread.tid);
                processes.insert(thread.pid);
            }
        })?;
        self.cpu.add(source, &mut self.quality)?;
        self.stalls.add(source, &mut self.quality)?;
        self.results += 1;
        self.subject = if self.results == 1 { subject(source) } else { count(self.results as u64, "result") };
        self.duration_ns = self.duration_ns.max(source.duration_ns());
        self.unused_ns +=
            (source.duration_ns() - (self.times.time_ns(State::Running) - running_before_ns)).max(0);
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
    pub fn finish(self, limit: usize) -> Summary {
        let Self { subject, duration_ns, threads, processes, cpus, times, quality, cost, .. } = self;
        let (mut findings, stalled_ns) = self.stalls.findings(&times, self.unused_ns);
        findings.extend(self.cpu.findings(times.time_ns(State::Running)));
        let active_ns = times.time_ns(State::Running) + stalled_ns;
        findings.sort_by(|a, b| (Reverse(a.gain_ns), &a.title).cmp(&(Reverse(b.gain_ns), &b.title)));
        let worthwhile = findings
            .iter()
            .take_while(|finding| finding.gain_ns * 100 >= active_ns * MIN_GAIN_PERCENT)
            .count();
        findings.truncate(worthwhile.clamp(1, MAX_FINDINGS).min(limit));
        Summary { subject, duration_ns, threads, processes, cpus, times, active_ns, findings, quality, cost }
    }
}

impl Summary {
    pub fn headline(&self) -> String {
        let mut who = count(self.threads as u64, "thread");
        if self.processes > 1 {
            who += &format!(" in {}", count(self.processes as u64, "process"));
        }
        let busy = self.times.time_ns(State::Running) as f64 / self.duration_ns.max(1) as f64;
        format!(
            "{}: {who}, {}. {busy:.2} of {} busy.",
            self.subject,
            duration(self.duration_ns),
            count(self.cpus as u64, "CPU")
        )
    }

    /// Running, then the other states that took a share worth a word.
    pub fn division(&self) -> Vec<String> {
        let total_ns = self.times.total_ns();
        let others = self
            .times
            .ranked()
            .into_iter()
            .filter(|&(state, ns)| state != State::Running && ns * 200 >= total_ns);
        let states = [(State::Running, self.times.time_ns(State::Running))].into_iter().chain(others).take(6);
        states.map(|(state, time_ns)| format!("{} {}", state.name(), share(time_ns, total_ns))).collect()
    }

    /// The figures behind the text, for scripts.
    pub fn facts(&self) -> Vec<(String, Cell)> {
        let quality = &self.quality;
        let stacks = (quality.samples + quality.waits) as i64;
        let facts = [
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
        facts.into_iter().map(|(key, cell)| (key.to_owned(), cell)).chain(states).collect()
    }

    pub fn table(&self) -> Table {
        let row = |finding: &Finding| {
            let [title, evidence, function] =
                [&finding.title, &finding.evidence.join("; "), &finding.function]
                    .map(|text| text.as_str().into());
            let gain = Cell::Share(finding.gain_ns.min(self.active_ns), self.active_ns);
            vec![
                finding.kind.into(),
                title,
                evidence,
                function,
                Cell::Duration(finding.time_ns),
                gain,
                finding.next.into(),
            ]
        };
        let columns = ["kind", "finding", "evidence", "function", "time_ns", "gain_percent", "next"]
            .map(Column::hidden)
            .to_vec();
        Table { columns, rows: self.findings.iter().map(row).collect(), ..Table::default() }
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
        if let Some((module, _)) =
            self.unnamed.top().filter(|_| self.unnamed.total() * 20 >= self.samples as i64)
        {
            let unnamed = share(self.unnamed.total(), self.samples as i64);
            sentences.push(format!("{unnamed} of samples are in code with no symbol, mostly in {module}."));
        }
        sentences
    }
}
