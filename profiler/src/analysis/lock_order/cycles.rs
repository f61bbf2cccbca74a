//! Finds the cycles among orders of locks that could all be in progress at once, and would then wait for each other.

use std::collections::VecDeque;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::Order;

/// The most orders that one search looks at, over all cycles.
const MAX_STEPS: usize = 2_000_000;

/// An order, and the place in it of the held lock that the thread before waits for.
pub type Link = (usize, usize);

fn wanted(order: &Order) -> (i64, bool) {
    (order.locks[order.locks.len() - 1], order.shared[order.locks.len() - 1])
}

fn held(order: &Order) -> impl Iterator<Item = (i64, bool)> {
    order.locks.iter().copied().zip(order.shared.iter().copied()).take(order.locks.len() - 1)
}

/// Whether two threads cannot both have these.
fn clash((lock, is_shared): (i64, bool), (other, is_also_shared): (i64, bool)) -> bool {
    lock == other && !(is_shared && is_also_shared)
}

/// The shortest cycle from each order that is in none so far, and whether the search was finished. Each order has two locks or more.
pub fn find(orders: &[Order]) -> (Vec<Vec<Link>>, bool) {
    let (mut graph, mut nodes) = (DiGraph::<(), ()>::new(), FxHashMap::default());
    for (order, (lock, _)) in orders.iter().flat_map(|order| held(order).map(move |lock| (order, lock))) {
        let [from, to] =
            [lock, wanted(order).0].map(|lock| *nodes.entry(lock).or_insert_with(|| graph.add_node(())));
        graph.add_edge(from, to, ());
    }
    // Only within a set of locks that all lead to each other can there be a cycle.
    let mut sets = vec![0; graph.node_count()];
    kosaraju_scc(&graph)
        .into_iter()
        .enumerate()
        .for_each(|(set, members)| members.into_iter().for_each(|node| sets[node.index()] = set));
    let (mut links, mut by_held) = (Vec::new(), FxHashMap::<i64, Vec<Link>>::default());
    for (index, order) in orders.iter().enumerate() {
        for (place, (lock, _)) in held(order)
            .enumerate()
            .filter(|(_, (lock, _))| sets[nodes[lock].index()] == sets[nodes[&wanted(order).0].index()])
        {
            links.push((index, place));
            by_held.entry(lock).or_default().push((index, place));
        }
    }
    let holding = |(index, place): Link| (orders[index].locks[place], orders[index].shared[place]);
    let (mut cycles, mut used, mut steps) = (Vec::new(), FxHashSet::<Link>::default(), 0);
    for first in links {
        let (mut paths, mut seen) = (VecDeque::from([vec![first]]), FxHashSet::default());
        while let Some(path) = paths.pop_front().filter(|_| !used.contains(&first) && steps < MAX_STEPS) {
            let awaited = wanted(&orders[path[path.len() - 1].0]);
            if clash(awaited, holding(first)) {
                used.extend(&path);
                cycles.push(path);
                break;
            }
            // A lock that two of them hold keeps them apart.
            let is_apart = |&(next, _): &Link| {
                path.iter().any(|&(index, _)| {
                    held(&orders[index]).any(|own| held(&orders[next]).any(|other| clash(own, other)))
                })
            };
            let next = by_held.get(&awaited.0).into_iter().flatten().inspect(|_| steps += 1);
            paths.extend(
                next.filter(|&&link| clash(awaited, holding(link)) && !is_apart(&link) && seen.insert(link))
                    .map(|&link| [&path[..], &[link]].concat()),
            );
        }
    }
    (cycles, steps < MAX_STEPS)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is an order. A capital is a lock that is taken for reading.
    fn lengths(words: &str) -> Vec<usize> {
        let order = |word: &str| Order {
            locks: word.bytes().map(|lock| lock.to_ascii_lowercase().into()).collect(),
            shared: word.chars().map(char::is_uppercase).collect(),
            ..Order::default()
        };
        find(&Vec::from_iter(words.split(' ').map(order))).0.iter().map(Vec::len).collect()
    }

    #[test]
    fn a_cycle_needs_orders_that_can_overlap_and_block_each_other() {
        for (words, expected) in [
            ("ab ba", &[2][..]),
            ("ab bc cd de ea", &[5]),
            ("ab ac bc", &[]),
            ("ga gb gab gba", &[]),
            ("Gab Gba", &[2]),
            ("gab gba ba", &[2]),
            ("AB BA", &[]),
            ("Ab Ba", &[2]),
        ] {
            assert_eq!(lengths(words), expected, "{words}");
        }
    }

    #[test]
    fn locks_that_are_taken_by_rank_have_no_cycle_until_two_are_swapped() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut word = || {
                let mut locks = random.choose_multiple('a'..='j', 3);
                locks.sort_unstable();
                String::from_iter(locks)
            };
            let words = Vec::from_iter((0..20).map(|_| word()));
            assert!(lengths(&words.join(" ")).is_empty());
            assert!(
                !lengths(&format!("{} {}{}", words.join(" "), &words[0][2..], &words[0][1..2])).is_empty()
            );
        }
    }
}
