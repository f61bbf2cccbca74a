//! pprof's gzipped protocol buffer, with two values for each stack: CPU time and waiting.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::analysis::{Event, Events, Query, Time, each_result};
use crate::model::{Frame, Text};
use crate::report::printable;
use crate::store::Stored;

/// The messages of `profile.proto`, with the fields that we fill.
macro_rules! messages {
    ($($message:ident { $($field:ident: $type:ty = ($($wire:tt)*),)* })*) => {$(
        #[derive(Clone, PartialEq, Eq, Hash, Message)]
        struct $message {
            $(#[prost($($wire)*)] $field: $type,)*
        }
    )*};
}

messages! {
    ValueType { kind: u64 = (uint64, tag = "1"), unit: u64 = (uint64, tag = "2"), }
    Label { key: u64 = (uint64, tag = "1"), text: u64 = (uint64, tag = "2"), }
    Line { function: u64 = (uint64, tag = "1"), line: i64 = (int64, tag = "2"), }
    Mapping {
        id: u64 = (uint64, tag = "1"),
        path: u64 = (uint64, tag = "5"),
        build_id: u64 = (uint64, tag = "6"),
        has_functions: bool = (bool, tag = "7"),
    }
    Function { id: u64 = (uint64, tag = "1"), name: u64 = (uint64, tag = "2"), file: u64 = (uint64, tag = "4"), }
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    value_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    start_unix_ns: i64,
    #[prost(int64, tag = "10")]
    duration_ns: i64,
    #[prost(uint64, tag = "14")]
    default_type: u64,
}

/// Numbers distinct values from 1.
struct Ids<T>(FxHashMap<T, u64>);

impl<T> Default for Ids<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Hash + Eq> Ids<T> {
    fn of(&mut self, value: T) -> u64 {
        let next = self.0.len() as u64 + 1;
        *self.0.entry(value).or_insert(next)
    }

    fn list<U>(self, finish: impl Fn(u64, T) -> U) -> Vec<U> {
        let ordered = BTreeMap::from_iter(self.0.into_iter().map(|(value, id)| (id, value)));
        ordered.into_iter().map(|(id, value)| finish(id, value)).collect()
    }
}

#[derive(Default)]
struct Tables {
    strings: Ids<Text>,
    mappings: Ids<Mapping>,
    functions: Ids<Function>,
    locations: Ids<Location>,
}

impl Tables {
    /// The empty string must be the first, and is 0.
    fn text(&mut self, text: &Text) -> u64 {
        if text.is_empty() { 0 } else { self.strings.of(text.clone()) }
    }

    /// One location has a function and all that was inlined into it.
    fn location(&mut self, frames: &[Frame]) -> u64 {
        let lines = Vec::from_iter(frames.iter().map(|frame| {
            let function = Function { id: 0, name: self.text(&frame.function), file: self.text(&frame.file) };
            Line { function: self.functions.of(function), line: frame.line.into() }
        }));
        let Frame { path, module, build_id, .. } = &frames[0];
        let (path, build_id) = (self.text(if path.is_empty() { module } else { path }), self.text(build_id));
        let mapping = self.mappings.of(Mapping { id: 0, path, build_id, has_functions: true });
        self.locations.of(Location { id: 0, mapping, lines })
    }

    fn labels(&mut self, events: &Events, event: &Event) -> Vec<Label> {
        let thread = event.thread;
        let (tid, rank) = (thread.tid.to_string(), thread.rank.to_string());
        let labels = [
            ("host", events.stored().node()),
            ("process", &thread.process),
            ("thread", &thread.name),
            ("tid", &tid),
            ("state", event.state.name()),
        ];
        let labels = labels.into_iter().chain((thread.rank >= 0).then_some(("rank", &*rank)));
        labels
            .map(|(key, text)| Label { key: self.text(&key.into()), text: self.text(&text.into()) })
            .collect()
    }
}

pub fn write(results: &[Stored], query: &Query, out: &mut impl Write) -> Result<Vec<String>> {
    let (mut tables, mut samples, mut duration_ns) = (Tables::default(), Vec::new(), 0);
    let notes = each_result(results, query, |events| {
        duration_ns = duration_ns.max(events.span().end - events.span().start);
        let (mut known, mut stacks, mut labels) =
            (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
        events.each(|event| {
            let owner = (event.thread.thread_id, event.state);
            let index = *known.entry((owner, event.stack_id)).or_insert_with(|| {
                let locations: &Vec<u64> = stacks.entry(event.place()).or_insert_with(|| {
                    events
                        .frames(&event)
                        .split_inclusive(|frame| !frame.inlined)
                        .map(|frames| tables.location(frames))
                        .collect()
                });
                let labels: &Vec<Label> =
                    labels.entry(owner).or_insert_with(|| tables.labels(events, &event));
                samples.push(Sample {
                    locations: locations.clone(),
                    values: vec![0, 0],
                    labels: labels.clone(),
                });
                samples.len() - 1
            });
            samples[index].values[usize::from(event.wait.is_some())] += event.weight_ns;
            Ok(())
        })
    })?;
    let [cpu, waiting, unit] = ["cpu", "waiting", "nanoseconds"].map(|word| tables.text(&word.into()));
    let profile = Profile {
        value_types: [cpu, waiting].map(|kind| ValueType { kind, unit }).into(),
        samples,
        mappings: tables.mappings.list(|id, mapping| Mapping { id, ..mapping }),
        locations: tables.locations.list(|id, location| Location { id, ..location }),
        functions: tables.functions.list(|id, function| Function { id, ..function }),
        strings: [vec![String::new()], tables.strings.list(|_, text| printable(&text).into_owned())].concat(),
        start_unix_ns: results.iter().map(|result| result.run.zero_unix_ns()).min().unwrap_or(0),
        duration_ns,
        default_type: if query.time == Time::Waiting { waiting } else { cpu },
    };
    let mut zipped = GzEncoder::new(out, Compression::fast());
    zipped.write_all(&profile.encode_to_vec())?;
    zipped.finish()?;
    Ok(notes)
}
