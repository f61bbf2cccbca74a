//! The project's own chores: `cargo xtask --help`.

mod bench;
mod dist;
mod ebpf;
mod test;
mod tools;
mod vm;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
enum Task {
    /// Rebuild the committed probe objects
    BuildEbpf {
        /// Fail if the committed object is stale, and leave it alone
        #[arg(long)]
        check: bool,
    },
    /// Install what is missing, then run every linter and every test, here and in the guests
    Test,
    /// Run the end-to-end tests on this machine
    E2e {
        /// Only tests with one of these in their name
        filters: Vec<String>,
    },
    /// Run the end-to-end tests in QEMU guests
    Vm {
        /// Only this one
        #[arg(long, alias = "kernel", value_parser = vm::guests::ALL.map(|guest| guest.name))]
        guest: Option<String>,
        /// Only tests with one of these in their name
        filters: Vec<String>,
    },
    /// Test the runtimes that Debian 12 lacks too: Python 3.12 and later, and .NET
    Runtimes,
    /// Feed damaged programs, perf maps and symbols to the parsers
    Fuzz {
        #[arg(long, default_value_t = 60)]
        seconds: u32,
    },
    /// Kill fifty recordings at random moments, and run every collector at once in the guests
    Soak,
    /// Pack a static binary with its manual pages and completions
    Dist,
    /// Remake the README's picture, from `profiler top` on a contended program
    Screenshot,
    /// Measure us beside the peers
    Bench {
        /// Only these
        benchmarks: Vec<bench::Benchmark>,
        #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u8).range(1..))]
        rounds: u8,
        #[arg(long, hide = true)]
        prepared: bool,
    },
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("xtask: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let sh = &Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?);
    match Task::parse() {
        Task::BuildEbpf { check } => ebpf::build(sh, check),
        Task::Test => test::all(sh),
        Task::E2e { filters } => test::on_host(sh, &test::Built::new(sh)?, &filters),
        Task::Vm { guest, filters } => vm::run(sh, guest.as_deref(), &filters),
        Task::Runtimes => test::runtimes(sh),
        Task::Fuzz { seconds } => fuzz(sh, seconds),
        Task::Soak => soak(sh),
        Task::Dist => dist::run(sh),
        Task::Screenshot => screenshot(sh),
        Task::Bench { prepared: false, .. } => bench::prepare(sh),
        Task::Bench { benchmarks, rounds, .. } => bench::run(sh, &benchmarks, rounds.into()),
    }
}

fn soak(sh: &Shell) -> Result<()> {
    let _runs = sh.push_env("PROFILER_TEST_RUNS", "50");
    test::on_host(sh, &test::Built::new(sh)?, &["survival::kill".into()])?;
    vm::guests::ALL.iter().try_for_each(|guest| vm::run(sh, Some(guest.name), &["soak::".into()]))
}

fn fuzz(sh: &Shell, seconds: u32) -> Result<()> {
    tools::packages(sh, &["gcc", "musl-tools", "golang-go"])?;
    let (seeds, seconds) = (tempfile::tempdir()?, seconds.to_string());
    let build = "gcc -O2 -g -pthread $0/chain.c -o gcc; strip gcc -o stripped; go build -ldflags='-s -w' -o go $0/chain.go
        musl-gcc -O2 -g -static -fno-asynchronous-unwind-tables $0/chain.c -o musl";
    let (sources, seeds) = (sh.current_dir().join("tests/workloads/built"), seeds.path());
    let inside = sh.push_dir(seeds);
    cmd!(sh, "sh -ec {build} {sources}").quiet().run()?;
    drop(inside);
    let checked = "profile.release.package.profiler.overflow-checks=true";
    Ok(cmd!(sh, "cargo run --release --locked --config {checked} -p profiler-tests --example fuzz -- {seeds} {seconds}").run()?)
}

fn screenshot(sh: &Shell) -> Result<()> {
    let (built, scratch) = (test::Built::new(sh)?, tempfile::tempdir()?);
    let picture = scratch.path().join("top.svg");
    tools::as_root(sh)?
        .args(tools::OWN_PID_NAMESPACE)
        .arg(built.profiler.with_file_name("examples/screenshot"))
        .arg(&picture)
        .args(["120x32", "dark", "*****", "top", "--as-root", "--"])
        .arg(built.workloads.join("locks"))
        .args(["convoy-for", "8000"])
        .run()?;
    Ok(sh.write_file("docs/top.svg", sh.read_binary_file(picture)?)?)
}
