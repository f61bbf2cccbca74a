//! Recordings of minutes. Each is made once.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use xshell::cmd;

use super::{Bench, print_table};

pub fn minute(bench: &Bench) -> Result<()> {
    bench.compile("built/gaps")?;
    let percent = |line: &str| {
        let fact = bench.command(line).read()?;
        anyhow::Ok(fact.strip_prefix("taken_ppm=").context("the workload failed")?.parse::<f64>()? / 1e4)
    };
    let before = percent("./gaps spin 15")?;
    let during = percent("profiler record -q -o out -- ./gaps spin 60")?;
    let alone = before.midpoint(percent("./gaps spin 15")?);
    let row = [alone, during, during - alone].map(|percent| format!("{percent:.2}"));
    print_table("Time taken from a busy job of a minute, %", &["Alone", "Recorded", "Added"], [row.into()]);
    Ok(())
}

pub fn churn(bench: &Bench) -> Result<()> {
    const SCRIPT: &str = "while :; do seq 3000 | sort | gzip > /dev/null; sleep 0.05; done";
    let sh = &bench.sh;
    let record = bench.command("profiler record -q -o out -- timeout 1205 sh -c").arg(SCRIPT);
    let mut recording = Command::from(record).stdin(Stdio::null()).spawn()?;
    print_table("Resident memory, with processes coming and going", &["Minutes", "Last PID", "MB"], []);
    for minutes in (2..=20).step_by(2) {
        std::thread::sleep(Duration::from_secs(120));
        let kibibytes: f64 =
            cmd!(sh, "ps -C profiler -o rss=").read()?.split_whitespace().flat_map(str::parse::<f64>).sum();
        let last = sh.read_file("/proc/sys/kernel/ns_last_pid")?;
        println!("| {minutes} | {} | {:.0} |", last.trim(), kibibytes * 1024.0 / 1e6);
    }
    recording.wait()?;
    Ok(())
}
