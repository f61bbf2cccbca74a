//! Each thread's time is in the right state. That it adds up is checked for every recording.

use profiler::model::{State, Waker};

use crate::support::*;

#[test]
fn two_spinners_on_one_cpu_are_half_runnable_and_never_blocked() {
    let (recording, finished) = record("@waits crowd 2000");
    let spinners = recording.named("spinner");
    assert_eq!(spinners.len(), 2);
    let both_ns: i64 = spinners.iter().map(|thread| recording.time_ns(thread, State::Running)).sum();
    for thread in spinners {
        let lifetime_ns = thread.end_ns - thread.start_ns;
        assert_in(
            "share of the CPU, %",
            percent(recording.time_ns(thread, State::Running), both_ns),
            47.0..=53.0,
        );
        // Whatever else the machine runs on that CPU can only add to this.
        assert_in(
            "runnable, %",
            percent(recording.time_ns(thread, State::Runnable), lifetime_ns),
            47.0..=75.0,
        );
        // Starting and exiting can wait for the address space's lock, in a fault or in a call.
        let middle = thread.start_ns + 50 * MS..thread.end_ns - 50 * MS;
        let mut entries = recording
            .ledger
            .iter()
            .filter(|entry| {
                entry.thread_id == thread.thread_id
                    && middle.contains(&entry.time_ns)
                    && middle.contains(&entry.end_ns)
            })
            .peekable();
        assert!(entries.peek().is_some() && entries.all(|entry| !entry.state.is_blocked()));
        assert_in(
            "blocked, %",
            percent(recording.tally(thread, State::is_blocked).0, lifetime_ns),
            0.0..=1.0,
        );
    }
    let napper = recording.thread("napper");
    let sleeps = recording.waits_of(napper, State::Sleep);
    assert!(sleeps.len() > 50 && sleeps.iter().filter(|wait| wait.waker == Waker::Timer).count() > 50);
    assert!(sleeps.iter().all(|wait| wait.waker != Waker::Thread), "a spinner was blamed for a timer");
    // Kernels without CONFIG_SCHED_INFO do not say.
    if let delay_ns @ 1.. = finished.fact("napper_delay") {
        let slack_ns = delay_ns / 10 + sized(5, 50) * MS;
        assert_in(
            "run-queue delay less schedstat's, ns",
            (recording.time_ns(napper, State::Runnable) - delay_ns) as f64,
            -slack_ns as f64..=slack_ns as f64 + 20e6,
        );
    }
}

#[test]
fn threads_that_wake_each_other_across_cpus_add_up() {
    let (recording, finished) = record("@waits mutex 1500");
    let contenders = recording.named("contender");
    let counted: i64 =
        contenders.iter().map(|thread| recording.tally(thread, |state| state == State::Running).1).sum();
    let by_kernel = finished.fact("switches_0") + finished.fact("switches_1");
    // The rest come after each thread has looked.
    assert_in("switches beyond the kernel's count", (counted - by_kernel) as f64, 0.0..=40.0);
    for thread in contenders {
        assert!(thread.end_ns - thread.start_ns >= 1500 * MS);
    }
    // Some kernels skip a hook now and then. The count above shows that the ledger makes up for each.
    let is_fine = |(kind, &count): (&String, &u64)| count == 0 || ["switches", "wake-ups"].contains(&&**kind);
    assert!(recording.run.lost.iter().all(is_fine), "{:?}", recording.run.lost);
}

#[test]
fn a_pipe_pair_across_cpus_blocks_on_each_other() {
    let rounds = sized(30_000, 3_000);
    let (recording, _) = record(&format!("@waits across-cpus {rounds}"));
    let (ping, pong) = (recording.thread("waits"), recording.thread("pong"));
    assert!(
        recording.time_ns(pong, State::Read) > 0
            && recording.tally(pong, |state| state == State::Read).1 <= rounds + 1
    );
    let reads = recording.waits_of(pong, State::Read);
    assert!(!reads.is_empty());
    for wait in reads {
        assert_eq!(
            (wait.waker, wait.waker_thread_id, &*wait.syscall),
            (Waker::Thread, ping.thread_id, "read"),
            "{wait:?}"
        );
        assert!(
            recording.passes(wait.waker_stack_id, &["write", "ping", "main"]),
            "{:?}",
            recording.stack(wait.waker_stack_id)
        );
    }
}

