//! Which rows a view looks at. A row must meet every kind of condition that is set, by any one of its values.

use std::ops::Range;

use super::source::Source;
use crate::model::{Frame, Thread};

/// The kernel cuts a name to this many bytes.
const NAME_BYTES: usize = 15;

#[derive(Default)]
pub struct Filter {
    pub from_ns: Option<i64>,
    pub to_ns: Option<i64>,
    /// Names or ids.
    pub processes: Vec<String>,
    pub threads: Vec<String>,
    pub ranks: Vec<i32>,
    /// These keep the stacks that pass through them.
    pub modules: Vec<String>,
    pub functions: Vec<String>,
}

fn any<T>(values: &[T], matches: impl Fn(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(matches)
}

fn is_task(wanted: &str, id: i32, name: &str) -> bool {
    let cut = wanted.as_bytes().get(..NAME_BYTES).map(String::from_utf8_lossy);
    wanted == name || wanted.parse() == Ok(id) || cut.is_some_and(|cut| cut == name)
}

/// `libc` and `kernel` will do for `libc.so.6` and `[kernel]`.
fn is_module(wanted: &str, frame: &Frame) -> bool {
    let stem =
        frame.module.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with(".so"));
    stem || wanted == &*frame.path || wanted == frame.module.trim_matches(['[', ']'])
}

/// `relax` and `relax()` will do for `grid::relax`.
fn is_function(wanted: &str, frame: &Frame) -> bool {
    let scope = frame.function.strip_suffix(wanted.trim_end_matches("()"));
    wanted == &*frame.symbol
        || wanted == &*frame.function
        || scope.is_some_and(|scope| scope.is_empty() || scope.ends_with("::"))
}

impl Filter {
    pub(super) fn window(&self) -> Range<i64> {
        self.from_ns.unwrap_or(0)..self.to_ns.unwrap_or(i64::MAX)
    }

    pub(super) fn keeps_thread(&self, thread: &Thread) -> bool {
        any(&self.processes, |wanted| is_task(wanted, thread.pid, &thread.process))
            && any(&self.threads, |wanted| is_task(wanted, thread.tid, &thread.name))
            && any(&self.ranks, |&rank| rank == thread.rank)
    }

    /// For a process that was not recorded, of which only this is known.
    pub(super) fn keeps_stranger(&self, pid: i32, name: &str) -> bool {
        any(&self.processes, |wanted| is_task(wanted, pid, name))
            && self.threads.is_empty()
            && self.ranks.is_empty()
    }

    pub(super) fn keeps_module(&self, frame: &Frame) -> bool {
        any(&self.modules, |wanted| is_module(wanted, frame))
    }

    pub(super) fn keeps_function(&self, frame: &Frame) -> bool {
        any(&self.functions, |wanted| is_function(wanted, frame))
    }

    pub(super) fn is_on_code(&self) -> bool {
        !self.modules.is_empty() || !self.functions.is_empty()
    }

    /// A note for each value that matches nothing in a result.
    pub(super) fn unmatched(&self, source: &Source) -> Vec<String> {
        let mut notes = Vec::new();
        let mut check = |kind: &str, values: &[String], found: &dyn Fn(&str) -> bool| {
            notes.extend(
                values
                    .iter()
                    .filter(|value| !found(value))
                    .map(|value| format!("No {kind} matches {value:?}.")),
            );
        };
        let (threads, frames) = (&source.threads, &source.frames);
        check("process", &self.processes, &|wanted| {
            threads.iter().any(|thread| is_task(wanted, thread.pid, &thread.process))
        });
        check("thread", &self.threads, &|wanted| {
            threads.iter().any(|thread| is_task(wanted, thread.tid, &thread.name))
        });
        let ranks: Vec<String> = self.ranks.iter().map(i32::to_string).collect();
        check("rank", &ranks, &|wanted| threads.iter().any(|thread| wanted.parse() == Ok(thread.rank)));
        check("module", &self.modules, &|wanted| frames.iter().any(|frame| is_module(wanted, frame)));
        check("function", &self.functions, &|wanted| frames.iter().any(|frame| is_function(wanted, frame)));
        if self.from_ns.is_some_and(|from_ns| from_ns >= source.stored.run.duration_ns) {
            notes.push("--from is past the end of the recording.".to_owned());
        }
        notes
    }
}

/// The part of `amount` that falls in `window`, if it is spread evenly over `span`.
pub(super) fn clip(amount: i64, span: Range<i64>, window: &Range<i64>) -> i64 {
    if span.start >= window.start && span.end <= window.end {
        return amount;
    }
    let overlap = (span.end.min(window.end) - span.start.max(window.start)).max(0);
    (i128::from(amount) * i128::from(overlap) / i128::from((span.end - span.start).max(1))) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_sides_of_any_cut_add_up() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (amount, start, cut) =
                (random.i64(0..1 << 50), random.i64(0..1 << 45), random.i64(0..1 << 46));
            let span = start..start + random.i64(1..1 << 45);
            let sides = clip(amount, span.clone(), &(0..cut)) + clip(amount, span, &(cut..i64::MAX));
            assert!((0..=1).contains(&(amount - sides)));
        }
    }

    #[test]
    fn names_match_as_people_type_them() {
        let frame = Frame { module: "libc.so.6".into(), function: "grid::relax".into(), ..Frame::default() };
        assert_eq!(["libc", "libc.so.6", "lib"].map(|name| is_module(name, &frame)), [true, true, false]);
        assert_eq!(
            ["relax", "grid::relax()", "lax"].map(|name| is_function(name, &frame)),
            [true, true, false]
        );
        assert_eq!(
            ["42", "a-very-long-program", "a-very"].map(|name| is_task(name, 42, "a-very-long-pro")),
            [true, true, false]
        );
    }
}
