//! Running the profiler and the workloads, and reading what they leave.

mod process;
mod recording;

use std::fs::{self, Permissions};
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

pub use profiler_tests::profiler_path;
use serde_json::Value;
use tempfile::TempDir;

pub use self::process::{Finished, Running, run};
pub use self::recording::{Recording, attach, record, record_with};

pub const MS: i64 = 1_000_000;
pub const NOBODY: u32 = 65534;

/// A command line whose words are apart by spaces. `profiler`, and any word that starts with `@`, are ours.
pub fn words(line: &str) -> Vec<String> {
    let word = |word: &str| match word.strip_prefix('@') {
        Some(workload) => format!("{}/{workload}", env!("OUT_DIR")),
        None if word == "profiler" => profiler_path(),
        None => word.to_owned(),
    };
    line.split_whitespace().map(word).collect()
}

/// A directory to work in, which anyone may write.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        assert!(nix::unistd::geteuid().is_root(), "these tests need root: run them with `cargo xtask e2e`");
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(directory.path(), Permissions::from_mode(0o777)).unwrap();
        Self(directory)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// See [`words`].
    pub fn command(&self, line: &str) -> Command {
        let words = words(line);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(self.path()).env_remove("SUDO_UID");
        // In a script, the same programs are `$PROFILER` and `$WORKLOADS/NAME`.
        command.env("PROFILER", profiler_path()).env("WORKLOADS", env!("OUT_DIR"));
        command
    }

    pub fn run(&self, line: &str) -> Finished {
        run(&mut self.command(line))
    }

    /// Runs a shell script as the last argument of `line`.
    pub fn script(&self, line: &str, script: &str) -> Finished {
        run(self.command(&format!("{line} sh -ec")).arg(script))
    }

    /// A view of the result in `out`, as JSON.
    pub fn view(&self, arguments: &str) -> Value {
        let finished = self.run(&format!("profiler report out --format json --view {arguments}")).ok();
        println!("{}", self.run(&format!("profiler report out --view {arguments}")).stdout);
        finished.stdout.parse().unwrap()
    }

    /// Copies the profiler to where another user can run it.
    pub fn share_profiler(&self) {
        fs::copy(profiler_path(), self.path().join("shared")).unwrap();
    }
}

/// Emulated CPUs are tens of times slower, so a guest does less of anything that is counted out.
pub fn sized(on_host: i64, in_guest: i64) -> i64 {
    if is_guest() { in_guest } else { on_host }
}

pub fn is_guest() -> bool {
    std::env::var_os("PROFILER_TEST_GUEST").is_some()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Records a command line as most users' machines would: with no debug package for libc.
pub fn record_plainly(line: &str) -> (Scratch, Finished) {
    let scratch = Scratch::new();
    let script = format!(
        "[ ! -d /usr/lib/debug ] || mount -t tmpfs none /usr/lib/debug; $PROFILER record -o out -- {}",
        words(line).join(" ")
    );
    let finished = scratch.script("unshare --mount", &script).ok();
    println!("{}", finished.stderr);
    Recording::finished(&scratch.path().join("out"));
    (scratch, finished)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
pub fn number(value: &Value) -> i64 {
    value.as_i64().unwrap()
}

/// The one row in which `key` has this text.
#[track_caller]
pub fn row<'a>(rows: &'a Value, key: &str, text: &str) -> &'a Value {
    let found: Vec<&Value> = list(rows).iter().filter(|row| row[key] == text).collect();
    assert_eq!(found.len(), 1, "not one {key} {text} in {rows}");
    found[0]
}

pub fn sleep_ms(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}

pub fn percent(part: i64, whole: i64) -> f64 {
    assert!(whole > 0, "a share of nothing");
    100.0 * part as f64 / whole as f64
}

#[track_caller]
pub fn assert_in(what: &str, value: f64, range: RangeInclusive<f64>) {
    println!("{what}: {value:.2}");
    if is_guest() && !range.contains(&value) {
        // Tells the guest's init that it was a measurement which failed this test.
        fs::write(format!("/tmp/off-bounds-{}", std::thread::current().name().unwrap()), "").unwrap();
    }
    assert!(range.contains(&value), "{what} is {value:.2}, outside {range:?}");
}

#[track_caller]
pub fn assert_near(what: &str, value: i64, truth: i64, within_percent: f64) {
    assert_in(
        &format!("{what}, % of {truth}"),
        percent(value, truth),
        100.0 - within_percent..=100.0 + within_percent,
    );
}

/// Time for which a hypervisor kept the CPUs from us, or they served interrupts. A thread's own clock may leave it out.
pub fn stolen_ns() -> i64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    stat.split_whitespace().skip(6).take(3).map(|ticks| ticks.parse::<i64>().unwrap() * 10 * MS).sum()
}

/// The state letter of a task.
pub fn task_state(pid: i64) -> char {
    let stat = fs::read(format!("/proc/{pid}/task/{pid}/stat")).unwrap();
    stat[stat.iter().rposition(|&byte| byte == b')').unwrap() + 2].into()
}

/// Writes `btf`: this kernel's types as an older kernel would have them, without one name.
pub fn write_btf_without(scratch: &Scratch, name: &str) {
    let (mut btf, name) = (fs::read("/sys/kernel/btf/vmlinux").unwrap(), format!("\0{name}\0"));
    let at = btf.windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap();
    btf[at + 1] = b'x';
    fs::write(scratch.path().join("btf"), btf).unwrap();
}
