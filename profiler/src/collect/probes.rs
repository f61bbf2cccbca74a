//! The embedded probes: configured for this kernel and this target, loaded and attached.

use std::io::Read;
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, anyhow};
use aya::maps::{Array, HashMap, Map, MapData, PerCpuArray, RingBuf};
use aya::programs::{Iter, PerfEvent, Program, ProgramError, ProgramFd, UProbe};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use profiler_common::block::{Account, Totals};
use profiler_common::config::{Config, Control, Layout, heap, scope};
use profiler_common::grid;
use profiler_common::wire::{Counter, Sleep};

use super::StackWindows;
use super::counters::{Counters, Hooks};
use super::sizing::Sizes;
use super::watch::Shared;
use crate::kernel::btf::Btf;
use crate::kernel::symbols::SYMBOLS;
use crate::kernel::{arch, bpf, calls, cgroup, clock, hazards, meters, proc, support};
use crate::model::{Extras, Target};

/// aya reads maps into plain arrays.
type AccountWords = [u64; size_of::<Account>() / 8];
pub type TotalsWords = [u64; size_of::<Totals>() / 8];

/// The most commands that one collector records at once.
const MAX_COMMANDS: usize = 4096;
/// At the usual interval, these stand for 32 GiB.
const MAX_LIVE_ALLOCATIONS: u32 = 1 << 20;
/// Beyond this many, an order of locks may be sent again.
const KNOWN_ORDERS: u32 = 1 << 16;
/// Where older kernels take the stacks of waits.
const SWITCH_FUNCTION: &str = "finish_task_switch";

/// The ends that the draining thread holds.
pub struct Outputs {
    /// Stacks before threads: whatever a stack refers to was sent before it.
    pub rings: [RingBuf<MapData>; 5],
    pub logger: Option<EbpfLogger<&'static dyn log::Log>>,
    /// The program for the timers to run.
    pub sampler: ProgramFd,
}

pub struct Probes {
    ebpf: Ebpf,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    /// The hook that takes the stacks of waits. Without one, waits are still counted.
    pub wait_hook: Result<String>,
    pub user_stacks: Result<()>,
    pub kernel_locks: Result<()>,
    pub block_io: Result<()>,
    page_faults: Result<()>,
    /// Whether the probes, rather than a driver, time the CPUs' sleep.
    times_sleep: bool,
    origin_ns: u64,
}

