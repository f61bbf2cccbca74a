//! The `quality` view: for each module, how many stacks lack a name or end too soon in it, why, and the cure.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::source::Source;
use super::tally::Tally;
use super::units::{count, share};
use super::{Cell, Column, Fold, Page, Table, packages};
use crate::model::{Access, Ending, Frame, ModuleFile, Runtime, Text};

/// A fault is worth a cure once it touches one in this many of a module's stacks.
const NOTABLE_PARTS: i64 = 100;
const RESOLVE: &str = "then run `profiler resolve`";

/// For each frame, the runtime whose perf map it lacks, if that runtime gave no names at all.
pub fn lacking_maps(frames: &[Frame]) -> Vec<Option<Runtime>> {
    let mut named: Vec<Runtime> =
        frames.iter().filter(|frame| !frame.symbol.is_empty()).map(|frame| frame.runtime).collect();
    named.sort_unstable();
    named.dedup();
    let lacks = |frame: &Frame| {
        let version = || {
            frame.module.split_once("python3.")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        let runtime = if frame.symbol.starts_with("_PyEval_EvalFrame") && version() >= Some(12) {
            Runtime::Python
        } else {
            frame.runtime
        };
        (runtime != Runtime::None && !named.contains(&runtime)).then_some(runtime)
    };
    frames.iter().map(lacks).collect()
}

/// How to make a runtime name its code.
pub fn map_advice(runtime: Runtime) -> &'static str {
    match runtime {
        Runtime::Node => {
            "Run Node with --perf-basic-prof --interpreted-frames-native-stack to name its JavaScript"
        }
        Runtime::Java => {
            "Run Java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit to name its methods"
        }
        Runtime::DotNet => "Run .NET with DOTNET_PerfMapEnabled=1 to name its methods",
        Runtime::Python => "Run Python with -X perf, or PYTHONPERFSUPPORT=1, to name its functions",
        Runtime::None | Runtime::Other => {
            "Have the program write /tmp/perf-PID.map to name the code that it generates"
        }
    }
}

/// Counts are of the samples and waits whose stacks pass through it.
#[derive(Default)]
struct Module {
    stacks: i64,
    unnamed: i64,
    lineless: i64,
    /// Those that end in it, by why.
    cut: Tally<Ending>,
    /// For each of the first three counts, the last stack that added to it.
    counted_for: [usize; 3],
    is_kernel: bool,
    runtime: Runtime,
    lacks_map: Option<Runtime>,
    file: ModuleFile,
    /// Whether it was recorded on this machine.
    is_here: bool,
}

#[derive(Default)]
pub struct Quality {
    /// By name, path and build id.
    modules: FxHashMap<[Text; 3], Module>,
    stacks: i64,
    serial: usize,
}

impl Fold for Quality {
    fn add(&mut self, source: &Source) -> Result<()> {
        let mut uses = vec![0; source.stacks.len()];
        source.samples(|sample, _| uses[sample.stack_id.index()] += 1)?;
        source.waits(|wait, _, _| uses[wait.stack_id.index()] += 1)?;
        let files: Vec<ModuleFile> = source.stored.load(&[])?;
        let files: FxHashMap<_, _> = files.iter().map(|file| ((&file.path, &file.build_id), file)).collect();
        let (lacking, is_here) =
            (lacking_maps(source.frames), nix::unistd::gethostname()? == *source.stored.run.host);
        let mut places = FxHashMap::default();
        let place = |frame: &Frame| {
            let next = places.len();
            *places.entry([frame.module.clone(), frame.path.clone(), frame.build_id.clone()]).or_insert(next)
        };
        let by_frame: Vec<usize> = source.frames.iter().map(place).collect();
        let mut modules: Vec<Module> = (0..places.len()).map(|_| Module::default()).collect();
        places.iter().for_each(|(key, &place)| modules[place] = self.modules.remove(key).unwrap_or_default());
        for (stack, uses) in source.stacks.iter().zip(uses).filter(|&(_, uses)| uses > 0) {
            (self.stacks, self.serial) = (self.stacks + uses, self.serial + 1);
            for id in &stack.frame_ids {
                let (frame, module) = (source.frame(*id), &mut modules[by_frame[id.index()]]);
                // The vDSO has no names to be had for its inner functions.
                let is_unnamed = frame.symbol.is_empty() && &*frame.module != "[vdso]";
                let is_lineless = frame.line == 0
                    && !frame.restored
                    && !frame.symbol.ends_with("@plt")
                    && &*frame.symbol != "_start";
                let counts = [
                    (&mut module.stacks, true),
                    (&mut module.unnamed, is_unnamed),
                    (&mut module.lineless, is_lineless),
                ];
                for ((count, holds), last) in counts.into_iter().zip(&mut module.counted_for) {
                    *count +=
                        if holds && std::mem::replace(last, self.serial) != self.serial { uses } else { 0 };
                }
                (module.is_kernel, module.runtime) = (frame.kernel, frame.runtime);
                module.lacks_map = module.lacks_map.or(lacking[id.index()]);
                module.file.access = if frame.unread { Access::Unreadable } else { module.file.access };
            }
            if let Some(root) = stack.frame_ids.last().filter(|_| !stack.complete) {
                modules[by_frame[root.index()]].cut.add(stack.ending, uses);
            }
        }
        for (key, place) in places {
            let mut module = std::mem::take(&mut modules[place]);
            files.get(&(&key[1], &key[2])).into_iter().for_each(|&file| module.file = file.clone());
            module.is_here |= is_here;
            self.modules.extend((module.stacks > 0).then_some((key, module)));
        }
        Ok(())
    }
}

