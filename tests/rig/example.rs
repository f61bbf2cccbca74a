//! A made-up result with rows in every table, the same on every run and of any size.
//!
//! Worker threads take turns, in slices of 20 ms, at computing, waiting for a CPU, holding `books_lock`,
//! waiting for it, and reading a file. Two more threads are deadlocked for the last fifth of the run.

use std::path::Path;

use profiler::model::*;
use profiler::store::Writer;

const MS: i64 = 1_000_000;
const SLICE_NS: i64 = 20 * MS;
const PART_NS: i64 = 500 * MS;
/// It is found under `--source-dir`.
pub const SOURCE_FILE: &str = "/made-up/books.c";
pub const SOURCE: &str = "\
static inline double rate(int day) {
    return 1.0 + day * 0.0001;
}

void settle(struct book *book) {
    pthread_mutex_lock(&books_lock);
    for (int day = 0; day < 365; day++)
        book->total *= rate(day);
    pthread_mutex_unlock(&books_lock);
}
";

#[derive(Clone, Copy)]
pub struct Shape {
    pub workers: i32,
    pub cpus: i32,
    pub seconds: i64,
    /// The time from one of a running thread's samples to the next.
    pub period_ns: i64,
    /// Further functions, and the stacks that are made of them.
    pub functions: i32,
    pub stacks: i32,
    /// Added to every name.
    pub suffix: &'static str,
}

pub const SMALL: Shape =
    Shape { workers: 6, cpus: 4, seconds: 5, period_ns: MS, functions: 0, stacks: 0, suffix: "" };

/// Function, module, line and offset. `rate` is inlined.
const FRAMES: [(&str, &str, i32, i64); 17] = [
    ("start_thread", "libc.so.6", 0, 0x100),
    ("worker", "bank", 0, 0x200),
    ("settle", "bank", 8, 0x30a),
    ("rate", "bank", 2, 0x30a),
    ("settle", "bank", 8, 0x30e),
    ("settle", "bank", 6, 0x305),
    ("settle", "bank", 9, 0x318),
    ("pthread_mutex_lock", "libc.so.6", 0, 0x110),
    ("pthread_mutex_unlock", "libc.so.6", 0, 0x120),
    ("audit", "bank", 0, 0x400),
    ("memcmp", "libc.so.6", 0, 0x130),
    ("load", "bank", 0, 0x500),
    ("read", "libc.so.6", 0, 0x140),
    ("__x64_sys_read", "[kernel]", 0, 0x10),
    ("copy_to_user", "[kernel]", 0, 0x20),
    ("schedule", "[kernel]", 0, 0x30),
    ("transfer", "bank", 0, 0x600),
];
const STACKS: [&[i32]; 9] = [
    &[3, 2, 1, 0],
    &[4, 1, 0],
    &[9, 1, 0],
    &[10, 9, 1, 0],
    &[14, 13, 12, 11, 1, 0],
    &[15, 7, 5, 1, 0],
    &[8, 6, 1, 0],
    &[15, 13, 12, 11, 1, 0],
    &[15, 7, 16, 0],
];
const LOCK: StackId = StackId(5);
const UNLOCK: StackId = StackId(6);
const READ: StackId = StackId(7);
const STUCK: StackId = StackId(8);

struct Maker {
    shape: Shape,
    random: fastrand::Rng,
    part: Part,
}

impl Maker {
    fn name(&self, name: &str) -> Text {
        format!("{name}{}", self.shape.suffix).into()
    }

