//! What changed between two results.

mod noise;
mod side;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use rustc_hash::FxHashMap;

pub use self::noise::Verdict;
use self::noise::{Estimate, Judge, common_factor};
use self::side::Side;
use super::units::{change, count, duration, percent};
use super::{Analysis, Cell, Column, Flame, Form, Page, Query, Table};
use crate::model::{State, Text};
use crate::store::Stored;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Elapsed,
    State,
    Function,
    Lock,
    File,
}

impl Kind {
    fn name(self) -> &'static str {
        ["elapsed", "state", "function", "lock", "file"][self as usize]
    }
}

struct Row {
    kind: Kind,
    name: Text,
    module: Text,
    times_ns: [i64; 2],
    noise_ns: i64,
    /// None for what is measured exactly.
    verdict: Option<Verdict>,
}

impl Row {
    fn change_ns(&self) -> i64 {
        self.times_ns[1] - self.times_ns[0]
    }

    fn is_change(&self) -> bool {
        self.verdict.is_some_and(Verdict::is_change)
    }

    fn cells(&self) -> Vec<Cell> {
        let [before_ns, after_ns] = self.times_ns;
        vec![
            Cell::Duration(before_ns),
            Cell::Duration(after_ns),
            Cell::Change(self.change_ns()),
            Cell::Ratio(after_ns, before_ns),
            Cell::Duration(self.noise_ns),
            self.verdict.map_or("exact", Verdict::name).into(),
            self.kind.name().into(),
            Cell::Text(self.name.clone()),
            Cell::Text(self.module.clone()),
        ]
    }
}

pub struct Comparison {
    results: [Vec<Stored>; 2],
    queries: [Query; 2],
    sides: [Side; 2],
    /// The exact rows, the changes by size, and then the rest.
    rows: Vec<Row>,
    factor: f64,
}

impl Comparison {
    pub fn of([before, after]: [(Vec<Stored>, Query); 2]) -> Result<Self> {
        // What debug data says was inlined differs from build to build.
        let queries = [before.1, after.1].map(|query| Query { no_inline: true, ..query });
        let results = [before.0, after.0];
        let side = |index: usize| Side::of(&results[index], &queries[index]);
        let sides = std::thread::scope(|threads| {
            let (second, first) = (threads.spawn(|| side(1)), side(0));
            anyhow::Ok([first?, second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?])
        })?;
        let figures = sides.iter().flat_map(|side| &side.figures);
        let keys = BTreeSet::from_iter(figures.filter(|(_, figure)| !figure.is_idle).map(|(key, _)| key));
        let pair = |key: &(Kind, Text)| sides.each_ref().map(|side| side.estimate(key));
        let factor = common_factor(keys.iter().filter(|key| key.0 == Kind::Function).map(|key| pair(key)));
        let judge = Judge::new(keys.iter().map(|key| pair(key)), run_ns(&sides[0]), factor);
        let mut judged = Vec::from_iter(keys.iter().map(|&key| {
            let (pair, is_wait) = (pair(key), key.0 != Kind::Function);
            let figure = sides.iter().rev().find_map(|side| side.figures.get(key));
            Row {
                kind: key.0,
                name: key.1.clone(),
                module: figure.map_or_default(|figure| figure.module.clone()),
                times_ns: pair.map(|estimate| estimate.time_ns),
                noise_ns: judge.noise_ns(pair, is_wait) as i64,
                verdict: Some(judge.verdict(pair, is_wait)),
            }
        }));
        judged.sort_by_key(|row| (!row.is_change(), Reverse(row.change_ns().abs())));
        let exact = |kind, name: &str, times_ns| Row {
            kind,
            name: name.into(),
            module: Text::default(),
            times_ns,
            noise_ns: 0,
            verdict: None,
        };
        let states =
            sides[0].states.iter().zip(&sides[1].states).filter(|(before, after)| before.1 + after.1 > 0);
        let states = states.map(|(before, after)| exact(Kind::State, before.0.name(), [before.1, after.1]));
        let elapsed = exact(Kind::Elapsed, "elapsed", sides.each_ref().map(|side| side.elapsed_ns));
        let rows = [elapsed].into_iter().chain(states).chain(judged).collect();
        Ok(Self { results, queries, sides, rows, factor })
    }

    /// What grew by more than this, in words.
    pub fn above(&self, limit_percent: f64) -> Vec<String> {
        let gate = |row: &Row| {
            let (what, whole_ns) = match row.kind {
                Kind::Elapsed => ("elapsed time".to_owned(), row.times_ns[0]),
                Kind::State if &*row.name == State::Running.name() => {
                    ("CPU time".to_owned(), run_ns(&self.sides[0]))
                }
                kind if row.is_change() => (format!("{} {}", kind.name(), row.name), run_ns(&self.sides[0])),
                _ => return None,
            };
            let grown = percent(row.change_ns(), whole_ns);
            (grown > limit_percent)
                .then(|| format!("{what} {}, {grown:.1}% of {}", change(row.change_ns()), duration(whole_ns)))
        };
        self.rows.iter().filter_map(gate).collect()
    }

