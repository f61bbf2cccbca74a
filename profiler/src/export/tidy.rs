//! The tidy table, as Parquet or CSV, a batch at a time.

use std::io::Write;
use std::sync::mpsc;
use std::thread;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::analysis::{Query, each_result};
use crate::model::{Row, Tidy};
use crate::report::csv::{cause, inert};
use crate::store::Stored;

const BATCH_ROWS: usize = 1024;
const QUEUED_BATCHES: usize = 8;

/// One thread makes the batches while another visits them.
fn batches(
    results: &[Stored],
    query: &Query,
    visit: impl FnMut(RecordBatch) -> Result<()> + Send,
) -> Result<Vec<String>> {
    let (sender, receiver) = mpsc::sync_channel(QUEUED_BATCHES);
    thread::scope(|threads| {
        let visitor =
            thread::Builder::new().spawn_scoped(threads, || receiver.into_iter().try_for_each(visit))?;
        let notes = each_result(results, query, move |events| {
            let (mut rows, recording) = (Vec::new(), &events.stored().run.recording);
            events.tidy(|row| {
                rows.push(row);
                if rows.len() == BATCH_ROWS {
                    sender.send(Tidy::batch(&rows, recording)?)?;
                    rows.clear();
                }
                Ok(())
            })?;
            Ok(sender.send(Tidy::batch(&rows, recording)?)?)
        });
        visitor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(notes)
    })
}

pub fn parquet(results: &[Stored], query: &Query, out: &mut (impl Write + Send)) -> Result<Vec<String>> {
    let mut writer = crate::report::parquet::writer(out, Tidy::schema())?;
    let notes = batches(results, query, |batch| Ok(writer.write(&batch)?))?;
    writer.close()?;
    Ok(notes)
}

pub fn csv(results: &[Stored], query: &Query, out: &mut (impl Write + Send)) -> Result<Vec<String>> {
    let (mut writer, options) =
        (csv::WriterBuilder::new().buffer_capacity(1 << 20).from_writer(out), FormatOptions::new());
    writer.write_record(Tidy::schema().fields().iter().map(|field| field.name())).map_err(cause)?;
    let notes = batches(results, query, |batch| {
        let columns = batch
            .columns()
            .iter()
            .map(|array| Ok((array.as_string_opt::<i32>(), ArrayFormatter::try_new(array, &options)?)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let (mut record, mut number) = (csv::ByteRecord::new(), String::new());
        for row in 0..batch.num_rows() {
            record.clear();
            for (texts, numbers) in &columns {
                if let Some(texts) = texts {
                    record.push_field(inert(texts.value(row)).as_bytes());
                } else {
                    number.clear();
                    numbers.value(row).write(&mut number)?;
                    record.push_field(number.as_bytes());
                }
            }
            writer.write_byte_record(&record).map_err(cause)?;
        }
        Ok(())
    })?;
    writer.flush()?;
    Ok(notes)
}
