//! An analysis as one JSON object, with a line for each of its `rows`.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::json;

use crate::analysis::{Analysis, Cell, units};

pub fn write(analysis: &Analysis, out: &mut impl Write) -> io::Result<()> {
    let runs = || analysis.results.iter().map(|(_, run)| run);
    let duration_ns = analysis.summary.as_ref().map(|summary| summary.duration_ns);
    let mut head = json!({
        "view": analysis.view,
        "results": analysis.results.iter().map(|(directory, _)| directory.to_string_lossy()).collect::<Vec<_>>(),
        "complete": runs().all(|run| run.complete),
        "duration_ns": duration_ns.or(runs().map(|run| run.duration_ns).max()),
        "notes": analysis.notes,
        "omitted": analysis.table.omitted,
    });
    for (key, cell) in analysis.summary.iter().flat_map(|summary| summary.facts()) {
        head[key] = json!(Value(&cell));
    }
    let head = head.to_string();
    write!(out, "{},\"rows\":[", &head[..head.len() - 1])?;
    for (index, row) in analysis.table.rows.iter().enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        let entries = analysis.table.columns.iter().zip(row).map(|(column, cell)| (&column.key, Value(cell)));
        serde_json::Serializer::new(&mut *out).collect_map(entries)?;
    }
    writeln!(out, "\n]}}")
}

struct Value<'a>(&'a Cell);

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Cell::Text(text) => text.serialize(serializer),
            Cell::Stack(functions) => functions.serialize(serializer),
            Cell::Number(number) | Cell::Count(number) | Cell::Duration(number) => {
                number.serialize(serializer)
            }
            Cell::Share(part, whole) => {
                ((units::percent(*part, *whole) * 100.0).round() / 100.0).serialize(serializer)
            }
            Cell::Depth(depth) => depth.serialize(serializer),
        }
    }
}
