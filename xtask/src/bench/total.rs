//! All that a recording costs, beside perf when that gathers the same facts.

use anyhow::{Context, Result};
use xshell::cmd;

use super::{Bench, print_table};

const OURS: &str = "profiler record -o out --";
const PERF: &str =
    "perf record --no-bpf-event -F 941 -e cpu-clock -z --call-graph dwarf --switch-events -o out --";
const REPORT: &str = "perf report -i out --stdio --no-inline";
const TIME: &str = "/usr/bin/time -f %e,%U,%S,%M -o";

/// Each does a fixed amount of work, `$1` times over. `$0` is the folder of workloads.
const JOBS: [(&str, &str); 6] = [
    ("Two compiles at once", "for it in a b; do for turn in $(seq $(($1 / 3 + 1))); do g++ -O2 -c $0/big.cpp -o $it.o; done & done; wait"),
    ("`redis-benchmark`", "ip link set lo up; redis-server --bind 127.0.0.1 --save '' & until redis-cli ping; do sleep 0.01; done
        redis-benchmark -n ${1}00000 -t set,get; redis-cli shutdown; wait"),
    ("`sysbench threads`", "sysbench threads --threads=4 --thread-locks=2 --thread-yields=100 --time=0 --events=$(($1 * 8000)) run"),
    ("fio", "fio --name=read --filename=data --size=64m --io_size=$(($1 * 200))m --rw=randread --bs=4k --direct=1 --norandommap"),
    ("An OpenMP stencil", "for turn in $(seq $1); do ./heat; done"),
    ("A fork storm", "for turn in $(seq $(($1 * 3000))); do /bin/true; done"),
];

/// Elapsed seconds, CPU seconds and peak megabytes, from a file of `time`'s.
fn usage(bench: &Bench, file: &str) -> Result<[f64; 3]> {
    let figures = Vec::from_iter(bench.sh.read_file(file)?.trim().split(',').flat_map(str::parse::<f64>));
    let [elapsed, user, system, kibibytes] = figures.try_into().ok().context("a job failed")?;
    Ok([elapsed, user + system, kibibytes * 1024.0 / 1e6])
}

/// The job's elapsed seconds, and the tool's own CPU seconds and peak megabytes.
fn measure(bench: &Bench, tool: &str, script: &str, times: u32) -> Result<[f64; 3]> {
    let tool = tool.replace("profiler", &bench.profiler.to_string_lossy());
    let line = format!("unshare --net {TIME} outer {tool} {TIME} inner sh -c");
    bench
        .command(&line)
        .arg(script)
        .arg(&bench.workloads)
        .arg(times.to_string())
        .quiet()
        .ignore_stdout()
        .ignore_stderr()
        .run()?;
    let ([elapsed, job_cpu, _], [_, all_cpu, _]) = (usage(bench, "inner")?, usage(bench, "outer")?);
    let (more_cpu, megabytes) = if tool == PERF {
        bench.command(&format!("{TIME} report {REPORT}")).quiet().ignore_stdout().ignore_stderr().run()?;
        usage(bench, "report").map(|[_, cpu, megabytes]| (cpu, megabytes))?
    } else if let Ok(run) = bench.sh.read_file("out/run.json") {
        // The collector is not waited for, so `time` misses it.
        let cost = &run.parse::<serde_json::Value>()?["cost"];
        let figure = |key: &str| cost[key].as_f64().context("the result has no cost");
        (figure("cpu_ns")? / 1e9, figure("peak_memory_bytes")? / 1e6)
    } else {
        (0.0, 0.0)
    };
    Ok([elapsed, all_cpu - job_cpu + more_cpu, megabytes])
}

pub fn run(bench: &Bench, times: u32) -> Result<()> {
    bench.compile("built/heat")?;
    let mut rows = Vec::new();
    for (name, script) in JOBS {
        let figures = bench.medians(&["env", OURS, PERF], |tool| measure(bench, tool, script, times))?;
        let alone = figures[0][0];
        let [ours, perf] = [figures[1], figures[2]];
        let total = |[elapsed, cpu, _]: [f64; 3]| (elapsed - alone).max(0.0) + cpu;
        let pair = |index: usize, less: f64, decimals: usize| {
            format!("{:.decimals$} / {:.decimals$}", ours[index] - less, perf[index] - less)
        };
        let ratio = format!("{:.2}", total(ours) / total(perf));
        rows.push(vec![
            name.to_owned(),
            format!("{alone:.2}"),
            pair(0, alone, 2),
            pair(1, 0.0, 2),
            ratio,
            pair(2, 0.0, 0),
        ]);
    }
    let headings = ["Job", "Alone, s", "Slowdown, s", "The tool's CPU, s", "Total, ours / perf's", "Peak MB"];
    print_table("Each pair is ours / perf's", &headings, rows);
    Ok(())
}

pub fn replay(bench: &Bench) -> Result<()> {
    let (sh, tool) = (&bench.sh, bench.profiler.with_file_name("examples/replay"));
    let mut rows = Vec::new();
    for (name, script) in [JOBS[0], JOBS[2]] {
        let script = script
            .replace("$0", &bench.workloads.to_string_lossy())
            .replace("$(($1 * 8000))", "0")
            .replace("$1", "1");
        rows.push(vec![name.to_owned(), cmd!(sh, "{tool} {script}").read()?]);
    }
    let headings = ["Events of", "Mean frames", "Stacks a second", "Budget of 256 CPUs", "Times over"];
    print_table("One thread, on replayed events (one round)", &headings, rows);
    Ok(())
}
