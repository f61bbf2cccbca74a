//! Real MPI, with ranks that time their own calls.

use super::build_and;
use crate::support::*;

pub const OPEN_MPI: &str = "mpicc.openmpi -O2 -g -o ranks $BUILT/ranks.c
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_btl=self,vader,tcp";
/// MPI listens on every interface that it finds.
const OWN_NETWORK: &str = "ip link set lo up";

/// Checks the result in `out` against what the ranks printed.
pub fn check(scratch: &Scratch, finished: &Finished) {
    let view = scratch.view("mpi");
    assert_eq!((list(&view["rows"]).len(), number(&view["slowest_rank"])), (2, 1));
    for row in list(&view["rows"]) {
        let own = percent(
            finished.fact(&format!("mpi_{}", row["rank"])),
            finished.fact(&format!("wall_{}", row["rank"])),
        );
        assert_in(
            &format!("error in rank {}'s share of {own:.0}%, points", row["rank"]),
            row["mpi_percent"].as_f64().unwrap() - own,
            -3.0..=3.0,
        );
    }
    let call = &view["calls"][0];
    assert!(
        call["call"] == "MPI_Sendrecv" && call["function"] == "exchange" && call["source"] == "ranks.c:22",
        "{call}"
    );
    let first = &scratch.view("summary")["rows"];
    assert!(first.to_string().contains("MPI ranks wait for rank 1, on "), "{first}");
}

fn record_ranks(script: &str) -> Scratch {
    let scratch = Scratch::new();
    check(&scratch, &build_and(&scratch, "unshare --net", &format!("{OWN_NETWORK}; {script}")));
    scratch
}

#[test]
fn each_ranks_share_matches_its_own_clock_under_open_mpi_and_mpich() {
    let runs = std::env::var("PROFILER_TEST_RUNS").map_or(2, |runs| runs.parse().unwrap());
    for run in 0..runs {
        record_ranks(&format!(
            "{OPEN_MPI}; record -- mpirun.openmpi --mca mpi_yield_when_idle {} -np 2 ./ranks 1.5",
            run % 2
        ));
    }
    let scratch =
        record_ranks("mpicc.mpich -O2 -g -o ranks $BUILT/ranks.c; record -- mpirun.mpich -np 2 ./ranks 1.5");
    let by_rank = scratch.view("threads --group-by rank --rank 0");
    assert!(list(&by_rank["rows"]).len() == 1 && number(&by_rank["rows"][0]["spin_ns"]) > 600 * MS);
    assert_eq!(scratch.view("hotspots --rank 1 --no-inline")["rows"][0]["function"], "compute");
}

#[test]
fn ranks_that_mpirun_starts_share_one_result_and_one_collector() {
    let scratch =
        record_ranks(&format!("{OPEN_MPI}; mpirun.openmpi -np 2 $PROFILER record -o out -- ./ranks 1.5"));
    assert_eq!(list(&scratch.view("summary")["results"]).len(), 1);
}

#[test]
fn sixteen_ranks_at_once_make_one_result_and_a_later_job_cannot_add_to_it() {
    let scratch = Scratch::new();
    // Each waits for all, and the first then counts the collectors.
    let rank = r#"touch up$SLURM_PROCID; until [ $(ls up* | wc -l) = 16 ]; do sleep 0.1; done
        [ $SLURM_PROCID != 0 ] || echo collectors=$(grep -las 'profiler.collecto[r]' /proc/[0-9]*/cmdline | wc -l); sleep 0.$((SLURM_PROCID % 8 + 2))"#;
    std::fs::write(scratch.path().join("rank"), rank).unwrap();
    let launch = "export SLURM_JOB_ID=7 SLURM_STEP_ID=0
        for rank in $(seq 0 15); do SLURM_PROCID=$rank $PROFILER record -o out -- sh rank & ranks=\"$ranks $!\"; done
        for rank in $ranks; do wait $rank; done";
    let finished = scratch.script("unshare --pid --fork --mount-proc", launch).ok();
    assert_eq!((finished.fact("collectors"), finished.stderr.matches("Thread time").count()), (1, 1));
    let view = scratch.view("threads --group-by rank");
    let mut ranks: Vec<i64> = list(&view["rows"]).iter().map(|row| number(&row["rank"])).collect();
    ranks.sort_unstable();
    assert!(ranks.into_iter().eq(0..16) && list(&view["results"]).len() == 1 && view["complete"] == true);
    scratch
        .run("env SLURM_JOB_ID=7 SLURM_STEP_ID=1 profiler record -o out -- true")
        .fails(1, &["out has another recording"]);
    scratch
        .run("env SLURM_JOB_ID=7 SLURM_STEP_ID=1 profiler record -o . -- true")
        .fails(1, &["has another recording"]);
    assert_eq!(scratch.run("profiler report").ok().stdout, scratch.run("profiler report out").ok().stdout);
}
