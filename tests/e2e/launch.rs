//! The command is unharmed, and the result survives whatever ends the recording.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use profiler::model::State;

use crate::support::*;

/// Prints all that a process inherits, but for the shell's own traces.
pub const DESCRIBE: &str = "grep -E '^(Uid|Gid|Groups|Umask|SigIgn|SigBlk|Cpus_allowed)' /proc/self/status
    cat /proc/self/limits; ls /proc/self/fd; env | sort | grep -v '^_='; pwd; cut -d' ' -f19 /proc/self/stat";

#[test]
fn the_commands_status_and_output_are_its_own() {
    let scratch = Scratch::new();
    let finished = scratch.script("profiler record --", "echo out; exit 7");
    assert_eq!((finished.code, &*finished.stdout), (Some(7), "out\n"));
    assert!(finished.stderr.contains("Next: profiler report r000"), "{finished:?}");
    let finished = scratch.script("profiler record -q --", "kill -USR1 $$");
    assert_eq!((finished.code, &*finished.stderr), (Some(128 + Signal::SIGUSR1 as i32), ""));
    Recording::finished(&scratch.path().join("r001"));
}

#[test]
fn the_command_inherits_what_we_were_given() {
    let scratch = Scratch::new();
    fs::write(scratch.path().join("describe"), DESCRIBE).unwrap();
    let describe = |prefix| {
        scratch
            .script("", &format!("ulimit -Sn 99; umask 027; trap '' HUP; {prefix} sh describe 7<describe"))
            .ok()
            .stdout
    };
    assert_eq!(describe("$PROFILER record --"), describe(""));
}

#[test]
fn a_signal_finishes_the_result_and_reaches_the_command_once() {
    for (signal, to_group) in
        [(Signal::SIGTERM, false), (Signal::SIGHUP, false), (Signal::SIGINT, false), (Signal::SIGINT, true)]
    {
        let scratch = Scratch::new();
        let mut profiler =
            Running::start(&mut scratch.command("profiler record -q -o out -- @processes count-signals"));
        profiler.fact("ready");
        if to_group { killpg(profiler.pid(), signal) } else { kill(profiler.pid(), signal) }.unwrap();
        assert_eq!((profiler.fact("signals"), profiler.wait()), (1, Some(5)), "{signal}");
        assert_eq!(Recording::finished(&scratch.path().join("out")).threads.len(), 1);
    }
}

#[test]
fn a_duration_ends_the_recording_but_not_the_command() {
    let scratch = Scratch::new();
    let mut profiler =
        Running::start(&mut scratch.command("profiler record -q -o out -d 0.3 -- @waits steady"));
    eventually("it is complete", || {
        profiler::store::Stored::open(&scratch.path().join("out")).is_ok_and(|stored| stored.run.complete)
    });
    profiler.cue();
    assert_eq!((profiler.fact("survived"), profiler.wait()), (1, Some(0)));
    assert!(Recording::finished(&scratch.path().join("out")).run.duration_ns >= 300 * MS);
}

pub fn collector_of(launcher: Pid) -> Pid {
    let is_collector = |pid: &i32| {
        let [command, stat] = ["cmdline", "stat"]
            .map(|file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default());
        stat.split(' ').nth(3) == Some(&launcher.to_string()) && command.contains("\0collector\0")
    };
    let mut pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Pid::from_raw(pids.find(is_collector).unwrap())
}

#[test]
fn after_kill_9_the_target_runs_on_and_the_result_opens() {
    for collector_too in [true, false] {
        let scratch = Scratch::new();
        let mut profiler = Running::start(&mut scratch.command("profiler record -o out -- @waits steady"));
        profiler.fact("pid");
        sleep_ms(if collector_too { 7000 } else { 500 });
        let (collector, killed_at) = (collector_of(profiler.pid()), std::time::SystemTime::now());
        if collector_too {
            kill(collector, Signal::SIGKILL).unwrap();
        }
        profiler.signal(Signal::SIGKILL);
        eventually("the collector has gone", || {
            fs::read_to_string(format!("/proc/{collector}/cmdline")).unwrap_or_default().is_empty()
        });
        profiler.cue();
        assert_eq!(profiler.fact("survived"), 1);
        let recording = Recording::open(&scratch.path().join("out"));
        let run = &recording.run;
        let lost_ns = killed_at.duration_since(std::time::UNIX_EPOCH).unwrap().as_nanos() as i64
            - run.start_unix_ns
            - run.duration_ns;
        assert!(!run.complete && lost_ns < 5000 * MS, "{run:?}");
        let (spinner, asleep) = (recording.thread("spinner"), recording.thread("asleep"));
        let on_cpu_or_queued_ns = recording.tally(spinner, |state| !state.is_blocked()).0;
        assert_near("the spinner", on_cpu_or_queued_ns, spinner.end_ns - spinner.start_ns, 5.0);
        assert!(spinner.end_ns > run.duration_ns * 9 / 10 && recording.sampled_ns(&["spinner"]) > 0);
        let [wait] = recording.waits_of(asleep, State::Signal)[..] else { panic!("{:?}", recording.waits) };
        assert!(
            recording.passes(wait.stack_id, &["sleep_throughout"])
                && wait.time_ns + wait.duration_ns > run.duration_ns * 9 / 10
        );
        assert!(scratch.run("profiler report out").ok().stdout.contains("out is incomplete"));
    }
}

