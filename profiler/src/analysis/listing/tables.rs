//! Lays a function out as two tables that refer to each other: its lines, and its instructions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{Address, Function, Line, Listing, Times, covers, line_of, text};
use crate::analysis::units::duration;
use crate::analysis::{Cell, Column, Page, Table};
use crate::model::{Instruction, Text};

/// The lines shown on each side of one that has code.
const CONTEXT: i32 = 3;
/// A longer run of lines with no code is left out.
const MAX_GAP: i32 = 200;
const FIGURES: &str = "self_ns=Self total_ns=Total percent=% wait_ns=Waited caused_ns=Caused rank";

/// An instruction, or an address whose instruction is not known.
struct Step {
    offset: i64,
    text: Text,
    /// Innermost first, up to the function that is shown.
    lines: Vec<Line>,
    times: Times,
}

/// `None` for an instruction of a host function that is not from the inlined one that is shown.
fn lines_within(row: &Instruction, name: &Text, is_inlined: bool) -> Option<Vec<Line>> {
    let all = row.functions.iter().zip(&row.files).zip(&row.lines);
    let mut lines: Vec<Line> =
        all.map(|((function, file), &line)| (function.clone(), file.clone(), line)).collect();
    if is_inlined {
        lines.truncate(lines.iter().position(|(function, ..)| function == name)? + 1);
    }
    // Debug data may know the function by an alias.
    lines.last_mut().into_iter().for_each(|outermost| outermost.0 = name.clone());
    lines.retain(|(.., line)| *line > 0);
    Some(lines)
}

fn steps(name: &Text, function: &Function) -> Vec<Step> {
    let is_inlined = function.addresses.values().all(|(_, frame)| frame.inlined);
    let step = |row: &Instruction| {
        let lines = lines_within(row, name, is_inlined)?;
        Some(Step { offset: row.offset, text: row.text.clone(), lines, times: Times::default() })
    };
    let mut steps: BTreeMap<&Address, Step> =
        function.instructions.iter().filter_map(|(address, row)| Some((address, step(row)?))).collect();
    for (address, (times, frame)) in &function.addresses {
        let around =
            function.instructions.range(..=address).next_back().filter(|(_, row)| covers(row, address));
        let lines = Vec::from_iter((frame.line > 0).then(|| line_of(frame)));
        let unknown = Step { offset: frame.offset, text: Text::default(), lines, times: Times::default() };
        steps.entry(around.map_or(address, |(start, _)| start)).or_insert(unknown).times.add(*times);
    }
    steps.into_values().collect()
}

/// The cells of [`FIGURES`] for each row. The hottest has rank 0, and one with no time -1.
fn figures(all: &[Times], total_ns: i64) -> impl Iterator<Item = [Cell; 6]> {
    let mut hot: Vec<usize> = (0..all.len()).filter(|&row| all[row].heat() > (0, 0)).collect();
    hot.sort_by_key(|&row| Reverse(all[row].heat()));
    let ranks: FxHashMap<usize, i64> = hot.into_iter().zip(0..).collect();
    all.iter().enumerate().map(move |(row, times)| {
        let [own, total, wait, caused] =
            [times.self_ns, times.total_ns, times.wait_ns, times.caused_ns].map(Cell::Duration);
        [
            own,
            total,
            Cell::Share(times.total_ns, total_ns),
            wait,
            caused,
            Cell::Number(*ranks.get(&row).unwrap_or(&-1)),
        ]
    })
}

fn short((_, file, line): &Line) -> Cell {
    format!("{}:{line}", file.rsplit('/').next().unwrap_or_default()).as_str().into()
}

