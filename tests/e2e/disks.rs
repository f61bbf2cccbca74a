//! Block I/O on a guest's own NVMe disks. Both hold ext4, and `/dev/slow` takes 40 ms for each request.

use std::fs;

use serde_json::Value;

use crate::support::*;

const MIB: i64 = 1 << 20;

/// A scratch directory on the fast disk, which reads nothing of its own accord.
struct OnDisk(Scratch);

impl OnDisk {
    fn new() -> Self {
        let scratch = Scratch::new();
        scratch
            .script(
                "",
                "mkdir disk; mount -t ext4 -o no_prefetch_block_bitmaps /dev/fast disk; rm -rf disk/*; sync",
            )
            .ok();
        Self(scratch)
    }

    /// Records a script that runs on the disk. The result is not on it.
    fn record(&self, script: &str) -> Finished {
        self.0.script("profiler record -o out --", &format!("cd disk; {script}")).ok()
    }
}

impl Drop for OnDisk {
    fn drop(&mut self) {
        self.0.run("umount disk");
    }
}

fn name_of(disk: &str) -> String {
    fs::read_link(format!("/dev/{disk}")).unwrap().to_str().unwrap().to_owned()
}

/// Requests and bytes, read and written. Multipath NVMe counts flushes as reads, so its one path is asked.
fn disk_counters(device: &str) -> [i64; 4] {
    let path_prefix = device.replace("n1", "c");
    let mut disks =
        fs::read_dir("/sys/block").unwrap().flatten().map(|disk| disk.file_name().into_string().unwrap());
    let disk = disks.find(|disk| disk.starts_with(&path_prefix)).unwrap_or(device.to_owned());
    let fields: Vec<i64> = fs::read_to_string(format!("/sys/block/{disk}/stat"))
        .unwrap()
        .split_whitespace()
        .flat_map(str::parse)
        .collect();
    [fields[0], fields[2] * 512, fields[4], fields[6] * 512]
}

fn sum(view: &Value, key: &str, wanted: impl Fn(&Value) -> bool) -> i64 {
    list(&view["rows"]).iter().filter(|row| wanted(row)).map(|row| number(&row[key])).sum()
}

#[track_caller]
fn assert_matches_kernel(view: &Value, device: &str, before: [i64; 4]) {
    let total = |key| sum(view, key, |row| row["device"] == device);
    let ours =
        [total("reads"), total("read_bytes"), total("writes") + total("flushes"), total("write_bytes")];
    for ((what, ours), (after, before)) in ["reads", "bytes read", "writes", "bytes written"]
        .into_iter()
        .zip(ours)
        .zip(disk_counters(device).into_iter().zip(before))
    {
        println!("{what}: {ours} for {}", after - before);
        assert!(
            ours.abs_diff(after - before) * 100 <= (after - before) as u64,
            "{what}: {ours} for {}",
            after - before
        );
    }
}

#[test]
#[ignore = "needs disks of its own: runs in guests"]
fn requests_and_bytes_match_the_kernels_under_fio() {
    for job in [
        "--direct=1 --rw=randrw --bs=4k --size=4m",
        "--direct=1 --rw=write --bs=8m --size=32m",
        "--rw=write --bs=4k --size=16m --fsync=64",
        "--direct=1 --rw=rw --bs=4k --size=8m --ioengine=io_uring --iodepth=32 --iodepth_batch=8",
        "--direct=1 --rw=randread --bs=4k --size=4m --ioengine=io_uring --iodepth=4 --force_async=1",
    ] {
        let disk = OnDisk::new();
        let before = disk_counters(&name_of("fast"));
        disk.record(&format!("fio --name=job --minimal {job}; sync"));
        let view = disk.0.view("io");
        assert_matches_kernel(&view, &name_of("fast"), before);
        assert!(
            sum(&view, "read_bytes", |row| row["process"] != "fio") < MIB / 4
                && sum(&view, "writes", |row| row["process"] == "unknown") == 0,
            "{job}"
        );
    }
}

#[test]
#[ignore = "needs disks of its own: runs in guests"]
fn latency_matches_fios_and_the_slowest_requests_have_their_stack() {
    for engine in ["psync", "io_uring --iodepth=4"] {
        let scratch = Scratch::new();
        let job = format!(
            "fio --name=job --output-format=json --filename=/dev/slow --direct=1 --rw=randread --number_ios=100 --ioengine={engine}"
        );
        let fio: Value =
            scratch.run(&format!("profiler record -o out -- {job}")).ok().stdout.parse().unwrap();
        let view = scratch.view("io --process fio");
        let ours = &view["rows"][0];
        assert_near(
            "mean latency",
            number(&ours["mean_latency_ns"]),
            fio["jobs"][0]["read"]["lat_ns"]["mean"].as_f64().unwrap() as i64,
            15.0,
        );
        assert!(
            ours["reads"] == fio["jobs"][0]["read"]["total_ios"]
                && number(&ours["device_ns"]) > 10 * number(&ours["queued_ns"])
        );
        assert!(
            view["slowest"][0]["stack"].to_string().contains("submit_bio")
                && view["slowest"][0]["stack"].to_string().contains("td_io_queue")
        );
        assert!(row(&view["devices"], "device", &name_of("slow"))["queue_depth"].as_f64().unwrap() > 0.1);
    }
}

