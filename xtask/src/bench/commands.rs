//! Benchmarks in which each tool launches a command.

use std::time::Instant;

use anyhow::Result;
use xshell::{Cmd, cmd};

use super::{Bench, print_table};

pub const OURS: &str = "profiler record -F 941 -o out --";
pub const PERF: &str = "perf record --no-bpf-event -F 941 -e cpu-clock -z --call-graph dwarf -o out --";
/// The functions that threads begin in, as perf names them.
const ROOTS: [&str; 7] =
    ["start_thread", "_start", "_dl_start_user", "clone", "clone3", "thread_start", "GI___clone3"];

/// The percentage of perf's stacks that are complete, and each one's leaf and module.
pub fn perf_samples(bench: &Bench) -> Result<(f64, Vec<(String, String)>)> {
    let script = bench
        .command("perf script -i out --no-inline --max-stack 1000 -F ip,sym,dso")
        .ignore_stderr()
        .output()?;
    let frame = |line: &str| {
        let (function, module) = line.trim().split_once(' ')?.1.strip_suffix(')')?.rsplit_once(" (")?;
        Some((function.to_owned(), module.to_owned()))
    };
    let (mut complete, mut leaves) = (0, Vec::new());
    for stack in String::from_utf8_lossy(&script.stdout).split("\n\n") {
        let frames: Vec<_> = stack.lines().filter_map(frame).collect();
        // perf often stops just short of a root, which costs its user nothing.
        let is_root = |(name, _): &(String, String)| {
            name.starts_with("__libc_start_") || ROOTS.contains(&name.trim_prefix("__"))
        };
        complete += usize::from(
            frames.iter().rev().take(3).any(is_root)
                || frames.last().is_some_and(|(_, module)| module.starts_with("[kernel")),
        );
        leaves.extend(frames.into_iter().next());
    }
    Ok((100.0 * complete as f64 / leaves.len() as f64, leaves))
}

pub fn seconds(command: Cmd) -> Result<f64> {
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
    let (sh, source) = (&bench.sh, bench.workloads.join("big.cpp"));
    // The command times itself, so that a tool's start and finish are not in its figure.
    let script = r#"date +%s.%N > began; g++ -O2 -c "$0"; date +%s.%N > ended"#;
    let mut inlined_report = None;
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
                if inlined_report.is_none() {
                    inlined_report = Some(seconds(bench.command("perf report -i out --stdio"))?);
                }
                perf_samples(bench)?.0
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
        vec![
            "The same, against perf's default report alone, with inlined functions (one round), s".to_owned(),
            format!("{:.2}", figures[1][1]),
            format!("{:.2}", inlined_report.unwrap_or(f64::NAN)),
            format!("{:.2}", figures[1][1] / inlined_report.unwrap_or(f64::NAN)),
        ],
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
