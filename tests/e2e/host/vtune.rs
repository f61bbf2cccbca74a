//! VTune's command lines, with only the program's name changed.

use std::fs;

use super::{as_user, build_and, result};
use crate::support::*;

#[test]
fn collections_reports_and_commands_run_as_they_are() {
    let scratch = Scratch::new();
    let script = r#"ln -s $PROFILER amplxe-cl; ln -s $PROFILER vtune; PATH=$PWD:$PATH; mkdir elsewhere
        printf '#!/bin/sh\npwd > where; $WORKLOADS/cpu busy 200\n' > app; chmod +x app
        amplxe-cl -collect hotspots -result-dir out ./app
        amplxe-cl -collect advanced-hotspots -app-working-dir $PWD/elsewhere -- ./app; test -e elsewhere/where -a -e r000ah/run.json
        vtune --collect=threading -quiet -knob sampling-interval=0.5 -r 'x/r@@{at}' ./app; grep -q '"frequency_hz": 2000' x/r00tr/run.json
        vtune -R hotspots -r out -format csv -csv-delimiter semicolon -group-by module -filter process=cpu -limit 1 -report-output table
        vtune -report hotspots -r out -call-stack-mode user-only -format json > user
        for report in summary top-down callstacks; do vtune -report $report -r out | grep -q busy; done
        vtune -c hotspots -r steered -start-paused -- sh -c 'vtune -command resume -r steered; ./app; vtune -command stop -r steered'
        $WORKLOADS/shapes clock 100000 & trap "kill $!" EXIT; sleep 0.2
        vtune -c io -target-process shapes -d 0.3 -r named; vtune -c system-overview -analyze-system -r node ./app
        for result in named node; do vtune -R hotspots -r $result -limit 0 | grep -q read_clock; done"#;
    build_and(&scratch, "unshare --pid --fork --mount-proc", script);
    let read = |name: &str| fs::read_to_string(scratch.path().join(name)).unwrap();
    assert!(
        result(&scratch).sampled_ns(&["busy"]) > 100 * MS
            && Recording::saved(&scratch.path().join("steered")).sampled_ns(&["busy"]) > 100 * MS
    );
    assert!(
        read("table").starts_with("self_ns;")
            && read("table").ends_with(";cpu\n")
            && read("table").lines().count() == 2
    );
    assert!(!read("user").contains("[vdso]") && read("user").contains("churn"));
    scratch.run("./vtune -collect gpu-offload ./app").fails(1, &["gpu-offload is not supported"]);
    scratch
        .run("./vtune -collect hotspots -no-follow-child ./app")
        .fails(1, &["-no-follow-child is not supported"]);
}

#[test]
fn a_users_ranks_go_through_sudo_once_and_without_it_fail_at_once() {
    let scratch = Scratch::new();
    scratch.share_profiler();
    let script = "ln -sf shared amplxe-cl; export SLURM_JOB_ID=1 SLURM_STEP_ID=0; rank() { SLURM_PROCID=$1 ./amplxe-cl -collect hotspots -result-dir out sleep 1; }
        rank 1 & rank 0; wait $!";
    as_user(&scratch, "nobody ALL=(ALL) ALL", script).fails(1, &["no privilege", "password is required"]);
    as_user(
        &scratch,
        &format!("nobody ALL=(root) NOPASSWD: {}/shared collector *", scratch.path().display()),
        script,
    )
    .ok();
    let view = scratch.view("threads --group-by rank");
    assert_eq!((list(&view["rows"]).len(), list(&view["results"]).len()), (2, 1));
}
