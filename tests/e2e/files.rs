//! Waits have their file, pipe or socket, with or without a disk behind it.

use profiler::model::State;

use crate::support::*;

#[test]
fn a_slow_fuse_file_is_a_wait_and_no_block_io() {
    let scratch = Scratch::new();
    let script = "$WORKLOADS/disk mount-slow > /dev/null 2>&1; $PROFILER record -o out -- $WORKLOADS/disk read-slowly 20";
    let finished = scratch.script("unshare --mount --pid --fork --mount-proc", script).ok();
    let files = scratch.view("files");
    let first = &files["rows"][0];
    assert!(
        first["file"] == format!("{}/slow/data", scratch.path().display()) && first["file_system"] == "fuse",
        "{first}"
    );
    assert!(first["syscall"] == "read" && first["function"] == "read_slowly");
    assert_in(
        "% of its own timing",
        percent(number(&first["wait_ns"]), finished.fact("reading")),
        85.0..=100.5,
    );
    assert_eq!(row(&files["rows"], "syscall", "openat")["file"], "slow/data");
    assert!(list(&scratch.view("io")["rows"]).iter().all(|row| row["process"] != "disk"));
    assert!(scratch.view("summary")["rows"][0]["finding"].to_string().contains("slow/data"));
}

#[test]
fn pipes_and_sockets_go_by_their_peer() {
    let scratch = Scratch::new();
    // The writer is not part of the target.
    let script = "(until [ -e out/run.json ]; do sleep 0.1; done; exec $WORKLOADS/cpu busy 500) |
        $PROFILER record -o out -- sh -c 'cat; $WORKLOADS/parallel pipeline 50; $WORKLOADS/disk answer 300'";
    let finished = scratch.script("", script).ok();
    let files = scratch.view("files");
    for name in [
        "pipe from cpu (",
        "pipe to middle (",
        "pipe from middle (",
        &format!("socket to 127.0.0.1:{}", finished.fact("port")),
    ] {
        assert!(
            list(&files["rows"]).iter().any(|row| row["file"].as_str().unwrap().starts_with(name)),
            "{name} in {files}"
        );
    }
}

#[test]
fn a_wait_on_an_io_uring_is_no_disk_wait() {
    let (recording, _) = record("@disk empty-ring 500");
    assert!(recording.total_ns(State::AsyncIo) > 400 * MS && recording.total_ns(State::Disk) < 100 * MS);
}
