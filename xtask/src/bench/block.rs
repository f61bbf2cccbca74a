//! What each tool adds to a block request, on the fastest device there is: a loop device over memory.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use xshell::cmd;

use super::Bench;
use super::switch::{attach, detach, print};

const TOOLS: [&str; 2] = [
    "profiler record -q -o out -p",
    "perf record -q --no-bpf-event -o out -e block:block_bio_queue,block:block_rq_issue,block:block_rq_complete -p",
];
const JOB: &str = "read -r cue; exec fio --name=job --thread --output-format=json --filename=$0 --direct=1 --rw=randread \
    --ioengine=io_uring --iodepth=64 --iodepth_batch=16 --time_based --runtime=1";

pub fn run(bench: &Bench) -> Result<()> {
    let sh = &bench.sh;
    cmd!(sh, "sh -c 'mkdir memory && mount -t tmpfs none memory && head -c 64M /dev/zero > memory/disk'")
        .quiet()
        .run()?;
    let device = cmd!(sh, "losetup --find --show memory/disk").read()?;
    // Detached while it is open, it goes when this process does.
    let _open = std::fs::File::open(&device)?;
    cmd!(sh, "sh -c 'losetup --detach $0 && umount --lazy memory' {device}").quiet().run()?;
    let request_ns = |tool: Option<&str>| -> Result<f64> {
        let mut fio = Command::new("sh")
            .args(["-c", JOB, &device])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let attached = tool.map(|tool| attach(bench, tool, fio.id())).transpose()?;
        drop(fio.stdin.take());
        let report: serde_json::Value = serde_json::from_slice(&fio.wait_with_output()?.stdout)?;
        tool.zip(attached).map(|(tool, attached)| detach(bench, tool, attached)).transpose()?;
        Ok(1e9 / report["jobs"][0]["read"]["iops"].as_f64().context("fio failed")?)
    };
    print(
        "Direct 4 KiB reads from a loop device",
        "A request, ns",
        &TOOLS,
        &bench.added(&TOOLS, request_ns)?,
    );
    Ok(())
}