    fn add_names(&mut self) {
        let more = (0..self.shape.functions)
            .map(|index| (format!("library::step_{index}"), "libsteps.so", 0, index.into()));
        let all = FRAMES
            .into_iter()
            .map(|(function, module, line, offset)| (function.to_owned(), module, line, offset));
        for ((function, module, line, offset), id) in all.chain(more).zip(0..) {
            let (kernel, inlined, function) =
                (module == "[kernel]", function == "rate", self.name(&function));
            let (file, path) =
                (if line > 0 { SOURCE_FILE } else { "" }.into(), format!("/made-up/{module}").into());
            let place = Frame {
                frame_id: FrameId(id),
                module: self.name(module),
                path,
                offset,
                file,
                line,
                ..Frame::default()
            };
            self.part.frames.settled.push(Frame {
                symbol: function.clone(),
                function,
                kernel,
                inlined,
                ..place
            });
        }
        let mut stacks = STACKS.map(<[i32]>::to_vec).to_vec();
        for _ in 0..self.shape.stacks {
            // Each branches off an earlier one, as calls do.
            let trunk = &stacks[self.random.usize(2..stacks.len())];
            let trunk =
                &trunk[self.random.usize(..trunk.len() / 4 + 1).max(trunk.len().saturating_sub(40))..];
            let twig = (0..self.random.i32(1..6))
                .map(|_| FRAMES.len() as i32 + self.random.i32(0..self.shape.functions));
            stacks.push(twig.chain(trunk.iter().copied()).collect());
        }
        for (frames, id) in stacks.into_iter().zip(0..) {
            let mut stack = Stack {
                stack_id: StackId(id),
                complete: true,
                ending: Ending::FirstFrame,
                ..Stack::default()
            };
            stack.set_frames(frames.into_iter().map(FrameId).collect(), &self.part.frames.settled);
            self.part.stacks.settled.push(stack);
        }
        for (name, id) in ["books_lock", "lock_a", "lock_b"].into_iter().zip(0..) {
            self.part.locks.settled.push(Lock {
                lock_id: LockId(id),
                name: self.name(name),
                process_id: ProcessId(0),
                address: 8,
            });
        }
        let Shape { workers, cpus, seconds, .. } = self.shape;
        for id in 0..workers + 2 {
            let (process, is_worker) = (i32::from(id < workers && id % 3 == 2), id < workers);
            self.part.threads.settled.push(Thread {
                thread_id: ThreadId(id),
                process_id: ProcessId(process),
                pid: 100 + 2 * process,
                tid: 100 + id,
                name: self.name(&if is_worker {
                    format!("worker-{id}")
                } else {
                    format!("teller-{}", id - workers)
                }),
                process: self.name(["bank", "auditor"][process as usize]),
                rank: -1,
                allowed_cpus: cpus,
                start_ns: if is_worker { 0 } else { seconds * 800 * MS },
                end_ns: seconds * 1000 * MS,
                alive: true,
                ..Thread::default()
            });
        }
    }

    fn add_stay(&mut self, wait: Wait) {
        let Wait { time_ns, duration_ns, thread_id, reason: state, .. } = wait;
        self.part.ledger.settled.push(Entry {
            time_ns,
            end_ns: time_ns + duration_ns,
            thread_id,
            state,
            duration_ns,
            count: 1,
        });
        match state {
            State::Running => self.part.activity.settled.push(Activity { time_ns, duration_ns, thread_id }),
            _ => {
                self.part.waits.settled.push(Wait { weight_ns: duration_ns, absence_ns: duration_ns, ..wait })
            }
        }
    }

    /// One worker holds the lock. Only as many others take part as keep the CPUs about busy; the rest sleep.
    fn add_slice(&mut self, time_ns: i64, awake: &[i32]) {
        let (holder, mut cpu) = (awake[self.random.usize(..awake.len())], 0);
        for &id in awake {
            let (thread_id, cpus) = (ThreadId(id), self.shape.cpus);
            let wait = Wait { time_ns, duration_ns: SLICE_NS, thread_id, cpu: cpu % cpus, ..Wait::default() };
            let stacks = match self.random.u8(..10) {
                _ if id == holder => [0, 0, 1],
                0..3 => {
                    let (lock_id, stack_id, waker_thread_id) = (LockId(0), LOCK, ThreadId(holder));
                    let lock = Wait {
                        reason: State::Futex,
                        lock_kind: LockKind::Mutex,
                        object: self.name("books_lock"),
                        lock_id,
                        ..wait
                    };
                    self.add_stay(Wait { stack_id, waker: Waker::Thread, waker_thread_id, ..lock });
                    let release = Release {
                        time_ns,
                        thread_id: waker_thread_id,
                        lock_id,
                        stack_id: UNLOCK,
                        weight_ns: SLICE_NS,
                    };
                    self.part.releases.settled.push(release);
                    continue;
                }
                3 => {
                    let file = Wait {
                        file: self.name("/data/books.db"),
                        file_kind: FileKind::File,
                        file_system: "ext4".into(),
                        ..wait
                    };
                    self.add_stay(Wait {
                        reason: State::Disk,
                        syscall: "read".into(),
                        stack_id: READ,
                        waker: Waker::Disk,
                        ..file
                    });
                    continue;
                }
                _ if cpu + 1 >= cpus => {
                    self.add_stay(Wait {
                        reason: State::Runnable,
                        occupant: self.name("backup (77)"),
                        stack_id: StackId(2),
                        ..wait
                    });
                    continue;
                }
                4 => [4; 3],
                _ => [2, 2, 3],
            };
            self.add_stay(wait);
            for time_ns in (time_ns..time_ns + SLICE_NS).step_by(self.shape.period_ns as usize) {
                let more = (self.shape.stacks > 0 && id != holder)
                    .then(|| STACKS.len() as i32 + self.random.i32(0..self.shape.stacks));
                let stack_id = StackId(more.unwrap_or(stacks[self.random.usize(..3)]));
                let sample = Sample {
                    time_ns,
                    thread_id,
                    cpu,
                    stack_id,
                    weight_ns: self.shape.period_ns,
                    ..Sample::default()
                };
                self.part.samples.settled.push(sample);
            }
            cpu += 1;
        }
    }

