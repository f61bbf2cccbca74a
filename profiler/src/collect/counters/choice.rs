//! Which events stand for cycles, misses, the top-down split and the memory's bandwidth on this CPU.

use anyhow::{Context, Result, ensure};
use profiler_common::wire::MAX_COUNTERS;

use crate::kernel::pmu::{self, Code, Unit};
use crate::model::{Extras, event};

/// Each with its names in sysfs: x86-64's, and then Arm's from the best to the worst.
const USUAL: [(&str, &[&str]); 4] = [
    (event::CYCLES, &["cpu-cycles", "cpu_cycles"]),
    (event::INSTRUCTIONS, &["instructions", "inst_retired"]),
    (event::BRANCH_MISSES, &["branch-misses", "br_mis_pred_retired", "br_mis_pred"]),
    (event::CACHE_MISSES, &["cache-misses", "ll_cache_miss_rd", "l2d_cache_refill", "l1d_cache_refill"]),
];
/// The kernel leaves AMD's to the tables of perf.
const ZEN_EVENTS: [(&str, &str); 4] = [
    ("ex_ret_ops", "event=0xc1"),
    ("no_ops_from_frontend", "event=0x1a0,umask=0x01"),
    ("backend_stalls", "event=0x1a0,umask=0x1e"),
    ("de_src_op_disp", "event=0xaa,umask=0x07"),
];
/// Intel's top-down events open only in a group that this leads, on the cores that have it.
pub const SLOTS: &str = "slots";
/// Intel's names for the lines that a controller reads and writes: on servers, and two on desktops.
const TRANSFERS: [[&str; 2]; 3] =
    [["cas_count_read", "cas_count_write"], ["data_read", "data_write"], ["data_reads", "data_writes"]];
const ZEN_TRANSFERS: [&str; 2] = ["event=0x0a,rdwrmask=1", "event=0x0a,rdwrmask=2"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Usual,
    /// Only counted, and charged to the code that a timer finds.
    TopDown,
    /// It must be had.
    Asked,
}

#[derive(Debug)]
pub struct Choice {
    pub name: String,
    /// One for each kind of core.
    pub codes: Vec<Code>,
    pub purpose: Purpose,
}

pub fn choose(units: &[Unit], is_zen: bool, extras: &Extras) -> Result<Vec<Choice>> {
    let on_cores = |name: &str, purpose, find: &dyn Fn(&Unit) -> Option<Code>| {
        let codes = Vec::from_iter(units.iter().filter(|unit| unit.is_core()).filter_map(find));
        (!codes.is_empty()).then(|| Choice { name: name.to_owned(), codes, purpose })
    };
    let usual = |&(name, aliases): &(&str, &[&str])| {
        on_cores(name, Purpose::Usual, &|unit| aliases.iter().find_map(|alias| unit.event(alias)))
    };
    let top_down = |name: &str| {
        let terms = ZEN_EVENTS.iter().find(|(own, _)| is_zen && *own == name);
        on_cores(name, Purpose::TopDown, &|unit| unit.event(name).or_else(|| unit.encode(terms?.1).ok()))
    };
    let mut choices = Vec::new();
    if extras.counters {
        let whole =
            |events: &&[(&str, _)]| events.iter().map(|(name, _)| top_down(name)).collect::<Option<Vec<_>>>();
        choices.extend(USUAL.iter().filter_map(usual).chain(top_down(SLOTS)));
        choices.extend(event::TOP_DOWN.iter().find_map(whole).into_iter().flatten());
    }
    for name in &extras.events {
        let known = USUAL
            .iter()
            .find(|(own, aliases)| own.eq_ignore_ascii_case(name) || aliases[0].eq_ignore_ascii_case(name));
        let mut choice = match known.and_then(usual) {
            Some(choice) => choice,
            None => {
                let codes = pmu::find(units, name).with_context(|| format!("--event {name}"))?;
                Choice { name: name.to_lowercase(), codes, purpose: Purpose::Asked }
            }
        };
        choice.purpose = Purpose::Asked;
        // Every recording has page faults.
        if choice.name != event::PAGE_FAULTS && choices.iter().all(|other: &Choice| other.name != choice.name)
        {
            choices.push(choice);
        }
    }
    ensure!(
        choices.len() <= MAX_COUNTERS,
        "one recording has at most {MAX_COUNTERS} counters, and these are {}",
        choices.len()
    );
    Ok(choices)
}

/// What counts the cache lines that each memory controller reads, and those that it writes.
pub fn transfers(units: &[Unit]) -> Vec<[Code; 2]> {
    let both = |[read, write]: [Option<Code>; 2]| Some([read?, write?]);
    let of_kind = |names: [&str; 2]| {
        let controllers = units.iter().filter(|unit| unit.name.starts_with("uncore_imc"));
        Some(Vec::from_iter(controllers.filter_map(|unit| both(names.map(|name| unit.event(name))))))
            .filter(|codes| !codes.is_empty())
    };
    let zen = units.iter().filter(|unit| unit.name.starts_with("amd_umc_"));
    // A server can have two kinds, which count the same lines.
    TRANSFERS.into_iter().find_map(of_kind).unwrap_or_else(|| {
        zen.filter_map(|unit| both(ZEN_TRANSFERS.map(|terms| unit.encode(terms).ok()))).collect()
    })
}

#[cfg(test)]
mod tests;
