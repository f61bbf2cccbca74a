//! The processes of a Slurm job on this node.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

/// The tasks of a job, or of one `JOB.STEP`, but not the one that we run in. Each is a child of a `slurmstepd`, which
/// has its step in its title.
pub fn tasks(job: &str) -> Result<Vec<u32>> {
    let stats = procfs::process::all_processes()?
        .flatten()
        .filter_map(|process| Some((process.stat().ok()?, process)));
    let all: FxHashMap<i32, _> = stats.map(|(stat, process)| (stat.pid, (stat, process))).collect();
    let is_step = |pid: i32| {
        let title = all
            .get(&pid)
            .filter(|(stat, _)| stat.comm == "slurmstepd")
            .and_then(|(_, process)| process.cmdline().ok());
        let title = title.unwrap_or_default().join(" ");
        let rest = title.strip_prefix("slurmstepd: [").and_then(|rest| rest.strip_prefix(job));
        rest.is_some_and(|rest| rest.starts_with(['.', ']']) && !rest.starts_with(".extern"))
    };
    let ours: Vec<i32> =
        std::iter::successors(Some(std::process::id() as i32), |pid| Some(all.get(pid)?.0.ppid)).collect();
    let tasks = all
        .values()
        .filter(|(stat, _)| is_step(stat.ppid) && !ours.contains(&stat.pid) && stat.comm != "slurmstepd");
    let tasks: Vec<u32> = tasks.map(|(stat, _)| stat.pid as u32).collect();
    ensure!(
        !tasks.is_empty(),
        "job {job} has no task on this node. Reach its nodes with `srun --overlap --jobid JOB --ntasks-per-node 1 profiler record --slurm-job JOB -o DIR`"
    );
    Ok(tasks)
}
