//! A hang is explained, from outside and in a recording.

use nix::sys::signal::{Signal, killpg};
use serde_json::Value;

use crate::support::*;

fn start_deadlock(scratch: &Scratch, line: &str) -> Running {
    let mut target = Running::start(&mut scratch.command(line));
    let tids =
        ["forward", "backward"].map(|name| (target.fact(name), target.fact(&format!("{name}_line"))).0);
    let is_in_futex = |tid| std::fs::read_to_string(format!("/proc/{tid}/wchan")).unwrap().contains("futex");
    eventually("both are stuck", || tids.into_iter().all(is_in_futex));
    target
}

#[track_caller]
fn assert_cycle(links: &Value, target: &mut Running) {
    assert_eq!(list(links).len(), 2, "{links}");
    for (thread, function, lock, owner) in
        [("forward", "a_then_b", "lock_b", "backward"), ("backward", "b_then_a", "lock_a", "forward")]
    {
        let link = row(links, "thread", thread);
        let source = format!("locks.c:{}", target.fact(&format!("{thread}_line")));
        assert_eq!(
            [&link["function"], &link["lock"], &link["owner"], &link["source"]],
            [function, lock, owner, &source]
        );
        assert_eq!(
            [number(&link["tid"]), number(&link["owner_tid"])],
            [target.fact(thread), target.fact(owner)]
        );
    }
}

fn why(scratch: &Scratch, target: &Running) -> (String, Value) {
    let ask = |format| {
        scratch.run(&format!("env TMPDIR=. profiler why {} --format {format}", target.pid())).ok().stdout
    };
    (ask("text"), ask("json").parse().unwrap())
}

#[test]
fn why_spells_out_a_deadlock_that_began_before_it() {
    let scratch = Scratch::new();
    let mut target = start_deadlock(&scratch, "@locks deadlock");
    let switches = |tid| {
        std::fs::read_to_string(format!("/proc/{tid}/status"))
            .unwrap()
            .split_once("voluntary_ctxt")
            .unwrap()
            .1
            .to_owned()
    };
    let before = switches(target.fact("forward"));
    let (text, json) = why(&scratch, &target);
    assert_eq!(switches(target.fact("forward")), before, "the target was woken");
    assert_cycle(&json["deadlocks"], &mut target);
    let sentence = format!(
        "forward ({}) waits in a_then_b (locks.c:{}) for mutex lock_b, owned by backward ({})",
        target.fact("forward"),
        target.fact("forward_line"),
        target.fact("backward")
    );
    assert!(text.starts_with("Deadlock") && text.contains(&sentence), "{text}");
    let (pool, main) = (row(&json["rows"], "function", "parked"), row(&json["rows"], "kind", "join"));
    assert!(pool["threads"] == 8 && pool["object"] == "pool_work" && main["owner"] == "forward");
    assert_eq!(list(&main["stack"]).last().unwrap(), "_start");
    assert_eq!((list(&json["rows"]).len(), std::fs::read_dir(scratch.path()).unwrap().count()), (4, 0));
}

#[test]
fn why_shows_a_busy_owner_and_claims_no_deadlock() {
    let scratch = Scratch::new();
    let mut target = Running::start(&mut scratch.command("@locks hog"));
    let behind = target.fact("behind");
    eventually("it waits", || task_state(behind) == 'S');
    let (text, json) = why(&scratch, &target);
    let (waiter, owner) = (&json["rows"][0], &json["rows"][1]);
    assert!(
        waiter["object"] == "lock_a"
            && waiter["owner_tid"] == target.pid().as_raw()
            && list(&json["deadlocks"]).is_empty(),
        "{json}"
    );
    assert!(
        ["running", "runnable"].iter().any(|state| owner["state"] == *state)
            && owner["stack"].to_string().contains("\"hog\""),
        "{json}"
    );
    assert!(text.contains("No deadlock"));
    scratch.run("profiler why 4194304").fails(1, &["no such process"]);
}

#[test]
fn owners_are_found_inside_another_pid_namespace() {
    let scratch = Scratch::new();
    let mut target = Running::start(&mut scratch.command("unshare --pid --fork @locks deadlock"));
    assert!(target.fact("forward") < 20 && target.fact("backward") < 20);
    eventually("it is found", || list(&why(&scratch, &target).1["deadlocks"]).len() == 2);
}

#[test]
fn a_recording_reports_a_deadlock_however_it_ends() {
    for (line, signal) in [("-- @locks deadlock 2000", None), ("-- @locks deadlock", Some(Signal::SIGINT))] {
        let scratch = Scratch::new();
        let mut profiler = start_deadlock(&scratch, &format!("profiler record -q -o out {line}"));
        sleep_ms(200);
        signal.into_iter().for_each(|signal| killpg(profiler.pid(), signal).unwrap());
        profiler.wait();
        assert_cycle(&scratch.view("wait-graph")["deadlocks"], &mut profiler);
        assert_eq!(scratch.view("summary")["rows"][0]["kind"], "deadlock");
    }
}