#[test]
fn a_full_disk_leaves_the_earlier_parts_and_the_command() {
    let scratch = Scratch::new();
    let script = "mkdir small; mount -t tmpfs -o size=1m none small
        $PROFILER record -o small/out -- sh -c '$WORKLOADS/cpu busy 100
            until grep -q duration_ns.:.[1-9] small/out/run.json; do sleep 0.1; done
            cat /dev/zero > small/filler; $WORKLOADS/cpu busy 100; exit 3' || echo status=$?
        cp -r small/out out";
    let finished = scratch.script("unshare --mount", script).ok();
    assert!(finished.fact("status") == 3 && finished.stderr.contains("cannot write"), "{finished:?}");
    let recording = Recording::open(&scratch.path().join("out"));
    assert!(!recording.run.complete && recording.sampled_ns(&["busy"]) > 0);
}

#[test]
fn under_sudo_the_command_and_the_result_are_the_users() {
    let scratch = Scratch::new();
    let sudo = format!("env SUDO_UID={NOBODY} SUDO_GID={NOBODY}");
    assert_eq!(
        scratch.run(&format!("{sudo} profiler record -o out -- id -u")).ok().stdout.trim(),
        NOBODY.to_string()
    );
    for (path, mode) in [
        ("out", 0o700),
        ("out/run.json", 0o600),
        ("out/waits", 0o700),
        ("out/waits/part-000000-000000.parquet", 0o600),
    ] {
        let metadata = scratch.path().join(path).metadata().unwrap();
        assert_eq!(
            (metadata.uid(), metadata.gid(), metadata.mode() & 0o777),
            (NOBODY, NOBODY, mode),
            "{path}"
        );
    }
    scratch.share_profiler();
    scratch
        .script(
            &format!("/usr/bin/setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups"),
            "./shared report out; rm -r out",
        )
        .ok();
    assert_eq!(scratch.run(&format!("{sudo} profiler record --as-root -- id -u")).ok().stdout, "0\n");
    fs::create_dir(scratch.path().join("roots")).unwrap();
    scratch
        .run(&format!("{sudo} profiler record -o roots/out -- true"))
        .fails(1, &["cannot write roots/out", "Permission denied"]);
}

#[test]
fn two_recordings_at_once_both_survive() {
    let scratch = Scratch::new();
    scratch.script("", "$PROFILER record -- $WORKLOADS/cpu busy 500 & $PROFILER record -- $WORKLOADS/cpu busy 500; wait $!").ok();
    for name in ["r000", "r001"] {
        let recording = Recording::finished(&scratch.path().join(name));
        assert!(recording.threads.len() == 1 && recording.sampled_ns(&["busy"]) > 250 * MS);
    }
}

#[test]
fn only_a_terminal_gets_a_progress_line() {
    let scratch = Scratch::new();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = scratch.command("/usr/bin/setsid --ctty --wait profiler record -- sleep 2");
    command.stdin(terminal.slave.try_clone().unwrap()).stdout(Stdio::null()).stderr(terminal.slave);
    let mut child = command.spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // The read ends in an error when the other end closes.
    _ = fs::File::from(terminal.master).read_to_end(&mut shown);
    assert!(child.wait().unwrap().success() && String::from_utf8_lossy(&shown).contains(" s: 1 thread, "));
    assert!(!scratch.run("profiler record -- sleep 1").ok().stderr.contains('\x1b'));
}

#[test]
fn the_probes_speak_only_when_asked() {
    let scratch = Scratch::new();
    assert!(scratch.run("profiler record -v -- true").ok().stderr.contains("probe: task "));
    assert!(!scratch.run("profiler record -- true").ok().stderr.contains("probe:"));
}
