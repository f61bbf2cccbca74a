//! Benchmarks in which each tool launches a command.

use std::time::Instant;

use anyhow::Result;
use xshell::{Cmd, cmd};

use super::{Bench, print_table};

fn seconds(command: Cmd) -> Result<f64> {
    let start = Instant::now();
    command.quiet().ignore_stdout().ignore_stderr().run()?;
    Ok(start.elapsed().as_secs_f64())
}

pub fn start(bench: &Bench) -> Result<()> {
    let tools = ["profiler record -o out --", "perf record --no-bpf-event -o out", "perf record -o out"];
    let figures = bench.medians(&tools, |tool| Ok([seconds(bench.command(tool).arg("true"))?]))?;
    let row = |(tool, [time]): (&str, &[f64; 1])| {
        vec![
            format!("`{} true`", tool.replace(" -o out", "")),
            format!("{time:.3}"),
            format!("{:.2}", figures[0][0] / time),
        ]
    };
    print_table(
        "Recording `true`",
        &["Command", "Seconds", "Ours / this"],
        tools.into_iter().zip(&figures).map(row),
    );
    Ok(())
}

pub fn compile(bench: &Bench) -> Result<()> {
    const OURS: &str = "profiler record -F 941 -o out --";
    const PERF: &str = "perf record --no-bpf-event -F 941 -e cpu-clock -z --call-graph dwarf -o out --";
    let (sh, source) = (&bench.sh, bench.workloads.join("big.cpp"));
    // The command times itself, so that a tool's start and finish are not in its figure.
    let script = r#"date +%s.%N > began; g++ -O2 -c "$0"; date +%s.%N > ended"#;
    let figures = bench.medians(&["env", OURS, PERF], |&tool| {
        let mut whole = seconds(bench.command(tool).args(["sh", "-c", script]).arg(&source))?;
        let clock = |file| anyhow::Ok(sh.read_file(file)?.trim().parse::<f64>()?);
        let compile = clock("ended")? - clock("began")?;
        let complete_percent = match tool {
            OURS => {
                let summary: serde_json::Value =
                    serde_json::from_str(&bench.command("profiler report out --format json").read()?)?;
                summary["complete_stacks_percent"].as_f64().unwrap_or(0.0)
            }
            PERF => {
                whole += seconds(bench.command("perf report -i out --stdio --no-inline"))?;
                let stacks =
                    bench.command("perf script -i out --no-inline -F ip,sym").ignore_stderr().read()?;
                let roots: Vec<&str> =
                    stacks.split("\n\n").filter_map(|stack| stack.trim().lines().last()).collect();
                100.0 * roots.iter().filter(|root| root.ends_with(" _start")).count() as f64
                    / roots.len() as f64
            }
            _ => return Ok([compile, 0.0, 0.0, 0.0]),
        };
        let sizes = cmd!(sh, "find out -type f -printf '%s\n'").read()?;
        Ok([compile, whole - compile, sizes.lines().flat_map(str::parse::<f64>).sum(), complete_percent])
    })?;
    let row = |label: &str, index: usize, scale: f64, decimals: usize| {
        let [ours, perf] = [figures[1][index], figures[2][index]];
        vec![
            label.to_owned(),
            format!("{:.decimals$}", ours * scale),
            format!("{:.decimals$}", perf * scale),
            format!("{:.2}", ours / perf),
        ]
    };
    let rows = [
        row(&format!("The compile, s ({:.2} alone)", figures[0][0]), 0, 1.0, 2),
        row("All other time, up to a report, s", 1, 1.0, 2),
        row("The result, kB", 2, 1e-3, 0),
        row("Complete stacks, %", 3, 1.0, 1),
    ];
    print_table(
        "A g++ compile, at 941 Hz",
        &["", "profiler", "`perf record -z --call-graph dwarf`", "Ours / perf's"],
        rows,
    );
    Ok(())
}
