//! `interface DIR` times the terminal interface: on a huge made-up result, which it makes in `DIR`, and live.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use profiler_tests::example::{self, Shape};
use profiler_tests::{Terminal, profiler_path};

const HUGE: Shape = Shape {
    workers: 5000,
    cpus: 256,
    seconds: 45,
    period_ns: 1_000_000,
    functions: 20_000,
    stacks: 100_000,
    suffix: "",
};
const SIZE: (u16, u16) = (160, 48);
/// Each screen, the keys that lead there, and keys to press once it has its figures. Each of those changes the screen.
const TOUR: [(&str, &str, &str); 14] = [
    ("Summary", "", "jk"),
    ("Hotspots", "2", "jjGgs/step_19\r"),
    ("Bottom-up", "]", "jlljs"),
    ("Top-down", "]", "jjhls"),
    ("Flame graph", "3", "jjj\r-/step_7\r"),
    ("Locks", "4", "jk"),
    ("Threads", "]", "jGgs"),
    ("Waits", "]", "jk"),
    ("Concurrency", "]", "jk"),
    ("Wait graph", "]", "wjG"),
    ("I/O", "5", "wj"),
    ("System", "6", "jG"),
    ("Timeline", "7", "jGgllvll"),
    ("Source", "8", "?"),
];

fn start(arguments: &[&str]) -> Terminal {
    Terminal::start(Command::new(profiler_path()).args(arguments), SIZE)
}

/// The time until the screen changes.
fn press(terminal: &mut Terminal, key: char) -> Duration {
    while terminal.read(0) {}
    let started = Instant::now();
    assert!(terminal.send(&key.to_string()).read(10_000), "no answer to {key:?}");
    started.elapsed()
}

fn huge(directory: &Path) {
    let samples = example::write(directory, HUGE);
    println!(
        "\n{samples} samples, {} threads and {} stacks, at {}x{}\n",
        HUGE.workers, HUGE.stacks, SIZE.0, SIZE.1
    );
    println!(
        "| Screen | Until its figures, s | Slowest key meanwhile, ms | Slowest key after, ms |\n| --- | --- | --- | --- |"
    );
    let mut terminal = start(&["view", directory.to_str().unwrap()]);
    for (name, way, keys) in TOUR {
        let started = Instant::now();
        let mut meanwhile = way.chars().map(|key| press(&mut terminal, key)).max().unwrap_or_default();
        terminal.wait_until(Duration::from_millis(100), |terminal| terminal.text().contains("computing…"));
        while terminal.text().contains("computing…") {
            meanwhile = meanwhile.max(press(&mut terminal, 'c')).max(press(&mut terminal, 'c'));
            terminal.wait_until(Duration::from_millis(50), |_| false);
        }
        let figures = started.elapsed();
        let after = keys.chars().map(|key| press(terminal.settle(), key)).max().unwrap_or_default();
        println!(
            "| {name} | {:.1} | {} | {} |",
            figures.as_secs_f64(),
            meanwhile.as_millis(),
            after.as_millis()
        );
    }
    let status = fs::read_to_string(format!("/proc/{}/status", terminal.pid())).unwrap();
    println!(
        "\nPeak memory: {}",
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim()
    );
}

/// Of all processes named `profiler`, in this PID namespace.
fn cpu_seconds() -> f64 {
    let stats = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
    let ticks = |stat: String| {
        Some(
            stat.split_once("(profiler) ")?
                .1
                .split(' ')
                .skip(11)
                .take(2)
                .flat_map(str::parse::<f64>)
                .sum::<f64>(),
        )
    };
    stats.filter_map(ticks).sum::<f64>() / 100.0
}

fn live() {
    let locks = concat!(env!("OUT_DIR"), "/locks");
    println!("\n| Live, on 205 threads | |\n| --- | --- |");
    let mut delays = Vec::new();
    for round in 0..10 {
        let mut target = Terminal::start(Command::new(locks).arg("cued"), SIZE);
        let mut terminal = start(&["top", "--pid", &target.shows(&["ready"]).pid().to_string()]);
        terminal.shows(&["Thread time"]).wait_until(Duration::from_millis(1000 + 100 * round), |_| false);
        if round == 0 {
            let (before, started) = (cpu_seconds(), Instant::now());
            terminal.wait_until(Duration::from_secs(40), |_| false);
            let share = 100.0 * (cpu_seconds() - before) / started.elapsed().as_secs_f64();
            println!("| The interface and its collector while the target is idle, % of a CPU | {share:.2} |");
        }
        let started = Instant::now();
        target.send("\n");
        terminal.shows(&["ledger_lock"]);
        delays.push(started.elapsed().as_secs_f64());
        terminal.send("q").exit();
    }
    let (mean, longest) =
        (delays.iter().sum::<f64>() / delays.len() as f64, delays.iter().copied().fold(0.0, f64::max));
    println!(
        "| From contention until the lock is on screen, s | {mean:.2} on average, {longest:.2} at most |"
    );
}

fn main() {
    let directory = Path::new(&std::env::args().nth(1).expect("a directory")).join("huge");
    if std::env::args().any(|argument| argument == "--result-only") {
        example::write(&directory, HUGE);
    } else if std::env::args().any(|argument| argument == "--two-sizes") {
        for (name, times) in [("usual", 1), ("tenfold", 10)] {
            let shape = Shape {
                workers: 64 * times,
                cpus: 16 * times,
                seconds: 10,
                functions: 1000 * times,
                stacks: 4000 * times,
                ..HUGE
            };
            println!("{name}: {} samples", example::write(&directory.with_file_name(name), shape));
        }
    } else {
        huge(&directory);
        live();
    }
}
