//! Us and the peers, taking turns in one run, so that the ratios hold on a noisy machine.

mod block;
mod calls;
mod commands;
mod long;
mod nodes;
mod programs;
mod readers;
mod switch;
mod total;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

use crate::tools;

/// Where the benchmarks see the `/proc` of the PID namespace that they came from.
const HOST_PROC: &str = "/mnt";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Benchmark {
    /// Time added to a context switch, on a pipe ping-pong
    Switch,
    /// The same on a futex ping-pong
    Futex,
    /// Time added to a switch outside the target, beside hooks that do nothing
    Outside,
    /// The slowdown of `sysbench threads`
    Sysbench,
    /// Slowdown, result size, time to an answer and whole stacks, on a g++ compile
    Compile,
    /// Slowdown, CPU time up to a report and peak memory, on six kinds of job
    Total,
    /// The same on jobs of about two seconds
    Brief,
    /// Time taken from a job that keeps every CPU busy for a minute
    Minute,
    /// Memory over twenty minutes of brief processes
    Churn,
    /// The stacks that one thread unwinds in a second, against the budgets of a large node
    Replay,
    /// The slowdown of heap profiling, on SQLite and a compile
    Heap,
    /// The slowdown of checking the order of locks
    LockOrder,
    /// The slowdown of a process beside one that has uprobes
    Bystander,
    /// Every view and export, on a usual result and on one ten times its size
    Scaling,
    /// Whole stacks and hot functions, on real programs
    Programs,
    /// Reports on a job of up to 256 nodes
    Nodes,
    /// Hotspots beside DuckDB, and each export, on ten million samples
    Readers,
    /// Time added to a block request
    Block,
    /// Recording `true`
    Start,
    /// The terminal interface: keys on a huge result, and its cost and delay when live
    Interface,
}

pub struct Bench {
    /// Works in a scratch directory.
    sh: Shell,
    profiler: PathBuf,
    workloads: PathBuf,
    rounds: usize,
}

/// Builds, and then runs again as root in namespaces of its own, where the peers can have their tracefs.
pub fn prepare(sh: &Shell) -> Result<()> {
    tools::packages(sh, &["g++", "linux-perf", "libbpf-tools", "sysbench", "fio", "libc6-dbg"])?;
    tools::packages(sh, &["python3", "sqlite3", "redis-server", "redis-tools", "xz-utils", "nodejs"])?;
    tools::packages(sh, &["openmpi-bin", "libopenmpi-dev", "iproute2", "time"])?;
    tools::packages(sh, &["valgrind", "heaptrack", "bpfcc-tools", "linux-headers-amd64", "procps"])?;
    cmd!(sh, "cargo build --release --locked --workspace --all-targets").run()?;
    let script = format!(
        r#"mount -t tracefs none /sys/kernel/tracing; mount --bind /proc {HOST_PROC}; exec {} "$@" --prepared"#,
        tools::OWN_PID_NAMESPACE.join(" ")
    );
    let myself = [std::env::current_exe()?.into()].into_iter().chain(std::env::args_os().skip(1));
    Ok(tools::as_root(sh)?
        .args(["unshare", "--mount", "sh", "-ec", &script, "sh"])
        .args(myself)
        .quiet()
        .run()?)
}

