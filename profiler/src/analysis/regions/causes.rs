//! What the time of a call went on.

use crate::analysis::site::{Site, Spot};
use crate::analysis::source::Source;
use crate::model::{Effort, FileKind, LockKind, Sample, State, Text, Wait};

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cause {
    /// `code`, `lock`, `file`, `preemption`, or the reason for blocking.
    pub kind: &'static str,
    /// The lock, the file or the process.
    pub object: Text,
    pub function: Spot,
}

impl Cause {
    /// Running time in which no sample fell.
    pub fn unsampled() -> Self {
        Self { kind: "unsampled", ..Self::default() }
    }

    pub fn of_sample(source: &Source, sample: &Sample) -> Option<Self> {
        let site = Site::of(source, sample.stack_id)
            .filter(|_| source.stack(sample.stack_id).effort != Effort::Overhead)?;
        Some(Self { kind: "code", object: Text::default(), function: Spot::function(site.function) })
    }

    pub fn of_wait(source: &Source, wait: &Wait) -> Self {
        let function = Site::of(source, wait.stack_id).map_or_default(|site| Spot::of(site.innermost));
        match wait.reason {
            State::Runnable => {
                Self { kind: "preemption", object: wait.occupant.clone(), function: Spot::default() }
            }
            _ if wait.lock_kind != LockKind::None => {
                Self { kind: "lock", object: wait.object.clone(), function }
            }
            _ if wait.file_kind != FileKind::None => {
                Self { kind: "file", object: wait.file.clone(), function }
            }
            reason => Self { kind: reason.name(), object: Text::default(), function },
        }
    }

    pub fn in_words(&self) -> String {
        let Self { kind, object, function } = self;
        match *kind {
            "code" => format!("ran {function}"),
            "unsampled" => "ran, too briefly for a sample".to_owned(),
            "preemption" if &**object == "idle" || object.is_empty() => "waited for a CPU to wake".to_owned(),
            "preemption" => format!("lost its CPU to {object}"),
            "lock" | "file" => format!("waited for {object} in {function}"),
            "sleep" => format!("slept in {function}"),
            reason => format!("waited ({reason}) in {function}"),
        }
    }
}
