//! Floods, kills and other users.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill, killpg};
use profiler::model::{Call, Loss};
use profiler::store::Stored;

use super::debug_files::BUILD;
use super::{build_and, python, result};
use crate::launch::collector_of;
use crate::support::*;

fn lost(recording: &Recording, loss: Loss) -> i64 {
    recording.run.lost.get(loss.name()).map_or(0, |&count| count as i64)
}

#[test]
fn twenty_thousand_threads_and_a_storm_of_processes_are_all_there_or_counted() {
    for (scene, count) in [("crowd", 20_000), ("storm", 5000)] {
        let scratch = Scratch::new();
        let finished = scratch.run(&format!("profiler record -o out -- @processes {scene} {count}")).ok();
        let recording = Recording::open(&scratch.path().join("out"));
        let missing = count + 1 - recording.threads.len() as i64 - lost(&recording, Loss::Threads);
        println!("{}{missing} are missing\n{}", finished.stdout, finished.stderr);
        // A thread reports at least when it begins and when it ends.
        assert!((0..=lost(&recording, Loss::Reports) / 2).contains(&missing));
    }
}

#[test]
fn what_a_stopped_collector_has_no_room_for_is_counted() {
    const CALLS: i64 = 900_000;
    let scratch = Scratch::new();
    let line = format!("profiler record -q -o out --region tick -- @processes flood {CALLS}");
    let mut profiler = Running::start(&mut scratch.command(&line));
    profiler.fact("ready");
    let collector = collector_of(profiler.pid());
    kill(collector, Signal::SIGSTOP).unwrap();
    profiler.cue();
    profiler.fact("per_second");
    kill(collector, Signal::SIGCONT).unwrap();
    profiler.cue();
    assert_eq!(profiler.wait(), Some(0));
    let out = scratch.path().join("out");
    let (recording, calls) = (Recording::open(&out), Stored::open(&out).unwrap().load::<Call>(&[]).unwrap());
    println!("{:?}", recording.run.lost);
    assert_eq!(calls.iter().map(|call| call.count).sum::<i64>() + lost(&recording, Loss::Calls), CALLS);
    let missing = 6001 - recording.threads.len() as i64;
    assert!(
        lost(&recording, Loss::Calls) > 0 && (0..=lost(&recording, Loss::Reports) / 2).contains(&missing)
    );
    let note =
        format!("calls {}", profiler::analysis::units::thousands(lost(&recording, Loss::Calls) as u64));
    assert!(scratch.run("profiler report out --view threads").ok().stdout.contains(&note));
}

#[test]
fn kill_9_at_any_moment_leaves_the_target_a_result_that_opens_and_nothing_in_the_kernel() {
    let samplers = || fs::read_to_string("/proc/kallsyms").unwrap().matches("_cpu_sample\t[bpf]").count();
    let (before, mut random) = (samplers(), fastrand::Rng::with_seed(1));
    let mut target = Running::start(Scratch::new().command("@waits steady").current_dir("/"));
    target.fact("pid");
    for run in 0..std::env::var("PROFILER_TEST_RUNS").map_or(4, |runs| runs.parse().unwrap()) {
        let (scratch, extras) = (Scratch::new(), if run % 2 == 0 { "" } else { "--with heap" });
        let mut command =
            scratch.command(&format!("profiler record -o out -d 0.3 {extras} -p {}", target.pid()));
        let mut profiler = Running::start(command.stderr(Stdio::null()));
        sleep_ms(random.u64(..1200));
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", profiler.pid())).unwrap_or_default();
        for collector in children.split_whitespace() {
            _ = kill(nix::unistd::Pid::from_raw(collector.parse().unwrap()), Signal::SIGKILL);
        }
        _ = killpg(profiler.pid(), Signal::SIGKILL);
        profiler.wait();
        eventually("the probes are gone", || samplers() <= before && crate::heap::uprobes(&scratch) == 0);
        if scratch.path().join("out/run.json").exists() {
            Recording::open(&scratch.path().join("out"));
            scratch.run("profiler report out").ok();
        }
    }
    target.cue();
    assert_eq!(target.fact("survived"), 1);
}

#[test]
fn another_user_can_neither_read_nor_steer_nor_plant_a_link() {
    let scratch = Scratch::new();
    scratch.share_profiler();
    let stranger = format!("/usr/bin/setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups");
    let target = Running::start(&mut scratch.command("sleep 1000"));
    let recording = attach(&scratch, &format!("-p {}", target.pid()), || {
        for attempt in [
            "./shared report out",
            "./shared control out pause",
            "./shared control out stop",
            "ln -s /etc out/samples2",
            "cat out/run.json",
        ] {
            let finished = scratch.run(&format!("{stranger} {attempt}"));
            assert!(
                finished.code != Some(0)
                    && ["ermission denied", "is private"].iter().any(|cause| finished.stderr.contains(cause)),
                "{attempt}: {finished:?}"
            );
        }
    });
    assert!(recording.run.pauses.is_empty());
}

#[test]
fn no_file_is_read_for_a_process_whose_user_could_not_read_it() {
    let scratch = Scratch::new();
    let script = format!(
        "{BUILD}; mkdir -m 700 private; mkdir -m 755 public
        for it in private public; do
            build ${{it}}_link; link ${{it}}_link $it/$it.dbg; ln -s $it/$it.dbg .
            (cd $it; build ${{it}}_dwo -gsplit-dwarf; mv ${{it}}_dwo ..)
        done
        build sealed; chmod 711 sealed
        record -- sh -ec 'for it in *_link *_dwo sealed; do setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups ./$it; done'"
    );
    build_and(&scratch, "", &script);
    let recording = result(&scratch);
    // Only debug data knows of the inlined function.
    let knows = |name: &str| {
        recording.frames.iter().any(|frame| &*frame.module == name && &*frame.function == "stir")
    };
    let programs = ["public_link", "public_dwo", "sealed", "private_link", "private_dwo"];
    assert_eq!(programs.map(knows), [true, true, true, false, false]);
    recording.assert_stacks_are_whole();
}

#[test]
fn no_secret_of_a_stack_an_environment_or_a_childs_arguments_is_in_the_result() {
    const SEARCH: &str = "import glob, pyarrow.parquet as pq
text = open('out/run.json').read() + ''.join(str(pq.read_table(part).to_pylist()) for part in glob.glob('out/*/*.parquet'))
print(*(word in text for word in ['brief_work', 'hunter', str(list(b'hunter'))[1:-1]]))";
    let scratch = Scratch::new();
    fs::write(scratch.path().join("job"), "$WORKLOADS/processes confide 0 $SECRET-in-arguments; true")
        .unwrap();
    scratch.run("env SECRET=hunter profiler record -o out --with heap,lock-order,switches -- sh job").ok();
    result(&scratch);
    let found = run(scratch.command(&format!("{} -c", python())).arg(SEARCH)).ok().stdout;
    assert_eq!(found, "True False False\n");
}
