//! Tests that need programs which the guests lack: compilers, runtimes and sudo.

mod changes;
mod checkers;
mod control;
mod debug_files;
mod diff;
mod exports;
mod formats;
mod hardware;
mod mpi;
mod openmp;
mod resolve;
mod runtimes;
mod slurm;
mod survival;
mod toolchains;
mod vtune;

use std::fs;

use crate::launch::DESCRIBE;
use crate::support::*;

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");

/// Runs a script that builds programs from the files in `$BUILT`. `record` leaves a result in `out`, or in `$OUT`.
fn build_and(scratch: &Scratch, prefix: &str, script: &str) -> Finished {
    let start =
        format!(r#"BUILT={SOURCES}/workloads/built; record() {{ $PROFILER record -o ${{OUT:-out}} "$@"; }}"#);
    let finished = scratch.script(prefix, &format!("{start}\n{script}")).ok();
    println!("{}", finished.stderr);
    finished
}

fn tool(name: &str) -> String {
    std::env::var(format!("PROFILER_TEST_{name}"))
        .expect("run this with `cargo xtask e2e`, which installs the readers")
}

fn python() -> String {
    tool("PYTHON")
}

fn result(scratch: &Scratch) -> Recording {
    Recording::finished(&scratch.path().join("out"))
}

#[test]
fn a_compile_has_whole_stacks() {
    let (recording, _) = record(&format!("g++ -O2 -c {SOURCES}/workloads/big.cpp"));
    assert!(recording.samples.len() > 1000 && recording.sampled_ns(&["toplev::main"]) > 1000 * MS);
    assert_eq!(["g++", "cc1plus", "as"].map(|name| recording.named(name).is_empty()), [false; 3]);
    recording.assert_stacks_are_whole();
}

/// Runs a script as an ordinary user, in a mount namespace where that user has this line of sudoers.
fn as_user(scratch: &Scratch, sudoers: &str, script: &str) -> Finished {
    fs::write(
        scratch.path().join("sudoers"),
        format!("Defaults env_reset, use_pty, !fqdn\nroot ALL=(ALL) ALL\n{sudoers}\n"),
    )
    .unwrap();
    fs::write(scratch.path().join("script"), script).unwrap();
    let user = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --groups 42,43");
    scratch.script(
        "unshare --mount",
        &format!("mount --bind sudoers /etc/sudoers; setsid --wait {user} sh -e script"),
    )
}

#[test]
fn without_root_only_the_collector_goes_through_sudo() {
    let scratch = Scratch::new();
    scratch.share_profiler();
    fs::write(scratch.path().join("describe"), DESCRIBE).unwrap();
    let describe = |prefix| {
        let script = format!("ulimit -Sn 99; LD_LIBRARY_PATH=/opt/modules {prefix} sh describe 7<describe");
        as_user(&scratch, "nobody ALL=(ALL) NOPASSWD: ALL", &script).ok().stdout
    };
    assert_eq!(describe("./shared record -o out --"), describe(""));
    assert!(!Recording::finished(&scratch.path().join("out")).threads.is_empty());
    let script =
        "sudo ./shared record -o second -- id -un; ./shared report second > /dev/null; rm -r out second";
    assert_eq!(as_user(&scratch, "nobody ALL=(ALL) NOPASSWD: ALL", script).ok().stdout, "nobody\n");
    as_user(&scratch, "nobody ALL=(ALL) ALL", "./shared record -- true")
        .fails(1, &["no privilege", "password is required"]);
}

#[test]
fn a_result_opens_elsewhere_in_pandas_polars_and_duckdb() {
    let python = python();
    let scratch = Scratch::new();
    let script = "cp $WORKLOADS/waits program; date +began=%s%N; $PROFILER record -o out -- ./program stall 30000; date +ended=%s%N
        rm program; mv out moved";
    let finished = scratch.script(&format!("env SUDO_UID={NOBODY} SUDO_GID={NOBODY}"), script).ok();
    let recording = Recording::finished(&scratch.path().join("moved"));
    fs::copy(format!("{SOURCES}/readers.py"), scratch.path().join("readers.py")).unwrap();
    let read = scratch
        .run(&format!(
            "setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups env HOME=. {python} readers.py moved"
        ))
        .ok();
    for reader in ["pandas", "polars", "duckdb"] {
        assert_eq!(read.fact(&format!("{reader}_ping_ns")), recording.sampled_ns(&["ping"]));
        assert_eq!(
            read.fact(&format!("{reader}_kernel_offset")),
            recording.frames.iter().filter(|frame| frame.kernel).map(|frame| frame.offset).sum::<i64>()
        );
        assert_eq!(
            read.fact(&format!("{reader}_ledger_ns")),
            recording.threads.iter().map(|thread| thread.end_ns - thread.start_ns).sum::<i64>()
        );
    }
    assert!((finished.fact("began")..finished.fact("ended")).contains(&read.fact("stall_unix_ns")));
}

/// The first finding's title, and the first lock.
fn verdict(line: &str) -> (String, serde_json::Value) {
    let (scratch, _) = record_plainly(line);
    (
        scratch.view("summary")["rows"][0]["finding"].as_str().unwrap().to_owned(),
        scratch.view("locks")["rows"][0].clone(),
    )
}

#[test]
fn sysbench_threads_sleeps_on_two_heap_mutexes() {
    let (finding, lock) = verdict("sysbench threads --threads=4 --thread-locks=2 --time=2 run");
    assert!(finding.starts_with("Contention on a mutex in "), "{finding}");
    assert!(
        lock["kind"] == "mutex"
            && lock["instances"] == 2
            // Two locks keep two of its four threads off the CPUs. What their wake-ups burn depends on the hypervisor.
            && number(&lock["wait_ns"]) - number(&lock["spin_ns"]) > 1000 * MS,
        "{lock}"
    );
}

#[test]
fn sysbench_mutex_burns_cpu_on_its_lock() {
    let (finding, lock) =
        verdict("sysbench mutex --threads=2 --mutex-num=1 --mutex-loops=0 --mutex-locks=20000000 run");
    assert!(finding.starts_with("Contention on a mutex in "), "{finding}");
    assert!(lock["kind"] == "mutex" && number(&lock["spin_ns"]) * 2 > number(&lock["wait_ns"]), "{lock}");
}

#[test]
fn python_threads_wait_for_the_gil() {
    let (finding, lock) = verdict(&format!("/usr/bin/python3 {SOURCES}/workloads/gil.py"));
    assert!(finding.starts_with("Contention on Python's GIL") && lock["lock"] == "GIL", "{finding}");
    // Two of its three threads wait, for one and a half seconds.
    assert_near("waiting", number(&lock["wait_ns"]), 3000 * MS, 20.0);
}
