//! pprof's gzipped protocol buffer, with two values for each stack: CPU time and waiting.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::io::{BufWriter, IntoInnerError, Write};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use prost::encoding::{WireType, encode_key};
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

/// The field of a [`Profile`] that has its samples. They are written one by one.
const SAMPLES: u32 = 2;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    value_types: Vec<ValueType>,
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
    let (mut tables, mut duration_ns) = (Tables::default(), 0);
    let mut zipped = BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::fast()));
    let notes = each_result(results, query, |events| {
        duration_ns = duration_ns.max(events.span().end - events.span().start);
        // Messages that follow each other are read as one, so each stack and each set of labels is encoded once.
        let (mut stacks, mut owners) = (FxHashMap::default(), FxHashMap::default());
        let mut sums = FxHashMap::<_, i64>::default();
        events.each(|event| {
            let owner = (event.thread.thread_id, event.state);
            stacks.entry(event.place()).or_insert_with(|| {
                let frames = events.frames(&event);
                let locations =
                    frames.split_inclusive(|frame| !frame.inlined).map(|frames| tables.location(frames));
                Sample { locations: locations.collect(), ..Sample::default() }.encode_to_vec()
            });
            owners.entry(owner).or_insert_with(|| {
                Sample { labels: tables.labels(events, &event), ..Sample::default() }.encode_to_vec()
            });
            *sums.entry((event.place(), owner)).or_default() += event.weight_ns;
            Ok(())
        })?;
        // Neighbours with the same stack compress well.
        let mut sums = Vec::from_iter(sums);
        sums.sort_unstable_by_key(|&((place, (thread, state)), _)| (place, thread, state as u8));
        let (mut values, mut start) = (Sample::default(), Vec::new());
        for ((place @ (_, is_wait), owner), time_ns) in sums {
            values.values.splice(.., if is_wait { [0, time_ns] } else { [time_ns, 0] });
            let (stack, labels): (&Vec<u8>, &Vec<u8>) = (&stacks[&place], &owners[&owner]);
            start.clear();
            encode_key(SAMPLES, WireType::LengthDelimited, &mut start);
            prost::encode_length_delimiter(values.encoded_len() + stack.len() + labels.len(), &mut start)?;
            values.encode(&mut start)?;
            [&start, stack, labels].into_iter().try_for_each(|bytes| zipped.write_all(bytes))?;
        }
        Ok(())
    })?;
    let [cpu, waiting, unit] = ["cpu", "waiting", "nanoseconds"].map(|word| tables.text(&word.into()));
    let profile = Profile {
        value_types: [cpu, waiting].map(|kind| ValueType { kind, unit }).into(),
        mappings: tables.mappings.list(|id, mapping| Mapping { id, ..mapping }),
        locations: tables.locations.list(|id, location| Location { id, ..location }),
        functions: tables.functions.list(|id, function| Function { id, ..function }),
        strings: [vec![String::new()], tables.strings.list(|_, text| printable(&text).into_owned())].concat(),
        start_unix_ns: results.iter().map(|result| result.run.zero_unix_ns()).min().unwrap_or(0),
        duration_ns,
        default_type: if query.time == Time::Waiting { waiting } else { cpu },
    };
    zipped.write_all(&profile.encode_to_vec())?;
    zipped.into_inner().map_err(IntoInnerError::into_error)?.finish()?;
    Ok(notes)
}
