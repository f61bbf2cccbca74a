//! Writes one table, so that at any moment its folder holds each row once.
//!
//! The newest file, the tail, holds the provisional rows too. Each checkpoint replaces it by one rename,
//! until it is large enough to be sealed. Sealed files are merged as they pile up.

use std::fs::{self, DirBuilder, File};
use std::marker::PhantomData;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arrow::array::RecordBatch;

use super::parts::{self, Draft, Span};
use crate::model::{Row, Rows};

/// The size in memory at which the tail is sealed.
const TAIL_BYTES: usize = 1 << 20;
/// This many files of one age become one.
const MERGE_WIDTH: usize = 16;
/// Files of this many parts are left alone, which bounds the time that one merge takes.
const MAX_MERGED_PARTS: usize = MERGE_WIDTH * MERGE_WIDTH;

pub struct TableWriter<T> {
    root: PathBuf,
    folder: PathBuf,
    recording: String,
    sealed: Vec<Span>,
    /// The tail's settled rows.
    tail: Vec<RecordBatch>,
    provisional: Option<RecordBatch>,
    row: PhantomData<T>,
}

impl<T: Row> TableWriter<T> {
    /// Starts with one empty file, so that readers find the schema.
    pub fn create(root: &Path, recording: &str) -> Result<Self> {
        let folder = root.join(T::TABLE);
        DirBuilder::new()
            .mode(0o700)
            .create(&folder)
            .with_context(|| format!("cannot write {}", folder.display()))?;
        let (root, recording) = (root.to_owned(), recording.to_owned());
        let writer = Self {
            root,
            folder,
            recording,
            sealed: Vec::new(),
            tail: Vec::new(),
            provisional: None,
            row: PhantomData,
        };
        writer.draft(&writer.tail_span(), [])?.publish()?;
        Ok(writer)
    }

    pub fn add(&mut self, rows: &Rows<T>) -> Result<()> {
        if rows.settled.is_empty() && rows.provisional.is_empty() && self.provisional.is_none() {
            return Ok(());
        }
        self.tail.push(T::batch(&rows.settled, &self.recording)?);
        self.provisional = (!rows.provisional.is_empty())
            .then(|| T::batch(&rows.provisional, &self.recording))
            .transpose()?;
        let span = self.tail_span();
        if self.tail.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() < TAIL_BYTES {
            return self.draft(&span, self.tail.iter().chain(&self.provisional))?.publish();
        }
        let sealed = self.draft(&span, &self.tail)?;
        self.sealed.push(span);
        self.tail.clear();
        let next = self.provisional.as_ref().map(|rows| self.draft(&self.tail_span(), [rows])).transpose()?;
        // In this order, the provisional rows are missing for an instant, rather than there twice.
        sealed.publish()?;
        next.map_or(Ok(()), Draft::publish)?;
        self.merge()
    }

    /// Amends every settled row, a file at a time.
    pub fn rewrite(&mut self, skip: &[&str], mut amend: impl FnMut(Vec<T>) -> Vec<T>) -> Result<()> {
        for path in self.sealed.iter().map(|span| parts::path(&self.folder, span)) {
            let batches =
                parts::decode(File::open(&path)?, skip)?.map(|rows| T::batch(&amend(rows?), &self.recording));
            Draft::write(&self.root, path, |file| parts::encode::<T>(file, batches))?.publish()?;
        }
        if self.tail.is_empty() {
            return Ok(());
        }
        let rows = self.tail.iter().map(T::decode).collect::<Result<Vec<_>>>()?.concat();
        self.tail = vec![T::batch(&amend(rows), &self.recording)?];
        self.draft(&self.tail_span(), self.tail.iter().chain(&self.provisional))?.publish()
    }

    /// The size of its files.
    pub fn bytes(&self) -> u64 {
        let files = parts::list(&self.folder).unwrap_or_default();
        files.iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum()
    }

    fn tail_span(&self) -> Span {
        let number = self.sealed.last().map_or(0, |span| span.end() + 1);
        number..=number
    }

    fn draft<'a>(&self, span: &Span, batches: impl IntoIterator<Item = &'a RecordBatch>) -> Result<Draft> {
        let batches = batches.into_iter().cloned().map(Ok);
        Draft::write(&self.root, parts::path(&self.folder, span), |file| parts::encode::<T>(file, batches))
    }

    fn merge(&mut self) -> Result<()> {
        let width = |span: &Span| span.clone().count();
        while let Some(group @ [first, .., last]) = self.sealed.last_chunk::<MERGE_WIDTH>()
            && width(first) == width(last)
            && width(first) < MAX_MERGED_PARTS
        {
            let merged = *first.start()..=*last.end();
            let sources = group.each_ref().map(|span| parts::path(&self.folder, span));
            Draft::write(&self.root, parts::path(&self.folder, &merged), |file| parts::join(file, &sources))?
                .publish()?;
            sources.iter().try_for_each(fs::remove_file)?;
            self.sealed.truncate(self.sealed.len() - MERGE_WIDTH);
            self.sealed.push(merged);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Sample;

    fn times(folder: &Path) -> Vec<i64> {
        let batches = parts::list(folder)
            .unwrap()
            .into_iter()
            .flat_map(|path| parts::decode(File::open(path).unwrap(), &[]).unwrap());
        batches.flat_map(Result::<Vec<Sample>>::unwrap).map(|sample| sample.time_ns).collect()
    }

    #[test]
    fn every_row_is_there_once_through_seals_and_merges() {
        let (root, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let mut writer = TableWriter::<Sample>::create(root.path(), "test").unwrap();
        let samples = |times: std::ops::Range<i64>| {
            times.map(|time_ns| Sample { time_ns, ..Sample::default() }).collect()
        };
        let mut settled = 0;
        while writer.tail_span().start() <= &(MERGE_WIDTH as u32 + 1) {
            let more = settled + if random.bool() { 0 } else { random.i64(0..30_000) };
            let all = more + random.i64(0..3);
            writer.add(&Rows { settled: samples(settled..more), provisional: samples(more..all) }).unwrap();
            settled = more;
            assert!(times(&writer.folder).into_iter().eq(0..all));
        }
        assert!(fs::read_dir(&writer.folder).unwrap().count() <= 4);
        // As a kill between a merge and its clean-up leaves it.
        let before = times(&writer.folder);
        fs::copy(parts::path(&writer.folder, &(16..=16)), parts::path(&writer.folder, &(3..=3))).unwrap();
        assert_eq!(times(&writer.folder), before);
    }
}
