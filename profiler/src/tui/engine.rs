//! Answers queries on threads of their own, so that input never waits, and remembers the last few answers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::thread;

use anyhow::Result;

use super::Message;
use crate::analysis::{self, Analysis, Dataset, Query};
use crate::store::Stored;

const ANSWERS_KEPT: usize = 12;

/// An analysis, or why there is none.
pub type Outcome = Result<Arc<Analysis>, String>;

/// Results, or one state of a live window. The first query loads them.
struct Data {
    results: Vec<Stored>,
    loaded: OnceLock<Result<Vec<Dataset>, String>>,
}

impl Data {
    fn analyse(&self, query: &Query, cancelled: &AtomicBool) -> Outcome {
        let explain = |error: anyhow::Error| format!("{error:#}");
        let load = || self.results.iter().cloned().map(Dataset::load).collect::<Result<_>>().map_err(explain);
        let datasets = self.loaded.get_or_init(load).as_ref()?;
        analysis::analyse_open(datasets, query, cancelled).map(Arc::new).map_err(explain)
    }
}

pub struct Answer {
    query: Query,
    generation: u64,
    outcome: Outcome,
}

struct Job {
    query: Query,
    cancelled: Arc<AtomicBool>,
}

pub struct Engine {
    sender: Sender<Message>,
    data: Option<Arc<Data>>,
    /// Counts the changes of `data`.
    generation: u64,
    /// The last to be wanted come last.
    answers: Vec<Answer>,
    jobs: Vec<Job>,
}

impl Engine {
    pub fn new(sender: Sender<Message>) -> Self {
        Self { sender, data: None, generation: 0, answers: Vec::new(), jobs: Vec::new() }
    }

    pub fn results(&self) -> &[Stored] {
        self.data.as_ref().map_or(&[], |data| &data.results)
    }

    pub fn set_results(&mut self, results: Vec<Stored>) {
        self.data = Some(Arc::new(Data { results, loaded: OnceLock::new() }));
        self.generation += 1;
    }

    /// Live, this can be about the window before, until the new answer is there.
    pub fn get(&self, query: &Query) -> Option<&Outcome> {
        self.answers.iter().find(|answer| answer.query == *query).map(|answer| &answer.outcome)
    }

    pub fn is_busy(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Starts on those of these queries that have no current answer, and gives up on all others.
    pub fn want(&mut self, queries: &[Query]) {
        for job in self.jobs.extract_if(.., |job| !queries.contains(&job.query)) {
            job.cancelled.store(true, Ordering::Relaxed);
        }
        self.answers.retain(|answer| answer.generation == self.generation || queries.contains(&answer.query));
        self.answers.sort_by_key(|answer| queries.contains(&answer.query));
        self.answers.drain(..self.answers.len().saturating_sub(ANSWERS_KEPT));
        for query in queries {
            let is_current = |answer: &Answer| answer.query == *query && answer.generation == self.generation;
            if !self.answers.iter().any(is_current) && self.jobs.iter().all(|job| job.query != *query) {
                self.start(query.clone());
            }
        }
    }

    fn start(&mut self, query: Query) {
        let Some(data) = self.data.clone() else { return };
        let (sender, generation, cancelled) =
            (self.sender.clone(), self.generation, Arc::<AtomicBool>::default());
        self.jobs.push(Job { query: query.clone(), cancelled: cancelled.clone() });
        let failed = query.clone();
        let started = thread::Builder::new().name("profiler-answer".to_owned()).spawn(move || {
            let outcome = data.analyse(&query, &cancelled);
            if !cancelled.load(Ordering::Relaxed) {
                _ = sender.send(Message::Answer(Box::new(Answer { query, generation, outcome })));
            }
        });
        if let Err(error) = started {
            self.take(Answer {
                query: failed,
                generation,
                outcome: Err(format!("cannot start a thread: {error}")),
            });
        }
    }

    pub fn take(&mut self, answer: Answer) {
        for job in self.jobs.extract_if(.., |job| job.query == answer.query) {
            job.cancelled.store(true, Ordering::Relaxed);
        }
        self.answers.retain(|old| old.query != answer.query);
        self.answers.push(answer);
    }
}
