//! A result, loaded whole.

use std::path::Path;

use nix::sys::signal::Signal;
use profiler::model::{Entry, Frame, Run, Sample, Stack, StackId, State, Thread, Wait};
use profiler::store::Stored;

use super::{Finished, Running, Scratch, assert_in, eventually, percent};

pub struct Recording {
    pub run: Run,
    pub threads: Vec<Thread>,
    pub ledger: Vec<Entry>,
    pub samples: Vec<Sample>,
    pub waits: Vec<Wait>,
    pub stacks: Vec<Stack>,
    pub frames: Vec<Frame>,
}

/// Records a command line with default settings.
pub fn record(line: &str) -> (Recording, Finished) {
    record_with(&Scratch::new(), "", line)
}

/// Leaves the result in `out`.
pub fn record_with(scratch: &Scratch, options: &str, line: &str) -> (Recording, Finished) {
    let finished = scratch.run(&format!("profiler record -o out {options} -- {line}")).ok();
    println!("{}", finished.stderr);
    (Recording::finished(&scratch.path().join("out")), finished)
}

/// Records a target while `meanwhile` runs, and leaves the result in `out`.
pub fn attach(scratch: &Scratch, target: &str, meanwhile: impl FnOnce()) -> Recording {
    let mut profiler = Running::start(&mut scratch.command(&format!("profiler record -q -o out {target}")));
    eventually("the recording has begun", || scratch.path().join("out/run.json").exists());
    meanwhile();
    profiler.signal(Signal::SIGINT);
    assert_eq!(profiler.wait(), Some(0));
    Recording::finished(&scratch.path().join("out"))
}

impl Recording {
    /// Checks what holds for any result of `record`.
    pub fn open(directory: &Path) -> Self {
        let recording = Self::load(directory);
        let mut ids: Vec<_> = recording.threads.iter().map(|thread| thread.thread_id.index()).collect();
        ids.sort_unstable();
        assert!(ids.into_iter().eq(0..recording.threads.len()), "each thread must be there once");
        recording
    }

    /// A saved window lacks the threads that had left it, and its first slices are cut to the nanosecond below.
    pub fn saved(directory: &Path) -> Self {
        let recording = Self::load(directory);
        for thread in recording.threads.iter().filter(|thread| !thread.is_outside()) {
            let own = recording.ledger.iter().filter(|entry| entry.thread_id == thread.thread_id);
            let missing_ns =
                thread.end_ns - thread.start_ns - own.map(|entry| entry.duration_ns).sum::<i64>();
            assert!(recording.run.complete && (0..20).contains(&missing_ns), "{missing_ns} ns of {thread:?}");
        }
        recording
    }

    /// Checks what holds for any result at all.
    fn load(directory: &Path) -> Self {
        let stored = Stored::open(directory).unwrap();
        let recording = Self {
            threads: stored.load(&[]).unwrap(),
            ledger: stored.load(&[]).unwrap(),
            samples: stored.load(&[]).unwrap(),
            waits: stored.load(&[]).unwrap(),
            stacks: stored.load(&[]).unwrap(),
            frames: stored.load(&[]).unwrap(),
            run: stored.run,
        };
        let mut waits: Vec<_> =
            recording.waits.iter().map(|wait| (wait.thread_id, wait.time_ns, wait.reason)).collect();
        waits.sort_unstable();
        assert!(waits.windows(2).all(|pair| pair[0] != pair[1]), "a wait is there twice");
        for stack in &recording.stacks {
            assert!(
                stack.frame_ids.iter().map(|id| &recording.frames[id.index()].function).eq(&stack.functions)
            );
            let is_ours = |name: &str| {
                name.starts_with("bpf_trace_run")
                    || name.strip_prefix("bpf_prog_").is_some_and(|rest| rest.find('_') == Some(16))
                    || name.starts_with("kprobe_perf")
            };
            assert!(!stack.functions.iter().any(|name| is_ours(name)), "{stack:?}");
        }
        recording
    }