impl Probes {
    /// Loads and attaches everything but the timers. Nothing is recorded until the gate opens.
    pub fn load(target: &Target, cpus: usize, extras: &Extras, counters: usize) -> Result<Self> {
        support::privilege().and_then(|()| support::own_proc()).and_then(|()| support::no_lockdown())?;
        let btf_data = support::read_btf()?;
        let btf = Btf::parse(&btf_data)?;
        support::new_enough(&btf)?;
        let types = aya::Btf::parse(&btf_data, aya::Endianness::default())?;
        let (sizes, user_stacks) = (Sizes::new(cpus, extras, counters > 0), hazards::stack_copies(&btf));
        // Since Linux 6.2, each CPU counts pages for itself.
        let (page_count_bytes, page_count_offset) = match btf.bit_offset("mm_struct.rss_stat.count") {
            Ok(_) => (8, 0),
            Err(_) => {
                (btf.size("percpu_counter").unwrap_or(0), btf.bit_offset("percpu_counter.count")? as u32 / 8)
            }
        };
        let mut config = Config {
            layout: Layout::resolve(|path| btf.bit_offset(path))?,
            pid_namespace: proc::pid_namespace()?,
            grid_shift: grid::shift_for(cpus),
            every_switch: extras.every_switch.into(),
            counters: counters as u32,
            page_count_bytes,
            page_count_offset,
            heap: match extras {
                Extras { every_allocation: true, .. } => heap::EVERY,
                Extras { heap: true, .. } => heap::SAMPLED,
                _ => heap::OFF,
            },
            lock_order: extras.lock_order.into(),
            regions: extras.regions.len() as u32,
            finds_mappings: btf.has_function("bpf_find_vma").into(),
            fault_parts: sizes.fault_parts,
            slice_stacks: sizes.slice_stacks,
            copies_stacks: user_stacks.is_ok().into(),
            call_reasons: calls::reasons(),
            call_files: calls::files(),
            ..bytemuck::Zeroable::zeroed()
        };
        let chosen = aim(&mut config, target)?;
        let verbose = log::log_enabled!(log::Level::Debug);
        // At level 0 the verifier removes the logging as dead code.
        let log_level = if verbose { aya_log::Level::Debug as u8 } else { 0 };
        let mut loader = EbpfLoader::new();
        for (ring, bytes) in sizes.rings {
            loader.map_max_entries(ring, bytes);
        }
        let ebpf = loader
            .allow_unsupported_maps()
            .verifier_log_level(if verbose { VerifierLogLevel::default() } else { VerifierLogLevel::STATS })
            .override_global("CONFIG", bytemuck::bytes_of(&config), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("LIVE", if config.heap == heap::SAMPLED { MAX_LIVE_ALLOCATIONS } else { 1 })
            .map_max_entries("ORDERS", if extras.lock_order { KNOWN_ORDERS } else { 1 })
            .map_max_entries("CHOSEN", chosen.len().max(MAX_COMMANDS) as u32)
            .load(arch::PROBES)
            .context("the kernel refused the probes' maps. `profiler doctor` checks the usual causes")?;
        let mut probes = Self {
            ebpf,
            logger: None,
            wait_hook: Ok(String::new()),
            user_stacks,
            kernel_locks: hazards::kernel_locks(&btf),
            block_io: Ok(()),
            page_faults: Ok(()),
            times_sleep: !meters::has_idle_driver(),
            origin_ns: 0,
        };
        for pid in chosen {
            probes.choose(*pid)?;
        }
        probes.attach(&btf, &types, &config)?;
        if verbose {
            probes.logger = Some(EbpfLogger::init(&mut probes.ebpf)?);
        }
        Ok(probes)
    }

    /// Verifying is slow, so each program has a thread.
    fn attach(&mut self, btf: &Btf, types: &aya::Btf, config: &Config) -> Result<()> {
        let wait_hook = if btf.has_tracepoint("sched_exit_tp") { "sched_exit_tp" } else { SWITCH_FUNCTION };
        let has_kernel_locks = self.kernel_locks.is_ok();
        let times_sleep = self.times_sleep;
        let is_wanted = |name: &str| match name {
            "sched_exit_tp" | SWITCH_FUNCTION => name == wait_hook,
            "contention_begin" | "contention_end" => has_kernel_locks,
            "cpu_idle" => times_sleep,
            "cgroup_attach_task" => config.scope == scope::CGROUP,
            "overflow" => config.counters > 0,
            "watched_call" => config.heap != heap::OFF || config.lock_order != 0 || config.regions != 0,
            _ => true,
        };
        let outcomes: Vec<_> = thread::scope(|threads| {
            let programs = self.ebpf.programs_mut().filter(|(name, _)| is_wanted(name));
            let started: Vec<_> = programs
                .map(|(name, program)| (name, threads.spawn(move || start(name, program, btf, types))))
                .collect();
            started
                .into_iter()
                .map(|(name, thread)| {
                    (name, thread.join().unwrap_or_else(|_| Err(anyhow!("its loader failed"))))
                })
                .collect()
        });
        for (name, outcome) in outcomes {
            match name {
                "sched_exit_tp" => self.wait_hook = outcome,
                "cpu_idle" => self.times_sleep = outcome.is_ok(),
                "page_fault" => self.page_faults = outcome.map(drop),
                _ if name.starts_with("block_") || name.starts_with("writeback_") => {
                    outcome
                        .map(drop)
                        .with_context(|| format!("the kernel refused the probe {name}"))
                        .unwrap_or_else(|error| self.block_io = Err(error));
                }
                SWITCH_FUNCTION => {
                    let lacks = "this kernel has neither sched_exit_tp (Linux 6.16) nor a kprobe on finish_task_switch (CONFIG_KPROBES)";
                    self.wait_hook = outcome.context(lacks);
                }
                "contention_begin" | "contention_end" => {
                    outcome.map(drop).unwrap_or_else(|error| self.kernel_locks = Err(error))
                }
                _ => drop(outcome.with_context(|| {
                    format!("the kernel refused the probe {name}. `profiler doctor` checks the usual causes")
                })?),
            }
        }
        Ok(())
    }

    fn with_program<P, T>(
        &mut self,
        name: &str,
        action: impl FnOnce(&mut P) -> Result<T, ProgramError>,
    ) -> Result<T>
    where
        for<'a> &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        let program = self.ebpf.program_mut(name).ok_or_else(|| anyhow!("the probe object has no {name}"))?;
        Ok(action(program.try_into()?)?)
    }

