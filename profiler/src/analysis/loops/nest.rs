//! Finds a function's loops. A loop is a set of instructions that can all reach each other; those in it
//! are the loops that are left once its way in is cut.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

use super::operation::Step;

/// Loops further in than this count as part of the one around them.
const MAX_DEPTH: usize = 12;

pub struct Nest {
    /// Each before those that are in it.
    pub loops: Vec<Loop>,
    /// For each instruction, the innermost loop that it is in.
    pub innermost: Vec<Option<usize>>,
}

pub struct Loop {
    /// The instruction at which it is entered.
    pub head: usize,
    pub parent: Option<usize>,
    /// The instructions that go round again.
    pub turns: Vec<usize>,
    /// Those that can leave it.
    pub exits: Vec<usize>,
}

fn successors(code: &[(i64, Step)]) -> Vec<Vec<usize>> {
    let at = |address| code.binary_search_by_key(&address, |&(own, _)| own).ok();
    let of = |(index, &(_, step)): (usize, &(i64, Step))| {
        let next = Some(index + 1).filter(|&next| next < code.len());
        match step {
            Step::Next | Step::Padding | Step::Call(_) => Vec::from_iter(next),
            Step::Jump(address) => Vec::from_iter(at(address)),
            Step::Branch(address) => next.into_iter().chain(at(address)).collect(),
            Step::Anywhere | Step::End => Vec::new(),
        }
    };
    let mut all = Vec::from_iter(code.iter().enumerate().map(of));
    // A jump through a table leads to the code that nothing else does. All such go by way of one of them.
    let mut tables = (0..code.len()).filter(|&index| code[index].1 == Step::Anywhere);
    if let Some(first) = tables.next() {
        let mut is_reached = Vec::from_iter((0..code.len()).map(|index| index == 0));
        for (from, to) in all.iter().enumerate().flat_map(|(from, all)| all.iter().map(move |&to| (from, to)))
        {
            is_reached[to] |= is_reached[from] || code[from].1 != Step::Padding;
        }
        all[first] =
            (1..code.len()).filter(|&index| !is_reached[index] && code[index].1 != Step::Padding).collect();
        tables.for_each(|other| all[other].push(first));
    }
    all
}

/// `code` has each instruction's address, in order.
pub fn find(code: &[(i64, Step)]) -> Nest {
    let successors = successors(code);
    let mut predecessors = vec![Vec::new(); code.len()];
    // Padding can run into a loop, but nothing runs into the padding.
    let (mut is_live, mut fresh) = (vec![false; code.len()], Vec::from_iter((0..code.len()).take(1)));
    while let Some(from) = fresh.pop() {
        if !std::mem::replace(&mut is_live[from], true) {
            successors[from].iter().for_each(|&to| predecessors[to].push(from));
            fresh.extend(&successors[from]);
        }
    }
    let mut nest = Nest { loops: Vec::new(), innermost: vec![None; code.len()] };
    let mut regions = vec![(Vec::from_iter(0..code.len()), None::<usize>, 0)];
    while let Some((members, parent, depth)) = regions.pop() {
        let head = parent.map(|parent| nest.loops[parent].head);
        let place = |index: &usize| {
            members.binary_search(index).ok().filter(|_| Some(*index) != head).map(|place| place as u32)
        };
        let edges = members
            .iter()
            .zip(0..)
            .flat_map(|(&from, own)| successors[from].iter().filter_map(&place).map(move |to| (own, to)));
        let graph = DiGraph::<(), ()>::from_edges(edges);
        for group in kosaraju_scc(&graph)
            .into_iter()
            .filter(|group| group.len() > 1 || graph.contains_edge(group[0], group[0]))
        {
            let mut body = Vec::from_iter(group.into_iter().map(|node| members[node.index()]));
            body.sort_unstable();
            let is_outside = |index: &usize| body.binary_search(index).is_err();
            let head = body
                .iter()
                .copied()
                .find(|&index| predecessors[index].iter().any(is_outside))
                .unwrap_or(body[0]);
            let leading = |is_wanted: &dyn Fn(&usize) -> bool| {
                body.iter().copied().filter(|&from| successors[from].iter().any(is_wanted)).collect()
            };
            body.iter().for_each(|&index| nest.innermost[index] = Some(nest.loops.len()));
            nest.loops.push(Loop {
                head,
                parent,
                turns: leading(&|&to| to == head),
                exits: leading(&is_outside),
            });
            regions.extend((depth < MAX_DEPTH).then_some((body, Some(nest.loops.len() - 1), depth + 1)));
        }
    }
    nest
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Appends nested loops, some of which are entered at their test, and notes the depth of each instruction.
    fn generate(code: &mut Vec<(Step<'static>, usize)>, depth: usize, random: &mut fastrand::Rng) {
        for _ in 0..random.usize(..3).min(4 - depth) {
            let (jump, is_rotated) = (code.len(), random.bool());
            code.extend([(Step::Next, depth), (Step::Next, depth + 1)]);
            generate(code, depth + 1, random);
            if is_rotated {
                code[jump].0 = Step::Jump(code.len() as i64);
            }
            code.push((Step::Branch(jump as i64 + 1), depth + 1));
        }
    }

    #[test]
    fn a_jump_through_a_register_makes_a_loop_only_by_way_of_code_that_nothing_else_reaches() {
        let loops = |steps: &[Step]| find(&Vec::from_iter((0..).zip(steps.iter().copied()))).loops.len();
        assert_eq!(loops(&[Step::Branch(3), Step::Anywhere, Step::Padding, Step::Next, Step::Jump(1)]), 0);
        assert_eq!(loops(&[Step::Next, Step::Anywhere, Step::Padding, Step::Next, Step::Jump(1)]), 1);
    }

    #[test]
    fn each_instruction_is_as_deep_as_it_was_written_and_a_jump_back_to_an_exit_is_no_loop() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut code = vec![(Step::Next, 0)];
            generate(&mut code, 0, &mut random);
            let end = code.len() as i64;
            code.extend([(Step::Branch(end + 2), 0), (Step::End, 0), (Step::Jump(end + 1), 0)]);
            let nest = find(&Vec::from_iter((0..).zip(code.iter().map(|&(step, _)| step))));
            let depth = |&innermost| {
                std::iter::successors(innermost, |&index: &usize| nest.loops[index].parent).count()
            };
            assert!(nest.innermost.iter().map(depth).eq(code.iter().map(|&(_, depth)| depth)), "{code:?}");
        }
    }
}
