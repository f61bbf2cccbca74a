//! The frames of generated code: one for each function that has a name, and one for each address that may yet get one.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::frames::{Frames, Site};
use super::generated::Generated;
use super::space::AddressSpace;
use crate::binary::perf_map::split_name;
use crate::kernel::clock;
use crate::model::{Frame, FrameId, Runtime};

type Unnamed = (Rc<Generated>, FxHashMap<u64, Rc<Site>>);

#[derive(Default)]
pub struct GeneratedFrames {
    named: FxHashMap<Rc<str>, Rc<Site>>,
    /// By the address of the process's [`Generated`].
    unnamed: FxHashMap<usize, Unnamed>,
}

fn describe(runtime: Runtime, name: Option<&str>) -> Frame {
    let label = format!("[{}]", runtime.name());
    let (function, file) = name.map_or((label.clone(), ""), |name| split_name(runtime, name));
    let module = file.rsplit('/').next().filter(|script| !script.is_empty()).unwrap_or(&label).into();
    let symbol = name.unwrap_or_default().into();
    Frame { module, function: function.into(), symbol, file: file.into(), runtime, ..Frame::default() }
}

impl GeneratedFrames {
    /// `None` if the map has no name for an address that is in a file.
    pub fn site(
        &mut self,
        space: &AddressSpace,
        address: u64,
        time_ns: u64,
        frames: &mut Frames,
    ) -> Option<Rc<Site>> {
        let generated = space.generated.as_ref()?;
        let mut add = |name: Option<&str>| {
            let mut runtimes = space.modules().map(|module| Runtime::of_module(&module.name));
            let runtime = runtimes.find(|&runtime| runtime != Runtime::None).unwrap_or(Runtime::Other);
            let is_trampoline = name.is_some_and(|name| name.starts_with("py::"));
            Rc::new(Site { frame: frames.add(describe(runtime, name)), is_trampoline, ..Site::default() })
        };
        if let Some(name) = generated.name(address, time_ns) {
            return Some(self.named.entry(name).or_insert_with_key(|name| add(Some(name))).clone());
        }
        space.find(address).filter(|(module, _)| module.is_generated())?;
        let unnamed = self.unnamed.entry(Rc::as_ptr(generated).addr());
        let (_, sites) = unnamed.or_insert_with(|| (generated.clone(), FxHashMap::default()));
        Some(sites.entry(address).or_insert_with(|| add(None)).clone())
    }

    /// Names what it can in the processes that have ended, or in all. Java writes its map only as it exits.
    pub fn name_late(&mut self, all: bool, frames: &mut Frames) {
        let now_ns = clock::now_ns();
        for (_, (generated, sites)) in
            self.unnamed.extract_if(|_, (generated, _)| all || Rc::strong_count(generated) == 1)
        {
            for (address, site) in sites {
                if let Some(name) = generated.name(address, now_ns) {
                    frames.amend(site.frame, describe(frames.rows[site.frame.index()].runtime, Some(&name)));
                }
            }
        }
    }

    pub fn keep_only(&mut self, kept: &FxHashSet<FrameId>) {
        self.named.retain(|_, site| kept.contains(&site.frame));
        self.unnamed.values_mut().for_each(|(_, sites)| sites.retain(|_, site| kept.contains(&site.frame)));
    }
}
