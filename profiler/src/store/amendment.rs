//! Changes a stored result wholly or not at all.
//!
//! The new files are written to a folder inside it. Renaming that commits them, and they are then moved over
//! the old ones. Whoever opens the result next finishes that, if it was cut short.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use anyhow::{Context, Result};

use super::parts::{self, Draft};
use super::{Stored, directory};
use crate::model::{Frame, Instruction, Lines, ModuleFile, Row, SourceFile, Stack};

const DRAFT: &str = ".amending";
const COMMITTED: &str = ".amended";
/// Frames come first, since stacks refer to them.
const TABLES: [&str; 5] =
    [Frame::TABLE, Stack::TABLE, Instruction::TABLE, SourceFile::TABLE, ModuleFile::TABLE];

pub struct Amendment {
    pub stored: Stored,
    _lock: File,
}

impl Amendment {
    pub fn begin(path: &Path) -> Result<Self> {
        let _lock = directory::lock(&Stored::open(path)?.directory)?;
        Ok(Self { stored: Stored::open(path)?, _lock })
    }

    /// `lines` has all of the frames and instructions, and the new sources and modules.
    pub fn commit(self, lines: Lines) -> Result<()> {
        let (root, draft) = (&self.stored.directory, self.stored.directory.join(DRAFT));
        _ = fs::remove_dir_all(&draft);
        let staged =
            self.stage_all(&draft, lines).and_then(|()| Ok(fs::rename(&draft, root.join(COMMITTED))?));
        staged
            .inspect_err(|_| _ = fs::remove_dir_all(&draft))
            .with_context(|| format!("{} is unchanged", root.display()))?;
        finish(root)
    }

    fn stage_all(
        &self,
        draft: &Path,
        Lines { frames, inlined, instructions, sources, modules }: Lines,
    ) -> Result<()> {
        self.create(draft)?;
        let old_frames = self.stored.load::<Frame>(&[])?.len();
        let renew = |row: &mut Frame| row.clone_from(&frames[row.frame_id.index()]);
        self.stage(draft, |rows| rows.iter_mut().for_each(renew), &frames[old_frames..])?;
        let expand = |stack: &mut Stack| stack.add_inlined(&inlined, &frames);
        self.stage(draft, |rows| rows.iter_mut().for_each(expand), &[])?;
        self.stage(draft, Vec::clear, &instructions)?;
        let known: Vec<SourceFile> = self.stored.load(&[])?;
        let known: rustc_hash::FxHashSet<_> = known.into_iter().map(|row| row.file).collect();
        // What a source was like at the time is not known, only when its program was built.
        let sources: Vec<SourceFile> = sources.into_iter().filter(|row| !known.contains(&row.file)).collect();
        self.stage(draft, |_| {}, &sources)?;
        let is_old = |row: &ModuleFile| {
            !modules.iter().any(|new| (&new.path, &new.build_id) == (&row.path, &row.build_id))
        };
        self.stage(draft, |rows| rows.retain(is_old), &modules)
    }

    /// Writes a new file for each of a table's. The last gets `more`.
    fn stage<T: Row>(&self, draft: &Path, amend: impl Fn(&mut Vec<T>), more: &[T]) -> Result<()> {
        let (paths, recording) =
            (parts::list(&self.stored.directory.join(T::TABLE))?, &self.stored.run.recording);
        self.create(&draft.join(T::TABLE))?;
        for path in &paths {
            let amended = parts::decode(File::open(path)?, &[])?.map(|rows| {
                let mut rows = rows?;
                amend(&mut rows);
                T::batch(&rows, recording)
            });
            let batches = amended.chain((Some(path) == paths.last()).then(|| T::batch(more, recording)));
            let copy = draft.join(T::TABLE).join(path.file_name().unwrap_or_default());
            let write = |file: &mut std::io::BufWriter<File>| {
                parts::encode::<T>(file, batches)?;
                std::io::Write::flush(file)?;
                Ok(file.get_ref().sync_all()?)
            };
            Draft::write(draft, copy.clone(), write)?.publish()?;
            self.give_to_owner(&copy)?;
        }
        Ok(())
    }

    fn create(&self, folder: &Path) -> Result<()> {
        fs::create_dir(folder).with_context(|| format!("cannot write {}", folder.display()))?;
        self.give_to_owner(folder)
    }

    /// Root may be amending a user's result.
    fn give_to_owner(&self, path: &Path) -> Result<()> {
        let owner = self.stored.directory.metadata()?;
        if nix::unistd::geteuid().is_root() {
            lchown(path, Some(owner.uid()), Some(owner.gid()))?;
        }
        Ok(())
    }
}

/// Moves any committed files into place.
pub(super) fn finish(root: &Path) -> Result<()> {
    let committed = root.join(COMMITTED);
    if !committed.exists() {
        return Ok(());
    }
    for table in TABLES {
        for path in parts::list(&committed.join(table)).unwrap_or_default() {
            let place = root.join(table).join(path.file_name().unwrap_or_default());
            // Another reader may be at the same work.
            if let Err(error) = fs::rename(&path, &place)
                && path.exists()
            {
                return Err(error).with_context(|| {
                    format!("cannot finish what `profiler resolve` began on {}", root.display())
                });
            }
        }
    }
    _ = fs::remove_dir_all(committed);
    Ok(())
}
