//! Jobs under a real, private Slurm of two nodes.

use super::mpi::{OPEN_MPI, check};
use super::{SOURCES, build_and};
use crate::support::*;

fn in_cluster(scratch: &Scratch, script: &str) -> Finished {
    let start = format!(
        "sh {SOURCES}/workloads/slurm.sh; export SLURM_CONF=$PWD/slurm.conf; {OPEN_MPI}
        await() {{ tries=0; until \"$@\"; do [ $((tries += 1)) -lt 600 ]; sleep 0.1; done; }}"
    );
    build_and(scratch, "unshare --net --uts --pid --fork --mount-proc", &format!("{start}\n{script}"))
}

#[test]
fn an_mpi_job_on_two_nodes_is_one_run_with_an_outlying_node() {
    let scratch = Scratch::new();
    let finished = in_cluster(
        &scratch,
        "OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo srun --mpi=pmix -N2 -n2 $PROFILER record -o out -- ./ranks 1.5",
    );
    assert_eq!(finished.stderr.matches("run: profiler report out").count(), 1);
    check(&scratch, &finished);
    let summary = scratch.view("summary");
    assert_eq!(summary["results"], serde_json::json!(["out/n1", "out/n2"]));
    assert!(summary["outlying_node"] == "n2" && summary["complete"] == true);
    assert!(scratch.run("profiler report out").ok().stdout.contains("Next: profiler report out --view mpi"));
}

#[test]
fn nodes_that_start_apart_are_aligned_and_a_term_leaves_good_results() {
    let scratch = Scratch::new();
    let script = r#"cat > job << 'END'
#!/bin/sh
srun sh -c 'sleep $((2 * SLURM_NODEID)); exec $PROFILER record -o out -- $WORKLOADS/cpu busy 1000000'
END
        job=$(sbatch --parsable -N2 job); await test -e out/n2/run.json; sleep 1; $PROFILER control out mark late
        sleep 1; scancel $job; is_over() { [ -z "$(squeue --noheader)" ]; }; await is_over"#;
    in_cluster(&scratch, script);
    let (summary, timeline) = (scratch.view("summary"), scratch.view("timeline --group-by node --steps 40"));
    assert!(summary["complete"] == true);
    let late_ns = number(&row(&summary["nodes"], "node", "n2")["start_ns"]);
    assert_in("the second node's start, s", late_ns as f64 / 1e9, 1.0..=4.0);
    let steps = list(&row(&timeline["rows"], "node", "n2")["steps"]);
    let before = steps.iter().take_while(|step| step.is_null()).count() as i64;
    assert!((before - late_ns / number(&timeline["step_ns"])).abs() <= 1 && !steps[37].is_null());
    let running = |range: &str| {
        Vec::from_iter(
            list(&scratch.view(&format!("threads --group-by node {range}"))["rows"])
                .iter()
                .map(|row| number(&row["lifetime_ns"])),
        )
    };
    let [first_ns, second_ns] = running("--from late")[..] else { panic!("not two nodes") };
    assert_near("the nodes' time after the mark", first_ns, second_ns, 30.0);
    assert_eq!(running("--to 0.5s").len(), 1);
}

#[test]
fn a_running_job_is_attached_to_by_its_id_here_or_on_each_of_its_nodes() {
    let scratch = Scratch::new();
    let script = r#"srun -N2 -n2 sh -c 'touch up$SLURM_PROCID; exec $WORKLOADS/cpu busy 1000000' & await test -e up0 -a -e up1
        job=$(squeue --noheader --format %A); record --slurm-job $job -d 0.5
        srun --overlap --jobid $job -N2 --ntasks-per-node 1 $PROFILER record --slurm-job $job.0 -d 0.5 -o each
        ! $PROFILER record --slurm-job 9$job; scancel $job"#;
    assert!(in_cluster(&scratch, script).stderr.contains("has no task on this node"));
    let ranks = scratch.view("threads --group-by rank");
    assert!(
        list(&ranks["rows"]).len() == 2
            && list(&ranks["rows"]).iter().all(|row| number(&row["running_ns"]) > 100 * MS)
    );
    assert!(scratch.run("profiler report each").ok().stdout.contains(" on 2 nodes"));
}

#[test]
fn vtunes_line_records_one_rank_of_a_multi_prog_job() {
    let scratch = Scratch::new();
    let script = r#"ln -s $PROFILER amplxe-cl
        echo '0 ./amplxe-cl -c locksandwaits -r vtune-results -trace-mpi -data-limit=0 -call-stack-mode=all -target-duration-type=long -- ./ranks 1' > programs
        echo '1 ./ranks 1' >> programs; srun --mpi=pmix -N1 -n2 --multi-prog programs; ./amplxe-cl -report summary -r vtune-results.n1; mv vtune-results out"#;
    let finished = in_cluster(&scratch, script);
    assert!(finished.stderr.contains("Time in MPI") && finished.stdout.contains("Time in MPI"));
    let view = scratch.view("mpi");
    assert!(list(&view["rows"]).len() == 1 && view["rows"][0]["rank"] == 0);
}