impl Listing<'_> {
    /// The function's own lines, and then those of each inlined function that has any time.
    fn lines(
        &self,
        name: &Text,
        function: &Function,
        steps: &[Step],
        page: &mut Page,
    ) -> Vec<(Line, String)> {
        let (mut blocks, mut heat) = (BTreeMap::<_, BTreeSet<i32>>::new(), FxHashMap::<_, Times>::default());
        for (function, file, line) in function.lines.keys().chain(steps.iter().flat_map(|step| &step.lines)) {
            blocks.entry((function, file)).or_default().insert(*line);
        }
        function
            .lines
            .iter()
            .for_each(|((function, file, _), times)| heat.entry((function, file)).or_default().add(*times));
        let mut blocks: Vec<_> =
            blocks.into_iter().filter(|(key, _)| key.0 == name || heat.contains_key(key)).collect();
        blocks.sort_by_key(|(key, _)| (key.0 != name, Reverse(heat.get(key).map(Times::heat))));
        let (mut files, mut rows, mut states) = (FxHashMap::default(), Vec::new(), Vec::new());
        for ((function, file), with_code) in blocks {
            let text: &Vec<String> = files.entry(file).or_insert_with(|| {
                let (verdict, text) = text::find(file, self.files.get(file), &self.source_directories);
                page.sentences.extend(verdict.warning(file));
                states.push(vec![Cell::Text(file.clone()), verdict.name().into()]);
                text
            });
            let (mut shown, context) = (with_code.clone(), if function == name { CONTEXT } else { 1 });
            for run in Vec::from_iter(with_code).chunk_by(|a, b| b - a <= MAX_GAP) {
                let last = run[run.len() - 1].saturating_add(context).min(text.len() as i32);
                shown.extend((run[0] - context).max(1)..=last);
            }
            let row = |line: i32| {
                (
                    (function.clone(), file.clone(), line),
                    text.get(line as usize - 1).cloned().unwrap_or_default(),
                )
            };
            rows.extend(shown.into_iter().map(row));
        }
        page.sections.push(("files", Table::new("", Column::parse("file state"), states).whole()));
        rows
    }

    pub fn finish(self) -> Page {
        let hottest = self.functions.iter().max_by_key(|(_, function)| function.times.heat());
        let nothing = (&("No function".into(), Text::default()), &Function::default());
        let ((name, module), function) = hottest.unwrap_or(nothing);
        let (mut page, steps, total_ns) = (Page::default(), steps(name, function), function.times.total_ns);
        let lines = self.lines(name, function, &steps, &mut page);
        let rows: FxHashMap<&Line, i64> = lines.iter().map(|(line, _)| line).zip(0..).collect();
        let times: Vec<Times> =
            lines.iter().map(|(line, _)| function.lines.get(line).copied().unwrap_or_default()).collect();
        let row = |((line, text), figures): (&(Line, String), [Cell; 6])| {
            let place = [
                Cell::Text(line.0.clone()),
                Cell::Text(line.1.clone()),
                Cell::Number(line.2.into()),
                short(line),
            ];
            [&figures[..], &place, &[text.as_str().into()]].concat()
        };
        let title = if module.is_empty() {
            name.to_string()
        } else {
            format!("{name} in {module}: {} of CPU time", duration(total_ns))
        };
        let columns = Column::parse(&format!("{FIGURES} function file line source=Line text=Source"));
        page.table =
            Table::new(&title, columns, lines.iter().zip(figures(&times, total_ns)).map(row)).whole();
        let times: Vec<Times> = steps.iter().map(|step| step.times).collect();
        let row = |(step, figures): (&Step, [Cell; 6])| {
            let place = [
                Cell::Number(step.offset),
                format!("{:x}", step.offset).as_str().into(),
                step.lines.first().map_or("".into(), short),
            ];
            let rows = Cell::Numbers(step.lines.iter().filter_map(|line| rows.get(line).copied()).collect());
            [&figures[..], &place, &[Cell::Text(step.text.clone()), rows]].concat()
        };
        let columns = Column::parse(&format!(
            "{FIGURES} offset address=Address source=Line text=Instruction source_rows"
        ));
        let instructions = Table::new(
            if lines.is_empty() { &title } else { "Assembly" },
            columns,
            steps.iter().zip(figures(&times, total_ns)).map(row),
        );
        page.sections.insert(0, ("instructions", instructions.whole()));
        page.sentences.extend(lack(module, function, lines.is_empty()));
        page.facts = vec![
            ("function".to_owned(), Cell::Text(name.clone())),
            ("total_ns".to_owned(), Cell::Duration(total_ns)),
        ];
        page
    }
}

/// Why there are no lines, or no instructions.
fn lack(module: &Text, function: &Function, has_no_lines: bool) -> Vec<String> {
    let Some((_, frame)) = function.addresses.values().next() else { return Vec::new() };
    if frame.kernel {
        return vec![
            "The kernel's code and lines are not kept. Addresses count from the start of the function."
                .to_owned(),
        ];
    }
    let lacks = [
        (
            has_no_lines,
            format!(
                "{module} has no lines for this function. Build it with -g, or install its debug package."
            ),
        ),
        (
            function.instructions.is_empty(),
            format!(
                "The result does not have this function's code, and that build of {module} is not here. --binary-dir can say where it is."
            ),
        ),
    ];
    lacks.into_iter().filter_map(|(is_lacking, sentence)| is_lacking.then_some(sentence)).collect()
}
