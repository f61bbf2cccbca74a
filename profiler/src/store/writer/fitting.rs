//! Keeps a result within `--max-size`.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::Writer;
use crate::model::*;
use crate::store::Stored;
use crate::store::thinning::Thin;

const FIRST_GRAIN_NS: i64 = 1 << 20;
/// A recording keeps at least this many grains.
const MIN_GRAINS: i64 = 64;
/// Room for `run.json` to grow.
const RUN_BYTES: u64 = 4096;

/// The stacks that a result's rows name.
struct Named(Stored, FxHashSet<StackId>);

impl EachTable for Named {
    fn visit<T: InPart>(&mut self) -> Result<()> {
        self.0.scan::<T>(&[], |rows| {
            rows.iter().for_each(|row| row.each_stack(&mut |id| _ = self.1.insert(id)));
            Ok(())
        })
    }
}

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
        fn thin<T: Thin + InPart>(writer: &mut Writer) -> Result<u64> {
            let (table, grain_ns) = (writer.tables.of(), writer.run.grain_ns);
            table.rewrite(&[], |rows| T::thin(rows, grain_ns)).map(|()| table.bytes())
        }
        let tables = [
            thin::<Sample>,
            thin::<Wait>,
            thin::<Release>,
            thin::<Contention>,
            thin::<Activity>,
            thin::<Entry>,
            thin::<Reading>,
            thin::<Io>,
            thin::<Request>,
            thin::<Count>,
            thin::<Placement>,
            thin::<Residence>,
            thin::<Allocation>,
            thin::<Call>,
        ];
        tables.into_iter().map(|thin| thin(self)).sum()
    }

    /// Blanks the stacks and frames that no row names any more. Their ids stay.
    fn drop_unused_stacks(&mut self) -> Result<()> {
        let (mut named, mut frames) =
            (Named(Stored::open(&self.root)?, FxHashSet::default()), FxHashSet::default());
        Part::each_table(&mut named)?;
        let used = named.1;
        self.tables.of().rewrite(&[], |rows| {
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
        self.tables.of().rewrite(&[], |rows| rows.into_iter().map(keep).collect())
    }
}