    fn changes(&self) -> usize {
        self.rows.iter().filter(|row| row.is_change()).count()
    }

    fn sentences(&self) -> Vec<String> {
        let first = match self.changes() {
            0 => "No function, lock or file changed by more than noise.".to_owned(),
            changes => format!("{} beyond noise.", count(changes as u64, "change")),
        };
        let common = self.rows.iter().any(|row| row.verdict == Some(Verdict::Common)).then(|| {
            format!(
                "Most code took {:.2} times as long, which points to the machine, the input or the compiler.",
                self.factor
            )
        });
        [first].into_iter().chain(common).collect()
    }

    /// With every row in one table or, if `is_brief`, in two and without the noise.
    pub fn analysis(&self, is_brief: bool) -> Analysis {
        let names = self.results.each_ref().map(|side| side[0].argument().display());
        let table = |title: &str, rest: &str, is_wanted: &dyn Fn(&Row) -> bool| {
            let columns = Column::parse(&format!(
                "before_ns=Before after_ns=After change_ns=Change ratio=Ratio {rest}"
            ));
            Table::new(title, columns, self.rows.iter().filter(|row| is_wanted(row)).map(Row::cells))
        };
        let (exact, judged) = (
            "noise_ns verdict kind name=Time module",
            "noise_ns=Noise verdict kind=Kind name=Name module=Module",
        );
        let title = format!("From {} to {}", names[0], names[1]);
        let mut page = if is_brief {
            let is_notable = |row: &Row| {
                row.verdict.is_none()
                    && row.times_ns[0].max(row.times_ns[1]) * 200 >= self.sides[0].elapsed_ns
            };
            Page {
                sections: vec![("changes", table("Changes", judged, &Row::is_change))],
                ..table(&title, exact, &is_notable).whole().into()
            }
        } else {
            table(&title, judged, &|_| true).into()
        };
        page.sentences = self.sentences();
        page.facts = vec![
            ("changes".to_owned(), Cell::Count(self.changes() as i64)),
            ("common_ratio".to_owned(), Cell::Ratio((self.factor * 1e6) as i64, 1_000_000)),
        ];
        page.truncate(self.queries[1].limit.unwrap_or(usize::MAX));
        Analysis {
            view: "diff".to_owned(),
            results: self.results.concat(),
            page,
            form: Form::Tables,
            notes: self.notes(),
        }
    }

    fn notes(&self) -> Vec<String> {
        self.sides.iter().flat_map(|side| side.notes.clone()).collect()
    }

    /// The later result's graph, with each branch judged against the same chain of calls in the earlier one.
    pub fn flame(&self, limit: usize) -> Result<Flame> {
        let before = Flame::of(&self.results[0], &Query { limit: None, ..self.queries[0].clone() })?;
        let mut after =
            Flame::of(&self.results[1], &Query { limit: Some(limit), ..self.queries[1].clone() })?;
        let mut known = FxHashMap::<(usize, Text), usize>::default();
        let [old_chains, new_chains] = [&before, &after].map(|flame| {
            let mut path = vec![0];
            Vec::from_iter(flame.branches.iter().map(|branch| {
                let next = known.len() + 1;
                let chain = *known
                    .entry((path[branch.depth], side::function_name(&branch.name, &branch.module)))
                    .or_insert(next);
                path.splice(branch.depth + 1.., [chain]);
                chain
            }))
        });
        let mut pairs = vec![[Estimate::default(); 2]; known.len() + 1];
        for (index, (flame, chains)) in
            [(&before, &old_chains), (&after, &new_chains)].into_iter().enumerate()
        {
            for (branch, &chain) in flame.branches.iter().zip(chains) {
                let (side, cpu_ns) = (&self.sides[index], branch.total_ns - branch.wait_ns);
                pairs[chain][index] += Estimate::sampled(cpu_ns, side.grain_ns()).within(side.cpu.time_ns);
                pairs[chain][index] += Estimate::waited(branch.wait_ns);
            }
        }
        let judge = Judge::new(pairs.iter().copied(), run_ns(&self.sides[0]), self.factor);
        for (branch, chain) in after.branches.iter_mut().zip(new_chains) {
            branch.before = Some((
                pairs[chain][0].time_ns,
                judge.verdict(pairs[chain], 2 * branch.wait_ns > branch.total_ns),
            ));
        }
        let title = format!("{}. Before: {}", after.title, duration(before.total_ns));
        Ok(Flame { title, notes: self.notes(), ..after })
    }
}

/// What changes are measured against: the elapsed time or, if it is more, the CPU time.
fn run_ns(side: &Side) -> i64 {
    side.elapsed_ns.max(side.running_ns())
}
