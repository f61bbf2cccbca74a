//! Parquet files: their names, and how they are written, joined and read.

use std::fs::{self, File, OpenOptions};
use std::io::{BufWriter, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use crate::model::{RECORDING, Row};

const BATCH_ROWS: usize = 8192;

/// The numbers of the original parts that a file holds.
pub type Span = RangeInclusive<u32>;

pub fn path(folder: &Path, span: &Span) -> PathBuf {
    folder.join(format!("part-{:06}-{:06}.parquet", span.start(), span.end()))
}

/// A table's files, in order. A kill can leave the sources of a merge beside it; those are left out.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let span = |name: &str| {
        let (first, last) = name.strip_circumfix("part-", ".parquet")?.split_once('-')?;
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut spans: Vec<Span> = entries.filter_map(|entry| span(entry.ok()?.file_name().to_str()?)).collect();
    spans.sort_by_key(|span| (*span.start(), std::cmp::Reverse(*span.end())));
    spans.dedup_by(|later, earlier| earlier.contains(later.end()));
    Ok(spans.iter().map(|span| path(folder, span)).collect())
}

/// A file that is being written, out of readers' sight until it is whole.
pub struct Draft {
    path: PathBuf,
    destination: PathBuf,
}

impl Draft {
    pub fn write(
        root: &Path,
        destination: PathBuf,
        fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
    ) -> Result<Self> {
        let name = destination.file_name().unwrap_or_default().to_string_lossy();
        let draft = Self { path: root.join(format!(".draft-{name}")), destination };
        let write = || {
            let mut file = BufWriter::new(
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft.path)?,
            );
            fill(&mut file)?;
            anyhow::Ok(file.flush()?)
        };
        write().with_context(|| format!("cannot write {}", draft.destination.display()))?;
        Ok(draft)
    }

    pub fn publish(self) -> Result<()> {
        fs::rename(&self.path, &self.destination)
            .with_context(|| format!("cannot write {}", self.destination.display()))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

pub fn encode<T: Row>(
    file: &mut BufWriter<File>,
    batches: impl IntoIterator<Item = Result<RecordBatch>>,
) -> Result<()> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(3)?))
        .set_coerce_types(true)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_max_row_group_bytes(Some(16 << 20));
    for (position, column) in T::columns().iter().enumerate() {
        // The first column rises: a time or a key. Its statistics let readers skip row groups.
        if position == 0 {
            properties = properties
                .set_column_statistics_enabled(column.name.into(), EnabledStatistics::Chunk)
                .set_column_encoding(column.name.into(), Encoding::DELTA_BINARY_PACKED);
        }
        if position == 0 || column.data_type == DataType::Int64 {
            properties = properties.set_column_dictionary_enabled(column.name.into(), false);
        }
    }
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(file, T::schema(), options)?;
    for batch in batches {
        writer.write(&batch?)?;
    }
    writer.close()?;
    Ok(())
}

/// Copies the row groups of several files into one, without decoding them.
pub fn join(file: &mut BufWriter<File>, sources: &[PathBuf]) -> Result<()> {
    let open = |path: &PathBuf| {
        let source = File::open(path)?;
        anyhow::Ok((ParquetMetaDataReader::new().parse_and_finish(&source)?, source))
    };
    let sources = sources.iter().map(open).collect::<Result<Vec<_>>>()?;
    let schema =
        sources.first().context("nothing to join")?.0.file_metadata().schema_descr().root_schema_ptr();
    let mut writer = SerializedFileWriter::new(file, schema, Arc::default())?;
    for (metadata, source) in &sources {
        for group in metadata.row_groups() {
            let mut copy = writer.next_row_group()?;
            for column in group.columns() {
                let chunk = ColumnCloseResult {
                    bytes_written: column.compressed_size() as u64,
                    rows_written: group.num_rows() as u64,
                    metadata: column.clone(),
                    bloom_filter: None,
                    column_index: None,
                    offset_index: None,
                };
                copy.append_column(source, chunk)?;
            }
            copy.close()?;
        }
    }
    writer.close()?;
    Ok(())
}

/// A file's rows, in batches. The columns in `skip` are not read, and keep their defaults.
pub fn decode<T: Row>(file: File, skip: &[&str]) -> Result<impl Iterator<Item = Result<Vec<T>>> + use<T>> {
    decode_share(file, skip, Share::ALL)
}

/// One of several readers, which take row groups in turn.
#[derive(Clone, Copy)]
pub struct Share {
    pub turn: usize,
    pub of: usize,
}

impl Share {
    pub const ALL: Self = Self { turn: 0, of: 1 };
}

pub fn decode_share<T: Row>(
    file: File,
    skip: &[&str],
    share: Share,
) -> Result<impl Iterator<Item = Result<Vec<T>>> + use<T>> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let groups = (share.turn..builder.metadata().num_row_groups()).step_by(share.of).collect();
    let builder = builder.with_row_groups(groups);
    let fields = builder.schema().fields().iter().enumerate();
    let wanted =
        fields.filter(|(_, field)| field.name() != RECORDING && !skip.contains(&field.name().as_str()));
    let mask = ProjectionMask::roots(builder.parquet_schema(), wanted.map(|(index, _)| index));
    Ok(builder.with_projection(mask).with_batch_size(BATCH_ROWS).build()?.map(|batch| T::decode(&batch?)))
}
