//! `fuzz SEEDS SECONDS`: damages the programs in a directory, in ever new ways, until the time is up or something panics.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use profiler_tests::damage::{Program, try_text};

static PANICKED: AtomicBool = AtomicBool::new(false);

fn main() {
    let [_, seeds, seconds] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: fuzz SEEDS SECONDS")
    };
    let paths: Vec<_> = std::fs::read_dir(seeds).unwrap().map(|entry| entry.unwrap().path()).collect();
    let programs: Vec<_> = paths.iter().map(|path| Program::read(path)).collect();
    let (copy, start, usual) =
        (tempfile::NamedTempFile::new().unwrap(), Instant::now(), std::panic::take_hook());
    // The profiler survives a panic in a library's parser, but it is worth knowing of.
    std::panic::set_hook(Box::new(move |panic| {
        PANICKED.store(true, Relaxed);
        usual(panic);
    }));
    let (mut rounds, mut faults) = (0, 0);
    while start.elapsed().as_secs() < seconds.parse().unwrap() && faults < 20 {
        let (seed, index, began) = (fastrand::u64(..), rounds % programs.len(), Instant::now());
        _ = std::panic::catch_unwind(|| (programs[index].try_damaged(seed, copy.path()), try_text(seed)));
        if PANICKED.swap(false, Relaxed) || began.elapsed().as_secs() >= 2 {
            println!("A panic, or a stall: seed {seed} on {}", paths[index].display());
            faults += 1;
        }
        rounds += 1;
    }
    println!("{rounds} rounds, {faults} faults");
    std::process::exit((faults > 0).into());
}
