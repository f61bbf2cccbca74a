//! The clock that the probes use.

use std::sync::LazyLock;
use std::time::Duration;

use nix::time::ClockId;

/// A time namespace shifts `CLOCK_MONOTONIC` for us, but not for probes or perf events.
static NAMESPACE_OFFSET_NS: LazyLock<i64> = LazyLock::new(|| {
    let offset = |offsets: String| {
        let mut fields = offsets.strip_prefix("monotonic")?.split_whitespace().map(str::parse::<i64>);
        Some(fields.next()?.ok()? * 1_000_000_000 + fields.next()?.ok()?)
    };
    std::fs::read_to_string("/proc/self/timens_offsets").ok().and_then(offset).unwrap_or(0)
});

pub fn now_ns() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now().expect("Linux always has a monotonic clock");
    (Duration::from(now).as_nanos() as i64 - *NAMESPACE_OFFSET_NS) as u64
}

/// A moment of the probes' clock, by the wall.
pub fn unix_ns(time_ns: u64) -> i64 {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.as_nanos() as i64 - now_ns().saturating_sub(time_ns) as i64
}
