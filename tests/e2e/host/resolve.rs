//! `profiler resolve`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use super::debug_files::BUILD;
use super::{build_and, result};
use crate::support::*;

/// A recording of a stripped program that has since gone. Its debug file is deep in `kept`, by another name.
fn stripped() -> Scratch {
    let scratch = Scratch::new();
    let script = "mkdir -p kept/a/b; build hot; split hot kept/a/b/renamed; build other; mv other kept/hot
        record -- ./hot; rm hot; chown -R 42:43 out";
    build_and(&scratch, "", &format!("{BUILD}; {script}"));
    assert_eq!(result(&scratch).sampled_ns(&["outer"]), 0);
    scratch
}

fn fingerprint(scratch: &Scratch) -> String {
    scratch.script("", "find out -type f | sort | xargs cksum").ok().stdout
}

fn assert_is_resolved(scratch: &Scratch) {
    let recording = result(scratch);
    assert!(recording.sampled_ns(&["stir", "hot", "outer"]) > 100 * MS);
    assert!(
        recording
            .stacks
            .iter()
            .all(|stack| stack.functions.iter().filter(|name| &***name == "stir").count() < 2)
    );
    assert!(list(&scratch.view("source --function hot")["rows"]).iter().any(|row| row["line"] == 18));
}

#[test]
fn names_and_lines_are_added_once_and_the_result_stays_its_owners() {
    let scratch = stripped();
    let before = fingerprint(&scratch);
    assert!(
        scratch.run("profiler resolve out").ok().stdout.contains("nothing to add")
            && fingerprint(&scratch) == before
    );
    scratch
        .run("profiler resolve out --binary-dir nowhere")
        .fails(1, &["no such file or directory: nowhere"]);
    assert!(
        scratch
            .script("", "cd out; $PROFILER resolve . --binary-dir ../kept")
            .ok()
            .stdout
            .contains("hot: added ")
    );
    assert_is_resolved(&scratch);
    let after = fingerprint(&scratch);
    assert!(
        scratch.run("profiler resolve --binary-dir kept").ok().stdout.contains("nothing to add")
            && fingerprint(&scratch) == after
    );
    let frames =
        fs::read_dir(scratch.path().join("out/frames")).unwrap().next().unwrap().unwrap().metadata().unwrap();
    assert_eq!((frames.uid(), frames.gid(), frames.mode() & 0o777), (42, 43, 0o600));
}

#[test]
fn a_full_disk_or_a_kill_leaves_it_as_it_was_or_as_it_should_be() {
    let scratch = stripped();
    let before = fingerprint(&scratch);
    let script = "mkdir small; mount -t tmpfs -o size=$(($(du -sk out | cut -f1) + 8))k none small; cp -a out small; cd small
        cat /dev/zero > filler || truncate -s -8K filler
        ! $PROFILER resolve out --binary-dir ../kept; find out -type f | sort | xargs cksum";
    let full = scratch.script("unshare --mount", script).ok();
    assert!(full.stdout == before && full.stderr.contains("out is unchanged"), "{full:?}");
    // As a kill leaves it just after the first file has been moved.
    let script = "cp -a out new; $PROFILER resolve new --binary-dir kept; mkdir out/.amended; mv new/frames/* out/frames
        for table in stacks instructions sources modules; do mv new/$table out/.amended; done";
    scratch.script("", script).ok();
    assert_is_resolved(&scratch);
}

#[test]
fn with_no_build_id_only_the_same_code_will_do() {
    let scratch = Scratch::new();
    let script =
        "mkdir debug release; build hot -O0 -Wl,--build-id=none; mv hot debug; build hot -Wl,--build-id=none
        cp hot release; strip hot; record -- ./hot";
    build_and(&scratch, "", &format!("{BUILD}; {script}"));
    assert!(scratch.run("profiler resolve out --binary-dir debug").ok().stdout.contains("nothing to add"));
    scratch.run("profiler resolve out --binary-dir .").ok();
    assert_is_resolved(&scratch);
}

#[test]
fn a_result_that_is_being_recorded_is_refused() {
    let scratch = Scratch::new();
    let target = Running::start(&mut scratch.command("sleep 1000"));
    attach(&scratch, &format!("-p {}", target.pid()), || {
        scratch.run("profiler resolve out").fails(1, &["still being written"])
    });
}

#[test]
fn a_file_that_could_not_be_read_at_the_time_is_named_later() {
    let scratch = Scratch::new();
    let script = "server=$($WORKLOADS/served $WORKLOADS/cpu 0 1); trap 'kill $server' EXIT; record -- mount/program busy 300";
    build_and(&scratch, "unshare --mount", script);
    scratch.script("", "$PROFILER resolve out --binary-dir $WORKLOADS").ok();
    assert!(result(&scratch).sampled_ns(&["churn", "busy"]) > 200 * MS);
}

#[test]
fn debuginfod_is_asked_when_it_is_wanted_and_given_up_on_when_it_is_silent() {
    let (scratch, server) = (stripped(), TcpListener::bind("127.0.0.1:0").unwrap());
    let resolve = format!(
        "env no_proxy=* DEBUGINFOD_TIMEOUT=2 DEBUGINFOD_URLS=http://{} profiler resolve out --debuginfod",
        server.local_addr().unwrap()
    );
    let resolve =
        |cache| run(scratch.command(&resolve).env("DEBUGINFOD_CACHE_PATH", scratch.path().join(cache)));
    scratch.run("env -u DEBUGINFOD_URLS profiler resolve out --debuginfod").fails(1, &["DEBUGINFOD_URLS"]);
    resolve("silent").fails(1, &["debuginfod failed"]);
    let id = result(&scratch).frames.into_iter().find(|frame| &*frame.module == "hot").unwrap().build_id;
    let (debug_file, listener) =
        (fs::read(scratch.path().join("kept/a/b/renamed")).unwrap(), server.try_clone().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let request: String = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let (status, body) = if request.contains(&*id) { (200, &debug_file[..]) } else { (404, &[][..]) };
            let head =
                format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            _ = client.write_all(&[head.as_bytes(), body].concat());
        }
    });
    resolve("served").ok();
    assert_is_resolved(&scratch);
}