    fn add_node(&mut self, time_ns: i64) {
        let (end_ns, disk, mut readings) = (time_ns + PART_NS, self.name("nvme0n1"), Vec::new());
        let mut busy_ns = vec![[0; 2]; self.shape.cpus as usize];
        self.part
            .samples
            .settled
            .iter()
            .for_each(|row| busy_ns[row.cpu as usize][usize::from(row.stack_id.0 == 4)] += row.weight_ns);
        for ([user_ns, kernel_ns], cpu) in busy_ns.into_iter().zip(0..) {
            let idle_ns = PART_NS - user_ns - kernel_ns;
            readings.extend(
                [("user_ns", user_ns), ("kernel_ns", kernel_ns), ("idle_ns", idle_ns)]
                    .map(|figure| ("cpu", cpu, "".into(), figure)),
            );
            readings.extend(
                [("time_ns", idle_ns), ("count", idle_ns / MS)]
                    .map(|figure| ("sleep", cpu, "C1".into(), figure)),
            );
            readings.extend(
                [("process", "bank (100)"), ("cgroup", "/jobs/7")]
                    .map(|(subject, name)| (subject, -1, name.into(), ("cpu_ns", user_ns + kernel_ns))),
            );
        }
        let requests = self.random.i64(100..400);
        let figures = [
            ("busy_ns", requests * MS),
            ("queue_ns", requests * MS),
            ("reads", requests),
            ("read_bytes", requests << 16),
        ];
        readings.extend(figures.map(|figure| ("disk", -1, disk.clone(), figure)));
        readings.extend(
            [("switches", 900 + requests), ("memory_bytes", 3 << 30)]
                .map(|figure| ("node", -1, "".into(), figure)),
        );
        readings.push(("neighbour", -1, self.name("backup (77)"), ("cpu_ns", 40 * MS)));
        readings.push(("energy", -1, "package-0".into(), ("microjoules", 30_000_000)));
        let reading = |(subject, cpu, name, (metric, value)): (&str, _, _, (&str, _))| Reading {
            time_ns,
            end_ns,
            subject: subject.into(),
            cpu,
            name,
            metric: metric.into(),
            value,
        };
        self.part.system.settled = readings.into_iter().map(reading).collect();
        let (mut sizes, mut latencies, slow) = (vec![0; 8], vec![0; 14], self.random.usize(10..14));
        (sizes[7], latencies[7], latencies[8], latencies[slow]) = (requests, requests - 70, 60, 10);
        let (thread_id, pid, process, device) = (ThreadId(0), 100, self.name("bank"), disk);
        let request = Request {
            time_ns,
            thread_id,
            pid,
            process: process.clone(),
            device: device.clone(),
            stack_id: READ,
            ..Request::default()
        };
        self.part.requests.settled.push(Request {
            bytes: 1 << 16,
            queued_ns: 5_000,
            device_ns: 900 << slow,
            ..request
        });
        let owner = Io { time_ns, end_ns, thread_id, pid, process, device, ..Io::default() };
        self.part.io.settled.push(Io {
            requests,
            bytes: requests << 16,
            device_ns: requests * 300_000,
            sizes,
            latencies,
            ..owner
        });
    }

