//! Everything at once, for the sake of what the kernel then logs.

use crate::support::*;

#[test]
#[ignore = "could hang a kernel: `cargo xtask soak` runs it in guests"]
fn every_collector_at_once_leaves_the_log_clean() {
    let scratch = Scratch::new();
    let script = r#"for scene in 'heap leaky 2' 'order inverted 50' 'locks convoy' 'processes storm 30' 'calls serve 300'; do
            (for turn in 1 2 3 4; do $WORKLOADS/$scene; done) &
        done
        [ ! -e /dev/fast ] || dd if=/dev/fast of=/dev/null bs=4k count=5000 iflag=direct; wait"#;
    let before = scratch.run("dmesg").ok().stdout;
    let finished = scratch
        .script("profiler record -o out --with switches,counters,heap,lock-order --region handle --", script)
        .ok();
    println!("{}", finished.stderr);
    assert!(Recording::finished(&scratch.path().join("out")).threads.len() > 900);
    let log = scratch.run("dmesg").ok().stdout;
    let new = log.trim_prefix(&before);
    assert!(
        ["BUG", "WARNING", "lockup", "stall", "Call Trace"].iter().all(|sign| !new.contains(sign)),
        "{new}"
    );
}