    fn map(&mut self, name: &str) -> Result<&mut Map> {
        self.ebpf.map_mut(name).ok_or_else(|| anyhow!("the probe object has no {name}"))
    }

    fn chosen(&mut self) -> Result<HashMap<&mut MapData, u32, u8>> {
        Ok(self.map("CHOSEN")?.try_into()?)
    }

    pub fn choose(&mut self, pid: u32) -> Result<()> {
        self.chosen()?
            .insert(&pid, &1, 0)
            .with_context(|| format!("one node records at most {MAX_COMMANDS} ranks"))
    }

    /// Once the processes are adopted, their ids must not claim whatever reuses them.
    pub fn forget_chosen(&mut self, pids: &[u32]) -> Result<()> {
        let mut chosen = self.chosen()?;
        pids.iter().try_for_each(|pid| Ok(chosen.remove(pid)?))
    }

    pub fn take_outputs(&mut self) -> Result<Outputs> {
        let mut ring = |name| anyhow::Ok(self.ebpf.take_map(name).context("a ring is missing")?.try_into()?);
        let rings = [
            ring("STACK_RING")?,
            ring("OVERFLOW_RING")?,
            ring("CALL_RING")?,
            ring("LOCK_RING")?,
            ring("THREAD_RING")?,
        ];
        Ok(Outputs { rings, logger: self.logger.take(), sampler: self.for_events("cpu_sample")? })
    }

    fn for_events(&mut self, name: &str) -> Result<ProgramFd> {
        self.with_program(name, |program: &mut PerfEvent| Ok(program.fd()?.try_clone()?))
    }

    pub fn open_counters(
        &mut self,
        counters: &mut Counters,
        cpus: &[u32],
        frequency_hz: Option<u64>,
    ) -> Result<()> {
        let faults =
            std::mem::replace(&mut self.page_faults, Ok(())).and_then(|()| self.for_events("page_fault"));
        counters.open_faults(cpus, faults.as_ref().map(AsFd::as_fd).map_err(|error| anyhow!("{error:#}")));
        counters.open_controllers();
        if counters.names().is_empty() {
            return Ok(());
        }
        let overflow = self.for_events("overflow")?;
        let maps = self
            .ebpf
            .maps_mut()
            .filter_map(|(name, map)| Some((name.strip_prefix("COUNTER_")?.parse().ok()?, map)));
        counters.open(cpus, Hooks { maps: maps.collect(), overflow: overflow.as_fd() }, frequency_hz)
    }

    pub fn watch(&mut self, extras: &Extras) -> Result<Shared> {
        let probe =
            self.with_program("watched_call", |program: &mut UProbe| Ok(program.fd()?.try_clone()?))?;
        Shared::new(
            extras,
            probe,
            self.ebpf.take_map("LIVE").context("the table of allocations is missing")?.try_into()?,
        )
    }

    pub fn take_windows(&mut self) -> Result<StackWindows> {
        Ok(StackWindows(self.ebpf.take_map("WINDOWS").context("the stack windows are missing")?.try_into()?))
    }

    fn set_frozen(&mut self, frozen_ns: u64) -> Result<()> {
        let control: [u64; 2] = bytemuck::cast(Control { frozen_ns, origin_ns: self.origin_ns });
        Ok(Array::<_, [u64; 2]>::try_from(self.map(".data.control")?)?.set(0, &control, 0)?)
    }