impl Module {
    fn is_notable(&self, stacks: i64) -> bool {
        stacks > 0 && stacks * NOTABLE_PARTS >= self.stacks
    }

    /// Why names or lines are missing, and the cure. Only `asks` lets it look up a package, which is slow.
    fn naming_fault(&self, path: &str, asks: bool) -> Option<(&'static str, String)> {
        let (is_unnamed, is_lineless) = (self.is_notable(self.unnamed), self.lineless * 2 > self.stacks);
        let bring = "Run `profiler resolve --binary-dir DIR` with a copy of it".to_owned();
        Some(match self.file.access {
            _ if let Some(runtime) = self.lacks_map => ("no perf map", map_advice(runtime).to_owned()),
            _ if self.is_kernel && is_unnamed => {
                ("no kernel symbol", "Set kernel.kptr_restrict to 1 if it is 2".to_owned())
            }
            _ if self.runtime != Runtime::None && is_unnamed => ("not in the perf map", String::new()),
            _ if !path.starts_with('/') || !(is_unnamed || is_lineless) => return None,
            Access::Unreadable => ("file unreadable", bring),
            Access::Changed => ("file changed", bring),
            Access::Hung => ("file system hung", "Run `profiler resolve` once it answers".to_owned()),
            Access::Read if !self.file.debug_file.is_empty() => return None,
            Access::Read if !self.file.refused_file.is_empty() => (
                "debug file of another build",
                format!("Replace {} with that of this build, {RESOLVE}", self.file.refused_file),
            ),
            Access::Read => {
                let install = (asks && self.is_here).then(|| packages::debug_install(path)).flatten();
                let cure = match install {
                    Some(command) if command.ends_with("-dbgsym") => {
                        format!("Add your distribution's debug archive to apt, run `{command}`, {RESOLVE}")
                    }
                    Some(command) => format!("Run `{command}`, {RESOLVE}"),
                    None => format!(
                        "Run `profiler resolve --binary-dir DIR` with its debug file, or build it {} and record again",
                        if is_unnamed { "unstripped" } else { "with -g" }
                    ),
                };
                (if is_unnamed { "stripped" } else { "no debug data" }, cure)
            }
        })
    }

    fn unwinding_fault(&self) -> Option<(&'static str, String)> {
        let (&ending, _) = self.cut.top().filter(|_| self.is_notable(self.cut.total()))?;
        let cure = match ending {
            Ending::TooDeep => {
                "Nothing mends a recursion of over 1 MiB. Large frames are learnt within a few samples"
            }
            Ending::Bits32 => "Build it for 64 bits",
            Ending::Missed => "",
            _ if self.runtime == Runtime::Java && self.lacks_map.is_none() => {
                "Run Java with -XX:+PreserveFramePointer"
            }
            _ if self.runtime != Runtime::None
                || self.file.access != Access::Read
                || self.file.path.starts_with("/usr/") =>
            {
                ""
            }
            _ => "Build it with -fasynchronous-unwind-tables or -fno-omit-frame-pointer",
        };
        Some((ending.name(), cure.to_owned()))
    }
}

impl Quality {
    pub fn finish(self, limit: usize) -> Page {
        /// Packages are looked up for no more rows than this.
        const MAX_LOOK_UPS: usize = 12;
        let mut modules: Vec<_> = self.modules.into_iter().collect();
        modules.sort_by_cached_key(|(key, module)| {
            let unnamed = if module.lacks_map.is_some() { module.stacks } else { module.unnamed };
            (Reverse((unnamed + module.cut.total(), module.stacks)), key.clone())
        });
        let cut: i64 = modules.iter().map(|(_, module)| module.cut.total()).sum();
        let (mut rows, mut cures) = (Vec::new(), Vec::<(String, String)>::new());
        for (place, ([name, path, build_id], module)) in modules.iter().enumerate() {
            let faults =
                [module.naming_fault(path, place < MAX_LOOK_UPS.min(limit)), module.unwinding_fault()];
            let (whys, mut mends): (Vec<&str>, Vec<String>) = faults.into_iter().flatten().unzip();
            mends.retain(|mend| !mend.is_empty());
            let mend = mends.join(". ");
            match cures.iter_mut().find(|(_, other)| *other == mend) {
                _ if place >= limit || mend.is_empty() => {}
                Some((names, _)) => *names += &format!(", {name}"),
                None => cures.push((name.to_string(), mend.clone())),
            }
            let counts = [module.unnamed, module.lineless, module.cut.total()];
            let texts = [&whys.join("; "), &mend, &**path, build_id, &module.file.debug_file].map(Cell::from);
            let shares = counts.map(|count| Cell::Share(count, module.stacks));
            rows.push(
                [
                    &[Cell::Text(name.clone()), Cell::Count(module.stacks)][..],
                    &shares,
                    &texts,
                    &counts.map(Cell::Count),
                ]
                .concat(),
            );
        }
        let columns = Column::parse(
            "module=Module stacks=Stacks unnamed_percent=Unnamed_% no_line_percent=No_line_% cut_percent=Cut_short_% why=Why \
             mend path build_id debug_file unnamed_stacks no_line_stacks cut_stacks",
        );
        let title = format!(
            "{}, {} complete. Shares are of those through each module",
            count(self.stacks as u64, "stack"),
            share(self.stacks - cut, self.stacks)
        );
        let facts = vec![("complete_stacks_percent".to_owned(), Cell::Share(self.stacks - cut, self.stacks))];
        let sentences = cures.into_iter().map(|(names, mend)| format!("{names}: {mend}.")).collect();
        Page { sentences, facts, ..Table::new(&title, columns, rows).into() }
    }
}
