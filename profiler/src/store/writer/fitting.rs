//! Keeps a result within `--max-size`.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::Writer;
use crate::model::{Contention, Frame, InPart, Release, Request, Sample, Stack, StackId, Wait};
use crate::store::Stored;
use crate::store::table::TableWriter;
use crate::store::thinning::Thin;

const FIRST_GRAIN_NS: i64 = 1 << 20;
/// A recording keeps at least this many grains.
const MIN_GRAINS: i64 = 64;
/// Room for `run.json` to grow.
const RUN_BYTES: u64 = 4096;

impl Writer {
    /// Thins all the rows so far, more coarsely each time, until they leave room for more. At the end, the
    /// newest rows get the grain that the others have.
    pub(super) fn fit(&mut self, is_final: bool) -> Result<()> {
        let Some(max_bytes) = self.max_bytes else { return Ok(()) };
        if self.bytes() <= max_bytes / 10 * 9 && !(is_final && self.run.grain_ns > 0) {
            return Ok(());
        }
        self.run.grain_ns = self.run.grain_ns.max(FIRST_GRAIN_NS);
        loop {
            let rows_bytes = self.thin()?;
            if is_final {
                self.drop_unused_stacks()?;
            }
            // Once the rest takes most of the room, to thin the rows further would ruin them for nothing.
            let is_spent =
                rows_bytes <= max_bytes / 8 || self.run.grain_ns * MIN_GRAINS > self.run.duration_ns;
            if is_spent || self.bytes() <= if is_final { max_bytes - RUN_BYTES } else { max_bytes / 3 * 2 } {
                break;
            }
            self.run.grain_ns *= 2;
        }
        if is_final && self.bytes() > max_bytes {
            let why = "its threads, stacks and code alone take nearly that much".to_owned();
            self.run.unavailable.insert("a size within --max-size".to_owned(), why);
        }
        Ok(())
    }

    fn bytes(&self) -> u64 {
        let files = walkdir::WalkDir::new(&self.root)
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file());
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    /// Returns the size of the tables that can be thinned.
    fn thin(&mut self) -> Result<u64> {
        fn thin<T: Thin>(table: &mut TableWriter<T>, grain_ns: i64) -> Result<u64> {
            table.rewrite(&[], |rows| T::thin(rows, grain_ns)).map(|()| table.bytes())
        }
        let grain_ns = self.run.grain_ns;
        Ok(thin(&mut self.samples, grain_ns)?
            + thin(&mut self.waits, grain_ns)?
            + thin(&mut self.releases, grain_ns)?
            + thin(&mut self.contentions, grain_ns)?
            + thin(&mut self.activity, grain_ns)?
            + thin(&mut self.ledger, grain_ns)?
            + thin(&mut self.system, grain_ns)?
            + thin(&mut self.io, grain_ns)?
            + thin(&mut self.requests, grain_ns)?)
    }

    /// Blanks the stacks and frames that no row names any more. Their ids stay.
    fn drop_unused_stacks(&mut self) -> Result<()> {
        fn note<T: InPart>(
            stored: &Stored,
            used: &mut FxHashSet<StackId>,
            ids: fn(&T) -> [StackId; 2],
        ) -> Result<()> {
            stored.scan(&[], |rows| {
                used.extend(rows.iter().flat_map(ids));
                Ok(())
            })
        }
        let (stored, mut used, mut frames) =
            (&Stored::open(&self.root)?, FxHashSet::default(), FxHashSet::default());
        note(stored, &mut used, |row: &Wait| [row.stack_id, row.waker_stack_id])?;
        note(stored, &mut used, |row: &Sample| [row.stack_id; 2])?;
        note(stored, &mut used, |row: &Release| [row.stack_id; 2])?;
        note(stored, &mut used, |row: &Contention| [row.stack_id; 2])?;
        note(stored, &mut used, |row: &Request| [row.stack_id; 2])?;
        self.stacks.rewrite(&[], |rows| {
            let keep = |row: Stack| {
                if used.contains(&row.stack_id) {
                    row
                } else {
                    Stack { stack_id: row.stack_id, ..Stack::default() }
                }
            };
            rows.into_iter().map(keep).inspect(|row| frames.extend(row.frame_ids.iter().copied())).collect()
        })?;
        let keep = |row: Frame| {
            if frames.contains(&row.frame_id) {
                row
            } else {
                Frame { frame_id: row.frame_id, ..Frame::default() }
            }
        };
        self.frames.rewrite(&[], |rows| rows.into_iter().map(keep).collect())
    }
}