    pub fn open_gate(&mut self, origin_ns: u64) -> Result<()> {
        self.origin_ns = origin_ns;
        self.set_frozen(0)
    }

    /// Stops the ledgers, and returns the time at which they stand.
    pub fn freeze(&mut self) -> Result<u64> {
        self.set_frozen(clock::now_ns())?;
        // Only now is the clock sure to be past every switch that was counted.
        let end_ns = clock::now_ns();
        self.set_frozen(end_ns).map(|()| end_ns)
    }

    pub fn count(&self, counter: Counter) -> Result<u64> {
        let counts: PerCpuArray<_, u64> =
            self.ebpf.map("COUNTS").context("the counters are missing")?.try_into()?;
        Ok(counts.get(&(counter as u32), 0)?.iter().sum())
    }

    /// A completion can interrupt the probe of another, and the kernel then leaves its own out.
    pub fn skipped_requests(&self) -> u64 {
        let programs = self.ebpf.programs().filter(|(name, _)| name.starts_with("block_"));
        programs.filter_map(|(_, program)| bpf::skips(program.fd().ok()?.as_fd())).sum()
    }

    /// By CPU. Empty if a driver has them.
    pub fn sleeps(&mut self) -> Result<Vec<Sleep>> {
        let wanted = if self.times_sleep { usize::MAX } else { 0 };
        let sleeps = PerCpuArray::<_, [u64; 3]>::try_from(self.map("SLEEPS")?)?.get(&0, 0)?;
        Ok(sleeps.iter().take(wanted).map(|&words| bytemuck::cast(words)).collect())
    }

    pub fn accounts(&mut self) -> Result<HashMap<&mut MapData, AccountWords, TotalsWords>> {
        Ok(self.map("ACCOUNTS")?.try_into()?)
    }

    pub fn run_census(&mut self) -> Result<Vec<u8>> {
        let link = self.with_program("census", |program: &mut Iter| {
            let id = program.attach()?;
            program.take_link(id)
        })?;
        let mut output = Vec::new();
        link.into_file()?.read_to_end(&mut output).context("cannot list the tasks")?;
        Ok(output)
    }
}

/// Loads a program and, if it has a hook of its own, attaches it. Returns the hook's name.
fn start(name: &str, program: &mut Program, btf: &Btf, types: &aya::Btf) -> Result<String> {
    match program {
        Program::BtfTracePoint(program) => {
            // Before Linux 5.16, that hook was about pages.
            let is_older = name == "writeback_dirty_folio" && !btf.has_tracepoint(name);
            program.load(if is_older { "writeback_dirty_page" } else { name }, types)?;
            program.attach()?;
        }
        Program::Iter(program) => program.load("task", types)?,
        Program::PerfEvent(program) => program.load()?,
        Program::UProbe(program) => program.load()?,
        Program::KProbe(program) => {
            program.load()?;
            let symbol = SYMBOLS.spelling(name).unwrap_or("finish_task_switch.isra.0");
            program.attach(symbol, 0)?;
            return Ok(format!("kprobe {symbol}"));
        }
        _ => anyhow::bail!("it is of an unexpected type"),
    }
    Ok(name.to_owned())
}

/// Fills in the scope, and returns the processes that it starts from.
fn aim<'a>(config: &mut Config, target: &'a Target) -> Result<&'a [u32]> {
    let chosen;
    (config.scope, chosen) = match target {
        Target::Command { pid, .. } => (scope::COMMAND, std::slice::from_ref(pid)),
        Target::Processes { pids } => (scope::PROCESSES, &pids[..]),
        Target::All => (scope::ALL, &[][..]),
        Target::Cgroup { path } => {
            let cgroup = cgroup::find(Path::new(path))?;
            (config.cgroup_hierarchy, config.cgroup_id) = (cgroup.hierarchy, cgroup.id);
            (scope::CGROUP, &[][..])
        }
    };
    Ok(chosen)
}
