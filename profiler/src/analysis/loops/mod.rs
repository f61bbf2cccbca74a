//! The `loops` view: the hot loops, found in the sampled code, and whether they use the CPU's vectors.

#[path = "aarch64/operations.rs"]
mod aarch64;
mod character;
mod nest;
mod operation;
#[path = "x86_64/operations.rs"]
mod x86_64;

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::character::Character;
use super::code::{Address, Code, start_of};
use super::library::{short_line, starts_with};
use super::site::Spot;
use super::source::Source;
use super::units::{duration, share};
use super::{Cell, Column, Fold, Page, Table};
use crate::model::{Frame, FrameId, Instruction, Text};

/// A function that the result lacks is read from its file if a frame of it has one part in this many of the time.
const FILE_PARTS: i64 = 1000;
/// The libraries whose functions have vector twins.
const MATHEMATICS: [&str; 2] = ["libm.so", "libm-"];

pub struct Loop {
    pub spot: Spot,
    pub file: Text,
    line: i32,
    offset: i64,
    pub character: Character,
    /// The loop around it, in the same function.
    parent: Option<usize>,
    pub is_innermost: bool,
    /// When it was the nearest loop on the stack.
    pub self_ns: i64,
    /// The part of that in its own instructions, or in the mathematics that they call.
    pub direct_ns: i64,
    total_ns: i64,
}

#[derive(Default)]
pub struct Loops {
    /// Where to look for the files. With none, only the result's own code is read.
    directories: Option<Vec<PathBuf>>,
    loops: Vec<Loop>,
    /// For each function by its start: the address of each instruction, and the innermost loop that it is in.
    functions: FxHashMap<Address, Vec<(i64, Option<usize>)>>,
    pub all_ns: i64,
    /// CPU time in user code whose instructions are not known.
    unread_ns: i64,
    /// The name and the width of the CPU's widest vectors. The width is 0 if the result does not say.
    pub offer: (String, u32),
}

impl Loops {
    pub fn reading_files(directories: &[PathBuf]) -> Self {
        Self { directories: Some(directories.to_vec()), ..Self::default() }
    }

    fn add_function(&mut self, source: &Source, frame: &Frame, code: &[Instruction]) {
        let read = if source.stored.run.architecture == "aarch64" { aarch64::read } else { x86_64::read };
        let operations = Vec::from_iter(code.iter().map(|row| read(&row.text, self.offer.1)));
        let nest = nest::find(&Vec::from_iter(
            code.iter().zip(&operations).map(|(row, operation)| (row.offset, operation.step)),
        ));
        let (first, mut own) = (self.loops.len(), vec![Vec::new(); nest.loops.len()]);
        nest.innermost
            .iter()
            .zip(&operations)
            .for_each(|(index, operation)| index.iter().for_each(|&index| own[index].push(operation)));
        for (found, operations) in nest.loops.iter().zip(own) {
            let (character, mut statement) =
                (Character::of(&operations), character::statement(found, code).unwrap_or_default());
            if let Some(&last) = found.turns.last().filter(|&&last| character.bits > 0 && last >= found.head)
            {
                let outer = found
                    .parent
                    .map(|parent| &self.loops[first + parent])
                    .filter(|outer| outer.file == statement.1 && outer.line <= statement.2);
                statement.2 = character::vector_statement(
                    found.head..last + 1,
                    code,
                    &statement,
                    outer.map_or(0, |outer| outer.line),
                );
            }
            let (mut function, file, line) = statement;
            // Debug data may know the function itself by an alias.
            if function.is_empty() || code[found.head].functions.last() == Some(&function) {
                function = frame.function.clone();
            }
            found.parent.iter().for_each(|parent| self.loops[first + parent].is_innermost = false);
            self.loops.push(Loop {
                spot: Spot {
                    function,
                    module: frame.module.clone(),
                    source: short_line(&file, line).unwrap_or_default(),
                },
                file,
                line,
                offset: code[found.head].offset,
                character,
                parent: found.parent.map(|parent| first + parent),
                is_innermost: true,
                self_ns: 0,
                direct_ns: 0,
                total_ns: 0,
            });
        }
        let places = code
            .iter()
            .zip(nest.innermost)
            .map(|(row, index)| (row.offset, index.map(|index| first + index)));
        self.functions.insert(start_of(&code[0]), places.collect());
    }

    /// The innermost loop at a frame, if its code is known.
    fn place(&mut self, source: &Source, frame: &Frame, code: &Code) -> Option<Option<usize>> {
        let rows = code.known(frame)?;
        if !self.functions.contains_key(&start_of(&rows[0])) {
            self.add_function(source, frame, &rows);
        }
        let places = &self.functions[&start_of(&rows[0])];
        Some(places[..places.partition_point(|&(offset, _)| offset <= frame.offset)].last()?.1)
    }

    /// Hottest first.
    pub fn ranked(&self) -> Vec<&Loop> {
        let mut loops = Vec::from_iter(
            self.loops.iter().filter(|found| found.self_ns > 0 || found.total_ns * 20 > self.all_ns),
        );
        loops.sort_by_key(|found| (Reverse((found.self_ns, found.total_ns)), &found.spot));
        loops
    }

    /// The time in floating-point loops that are vector loops, and in all of them.
    pub fn vector_share(&self) -> (i64, i64) {
        let floats = self.loops.iter().filter(|found| found.character.precision.is_float());
        (
            floats.clone().filter(|found| found.character.bits > 0).map(|found| found.direct_ns).sum(),
            floats.map(|found| found.direct_ns).sum(),
        )
    }

