//! Every check that a change must pass.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{ebpf, tools, vm};

const PYTHON_PACKAGES: [&str; 5] =
    ["duckdb==2.0.1", "pandas==3.1.2", "polars==2.2.0", "pyarrow==27.0.0", "ruff==0.17.8"];

const TOOLCHAINS: [&str; 10] = [
    "clang",
    "lld",
    "mold",
    "musl-tools",
    "gcc-multilib",
    "gfortran",
    "golang-go",
    "nodejs",
    "openjdk-17-jdk-headless",
    "libc6-dbg",
];
const CLUSTER: [&str; 11] = [
    "libomp-dev",
    "openmpi-bin",
    "libopenmpi-dev",
    "mpich",
    "libmpich-dev",
    "slurmctld",
    "slurmd",
    "slurm-client",
    "munge",
    "iproute2",
    "hostname",
];
/// Those that Debian 12 lacks, as conda-forge names them.
const RUNTIMES: [&str; 3] = ["python=3.12", "python=3.14", "dotnet-sdk=8"];

/// What the end-to-end tests run.
pub struct Built {
    pub profiler: PathBuf,
    pub tests: PathBuf,
    pub workloads: PathBuf,
}

impl Built {
    pub fn new(sh: &Shell) -> Result<Self> {
        tools::packages(sh, &["gcc", "g++", "libc6-dev"])?;
        let messages = cmd!(sh, "cargo build --release --locked --workspace --all-targets --message-format json-render-diagnostics").read()?;
        let messages: Vec<serde_json::Value> =
            messages.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        let executable = |name: &str, is_test: bool| {
            let mut made = messages
                .iter()
                .filter(|message| message["target"]["name"] == name && message["profile"]["test"] == is_test);
            made.find_map(|message| message["executable"].as_str())
                .map(PathBuf::from)
                .with_context(|| format!("cargo built no {name}"))
        };
        let mut scripts = messages.iter().filter(|message| {
            message["package_id"].as_str().is_some_and(|id| id.contains("#profiler-tests"))
        });
        let workloads =
            scripts.find_map(|message| message["out_dir"].as_str()).context("cargo built no workloads")?;
        Ok(Self {
            profiler: executable("profiler", false)?,
            tests: executable("e2e", true)?,
            workloads: workloads.into(),
        })
    }
}

pub fn all(sh: &Shell) -> Result<()> {
    let built = Built::new(sh)?;
    lint(sh)?;
    ebpf::build(sh, true)?;
    cmd!(sh, "cargo test --release --locked --workspace --lib --bins").run()?;
    on_host(sh, &built, &[])?;
    vm::run(sh, &built, None, &[])
}

pub fn on_host(sh: &Shell, built: &Built, filters: &[String]) -> Result<()> {
    tools::packages(
        sh,
        &["sudo", "util-linux", "mount", "sysbench", "binutils", "xz-utils", "dwz", "debuginfod"],
    )?;
    tools::packages(sh, &[&TOOLCHAINS[..], &CLUSTER].concat())?;
    let python = format!("PROFILER_TEST_PYTHON={}", python_tools(sh)?.join("python").display());
    Ok(tools::as_root(sh)?
        // A shell ignores these in a job that it starts in the background, and the workloads would inherit that.
        .arg("--default-signal=INT,QUIT")
        .arg(python)
        .arg(format!("PROFILER_TEST_RUNTIMES={}", tools::cache(sh, "runtimes")?.display()))
        .args(
            ["UPDATE_SCREENS", "PROFILER_TEST_RUNS"]
                .iter()
                .filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?))),
        )
        .args(tools::OWN_PID_NAMESPACE)
        .arg(&built.tests)
        .arg("--test-threads=1")
        .args(filters)
        .run()?)
}

pub fn runtimes(sh: &Shell) -> Result<()> {
    for runtime in RUNTIMES {
        let prefix = tools::cache(sh, "runtimes")?.join(runtime.replace('=', "-"));
        if !prefix.exists() {
            let create = cmd!(sh, "micromamba create -qy -p {prefix} -c conda-forge {runtime}").run();
            create.context("these runtimes are installed with micromamba")?;
        }
    }
    on_host(sh, &Built::new(sh)?, &["host::runtimes", "--include-ignored", "--nocapture"].map(String::from))
}

fn lint(sh: &Shell) -> Result<()> {
    if cmd!(sh, "cargo clippy --version").read().and(cmd!(sh, "cargo fmt --version").read()).is_err() {
        eprintln!("Installing clippy and rustfmt");
        cmd!(sh, "rustup component add clippy rustfmt").run()?;
    }
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    ebpf::clippy(sh)?;
    tools::packages(sh, &["cppcheck", "shellcheck"])?;
    cmd!(sh, "cppcheck --quiet -DLINT --force --enable=warning,style,performance,portability --inline-suppr --error-exitcode=1 tests/workloads").run()?;
    cmd!(sh, "shellcheck .ci/run xtask/guest-init.sh tests/workloads/slurm.sh").run()?;
    tools::packages(sh, &["golang-go", "gfortran"])?;
    let built = "tests/workloads/built";
    cmd!(sh, "go vet {built}/chain.go").env("GOCACHE", tools::cache(sh, "go")?).run()?;
    ensure!(cmd!(sh, "gofmt -l {built}").read()?.is_empty(), "run `gofmt -w {built}`");
    cmd!(sh, "gfortran -fsyntax-only -fopenmp -std=f2018 -Wall -Wextra -Werror {built}/chain.f90 {built}/stencil.f90 -J")
        .arg(tools::cache(sh, "")?)
        .run()?;
    cmd!(sh, "rustfmt --check --edition 2024 {built}/chain.rs tests/workloads/rusty.rs").run()?;
    let ruff = python_tools(sh)?.join("ruff");
    cmd!(sh, "{ruff} check --no-cache --extend-select ANN,B,I tests").run()?;
    Ok(cmd!(sh, "{ruff} format --no-cache --check tests").run()?)
}

/// The `bin` of an environment with the readers that results must open in.
fn python_tools(sh: &Shell) -> Result<PathBuf> {
    let environment = tools::cache(sh, "python")?;
    let (record, wanted) = (environment.join("installed"), PYTHON_PACKAGES.join(", "));
    if !sh.read_file(&record).is_ok_and(|installed| installed == wanted) {
        tools::packages(sh, &["python3-venv"])?;
        eprintln!("Installing with pip, in {}: {wanted}", environment.display());
        cmd!(sh, "/usr/bin/python3 -m venv --clear {environment}").run()?;
        cmd!(sh, "{environment}/bin/pip install --quiet {PYTHON_PACKAGES...}").run()?;
        sh.write_file(record, wanted)?;
    }
    Ok(environment.join("bin"))
}
