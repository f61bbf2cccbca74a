//! Reports on a job of many nodes, each a copy of one real recording.

use anyhow::{Context, Result};
use xshell::cmd;

use super::{Bench, print_table};

const NODES: [usize; 3] = [16, 64, 256];
const VIEWS: [&str; 5] = ["summary", "mpi", "hotspots", "top-down", "timeline"];

pub fn run(bench: &Bench) -> Result<()> {
    let (sh, profiler, source) = (&bench.sh, &bench.profiler, bench.workloads.join("built/ranks.c"));
    cmd!(sh, "mpicc.openmpi -O2 -g -o ranks {source}").quiet().run()?;
    // As many samples as 64 CPUs give in half a minute.
    let record = "profiler record -q -F 20000 -o node -- unshare --net sh -ec";
    let job = "ip link set lo up; mpirun.openmpi --allow-run-as-root --oversubscribe -np 2 ./ranks 10";
    bench.command(record).arg(job).quiet().ignore_stdout().run()?;
    let mut run: serde_json::Value = sh.read_file("node/run.json")?.parse()?;
    let mut rows = Vec::from(VIEWS.map(|view| vec![format!("`{view}`")]));
    for nodes in NODES {
        let job = sh.create_dir(format!("job{nodes}"))?;
        for name in (0..nodes).map(|number| format!("n{number}")) {
            cmd!(sh, "cp -rl node {job}/{name}").quiet().run()?;
            (run["node"], run["recording"]) = (name.clone().into(), name.clone().into());
            sh.remove_path(job.join(&name).join("run.json"))?;
            sh.write_file(job.join(&name).join("run.json"), run.to_string())?;
        }
        for (view, row) in VIEWS.iter().zip(&mut rows) {
            let figures =
                cmd!(sh, "/usr/bin/time -f '%e %M' {profiler} report {job} --view {view} -o /dev/null")
                    .read_stderr()?;
            let (seconds, kib) = figures.split_once(' ').context("time said nothing")?;
            row.push(format!("{seconds} s, {:.0} MB", kib.parse::<f64>()? * 1024e-6));
        }
    }
    let headings = NODES.map(|nodes| format!("{nodes} nodes"));
    print_table(
        "A report on a job (one round)",
        &[&["View"][..], &headings.each_ref().map(String::as_str)].concat(),
        rows,
    );
    Ok(())
}