    pub fn table(&self) -> Table {
        let row = |found: &Loop| {
            let Character { precision, bits, instructions, divisions, roots, gathers, calls, .. } =
                &found.character;
            let counts = [precision.lanes(*bits) as usize, *instructions, *divisions, *roots, *gathers];
            let mut cells = vec![
                Cell::Duration(found.self_ns),
                Cell::Share(found.self_ns, self.all_ns),
                Cell::Duration(found.total_ns),
            ];
            let (kind, width) =
                if *bits == 0 { ("scalar", String::new()) } else { ("vector", format!("{bits}-bit ")) };
            cells.extend(
                [
                    &*found.spot.function,
                    &found.spot.source,
                    &format!("{width}{kind} {}", precision.name()).replace(" none", " copy"),
                ]
                .map(Cell::from),
            );
            cells.extend(
                [&*found.character.traits(), &found.spot.module, kind, precision.name(), &found.file]
                    .map(Cell::from),
            );
            cells.extend(
                [
                    found.line.into(),
                    found.offset,
                    (*bits).into(),
                    self.offer.1.into(),
                    found.is_innermost.into(),
                ]
                .map(Cell::Number),
            );
            cells.extend(counts.map(|count| Cell::Count(count as i64)));
            cells.push(Vec::from_iter(calls.iter().cloned()).join("; ").as_str().into());
            cells
        };
        let columns = "self_ns=Self self_percent=% total_ns=Total function=Function source=Source arithmetic=Arithmetic traits=Has module \
                       kind precision file line offset bits cpu_bits innermost lanes instructions divisions square_roots gathers calls";
        Table::new(
            &format!("Loops, in {} of CPU time", duration(self.all_ns)),
            Column::parse(columns),
            self.ranked().into_iter().map(row),
        )
    }

    pub fn sentences(&self) -> Vec<String> {
        let ((vector_ns, float_ns), (name, bits)) = (self.vector_share(), &self.offer);
        let offer = (*bits > 0).then(|| format!("This CPU has {bits}-bit vectors ({name})."));
        let used = (float_ns > 0).then(|| {
            format!(
                "Vectors are used for {} of the time in floating-point loops.",
                share(vector_ns, float_ns)
            )
        });
        let unread = (self.unread_ns * 20 > self.all_ns)
            .then(|| format!("{} of the time is in code whose instructions are not at hand: generated code, or files that --binary-dir can find.", share(self.unread_ns, self.all_ns)));
        [offer, used, unread].into_iter().flatten().collect()
    }

    pub fn page(self) -> Page {
        let (vector_ns, float_ns) = self.vector_share();
        let facts = [
            ("cpu_vectors", self.offer.0.as_str().into()),
            ("vector_ns", Cell::Duration(vector_ns)),
            ("floating_point_ns", Cell::Duration(float_ns)),
        ];
        Page {
            facts: facts.map(|(key, cell)| (key.to_owned(), cell)).into(),
            sentences: self.sentences(),
            ..self.table().into()
        }
    }
}

impl Fold for Loops {
    fn add(&mut self, source: &Source) -> Result<()> {
        let (run, stacks, mut code) = (&source.stored.run, source.cpu_by_stack()?, Code::new(source)?);
        self.offer = (run.vector_instructions.clone(), run.vector_bits);
        let all_ns: i64 = stacks.iter().map(|(_, time_ns)| time_ns).sum();
        let own_frames = |stack| {
            let ids = source.stack(stack).frame_ids.iter().copied();
            ids.filter(|&id| !source.frame(id).kernel && !source.frame(id).inlined)
        };
        if let Some(directories) = &self.directories {
            let mut times_ns = vec![0; source.frames.len()];
            stacks.iter().for_each(|&(stack, time_ns)| {
                own_frames(stack).for_each(|id| times_ns[id.index()] += time_ns)
            });
            let hot = source
                .frames
                .iter()
                .zip(times_ns)
                .filter(|&(frame, time_ns)| time_ns * FILE_PARTS > all_ns && frame.path.starts_with('/'));
            hot.for_each(|(frame, _)| _ = code.find(frame, directories));
        }
        let (mut places, mut around) = (FxHashMap::<FrameId, _>::default(), FxHashSet::default());
        for (stack, time_ns) in stacks {
            let mut is_direct = source.frames_of(stack).next().is_some_and(|leaf| !leaf.kernel);
            around.clear();
            for (depth, id) in own_frames(stack).enumerate() {
                let place = *places.entry(id).or_insert_with(|| self.place(source, source.frame(id), &code));
                self.unread_ns += if depth == 0 && is_direct && place.is_none() { time_ns } else { 0 };
                // A library's own loops are part of the mathematics that the program's loop asked for.
                if starts_with(&source.frame(id).module, &MATHEMATICS) {
                    continue;
                }
                if let Some(found) =
                    place.flatten().filter(|_| around.is_empty()).map(|index| &mut self.loops[index])
                {
                    found.self_ns += time_ns;
                    found.direct_ns += if is_direct { time_ns } else { 0 };
                }
                is_direct = false;
                around.extend(std::iter::successors(place.flatten(), |&index| self.loops[index].parent));
            }
            around.iter().for_each(|&index| self.loops[index].total_ns += time_ns);
        }
        self.all_ns += all_ns;
        Ok(())
    }
}
