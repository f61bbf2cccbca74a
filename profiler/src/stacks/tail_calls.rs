//! Puts back the functions that tail calls take off a stack.
//!
//! At -O2 a function that ends with an unlock jumps to it, so the one frame that matters is gone. The
//! call before the return address still says where it went, and that function's code says where it jumped.

use std::rc::Rc;

use super::frames::{Function, Site};
use super::modules::Module;
use super::space::AddressSpace;
use crate::binary::code::{Destination, Exit};

/// The longest chain of tail calls that is followed.
const MAX_HOPS: usize = 3;

/// A function that was passed through, and the jump by which it was left, if that is known.
pub type Hop = (Function, Option<u64>);

/// The functions between a caller and the callee that was found on the stack, innermost first.
pub fn between(callee: &Site, caller: &Site, space: &AddressSpace) -> Option<Vec<Hop>> {
    let (goal, from) = (callee.function.as_ref()?, &caller.function.as_ref()?.module);
    // A call that is still in its stub, or being bound by the loader, has not reached its function yet.
    if goal.module.binary.as_ref()?.is_stub(callee.address) || goal.module.name.starts_with("ld-") {
        return None;
    }
    let search = Search { goal, space };
    let called = search.resolve(from, &from.binary.as_ref()?.callee(caller.code)?);
    search.path(&called, MAX_HOPS).or_else(|| {
        // The trail is lost, but the call did go to this function, and it does have a way out.
        let [function] = &called[..] else { return None };
        let exits = exits(function);
        (!exits.is_empty()).then(|| vec![(function.clone(), (exits.len() == 1).then(|| exits[0].address))])
    })
}

struct Search<'a> {
    goal: &'a Function,
    space: &'a AddressSpace,
}

impl Search<'_> {
    /// The hops from one of these functions to the goal.
    fn path(&self, from: &[Function], hops: usize) -> Option<Vec<Hop>> {
        if from.iter().any(|function| function.key() == self.goal.key()) {
            return Some(Vec::new());
        }
        let hops = hops.checked_sub(1)?;
        from.iter().find_map(|function| {
            let onward = |exit: &Exit| {
                Some((exit.address, self.path(&self.resolve(&function.module, exit.to.as_ref()?), hops)?))
            };
            let exits = exits(function);
            let mut ways = exits.iter().filter_map(onward);
            let (jump, mut path) = ways.next()?;
            // The compiler moves rare code to a part of its own, which has the function's name.
            if !path.is_empty() || !self.is_cold_part_of(function) {
                path.push((function.clone(), ways.next().is_none().then_some(jump)));
            }
            Some(path)
        })
    }

    fn is_cold_part_of(&self, function: &Function) -> bool {
        let name = |function: &Function| {
            Some(
                function
                    .module
                    .binary
                    .as_ref()?
                    .symbols()
                    .find(function.start)?
                    .split('.')
                    .next()?
                    .to_owned(),
            )
        };
        name(function).is_some_and(|own| Some(own) == name(self.goal))
    }

    /// The functions that a destination can be: several, if a symbol has versions.
    fn resolve(&self, from: &Rc<Module>, destination: &Destination) -> Vec<Function> {
        let at = |module: &Rc<Module>, start: u64| {
            let function = module.binary.as_ref()?.function(start)?;
            (function.start == start).then(|| Function { module: module.clone(), start })
        };
        let defined_in = |module: &Rc<Module>, name: &str| {
            let functions: Vec<_> = module
                .binary
                .as_ref()?
                .symbols()
                .addresses(name)
                .into_iter()
                .filter_map(|start| at(module, start))
                .collect();
            Some(functions).filter(|functions| !functions.is_empty())
        };
        match destination {
            Destination::Local(start) => at(from, *start).into_iter().collect(),
            Destination::Import(name) => {
                let mut modules = [&self.goal.module].into_iter().chain(self.space.modules());
                modules.find_map(|module| defined_in(module, name)).unwrap_or_default()
            }
        }
    }
}

fn exits(function: &Function) -> Rc<[Exit]> {
    function.module.binary.as_ref().map_or_default(|binary| binary.exits(function.start))
}
