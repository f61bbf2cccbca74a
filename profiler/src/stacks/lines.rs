//! Adds what debug data knows to the frames: at the end of a recording or, live, with each part.

use rustc_hash::{FxHashMap, FxHashSet};

use super::frames::Frames;
use crate::binary::listing::{self, Heat};
use crate::binary::{Binary, SourceFrame, sources};
use crate::model::{Frame, FrameId, Lines, Text};

impl Frames {
    /// Looks up the frames that are new since the last call.
    pub fn add_new_lines(&mut self) {
        for (module, ids) in std::mem::take(&mut self.located).into_values() {
            module.binary.iter().for_each(|binary| self.add_lines(binary, &ids));
        }
    }

    /// Reads debug data a module at a time, and with it the code of the hot functions.
    pub fn into_lines(mut self, heat: &Heat) -> Lines {
        let located = std::mem::take(&mut self.located);
        let files = || located.values().filter_map(|(module, ids)| Some((module.binary.as_ref()?, ids)));
        let (rows, is_warm) = (&self.rows, heat.is_warm());
        let warm = files().filter(|(_, ids)| is_warm(ids));
        let frames = warm.flat_map(|(binary, ids)| ids.iter().map(move |id| (binary, &rows[id.index()])));
        let mut hot: FxHashMap<FrameId, _> =
            listing::hottest(heat, frames).into_iter().map(|hot| (hot.frame.frame_id, hot.extent)).collect();
        let (mut instructions, mut named) = (Vec::new(), sources::Named::default());
        for (binary, ids) in files() {
            self.add_lines(binary, ids);
            for (id, extent) in ids.iter().filter_map(|id| hot.remove_entry(id)) {
                let listed = binary.instructions(&self.rows[id.index()], extent);
                named.add(binary, listed.iter().flat_map(|instruction| &instruction.files));
                instructions.extend(listed);
            }
            binary.forget_lines();
            binary.forget_tables();
        }
        files().for_each(|(binary, ids)| named.add(binary, self.files_of(ids)));
        let modules = located.values().filter(|(module, _)| module.path.starts_with('/'));
        let modules = modules.map(|(module, _)| module.describe()).collect();
        Lines { instructions, sources: named.rows, modules, ..self.amendments() }
    }

    pub fn amendments(self) -> Lines {
        Lines {
            frames: if self.is_amended { self.rows } else { Vec::new() },
            inlined: self.inlined,
            ..Lines::default()
        }
    }

    /// The source files of these frames, and of those inlined into them.
    pub fn files_of<'a>(&'a self, ids: &'a [FrameId]) -> impl Iterator<Item = &'a Text> {
        let all = ids.iter().flat_map(|id| self.inlined.get(id).into_iter().flatten().chain([id]));
        all.map(|id| &self.rows[id.index()].file)
    }

    pub fn add_lines(&mut self, binary: &Binary, ids: &[FrameId]) {
        let addresses: Vec<u64> = ids.iter().map(|id| self.rows[id.index()].offset as u64).collect();
        let mut files = FxHashSet::default();
        for (&id, source) in
            ids.iter().zip(binary.source_frames(&addresses)).filter(|(_, source)| !source.is_empty())
        {
            let inlined = self.add_source(id, source, &mut files);
            self.inlined.insert(id, inlined);
        }
    }

    /// Amends a frame, and adds those inlined into it. Returns their ids, innermost first.
    fn add_source(
        &mut self,
        id: FrameId,
        source: Vec<SourceFrame>,
        files: &mut FxHashSet<Text>,
    ) -> Vec<FrameId> {
        let mut inlined = Vec::new();
        for (depth, found) in source.into_iter().enumerate() {
            let file = files.get(found.file.as_str()).cloned().unwrap_or_else(|| found.file.into());
            files.insert(file.clone());
            let mut frame =
                Frame { file, line: found.line as i32, inlined: depth > 0, ..self.rows[id.index()].clone() };
            // The symbol table has the name that callers use, where debug data may have a private alias.
            if (frame.inlined || frame.symbol.is_empty()) && !found.symbol.is_empty() {
                (frame.symbol, frame.function) = self.names(&found.symbol);
            }
            if frame.inlined {
                inlined.insert(0, self.add(frame));
                self.is_amended = true;
            } else {
                self.amend(id, frame);
            }
        }
        inlined
    }
}
