//! How often to sample. The period is never round and keeps changing, so that no workload stays in step.

use std::time::Duration;

use crate::kernel::proc;
use crate::model::Settings;

const SECOND_NS: u64 = 1_000_000_000;
const FIRST_PERIOD_NS: u64 = 1_061_803;
const EASED_PERIOD_NS: u64 = 5 * FIRST_PERIOD_NS;
const EASE_AFTER: Duration = Duration::from_secs(10);
/// Beyond this many CPUs, the default rate for each falls in proportion.
const FULL_RATE_CPUS: u64 = 16;
const FULL_EASED_RATE_CPUS: u64 = 64;
/// Faster than this, the timer's own interrupts are most of what there is to see.
const MAX_FREQUENCY_HZ: u64 = 20_000;
/// The period varies by one part in this many, either way.
const JITTER: u64 = 20;

pub struct Pace {
    first_period_ns: u64,
    eased_period_ns: u64,
    random: fastrand::Rng,
}

impl Pace {
    pub fn new(frequency_hz: Option<u32>, cpus: usize) -> Self {
        // The kernel counts per tick, and throttles early. Half its limit leaves room.
        let limit_hz =
            (proc::setting("perf_event_max_sample_rate").unwrap_or(u64::MAX) / 2).clamp(1, MAX_FREQUENCY_HZ);
        if let Some(asked_hz) = frequency_hz.filter(|&asked_hz| u64::from(asked_hz) > limit_hz) {
            log::warn!(
                "sampling at {limit_hz} Hz, not {asked_hz}: the limit is {MAX_FREQUENCY_HZ} Hz, \
                 or half of kernel.perf_event_max_sample_rate"
            );
        }
        Self::within(frequency_hz, cpus as u64, limit_hz)
    }

    /// The rate at which each CPU starts, if nothing limits it.
    pub fn default_hz(cpus: usize) -> u64 {
        SECOND_NS / Self::within(None, cpus as u64, MAX_FREQUENCY_HZ).first_period_ns
    }

    fn within(frequency_hz: Option<u32>, cpus: u64, limit_hz: u64) -> Self {
        let period_ns = |usual_ns: u64, full_rate_cpus: u64| {
            let default_ns = usual_ns * cpus.max(full_rate_cpus) / full_rate_cpus;
            frequency_hz.map_or(default_ns, |hz| SECOND_NS / u64::from(hz.max(1))).max(SECOND_NS / limit_hz)
        };
        Self {
            first_period_ns: period_ns(FIRST_PERIOD_NS, FULL_RATE_CPUS),
            eased_period_ns: period_ns(EASED_PERIOD_NS, FULL_EASED_RATE_CPUS),
            random: fastrand::Rng::new(),
        }
    }

    pub fn settings(&self, wait_hook: &str) -> Settings {
        Settings {
            event: "cpu-clock".to_owned(),
            frequency_hz: (SECOND_NS / self.first_period_ns) as u32,

            eased_frequency_hz: (SECOND_NS / self.eased_period_ns) as u32,
            wait_hook: wait_hook.to_owned(),
            ..Settings::default()
        }
    }

    /// The next period, and how long to keep it. A change costs half a sample, so it lasts for hundreds.
    pub fn next(&mut self, elapsed: Duration) -> (u64, Duration) {
        let mean_ns = if elapsed < EASE_AFTER { self.first_period_ns } else { self.eased_period_ns };
        let period_ns = self.random.u64(mean_ns - mean_ns / JITTER..=mean_ns + mean_ns / JITTER);
        (period_ns, Duration::from_nanos(200 * period_ns).max(Duration::from_millis(100)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(frequency_hz: Option<u32>, cpus: u64, limit_hz: u64) -> (u32, u32) {
        let settings = Pace::within(frequency_hz, cpus, limit_hz).settings("");
        (settings.frequency_hz, settings.eased_frequency_hz)
    }

    #[test]
    fn the_default_eases_and_shrinks_on_large_nodes_but_a_chosen_rate_stays() {
        assert_eq!(rates(None, 2, 20_000), (941, 188));
        assert_eq!(rates(None, 256, 20_000), (58, 47));
        assert_eq!(rates(Some(500), 256, 20_000), (500, 500));
        assert_eq!(rates(Some(900_000), 2, 2_000), (2_000, 2_000));
    }
}
