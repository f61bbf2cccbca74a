//! What leaves a guest unfit for any other test.

use crate::support::*;

#[test]
#[ignore = "locks the kernel down for good: runs last, in guests"]
fn lockdown_is_explained() {
    std::fs::write("/sys/kernel/security/lockdown", "confidentiality").unwrap();
    Scratch::new().run("profiler record -- true").fails(1, &["lockdown", "lockdown=integrity"]);
}
