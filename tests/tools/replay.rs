//! `replay SCRIPT` keeps three seconds of a shell script's events, and then times the thread that unwinds on them.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use profiler::collect::{Collection, Event, Sizes, Stream};
use profiler::model::{Extras, Target};
use profiler::stacks::Assembler;

const CPUS: usize = 256;

fn main() {
    let script = format!("read -r cue; {}", std::env::args().nth(1).expect("a script"));
    let mut shell = Command::new("sh");
    let mut shell = shell
        .args(["-c", &script])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()
        .unwrap();
    let (target, group) = (Target::Processes { pids: vec![shell.id()] }, Pid::from_raw(shell.id() as i32));
    let (mut collection, Stream { batches, windows, counters, watch }) =
        Collection::start(&target, Some(5000), false, &Extras::default()).unwrap();
    let keeper = std::thread::spawn(|| {
        Vec::from_iter(batches.into_iter().flat_map(|mut batch| std::mem::take(&mut batch.events)))
    });
    shell.stdin.take().unwrap().write_all(b"\n").unwrap();
    std::thread::sleep(Duration::from_secs(3));
    // Its files and mappings must still be there.
    killpg(group, Signal::SIGSTOP).unwrap();
    collection.finish().unwrap();
    let events = keeper.join().unwrap();
    let mut assembler =
        Assembler::new(collection.origin.0, collection.cpus.len(), &target, None, windows, counters, watch);
    // The first half reads each file's tables.
    let (half, mut started, mut stacks, mut depths) = (events.len() / 2, Instant::now(), 0, Vec::new());
    let mut seconds = 0.0;
    for (index, (time_ns, event)) in events.into_iter().enumerate() {
        if index == half {
            (started, stacks) = (Instant::now(), 0);
        }
        stacks += u32::from(matches!(
            event,
            Event::Sample { .. } | Event::Wait(_) | Event::Wake(_) | Event::Fault(_) | Event::Contention(_)
        ));
        if let Some(part) = assembler.take(time_ns, event) {
            seconds = started.elapsed().as_secs_f64();
            depths.extend(part.stacks.settled.iter().map(|stack| stack.frame_ids.len()));
        }
    }
    killpg(group, Signal::SIGKILL).unwrap();
    shell.wait().unwrap();
    let (rate, budget) =
        (f64::from(stacks) / seconds, Sizes::new(CPUS, &Extras::default(), false).stacks_per_second());
    let depth = depths.iter().sum::<usize>() / depths.len();
    println!("{depth} | {rate:.0} | {budget} | {:.1}", rate / budget as f64);
}
