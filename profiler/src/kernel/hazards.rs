//! Kernels that a probe is known to be able to hang.

use std::fs;
use std::ops::Range;

use anyhow::{Result, ensure};

use super::btf::Btf;

/// With `CONFIG_HARDENED_USERCOPY`, a probe's copy from user memory takes the lock of the vmalloc areas,
/// which the code that it interrupted may hold. "mm: Fix copy_from_user_nofault()" ended that.
const COPY_DEADLOCKS: [Range<[u32; 3]>; 2] = [[5, 19, 0]..[6, 1, 36], [6, 2, 0]..[6, 3, 10]];

/// Debian's releases all end in `.0`, and it gives the real number among the words of its version.
fn upstream(release: &str, version: &str) -> [u32; 3] {
    let text = version.split_once("Debian ").map_or(release, |(_, rest)| rest);
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse().ok());
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}

fn deadlocks(release: &str, version: &str) -> bool {
    COPY_DEADLOCKS.iter().any(|versions| versions.contains(&upstream(release, version)))
}

pub fn stack_copies(btf: &Btf) -> Result<()> {
    let [release, version] = ["osrelease", "version"]
        .map(|name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default());
    ensure!(
        !deadlocks(&release, &version) || !btf.has_function("__check_object_size"),
        "copying them can hang Linux {}, so each ends at its first function. Boot 6.1.36, 6.3.10 or later",
        release.trim()
    );
    Ok(())
}

/// Until "bpf: Prevent bpf program recursion for raw tracepoint probes", a probe of `contention_end` could
/// meet itself on its ring's lock.
pub fn kernel_locks(btf: &Btf) -> Result<()> {
    let is_safe = btf.has_tracepoint("contention_begin") && btf.has_function("bpf_prog_inc_misses_counter");
    ensure!(
        is_safe,
        "this kernel has no contention_begin tracepoint that is safe to use. Linux has from 6.1"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::deadlocks;

    #[test]
    fn the_list_ends_where_each_series_was_mended() {
        for release in ["5.19.0-50-generic", "6.0.9", "6.1.35", "6.2.0-39-generic", "6.3.9-arch1-1"] {
            assert!(deadlocks(release, "#1 SMP"), "{release}");
        }
        for release in ["5.14.0-427.el9.x86_64", "5.15.0-91", "6.1.36", "6.3.10", "6.4.0", "6.12.9", ""] {
            assert!(!deadlocks(release, "#1 SMP"), "{release}");
        }
        let debian = |number| {
            deadlocks("6.1.0-9-amd64", &format!("#1 SMP PREEMPT_DYNAMIC Debian {number} (2023-05-08)"))
        };
        assert_eq!(["6.1.27-1", "6.1.38-4"].map(debian), [true, false]);
    }
}
