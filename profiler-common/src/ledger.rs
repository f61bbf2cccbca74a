//! The exact account of one thread's time.
//!
//! Only the thread's own switches, which the scheduler serialises, move time into the tallies. A waker
//! on another CPU just leaves a timestamp, so it does not matter whether it comes before the
//! switch-out or after.

use bytemuck::{Pod, Zeroable};

use crate::state::{STATES, State};

pub const RUNNING: u32 = State::Running as u32;
pub const RUNNABLE: u32 = State::Runnable as u32;

/// How often a busy thread reports its ledger.
pub const SLICE_NS: u64 = 100_000_000;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Tally {
    pub duration_ns: u64,
    pub count: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Ledger {
    /// The index of the [`State`] that the thread entered at its last switch.
    pub state: u32,
    /// The kernel's `__state` at the last switch-out.
    pub raw_state: u32,
    /// The last switch. The tallies are complete up to here.
    pub since_ns: u64,
    /// The last switch-in.
    pub ran_ns: u64,
    /// The last wake-up.
    pub woken_ns: u64,
    pub tallies: [Tally; STATES],
    pub start_ns: u64,
}

/// One stay off the CPU: blocked until the wake-up, then runnable.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Absence {
    pub start_ns: u64,
    pub blocked_ns: u64,
    pub runnable_ns: u64,
    /// The index of a [`State`]; runnable if the thread never blocked.
    pub reason: u32,
    pub raw_state: u32,
}

impl Ledger {
    /// Starts the account of a zeroed ledger.
    #[inline(always)]
    pub fn open(&mut self, now_ns: u64, state: u32, raw_state: u32) {
        (self.start_ns, self.since_ns, self.ran_ns) = (now_ns, now_ns, now_ns);
        (self.state, self.raw_state) = (state, raw_state);
    }

    #[inline(always)]
    pub fn is_blocked(&self) -> bool {
        self.state > RUNNABLE
    }

    /// Whether the thread blocked and no wake-up has been seen since it last ran.
    #[inline(always)]
    pub fn awaits_waking(&self) -> bool {
        self.is_blocked() && self.woken_ns < self.ran_ns
    }

    #[inline(always)]
    pub fn switch_out(&mut self, now_ns: u64, state: u32, raw_state: u32) {
        let end_ns = now_ns.max(self.since_ns);
        self.add(RUNNING, end_ns - self.since_ns);
        (self.since_ns, self.state, self.raw_state) = (end_ns, state, raw_state);
    }

    #[inline(always)]
    pub fn switch_in(&mut self, now_ns: u64) -> Absence {
        let absence = self.absence(now_ns);
        if self.is_blocked() {
            self.add(self.state, absence.blocked_ns);
        }
        self.add(RUNNABLE, absence.runnable_ns);
        self.since_ns += absence.blocked_ns + absence.runnable_ns;
        (self.ran_ns, self.state) = (self.since_ns, RUNNING);
        absence
    }

    /// For a thread that is found running, and was not seen to start: it did so as soon as it could.
    /// Returns when.
    #[inline(always)]
    pub fn assume_switch_in(&mut self, now_ns: u64) -> u64 {
        self.switch_in(self.since_ns + self.absence(now_ns).blocked_ns);
        self.since_ns
    }

    /// The stay off the CPU that began at the last switch, if it were to end now.
    #[inline(always)]
    pub fn absence(&self, now_ns: u64) -> Absence {
        let total_ns = now_ns.saturating_sub(self.since_ns);
        let blocked_ns = if !self.is_blocked() {
            0
        } else if self.awaits_waking() {
            total_ns
        } else {
            self.woken_ns.saturating_sub(self.since_ns).min(total_ns)
        };
        Absence {
            start_ns: self.since_ns,
            blocked_ns,
            runnable_ns: total_ns - blocked_ns,
            reason: self.state,
            raw_state: self.raw_state,
        }
    }

    /// False for a copy that was made in the middle of a switch.
    pub fn is_balanced(&self) -> bool {
        self.tallies.iter().fold(self.start_ns, |sum, tally| sum.wrapping_add(tally.duration_ns))
            == self.since_ns
    }

    #[inline(always)]
    fn add(&mut self, state: u32, duration_ns: u64) {
        if let Some(tally) = self.tallies.get_mut(state as usize) {
            tally.duration_ns += duration_ns;
            tally.count += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FUTEX: u32 = State::Futex as u32;

    fn running_since(now_ns: u64) -> Ledger {
        let mut ledger = Ledger::zeroed();
        ledger.open(now_ns, RUNNING, 0);
        ledger
    }

    fn split(absence: Absence) -> (u64, u64) {
        (absence.blocked_ns, absence.runnable_ns)
    }

    #[test]
    fn the_wake_up_splits_an_absence() {
        let mut ledger = running_since(100);
        ledger.switch_out(110, FUTEX, 1);
        ledger.woken_ns = 150;
        assert_eq!(split(ledger.switch_in(157)), (40, 7));
    }

    #[test]
    fn a_wake_up_before_the_switch_out_makes_it_all_runnable() {
        let mut ledger = running_since(100);
        ledger.woken_ns = 109;
        ledger.switch_out(110, FUTEX, 1);
        assert_eq!(split(ledger.switch_in(157)), (0, 47));
    }

    #[test]
    fn a_missed_wake_up_leaves_it_blocked() {
        let mut ledger = running_since(100);
        ledger.switch_out(110, FUTEX, 1);
        assert!(ledger.awaits_waking());
        assert_eq!(split(ledger.switch_in(157)), (47, 0));
    }

    #[test]
    fn any_events_in_any_order_add_up_to_the_lifetime() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut ledger = running_since(1000);
        for step in 1..50_000 {
            // Clocks that disagree between CPUs, and events that go missing.
            let now_ns = 1000 + step * 10 - random.u64(..30);
            match random.u8(..3) {
                0 => ledger.switch_out(now_ns, random.u32(1..STATES as u32), 0),
                1 => ledger.woken_ns = now_ns,
                _ => drop(ledger.switch_in(now_ns)),
            }
            assert!(ledger.is_balanced());
            assert!(ledger.since_ns <= 1000 + step * 10);
        }
    }

    #[test]
    fn a_sleep_whose_end_was_missed_is_not_running_time() {
        let mut ledger = Ledger::zeroed();
        ledger.open(100, RUNNING, 0);
        ledger.switch_out(110, State::Futex as u32, 1);
        ledger.woken_ns = 900;
        assert_eq!(ledger.assume_switch_in(920), 900);
        ledger.switch_out(920, RUNNABLE, 0);
        let time_ns = |state: State| ledger.tallies[state as usize].duration_ns;
        assert_eq!((time_ns(State::Running), time_ns(State::Futex), ledger.is_balanced()), (30, 790, true));
    }
}
