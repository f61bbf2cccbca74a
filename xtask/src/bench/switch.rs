//! What each tool adds to a context switch. One workload lives through the run, and each tool attaches to it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use super::{Bench, print_table};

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

pub fn run(bench: &Bench) -> Result<()> {
    let (sh, source) = (&bench.sh, bench.workloads.join("switches.c"));
    cmd!(sh, "cc -O2 -fomit-frame-pointer -pthread {source} -o switches").quiet().run()?;
    let mut workload =
        Command::from(cmd!(sh, "./switches serve")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut cues, answers) = workload.stdin.take().zip(workload.stdout.take()).context("no pipes")?;
    let mut answers = BufReader::new(answers).lines();
    let mut switch_ns = || -> Result<f64> {
        cues.write_all(b"\n")?;
        Ok(answers.next().context("the workload died")??.trim_start_matches("switch_ns=").parse()?)
    };
    let figures = bench.medians(&TOOLS, |tool| {
        let before_ns = switch_ns()?;
        let attached = attach(bench, tool, workload.id())?;
        let during_ns = switch_ns()?;
        detach(bench, tool, attached)?;
        let bare_ns = before_ns.midpoint(switch_ns()?);
        Ok([bare_ns, during_ns - bare_ns])
    })?;
    drop(cues);
    workload.wait()?;
    let row = |(tool, [bare_ns, added_ns]): (&str, &[f64; 2])| {
        let name =
            tool.replace(" -q", "").replace(" --no-bpf-event", "").replace(" -o out", "").replace(" -p", "");
        vec![
            format!("`{name}`"),
            format!("{bare_ns:.0}"),
            format!("{added_ns:.0}"),
            format!("{:.3}", figures[0][1] / added_ns),
        ]
    };
    let headings = ["Tool", "Bare switch, ns", "Added, ns", "Ours / this"];
    print_table("A pipe ping-pong on one CPU", &headings, TOOLS.into_iter().zip(&figures).map(row));
    Ok(())
}

fn attach(bench: &Bench, tool: &str, pid: u32) -> Result<Child> {
    let mut command = Command::from(bench.command(tool).arg(pid.to_string()));
    let mut child = command
        .stdout(std::fs::File::create(bench.sh.current_dir().join("log"))?)
        .stderr(Stdio::null())
        .spawn()?;
    sleep(ATTACH);
    ensure!(child.try_wait()?.is_none(), "`{tool}` did not attach");
    Ok(child)
}

fn detach(bench: &Bench, tool: &str, mut child: Child) -> Result<()> {
    let (sh, pid) = (&bench.sh, child.id().to_string());
    cmd!(sh, "sh -c 'kill -INT $0' {pid}").quiet().run()?;
    child.wait()?;
    ensure!(sh.path_exists("out") || sh.read_file("log")?.contains("schedule"), "`{tool}` recorded nothing");
    sleep(DETACH);
    Ok(())
}
