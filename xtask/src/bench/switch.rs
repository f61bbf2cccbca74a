//! What each tool adds to a context switch. One workload lives through the run, and each tool attaches to it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use super::{Bench, HOST_PROC, print_table};

/// Long enough for the slowest tool to attach.
const ATTACH: Duration = Duration::from_millis(1200);
const DETACH: Duration = Duration::from_millis(300);

/// Each takes the workload's id last.
const TOOLS: [&str; 4] = [
    "profiler record -q -o out -p",
    "offcputime -p",
    "perf record -q --no-bpf-event -o out --switch-events -p",
    "perf record -q --no-bpf-event -o out -e sched:sched_switch --switch-events --call-graph dwarf -p",
];

pub fn pipe(bench: &Bench) -> Result<()> {
    ping_pong(bench, "A pipe ping-pong on one CPU", false, &TOOLS)
}

pub fn futex(bench: &Bench) -> Result<()> {
    ping_pong(bench, "A futex ping-pong on one CPU", true, &TOOLS[..2])
}

/// Neither makes any use of the workload's id.
pub fn outside(bench: &Bench) -> Result<()> {
    bench.compile("built/hooks")?;
    let tools = ["profiler record -q -o out -- sleep 1h", "./hooks out"];
    ping_pong(bench, "A futex ping-pong outside the target", true, &tools)
}

fn ping_pong(bench: &Bench, title: &str, by_futex: bool, tools: &[&str]) -> Result<()> {
    let sh = &bench.sh;
    bench.compile("switches")?;
    let mut workload = Command::from(cmd!(sh, "./switches serve").arg(u8::from(by_futex).to_string()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut cues, answers) = workload.stdin.take().zip(workload.stdout.take()).context("no pipes")?;
    let mut answers = BufReader::new(answers).lines();
    let mut switch_ns = || -> Result<f64> {
        cues.write_all(b"\n")?;
        Ok(answers.next().context("the workload died")??.trim_start_matches("switch_ns=").parse()?)
    };

    let figures = bench.added(tools, |tool| {
        let attached = tool.map(|tool| attach(bench, tool, workload.id())).transpose()?;
        let cost_ns = switch_ns()?;
        tool.zip(attached).map(|(tool, attached)| detach(bench, tool, attached)).transpose()?;
        Ok(cost_ns)
    })?;
    drop(cues);
    workload.wait()?;
    print(title, "A switch, ns", tools, &figures);
    Ok(())
}

/// Its threads yield the CPU while they hold a lock, so nearly all its time goes on switches.
pub fn sysbench(bench: &Bench) -> Result<()> {
    const SCRIPT: &str =
        "read -r cue; exec sysbench threads --threads=4 --thread-locks=2 --thread-yields=100 --time=1 run";
    let event_us = |tool: Option<&str>| -> Result<f64> {
        let mut workload =
            Command::new("sh").args(["-c", SCRIPT]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let attached = tool.map(|tool| attach(bench, tool, workload.id())).transpose()?;
        drop(workload.stdin.take());
        let output = String::from_utf8(workload.wait_with_output()?.stdout)?;
        tool.zip(attached).map(|(tool, attached)| detach(bench, tool, attached)).transpose()?;
        let figure = |label: &str| {
            let text =
                output.lines().find_map(|line| line.trim().strip_prefix(label)).context("sysbench failed")?;
            anyhow::Ok(text.trim().trim_end_matches('s').parse::<f64>()?)
        };
        Ok(1e6 * figure("total time:")? / figure("total number of events:")?)
    };
    let figures = bench.added(&TOOLS[..2], event_us)?;
    print("`sysbench threads`, with 4 threads and 2 locks", "An event, us", &TOOLS, &figures);
    Ok(())
}

/// The figures are the bare cost and the added one.
pub fn print(title: &str, unit: &str, tools: &[&str], figures: &[[f64; 2]]) {
    let row = |(tool, [bare, added]): (&str, &[f64; 2])| {
        let name =
            tool.replace(" -q", "").replace(" --no-bpf-event", "").replace(" -o out", "").replace(" -p", "");
        vec![
            format!("`{name}`"),
            format!("{bare:.0}"),
            format!("{added:.0}"),
            format!("{:.2}", figures[0][1] / added),
        ]
    };
    print_table(title, &["Tool", unit, "Added", "Ours / this"], tools.iter().copied().zip(figures).map(row));
}

/// The id that a child of this process has in the initial PID namespace.
fn host_pid(bench: &Bench, pid: u32) -> Result<String> {
    let children = bench.sh.read_file(format!("{HOST_PROC}/thread-self/children"))?;
    let is_it = |child: &&str| {
        let status = bench.sh.read_file(format!("{HOST_PROC}/{child}/status")).unwrap_or_default();
        status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with(&format!("\t{pid}")))
    };
    Ok(children.split_whitespace().find(is_it).context("the workload died")?.to_owned())
}

pub fn attach(bench: &Bench, tool: &str, pid: u32) -> Result<Child> {
    // offcputime ignores PID namespaces.
    let pid = if tool.starts_with("offcputime") { host_pid(bench, pid)? } else { pid.to_string() };
    let mut command = Command::from(bench.command(tool).arg(pid));
    let mut child = command
        .stdout(std::fs::File::create(bench.sh.current_dir().join("log"))?)
        .stderr(Stdio::null())
        .spawn()?;
    sleep(ATTACH);
    ensure!(child.try_wait()?.is_none(), "`{tool}` did not attach");
    Ok(child)
}

pub fn detach(bench: &Bench, tool: &str, mut child: Child) -> Result<()> {
    let (sh, pid) = (&bench.sh, child.id().to_string());
    cmd!(sh, "sh -c 'kill -INT $0' {pid}").quiet().run()?;
    child.wait()?;
    ensure!(sh.path_exists("out") || sh.read_file("log")?.contains("schedule"), "`{tool}` recorded nothing");
    sleep(DETACH);
    Ok(())
}
