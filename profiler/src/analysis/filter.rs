//! Which rows a view looks at. A row must meet every kind of condition that is set, by any one of its values.

use std::ops::Range;

use super::library::full_name;
use super::source::Source;
use crate::model::{Frame, Thread};
use crate::store::Stored;

/// The kernel cuts a name to this many bytes.
const NAME_BYTES: usize = 15;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub from_ns: Option<i64>,
    pub to_ns: Option<i64>,
    /// Only this much of the end.
    pub last_ns: Option<i64>,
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

/// `relax`, `relax()` and `RELAX` will do for `grid::relax<int>`, `main.relax` and Fortran's `relax_`.
fn is_function(wanted: &str, frame: &Frame) -> bool {
    let ends_with = |name: &str, end: &str| {
        name.strip_suffix(end).is_some_and(|scope| scope.is_empty() || scope.ends_with([':', '.']))
    };
    let (short, plain) = (wanted.trim_end_matches("()"), || plain_name(&frame.function));
    let is_fortran = || frame.symbol.contains("_MOD_") || frame.symbol.ends_with('_');
    is_whole_name(wanted, frame)
        || ends_with(&frame.function, short)
        || (frame.function.contains(short.rsplit(':').next().unwrap_or(short))
            && [short, wanted].iter().any(|end| ends_with(&plain(), end)))
        || (is_fortran() && ends_with(&plain(), &short.to_lowercase()))
}

/// Without template arguments, or what a compiler adds at the end.
fn plain_name(name: &str) -> String {
    let mut depth = 0;
    let is_outer = |c: &char| {
        let was_inner = depth > 0;
        depth += i32::from(*c == '<') - i32::from(*c == '>' && was_inner);
        depth == 0 && !was_inner
    };
    let name: String = name.chars().filter(is_outer).collect();
    let name = name
        .rsplit_once('.')
        .filter(|(_, number)| number.parse::<u32>().is_ok())
        .map_or(&*name, |(name, _)| name);
    name.trim_end_matches(" const").trim_end_matches('_').to_owned()
}

fn is_whole_name(wanted: &str, frame: &Frame) -> bool {
    wanted == &*frame.symbol
        || wanted == &*frame.function
        || (wanted.contains(['(', '<']) && wanted == &*full_name(frame))
}

impl Filter {
    pub(super) fn window(&self, stored: &Stored) -> Range<i64> {
        let late_ns = self.last_ns.map_or(0, |last_ns| stored.whole_ns() - last_ns);
        let from_ns = (self.from_ns.unwrap_or(0).max(late_ns) - stored.offset_ns()).max(stored.from_ns);
        from_ns..self.to_ns.map_or(i64::MAX, |to_ns| to_ns - stored.offset_ns()).max(from_ns)
    }

    /// Its [`span`](Self::span), on the clock of its job.
    pub fn shared_span(&self, stored: &Stored) -> Range<i64> {
        let span = self.span(stored);
        span.start + stored.offset_ns()..span.end + stored.offset_ns()
    }

    /// The part of a recording that is in the time range.
    pub fn span(&self, stored: &Stored) -> Range<i64> {
        let window = self.window(stored);
        window.start..window.end.min(stored.run.duration_ns).max(window.start)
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

    /// For each frame, whether it is of the function that a view is about. A whole name beats the end of
    /// one, and `--module` chooses among namesakes.
    pub(super) fn subjects(&self, frames: &[Frame]) -> Vec<bool> {
        let rank = |frame: &Frame| {
            let is_exact = self.functions.iter().any(|wanted| is_whole_name(wanted, frame));
            (!self.functions.is_empty() && self.keeps_function(frame))
                .then(|| (self.keeps_module(frame), is_exact))
        };
        let ranks: Vec<_> = frames.iter().map(rank).collect();
        let best = ranks.iter().copied().max().flatten();
        ranks.into_iter().map(|rank| rank.is_some() && rank == best).collect()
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
        let (threads, frames) = (source.threads, source.short_frames());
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

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn a_function_answers_to_the_name_in_its_source() {
        let is = |wanted, function: &str, symbol: &str| {
            is_function(
                wanted,
                &Frame { function: function.into(), symbol: symbol.into(), ..Frame::default() },
            )
        };
        assert!(
            is("Spin", "main.(*St[int]).Spin", "")
                && is("V::~V", "V<int>::~V", "")
                && is("dt()", "dt<int>", "")
        );
        assert!(
            is("inner", "inner.0", "")
                && is("EXT", "ext_", "ext_")
                && is("RELAX", "grid::relax", "__grid_MOD_relax")
        );
        assert!(is("operator()", "parse()::$_0::operator() const", ""));
        assert!(!is("lax", "grid::relax", "") && !is("int", "dt<int>", "") && !is("RELAX", "relax", "relax"));
    }
}