    fn add_deadlock(&mut self) {
        let Shape { workers, seconds, .. } = self.shape;
        for (teller, name) in [(0, "lock_a"), (1, "lock_b")] {
            let (thread_id, owner_thread_id) = (ThreadId(workers + teller), ThreadId(workers + 1 - teller));
            let lock = Wait {
                lock_id: LockId(1 + teller),
                lock_kind: LockKind::Mutex,
                object: self.name(name),
                owner_thread_id,
                ..Wait::default()
            };
            let (time_ns, duration_ns) = (seconds * 800 * MS, seconds * 200 * MS);
            self.add_stay(Wait {
                time_ns,
                duration_ns,
                thread_id,
                cpu: -1,
                reason: State::Futex,
                stack_id: STUCK,
                ..lock
            });
        }
    }

    fn code(&self) -> Lines {
        let listing: [(i64, &str, &[i32]); 8] = [
            (0x300, "push rbx", &[5]),
            (0x301, "call <pthread_mutex_lock>", &[6]),
            (0x306, "cvtsi2sd xmm1, eax", &[2, 8]),
            (0x30a, "addsd xmm1, xmm2", &[2, 8]),
            (0x30e, "mulsd xmm0, xmm1", &[8]),
            (0x312, "jne 0x306", &[7]),
            (0x314, "call <pthread_mutex_unlock>", &[9]),
            (0x319, "ret", &[10]),
        ];
        let ends = listing.iter().skip(1).map(|&(offset, ..)| offset).chain([0x31a]);
        let instruction = |((offset, text, lines), end): ((i64, &str, &[i32]), i64)| Instruction {
            offset,
            start: 0x300,
            path: "/made-up/bank".into(),
            bytes: (end - offset) as i32,
            text: text.into(),
            functions: ["rate", "settle"][2 - lines.len()..].iter().map(|name| self.name(name)).collect(),
            files: vec![SOURCE_FILE.into(); lines.len()],
            lines: lines.to_vec(),
            ..Instruction::default()
        };
        let source =
            SourceFile { built_unix_ns: i64::MAX, file: SOURCE_FILE.into(), ..SourceFile::default() };
        Lines {
            instructions: listing.into_iter().zip(ends).map(instruction).collect(),
            sources: vec![source],
            ..Lines::default()
        }
    }
}

/// Returns the number of samples.
pub fn write(directory: &Path, shape: Shape) -> usize {
    std::fs::create_dir(directory).unwrap();
    let target = Target::Command { pid: 100, arguments: vec![format!("./bank{}", shape.suffix)] };
    let run = Run {
        format: FORMAT,
        recording: "example".to_owned(),
        target,
        cpus: (0..shape.cpus as u32).collect(),
        ..Run::default()
    };
    let mut maker = Maker { shape, random: fastrand::Rng::with_seed(1), part: Part::default() };
    let (mut writer, mut samples, parts) =
        (Writer::create(directory, run).unwrap(), 0, shape.seconds * 1000 * MS / PART_NS);
    for index in 0..parts {
        let (time_ns, mut workers) = (index * PART_NS, Vec::from_iter(0..shape.workers));
        (index == 0).then(|| maker.add_names());
        maker.random.shuffle(&mut workers);
        let (awake, asleep) = workers.split_at(workers.len().min(shape.cpus as usize * 3 / 2));
        (time_ns..time_ns + PART_NS)
            .step_by(SLICE_NS as usize)
            .for_each(|time_ns| maker.add_slice(time_ns, awake));
        for &id in asleep {
            let sleep = Wait {
                time_ns,
                duration_ns: PART_NS,
                thread_id: ThreadId(id),
                reason: State::Sleep,
                ..Wait::default()
            };
            maker.add_stay(Wait { stack_id: StackId(2), waker: Waker::Timer, ..sleep });
        }
        maker.add_node(time_ns);
        (index + 1 == parts).then(|| maker.add_deadlock());
        samples += maker.part.samples.settled.len();
        writer
            .add(&Part { duration_ns: time_ns + PART_NS, ..std::mem::take(&mut maker.part) }, Cost::default())
            .unwrap();
    }
    writer.finish(if parts > 0 { maker.code() } else { Lines::default() }, true, Cost::default).unwrap();
    samples
}
