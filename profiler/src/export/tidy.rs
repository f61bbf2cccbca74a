//! The tidy table, as Parquet or CSV, a batch at a time.

use std::io::Write;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::analysis::{Query, each_result};
use crate::model::{Row, Tidy};
use crate::report::csv::{cause, inert};
use crate::store::Stored;

const BATCH_ROWS: usize = 1024;

fn batches(
    results: &[Stored],
    query: &Query,
    mut visit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<Vec<String>> {
    each_result(results, query, |events| {
        let (mut rows, recording) = (Vec::new(), &events.stored().run.recording);
        events.tidy(|row| {
            rows.push(row);
            if rows.len() == BATCH_ROWS {
                visit(Tidy::batch(&rows, recording)?)?;
                rows.clear();
            }
            Ok(())
        })?;
        visit(Tidy::batch(&rows, recording)?)
    })
}

pub fn parquet(results: &[Stored], query: &Query, out: &mut (impl Write + Send)) -> Result<Vec<String>> {
    let mut writer = crate::report::parquet::writer(out, Tidy::schema())?;
    let notes = batches(results, query, |batch| Ok(writer.write(&batch)?))?;
    writer.close()?;
    Ok(notes)
}

pub fn csv(results: &[Stored], query: &Query, out: &mut impl Write) -> Result<Vec<String>> {
    let (mut writer, options) = (csv::Writer::from_writer(out), FormatOptions::new());
    writer.write_record(Tidy::schema().fields().iter().map(|field| field.name())).map_err(cause)?;
    let notes = batches(results, query, |batch| {
        let columns = batch
            .columns()
            .iter()
            .map(|array| Ok((array.as_string_opt::<i32>(), ArrayFormatter::try_new(array, &options)?)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            let fields = columns.iter().map(|(texts, numbers)| {
                texts.map_or_else(|| numbers.value(row).to_string(), |texts| inert(texts.value(row)))
            });
            writer.write_record(fields).map_err(cause)?;
        }
        Ok(())
    })?;
    writer.flush()?;
    Ok(notes)
}
