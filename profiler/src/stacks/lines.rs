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
        let rows = &self.rows;
        let frames = files().flat_map(|(binary, ids)| ids.iter().map(move |id| (binary, &rows[id.index()])));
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
        }
        for (binary, ids) in files() {
            let all = ids.iter().flat_map(|id| self.inlined.get(id).into_iter().flatten().chain([id]));
            named.add(binary, all.map(|id| &self.rows[id.index()].file));
        }
        Lines { frames: self.rows, inlined: self.inlined, instructions, sources: named.rows }
    }

    fn add_lines(&mut self, binary: &Binary, ids: &[FrameId]) {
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
            } else {
                self.rows[id.index()] = frame;
            }
        }
        inlined
    }
}