#[test]
#[ignore = "needs disks of its own: runs in guests"]
fn each_writer_gets_its_own_bytes_and_a_bystander_none() {
    let disk = OnDisk::new();
    disk.record(
        "$WORKLOADS/cpu busy 1000000 & $WORKLOADS/disk direct 64; $WORKLOADS/disk buffered 64; sync; kill $!",
    );
    let view = disk.0.view("io");
    let bytes = |process: &str, key| sum(&view, key, |row| row["process"] == process);
    assert_eq!([bytes("direct", "write_bytes"), bytes("direct", "writeback_bytes")], [64 * MIB, 0]);
    assert_near("written back", bytes("buffered", "writeback_bytes"), 64 * MIB, 1.0);
    assert_eq!(bytes("cpu", "write_bytes") + bytes("cpu", "read_bytes"), 0);
}

#[test]
#[ignore = "needs disks of its own: runs in guests"]
fn a_stacked_device_shows_its_delay_and_counts_once() {
    let scratch = Scratch::new();
    scratch.script("", "echo 0 32768 delay /dev/fast 0 20 | dmsetup create --noudevsync late").ok();
    let job = "fio --name=job --minimal --filename=/dev/dm-0 --direct=1 --rw=randread --number_ios=50";
    let finished = scratch.run(&format!("profiler record -o out -- {job}"));
    scratch.run("dmsetup remove --noudevsync late").ok();
    finished.ok();
    // Which device lies under which is noted while recording.
    let view = scratch.view("io");
    let [upper] = list(&view["rows"]) else { panic!("{view}") };
    assert!(upper["device"] == "late" && upper["process"] == "fio" && upper["read_bytes"] == 50 * 4096);
    assert_in("latency, ms", number(&upper["mean_latency_ns"]) as f64 / 1e6, 16.0..=60.0);
}

#[test]
#[ignore = "needs disks of its own: runs in guests"]
fn sqlite_autocommits_wait_in_fdatasync_on_a_journal_that_is_gone() {
    let scratch = Scratch::new();
    let script = "mkdir disk; mount -t ext4 /dev/slow disk
        (echo 'create table t(x);'; seq 15 | sed 's/.*/insert into t values(&);/') > sql
        $PROFILER record -o out -- sqlite3 disk/test.db < sql; rm disk/test.db; umount disk";
    scratch.script("", script).ok();
    let finding = &scratch.view("summary")["rows"][0];
    let text = format!("{} {}", finding["finding"], finding["evidence"]);
    assert!(
        ["fdatasync", "test.db-journal", "called from"].iter().all(|words| text.contains(words)),
        "{text}"
    );
    let first = &scratch.view("files")["rows"][0];
    assert!(
        first["file"] == format!("{}/disk/test.db-journal", scratch.path().display())
            && first["syscall"] == "fdatasync",
        "{first}"
    );
    assert!(first["stacks"][0]["stack"].to_string().contains("sqlite3_step"));
}

#[test]
#[ignore = "needs disks of its own: runs in guests"]
fn major_faults_and_dirty_throttling_are_waits_on_their_files() {
    let scratch = Scratch::new();
    let script = "mkdir disk; mount -t ext4 /dev/slow disk; cd disk; $WORKLOADS/disk direct 1
        echo 1000000 > /proc/sys/vm/dirty_bytes
        $PROFILER record -o ../out -- sh -c '$WORKLOADS/disk fault; $WORKLOADS/disk buffered 16'
        echo 20 > /proc/sys/vm/dirty_ratio; rm direct buffered; cd ..; umount disk";
    let finished = scratch.script("", script).ok();
    let view = scratch.view("files");
    let (faults, throttled) =
        (row(&view["rows"], "syscall", "page fault"), row(&view["rows"], "syscall", "dirty-page throttling"));
    assert!(
        faults["file"].to_string().ends_with("/disk/direct\"")
            && throttled["file"].to_string().ends_with("/disk/buffered\"")
    );
    assert_in(
        "faults, % of their own timing",
        percent(number(&faults["wait_ns"]), finished.fact("faulting")),
        70.0..=101.0,
    );
}
