//! What a loop's own instructions say about it.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::nest::Loop;
use super::operation::{Operation, Precision, Step};
use crate::analysis::library::is_standard;
use crate::analysis::tally::Tally;
use crate::analysis::units::count;
use crate::model::{Instruction, Text};

/// Without floating point, a loop counts as a vector loop if one instruction in this many works on vectors.
const VECTOR_PARTS: i64 = 4;
/// With fewer than one in this many, floating point is beside the point: an interpreter has some.
const FLOAT_PARTS: i64 = 40;
/// A vector loop's left-overs are within this many instructions of it.
const NEAR: usize = 200;

#[derive(Clone)]
pub struct Character {
    pub precision: Precision,
    /// 0 if it is scalar.
    pub bits: u32,
    pub instructions: usize,
    pub divisions: usize,
    pub roots: usize,
    pub gathers: usize,
    pub calls: BTreeSet<String>,
    /// Whether it adds up scalars from one turn to the next.
    pub is_reduction: bool,
}

impl Character {
    pub fn of(operations: &[&Operation]) -> Self {
        let mut kinds = Tally::default();
        operations.iter().filter_map(|operation| operation.work).for_each(|work| kinds.add(work, 1));
        let (mut floats, mut others) = (Tally::default(), Tally::default());
        for (&(precision, bits), times) in kinds.iter() {
            // An ordered sum takes a scalar step for each lane, and vectors win the tie.
            let weight = times * i64::from(precision.lanes(bits)) * 16 + i64::from(bits > 0);
            if precision.is_float() { floats.add((precision, bits), weight) } else { others.add(bits, times) }
        }
        let integer = if kinds.iter().any(|((precision, _), _)| *precision == Precision::Integer) {
            Precision::Integer
        } else {
            Precision::None
        };
        let vector = others.top().filter(|_| others.total() * VECTOR_PARTS >= operations.len() as i64);
        let (precision, bits) = floats
            .top()
            .filter(|_| (kinds.total() - others.total()) * FLOAT_PARTS >= operations.len() as i64)
            .map(|(&work, _)| work)
            .or(vector.map(|(&bits, _)| (integer, bits)))
            .unwrap_or((Precision::Integer, 0));
        let number = |is: fn(&Operation) -> bool| operations.iter().filter(|operation| is(operation)).count();
        let overwritten = FxHashSet::from_iter(
            operations.iter().filter(|operation| !operation.is_sum).map(|operation| operation.result),
        );
        let callee = |operation: &&Operation| match operation.step {
            Step::Call("") => Some("a pointer".to_owned()),
            Step::Call(name) => Some(name.to_owned()),
            _ => None,
        };
        Self {
            precision,
            bits,
            instructions: operations.len(),
            divisions: number(|operation| operation.is_division),
            roots: number(|operation| operation.is_root),
            gathers: number(|operation| operation.is_gather),
            calls: operations.iter().filter_map(callee).collect(),
            is_reduction: operations.iter().any(|operation| {
                operation.is_sum
                    && operation.work == Some((precision, 0))
                    && !overwritten.contains(operation.result)
            }),
        }
    }

    pub fn is_scalar_float(&self) -> bool {
        self.bits == 0 && self.precision.is_float()
    }

    /// What in it is slow, in words.
    pub fn traits(&self) -> String {
        let counted = [(self.divisions, "division"), (self.roots, "square root"), (self.gathers, "gather")];
        let counted = counted
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, noun)| count(number as u64, noun));
        let more = if self.calls.len() > 2 { ", …" } else { "" };
        let calls = (!self.calls.is_empty()).then(|| {
            format!("calls {}{more}", Vec::from_iter(self.calls.iter().take(2).cloned()).join(", "))
        });
        Vec::from_iter(counted.chain(calls)).join(", ")
    }
}

/// A function, a file and a line.
pub type Line = (Text, Text, i32);

/// An instruction's line, and how far it is inlined. An iterator's own code stands for the statement that uses it.
fn line(row: &Instruction) -> Option<(usize, Line)> {
    let mut lines =
        row.functions.iter().zip(&row.files).zip(&row.lines).enumerate().filter(|(_, (_, line))| **line > 0);
    let (inner, ((function, file), &line)) =
        lines.clone().find(|(_, ((function, file), _))| !is_standard(function, file)).or(lines.next_back())?;
    Some((row.lines.len() - inner, (function.clone(), file.clone(), line)))
}

/// The statement that makes a loop: the first of its tests, or else of its jumps.
pub fn statement(own: &Loop, code: &[Instruction]) -> Option<Line> {
    let first = |indices: &[usize]| {
        indices.iter().filter_map(|&index| line(&code[index])).min().map(|(_, line)| line)
    };
    first(&own.exits).or_else(|| first(&own.turns))
}

/// gcc gives the test of a vector loop a line of its body. The loop's own is then the last before those that
/// the code for the left-over elements has, if that comes after the line of the `outer` loop.
pub fn vector_statement(
    body: Range<usize>,
    code: &[Instruction],
    (function, file, test): &Line,
    outer: i32,
) -> i32 {
    let lines = |rows: &[Instruction]| {
        let own = rows.iter().filter_map(line).filter(|(_, line)| (&line.0, &line.1) == (function, file));
        BTreeSet::from_iter(own.map(|(_, line)| line.2))
    };
    let first = lines(&code[body.clone()]).first().copied().unwrap_or(*test);
    let after = lines(&code[body.end..code.len().min(body.end + NEAR)]);
    let earlier =
        after.range(..first).next_back().filter(|&&line| first == *test && line > outer && line + 2 >= first);
    earlier.copied().unwrap_or(if first > outer { first } else { *test })
}
