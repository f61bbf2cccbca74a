//! An analysis as one JSON object, with a line for each of its `rows`.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::json;

use crate::analysis::{Analysis, Cell, units};

pub fn write(analysis: &Analysis, out: &mut impl Write) -> io::Result<()> {
    let page = &analysis.page;
    let mut head = json!({
        "view": analysis.view,
        "results": analysis.results.iter().map(|result| result.directory.to_string_lossy()).collect::<Vec<_>>(),
        "complete": analysis.results.iter().all(|result| result.run.complete && result.faults().is_empty()),
        "duration_ns": analysis.results.iter().map(|result| result.whole_ns()).max(),
        "notes": analysis.notes,
        "omitted": page.table.omitted,
    });
    page.facts.iter().for_each(|(key, cell)| head[key] = json!(Value(cell)));
    let head = head.to_string();
    out.write_all(head.trim_end_matches('}').as_bytes())?;
    for (key, table) in
        [("rows", &page.table)].into_iter().chain(page.sections.iter().map(|(key, table)| (*key, table)))
    {
        write!(out, ",\"{key}\":[")?;
        for (index, row) in table.rows.iter().enumerate() {
            out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
            serde_json::Serializer::new(&mut *out)
                .collect_map(table.keyed(row).map(|(key, cell)| (key, Value(cell))))?;
        }
        write!(out, "\n]")?;
    }
    writeln!(out, "}}")
}

fn two_decimals(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

struct Value<'a>(&'a Cell);

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Cell::Text(text) => text.serialize(serializer),
            Cell::Stack(functions) => functions.serialize(serializer),
            Cell::Number(number)
            | Cell::Count(number)
            | Cell::Duration(number)
            | Cell::Bytes(number)
            | Cell::Change(number) => number.serialize(serializer),
            Cell::Share(part, whole) | Cell::Bar(part, whole) => {
                two_decimals(units::percent(*part, *whole)).serialize(serializer)
            }
            Cell::Ratio(part, whole) => units::ratio(*part, *whole).map(two_decimals).serialize(serializer),
            Cell::Numbers(numbers) => numbers.serialize(serializer),
            Cell::Stacks(stacks) => serializer.collect_seq(
                stacks.iter().map(|(time_ns, stack)| json!({"wait_ns": time_ns, "stack": stack})),
            ),
            Cell::Depth(depth) => depth.serialize(serializer),
            Cell::Heat(amounts, _) => amounts.serialize(serializer),
            Cell::Division(amounts) => amounts.serialize(serializer),
            Cell::Category(category) => category.name().serialize(serializer),
            Cell::Band(steps) => serializer
                .collect_seq(steps.iter().map(|step| step.map(|step| (step.category.name(), step.percent)))),
        }
    }
}