#[test]
fn waits_that_cross_the_edges_are_clipped_and_kept() {
    let scratch = Scratch::new();
    let mut target = Running::start(&mut scratch.command("@waits edges"));
    let offset_ns = target.fact("realtime_offset");
    let recording = attach(&scratch, &format!("-p {}", target.pid()), || {
        sleep_ms(1000);
        target.cue();
        target.fact("slept");
        sleep_ms(1000);
    });
    let run = &recording.run;
    let [woke_ns, slept_ns] = ["woke", "slept"].map(|key| target.fact(key) + offset_ns - run.start_unix_ns);
    for (name, reason, function, true_ns) in [
        ("asleep", State::Signal, "sleep_throughout", run.duration_ns),
        ("early", State::Read, "wake_early", woke_ns),
        ("late", State::Sleep, "sleep_late", run.duration_ns - slept_ns),
    ] {
        let thread = recording.thread(name);
        let [wait] = recording.waits_of(thread, reason)[..] else { panic!("{name}: {:?}", recording.waits) };
        assert!(
            wait.clipped
                && recording.stack(wait.stack_id).complete
                && recording.passes(wait.stack_id, &[function]),
            "{name}"
        );
        assert_eq!((wait.weight_ns, wait.duration_ns), (recording.time_ns(thread, reason), wait.weight_ns));
        // The workload reads its clock only when it has a CPU, and a thread is adopted just after the start.
        let unseen_ns = recording.time_ns(thread, State::Runnable).min(200 * MS) + thread.start_ns;
        assert_near(name, wait.duration_ns, true_ns, 1.0 + percent(unseen_ns, true_ns));
    }
}

#[test]
fn states_match_proc() {
    let scratch = Scratch::new();
    let mut target = Running::start(&mut scratch.command("@waits states"));
    let expected =
        [("sleeper", 'S', State::Sleep), ("stopped", 'T', State::Stopped), ("vforker", 'D', State::Child)];
    let pids = expected.map(|(name, ..)| target.fact(name));
    eventually("they have settled", || pids.map(task_state) == expected.map(|(_, letter, _)| letter));
    let recording = attach(&scratch, &format!("-p {}", target.pid()), || sleep_ms(300));
    for (pid, (name, letter, reason)) in pids.into_iter().zip(expected) {
        let thread = recording.threads.iter().find(|thread| i64::from(thread.pid) == pid).unwrap();
        assert_eq!(
            (&*thread.name, recording.time_ns(thread, reason)),
            (name, thread.end_ns - thread.start_ns)
        );
        let [wait] = recording.waits_of(thread, reason)[..] else { panic!("{:?}", recording.waits) };
        assert_eq!(*wait.task_state, letter.to_string());
        assert!(
            recording.passes(wait.stack_id, &["states", "main", "_start"]),
            "{:?}",
            recording.stack(wait.stack_id)
        );
    }
}

#[test]
fn a_sleeper_that_changes_cpu_keeps_each_wait() {
    let (recording, finished) = record("@waits migrate 200");
    let thread = recording.thread("wanderer");
    let sleeps = recording.waits_of(thread, State::Sleep);
    // On a stalled machine, a sleep's timer can be well on its way before the thread is off its CPU.
    assert_in("sleeps", sleeps.len() as f64, 198.0..=200.0);
    assert!([0, 1].iter().all(|&cpu| sleeps.iter().filter(|wait| wait.cpu == cpu).count() > 50));
    let slept_ns = finished.fact("slept");
    let delay = percent(
        recording.time_ns(thread, State::Runnable) + recording.time_ns(thread, State::Running),
        slept_ns,
    );
    assert_in(
        "% of its own timing",
        percent(sleeps.iter().map(|wait| wait.weight_ns).sum(), slept_ns),
        99.0 - delay..=100.5,
    );
}

#[test]
fn thousands_of_sleepers_each_have_their_wait() {
    let (scratch, count) = (Scratch::new(), sized(20_000, 500));
    let mut target = Running::start(&mut scratch.command(&format!("@waits many {count}")));
    target.fact("ready");
    let tasks = || std::fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap().flatten();
    eventually("all are asleep", || {
        tasks().all(|task| task_state(task.file_name().to_str().unwrap().parse().unwrap()) == 'S')
    });
    let recording = attach(&scratch, &format!("-p {}", target.pid()), || sleep_ms(300));
    let asleep = recording
        .waits
        .iter()
        .filter(|wait| wait.reason == State::Signal && recording.passes(wait.stack_id, &["one_of_many"]));
    assert_eq!((recording.named("many").len() as i64, asleep.count() as i64), (count, count));
}