    /// Checks, too, that it is complete, and that each thread's time adds up to its lifetime.
    pub fn finished(directory: &Path) -> Self {
        let recording = Self::open(directory);
        assert!(recording.run.complete);
        let mut totals_ns = vec![0; recording.threads.len()];
        recording.ledger.iter().for_each(|entry| totals_ns[entry.thread_id.index()] += entry.duration_ns);
        for thread in recording.threads.iter().filter(|thread| !thread.is_outside()) {
            assert_eq!(totals_ns[thread.thread_id.index()], thread.end_ns - thread.start_ns, "{thread:?}");
            assert!(
                thread.tid > 0 && thread.end_ns <= recording.run.duration_ns,
                "{thread:?} in {:?}",
                recording.run
            );
        }
        assert!(
            recording
                .ledger
                .iter()
                .all(|entry| (0..=entry.end_ns - entry.time_ns).contains(&entry.duration_ns))
        );
        assert!(
            recording
                .waits
                .iter()
                .all(|wait| wait.duration_ns > 0
                    && wait.time_ns + wait.duration_ns <= recording.run.duration_ns)
        );
        recording
    }

    pub fn named(&self, name: &str) -> Vec<&Thread> {
        self.threads.iter().filter(|thread| &*thread.name == name).collect()
    }

    #[track_caller]
    pub fn thread(&self, name: &str) -> &Thread {
        let [thread] = self.named(name)[..] else { panic!("not one {name} in {:?}", self.threads) };
        thread
    }

    /// A thread's exact time and count in the states that `wanted` picks.
    pub fn tally(&self, thread: &Thread, wanted: impl Fn(State) -> bool) -> (i64, i64) {
        let entries =
            self.ledger.iter().filter(|entry| entry.thread_id == thread.thread_id && wanted(entry.state));
        entries.fold((0, 0), |(time_ns, count), entry| (time_ns + entry.duration_ns, count + entry.count))
    }

    pub fn time_ns(&self, thread: &Thread, state: State) -> i64 {
        self.tally(thread, |other| other == state).0
    }

    pub fn total_ns(&self, state: State) -> i64 {
        self.ledger.iter().filter(|entry| entry.state == state).map(|entry| entry.duration_ns).sum()
    }

    pub fn waits_of(&self, thread: &Thread, reason: State) -> Vec<&Wait> {
        self.waits.iter().filter(|wait| wait.thread_id == thread.thread_id && wait.reason == reason).collect()
    }

    pub fn stack(&self, id: StackId) -> &Stack {
        &self.stacks[id.index()]
    }

    /// Whether a stack has these functions, leaf first, with or without others between them.
    pub fn passes(&self, id: StackId, chain: &[&str]) -> bool {
        let mut functions = self.stack(id).functions.iter();
        chain.iter().all(|wanted| functions.any(|function| &**function == *wanted))
    }

    /// CPU time under a chain of functions.
    pub fn sampled_ns(&self, chain: &[&str]) -> i64 {
        self.samples
            .iter()
            .filter(|sample| self.passes(sample.stack_id, chain))
            .map(|sample| sample.weight_ns)
            .sum()
    }

    /// The percentage of samples whose stack is as `wanted`.
    pub fn sample_percent(&self, wanted: impl Fn(&Stack) -> bool) -> f64 {
        percent(
            self.samples.iter().filter(|sample| wanted(self.stack(sample.stack_id))).count() as i64,
            self.samples.len() as i64,
        )
    }

    /// A stack that calls itself complete must also end where a thread begins.
    #[track_caller]
    pub fn assert_stacks_are_whole(&self) {
        let is_whole = |stack: &Stack| {
            let root = &self.frames[stack.frame_ids.last().unwrap().index()];
            stack.complete
                && (root.kernel
                    || root.module.starts_with("ld-")
                    || root.module.starts_with("libc")
                    || &*root.function == "_start")
        };
        self.stacks
            .iter()
            .filter(|stack| !is_whole(stack))
            .take(10)
            .for_each(|stack| println!("{:?}: {:?}", stack.ending, stack.functions));
        assert_in("whole stacks, %", self.sample_percent(is_whole), 99.0..=100.0);
    }
}