pub fn run(sh: &Shell, chosen: &[Benchmark], rounds: usize) -> Result<()> {
    let (root, scratch) = (sh.current_dir(), tempfile::tempdir()?);
    let (profiler, workloads) =
        (tools::target_dir(sh).join("release/profiler"), root.join("tests/workloads"));
    let bench = Bench { sh: sh.clone(), profiler, workloads, rounds };
    bench.sh.change_dir(scratch.path());
    let model = sh
        .read_file("/proc/cpuinfo")?
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name\t: ")?.to_owned()));
    let (cpus, kernel, perf) =
        (cmd!(sh, "nproc").read()?, cmd!(sh, "uname -r").read()?, cmd!(sh, "perf --version").read()?);
    println!(
        "{}, {cpus} CPUs, Linux {kernel}, {perf}. Beside a peer, a figure is a median of {rounds} rounds.",
        model.unwrap_or_default()
    );
    for benchmark in if chosen.is_empty() { Benchmark::value_variants() } else { chosen } {
        bench.sh.remove_path("out")?;
        match benchmark {
            Benchmark::Switch => switch::pipe(&bench),
            Benchmark::Futex => switch::futex(&bench),
            Benchmark::Outside => switch::outside(&bench),
            Benchmark::Total => total::run(&bench, 5),
            Benchmark::Brief => total::run(&bench, 1),
            Benchmark::Minute => long::minute(&bench),
            Benchmark::Churn => long::churn(&bench),
            Benchmark::Replay => total::replay(&bench),
            Benchmark::Heap => calls::heap(&bench),
            Benchmark::LockOrder => calls::lock_order(&bench),
            Benchmark::Bystander => calls::bystander(&bench),
            Benchmark::Scaling => readers::scaling(&bench),
            Benchmark::Sysbench => switch::sysbench(&bench),
            Benchmark::Compile => commands::compile(&bench),
            Benchmark::Programs => programs::run(&bench),
            Benchmark::Nodes => nodes::run(&bench),
            Benchmark::Readers => readers::run(&bench),
            Benchmark::Block => block::run(&bench),
            Benchmark::Start => commands::start(&bench),
            Benchmark::Interface => {
                let tool = bench.profiler.with_file_name("examples/interface");
                bench.sh.cmd(tool).arg(scratch.path()).quiet().run().map_err(Into::into)
            }
        }?;
    }
    Ok(())
}

impl Bench {
    /// A command line whose words are apart by spaces.
    fn command(&self, line: &str) -> Cmd<'_> {
        let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
        let program = if program == "profiler" { &self.profiler } else { Path::new(program) };
        self.sh.cmd(program).args(arguments.split_whitespace())
    }

    /// Builds `tests/workloads/SOURCE.c` here.
    fn compile(&self, source: &str) -> Result<()> {
        let (sh, source) = (&self.sh, self.workloads.join(source));
        let (name, source) = (source.file_name().unwrap_or_default(), source.with_extension("c"));
        Ok(cmd!(sh, "cc -O2 -fomit-frame-pointer -fopenmp {source} -o {name}").quiet().run()?)
    }

    /// For each tool, the median cost of something without it, and what the tool adds to that.
    fn added(
        &self,
        tools: &[&str],
        mut cost: impl FnMut(Option<&str>) -> Result<f64>,
    ) -> Result<Vec<[f64; 2]>> {
        self.medians(tools, |tool| {
            let (before, during) = (cost(None)?, cost(Some(tool))?);
            let bare = before.midpoint(cost(None)?);
            Ok([bare, during - bare])
        })
    }

    /// Each contender's median figures. Every round starts with another contender.
    fn medians<C, const N: usize>(
        &self,
        contenders: &[C],
        mut measure: impl FnMut(&C) -> Result<[f64; N]>,
    ) -> Result<Vec<[f64; N]>> {
        let mut figures = vec![Vec::new(); contenders.len()];
        for turn in (0..self.rounds)
            .flat_map(|round| (round..round + contenders.len()).map(|turn| turn % contenders.len()))
        {
            self.sh.remove_path("out")?;
            figures[turn].push(measure(&contenders[turn])?);
        }
        let median = |rounds: &Vec<[f64; N]>, index: usize| {
            let mut values: Vec<f64> = rounds.iter().map(|figures| figures[index]).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        Ok(figures.iter().map(|rounds| std::array::from_fn(|index| median(rounds, index))).collect())
    }
}

/// A Markdown table, ready for `docs/performance.md`.
fn print_table(title: &str, headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    println!("\n{title}\n\n| {} |\n|{}", headings.join(" | "), " --- |".repeat(headings.len()));
    rows.into_iter().for_each(|row| println!("| {} |", row.join(" | ")));
}
