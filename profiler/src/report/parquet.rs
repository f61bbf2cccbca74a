//! A table as one Parquet file.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use crate::analysis::{Cell, Table, units};
use crate::model::{Storable, Text};

pub fn writer<W: Write + Send>(out: W, schema: SchemaRef) -> Result<ArrowWriter<W>, ParquetError> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_coerce_types(true)
        // Stacks are long, and recur.
        .set_dictionary_page_size_limit(64 << 20)
        .set_max_row_group_bytes(Some(128 << 20));
    ArrowWriter::try_new(out, schema, Some(properties.build()))
}

pub fn write(table: &Table, out: &mut impl Write) -> io::Result<()> {
    let keyed = table.columns.iter().enumerate().filter(|(_, column)| !column.key.is_empty());
    let arrays = keyed.map(|(index, column)| {
        (
            &column.key,
            array(blank(table, &column.key), &Vec::from_iter(table.rows.iter().map(|row| &row[index]))),
        )
    });
    let batch = RecordBatch::try_from_iter(arrays).map_err(io::Error::other)?;
    let mut writer = writer(Vec::new(), batch.schema())?;
    writer.write(&batch)?;
    out.write_all(&writer.into_inner()?)
}

/// With no rows, only its name tells a column's type.
fn blank(table: &Table, key: &str) -> Cell {
    const INTEGERS: &str = "ns bytes count id parent depth pid tid rank line switches instances threads timeouts cpu cpus \
        faults offset bits innermost lanes instructions divisions roots gathers second allocations cycle locks calls \
        outliers reads writes flushes discards stacks cycles misses branches references";
    let last = key.rsplit('_').next().unwrap_or(key);
    match last {
        "stacks" if table.columns.iter().all(|column| column.key != "cut_stacks") => Cell::Stack(Vec::new()),
        "stack" | "steps" => Cell::Stack(Vec::new()),
        "step" | "sizes" | "latencies" => Cell::Numbers(Vec::new()),
        "percent" | "ipc" | "value" => Cell::Share(0, 0),
        // The functions that a loop calls.
        "calls" if table.columns.iter().any(|column| column.key == "lanes") => Cell::from(""),
        _ if INTEGERS.split_whitespace().any(|word| word == last) => Cell::Count(0),
        _ => Cell::from(""),
    }
}

fn array(blank: Cell, cells: &[&Cell]) -> ArrayRef {
    fn all<T: Storable>(cells: &[&Cell], value: impl Fn(&Cell) -> T) -> ArrayRef {
        T::encode(Vec::from_iter(cells.iter().map(|cell| value(cell))).iter())
    }
    match cells.first().copied().unwrap_or(&blank) {
        Cell::Text(_) => all(cells, Cell::as_text),
        Cell::Category(_) => all(cells, |cell| Text::from(super::text::draw(cell))),
        Cell::Share(..) | Cell::Bar(..) | Cell::Ratio(..) => {
            Arc::new(Float64Array::from_iter(cells.iter().map(|cell| match **cell {
                Cell::Share(part, whole) | Cell::Bar(part, whole) => Some(units::percent(part, whole)),
                Cell::Ratio(part, whole) => units::ratio(part, whole),
                _ => None,
            })))
        }
        Cell::Stack(_) | Cell::Stacks(_) | Cell::Band(_) => all(cells, |cell| match cell {
            Cell::Stack(functions) => functions.clone(),
            Cell::Stacks(stacks) => stacks.first().map_or_default(|(_, functions)| functions.clone()),
            Cell::Band(steps) => {
                steps.iter().map(|step| step.map_or("none", |step| step.category.name()).into()).collect()
            }
            _ => Vec::new(),
        }),
        Cell::Numbers(_) | Cell::Heat(..) | Cell::Division(_) => all(cells, |cell| match cell {
            Cell::Numbers(numbers) => numbers.clone(),
            Cell::Heat(amounts, _) => amounts.to_vec(),
            Cell::Division(amounts) => amounts.to_vec(),
            _ => Vec::new(),
        }),
        _ => all(cells, |cell| match *cell {
            Cell::Depth(depth) => depth as i64,
            _ => cell.as_integer().unwrap_or(-1),
        }),
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::*;

    #[test]
    fn a_table_with_no_rows_has_the_types_that_its_rows_would() {
        let kind = |key| array(blank(&Table::default(), key), &[]).data_type().clone();
        assert!(
            ["pid", "line", "wait_ns", "thread_id"].map(kind).iter().all(|kind| *kind == DataType::Int64)
        );
        assert_eq!(["function", "self_percent"].map(kind), [DataType::Utf8, DataType::Float64]);
        assert!(kind("stack").is_nested());
    }
}
