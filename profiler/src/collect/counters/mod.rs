//! The counters of a recording, open on every CPU: page faults always, and the rest when asked for.

mod choice;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use anyhow::{Context, Result};
use aya::maps::Map;
use profiler_common::faults;

use self::choice::{Choice, Purpose, SLOTS};
use crate::kernel::arch::cpu;
use crate::kernel::counter::{Counter, Overflow};
use crate::kernel::meters::{Value, Values, meter};
use crate::kernel::pmu::{self, Code};
use crate::model::{Extras, Run, Text, event};

/// How often each counter overflows on a busy CPU, unless a rate was chosen.
const FREQUENCY_HZ: u64 = 467;
const LINE_BYTES: u64 = 64;

pub struct Counters {
    choices: Vec<Choice>,
    transfers: Vec<[Code; 2]>,
    /// By choice.
    open: Vec<Vec<Counter>>,
    /// Those that read lines, and those that write them.
    controllers: [Vec<Counter>; 2],
    /// Those that are never read.
    others: Vec<Counter>,
    pub unavailable: BTreeMap<String, String>,
}

/// Where the probes are.
pub struct Hooks<'a> {
    /// By counter.
    pub maps: BTreeMap<usize, &'a mut Map>,
    pub overflow: BorrowedFd<'a>,
}

impl Counters {
    pub fn choose(extras: &Extras) -> Result<Self> {
        let units = if extras.counters || !extras.events.is_empty() {
            pmu::units(Path::new(pmu::DIRECTORY))
        } else {
            Vec::new()
        };
        let choices = choice::choose(&units, cpu::counts_dispatch_slots(), extras)?;
        let lacks = extras.counters && choices.iter().all(|choice| choice.purpose != Purpose::Usual);
        let why = "the kernel has found no PMU, as is usual in a virtual machine";
        Ok(Self {
            choices,
            transfers: if extras.counters { choice::transfers(&units) } else { Vec::new() },
            open: Vec::new(),
            controllers: Default::default(),
            others: Vec::new(),
            unavailable: lacks.then(|| (Run::HARDWARE.to_owned(), why.to_owned())).into_iter().collect(),
        })
    }

    /// Each counter's name, and what one count of it is worth.
    pub fn names(&self) -> Vec<(Text, f64)> {
        self.choices.iter().map(|choice| (choice.name.as_str().into(), choice.codes[0].scale)).collect()
    }

    pub fn open_faults(&mut self, cpus: &[u32], probe: Result<BorrowedFd>) {
        let code = Code::software(event::PAGE_FAULTS).unwrap_or_default();
        let open =
            |probe, cpu| Counter::open(&code, cpu, Overflow::Every(faults::PERIOD), None)?.running(probe, 0);
        match probe
            .and_then(|probe| Ok(cpus.iter().map(|&cpu| open(probe, cpu)).collect::<io::Result<Vec<_>>>()?))
        {
            Ok(counters) => self.others.extend(counters),
            Err(error) => _ = self.unavailable.insert(Run::PAGE_FAULTS.to_owned(), format!("{error:#}")),
        }
    }

    pub fn open_controllers(&mut self) {
        for (code, side) in self.transfers.iter().flat_map(|codes| codes.iter().zip(0..)) {
            let cpus = code.cpus.iter().flatten();
            self.controllers[side]
                .extend(cpus.flat_map(|&cpu| Counter::open(code, cpu, Overflow::Never, None)));
        }
    }

    pub fn open(&mut self, cpus: &[u32], mut hooks: Hooks, frequency_hz: Option<u64>) -> Result<()> {
        let rate = Overflow::PerSecond(frequency_hz.unwrap_or(FREQUENCY_HZ));
        self.open.resize_with(self.choices.len(), Vec::new);
        for &cpu in cpus {
            // A bit for each counter that cannot overflow, and so goes by the clock.
            let (mut by_clock, mut slots) = (0, None::<usize>);
            for (index, choice) in self.choices.iter().enumerate() {
                let Some(code) = choice.codes.iter().find(|code| code.is_on(cpu)) else { continue };
                let leader = slots
                    .filter(|_| choice.name.starts_with("topdown-"))
                    .and_then(|slots| self.open[slots].last());
                let overflowing =
                    (choice.purpose != Purpose::TopDown).then(|| Counter::open(code, cpu, rate, None));
                let counter = match overflowing {
                    Some(Ok(counter)) => counter.running(hooks.overflow, 1 << index),
                    _ => {
                        Counter::open(code, cpu, Overflow::Never, leader).inspect(|_| by_clock |= 1 << index)
                    }
                };

                let map = hooks.maps.get_mut(&index).context("the probes have too few maps for counters")?;
                match counter
                    .map_err(Into::into)
                    .and_then(|counter| counter.put_in(map, cpu).map(|()| counter))
                {
                    Ok(counter) => {
                        self.open[index].push(counter);
                        slots = slots.or((choice.name == SLOTS).then_some(index));
                    }
                    Err(error) if choice.purpose == Purpose::Asked => {
                        return Err(error).with_context(|| {
                            format!("--event {}: the kernel refuses it on CPU {cpu}", choice.name)
                        });
                    }
                    Err(error) => {
                        _ = self.unavailable.insert(
                            format!("the counter {}", choice.name),
                            format!("the kernel refuses it: {error}"),
                        )
                    }
                }
            }
            if let Some(clock) = Code::software("cpu-clock").filter(|_| by_clock != 0) {
                self.others.push(Counter::open(&clock, cpu, rate, None)?.running(hooks.overflow, by_clock)?);
            }
        }
        Ok(())
    }

    /// Totals over the whole node.
    pub fn measure(&self, values: &mut Values) {
        for (choice, counters) in self.choices.iter().zip(&self.open) {
            let readings = Vec::from_iter(counters.iter().map(Counter::read));
            for (index, metric) in ["count", "enabled_ns", "running_ns"].into_iter().enumerate() {
                let total = readings.iter().map(|words| words[index]).sum();
                values.push((meter("counter", -1, &choice.name, metric), Value::Total(total)));
            }
        }
        for (counters, metric) in self.controllers.iter().zip(["read_bytes", "write_bytes"]) {
            let lines = |[count, enabled_ns, running_ns]: [u64; 3]| {
                (count as f64 * enabled_ns as f64 / running_ns.max(1) as f64) as u64
            };
            let total = counters.iter().map(Counter::read).map(lines).sum::<u64>() * LINE_BYTES;
            values.push((meter("memory-bus", -1, "", metric), Value::Total(total)));
        }
    }
}
