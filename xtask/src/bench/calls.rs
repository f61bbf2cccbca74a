//! What uprobes cost, beside the tools that find leaks and check the order of locks.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use super::commands::seconds;
use super::switch::{attach, detach, print};
use super::{Bench, print_table};

const MEMLEAK: &str = "memleak-bpfcc";
const SQL: &str = "create table t as with recursive n(i) as (select 1 union all select i + 1 from n limit 100000)
    select i, hex(randomblob(12)) as name from n; create index names on t(name); select count(distinct name) from t";

/// The seconds that a program takes, without the tool's start and finish where those can be told apart.
fn time(bench: &Bench, tool: &str, program: &[&str]) -> Result<[f64; 1]> {
    if tool == MEMLEAK {
        return under_memleak(bench, program);
    }
    let whole = seconds(bench.command(tool).args(program))?;
    let Ok(run) = bench.sh.read_file("out/run.json") else { return Ok([whole]) };
    Ok([run.parse::<serde_json::Value>()?["duration_ns"].as_f64().context("no duration")? / 1e9])
}

/// It attaches to a shell, which then becomes the program.
fn under_memleak(bench: &Bench, program: &[&str]) -> Result<[f64; 1]> {
    let shell = bench.command("sh -c").args([r#"read -r cue; exec "$@""#, "sh"]).args(program);
    let mut shell = Command::from(shell).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    let tool = bench.command(&format!("/usr/sbin/{MEMLEAK} -p {} 1", shell.id()));
    let tool =
        tool.env("BCC_KERNEL_SOURCE", bench.sh.current_dir().join("headers")).env("PYTHONUNBUFFERED", "1");
    let mut tool = Command::from(tool).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut lines = BufReader::new(tool.stdout.take().context("no pipe")?).lines().map_while(Result::ok);
    ensure!(lines.any(|line| line.contains("outstanding allocations")), "{MEMLEAK} did not attach");
    let started = Instant::now();
    drop(shell.stdin.take());
    ensure!(shell.wait()?.success(), "{program:?} failed");
    let seconds = started.elapsed().as_secs_f64();
    tool.kill().and_then(|()| tool.wait())?;
    Ok([seconds])
}

/// The first tool is none, and the second is ours.
fn compare(bench: &Bench, title: &str, tools: &[&str], program: &[&str]) -> Result<()> {
    let figures = bench.medians(tools, |tool| time(bench, tool, program))?;
    let added = |index: usize| figures[index][0] - figures[0][0];
    let row = |index: usize| {
        let name = tools[index].replace(" -o out --", "").replace(" -o out", "");
        vec![format!("`{name}`"), format!("{:.2}", added(index)), format!("{:.2}", added(1) / added(index))]
    };
    let title = format!("{title}, {:.2} s alone", figures[0][0]);
    print_table(&title, &["Tool", "Added, s", "Ours / this"], (1..tools.len()).map(row));
    Ok(())
}

pub fn heap(bench: &Bench) -> Result<()> {
    let (sh, source) = (&bench.sh, bench.workloads.join("guarded.cpp"));
    // bcc compiles against a kernel's headers, though for a process it needs only the registers' layout.
    let prepare = "mkdir -p headers; for folder in /usr/src/linux-headers-*; do cp -rn $folder/arch $folder/include headers; done
        g++ -std=c++20 -E $0 -o unit.ii";
    cmd!(sh, "sh -ec {prepare} {source}").quiet().run()?;
    let tools = ["env", "profiler record --with heap -o out --", MEMLEAK, "valgrind", "heaptrack -o out"];
    compare(bench, "SQLite", &tools, &["sqlite3", ":memory:", SQL])?;
    let compiler = cmd!(sh, "g++ -print-prog-name=cc1plus").read()?;
    compare(
        bench,
        "A compile",
        &tools,
        &[&compiler, "-quiet", "-std=c++20", "-O2", "-fpreprocessed", "unit.ii", "-o", "unit.s"],
    )
}

pub fn lock_order(bench: &Bench) -> Result<()> {
    bench.compile("order")?;
    let tools = ["env", "profiler record --with lock-order -o out --", "valgrind --tool=helgrind"];
    compare(bench, "Two locks, taken in each order 20,000 times", &tools, &["./order", "inverted", "20000"])?;
    compare(bench, "SQLite", &tools, &["sqlite3", ":memory:", &SQL.replace("100000", "30000")])
}

/// A process beside the target, with the same libc, does nothing but allocate.
pub fn bystander(bench: &Bench) -> Result<()> {
    const TOOL: &str = "profiler record -q --with heap,lock-order -o out -- sleep 1h";
    let figures = bench.added(&[TOOL], |tool| {
        let attached = tool.map(|tool| attach(bench, tool, 0)).transpose()?;
        let milliseconds = 1e3 * seconds(bench.command("sqlite3 :memory:").arg(SQL))?;
        attached.map(|attached| detach(bench, TOOL, attached)).transpose()?;
        Ok(milliseconds)
    })?;
    print("SQLite, outside the target", "A run, ms", &[TOOL], &figures);
    Ok(())
}
