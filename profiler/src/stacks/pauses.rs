//! The stretches for which a recording was paused. Threads are followed through them, and their rows are then cut out.

use std::ops::Range;

use crate::model::{Part, Pause};

const OPEN: i64 = i64::MAX;

#[derive(Default)]
pub struct Pauses(Vec<Range<i64>>);

impl Pauses {
    pub fn set(&mut self, is_paused: bool, time_ns: i64) {
        match self.0.last_mut().filter(|last| last.end == OPEN) {
            Some(last) if !is_paused => last.end = time_ns,
            None if is_paused => self.0.push(time_ns..OPEN),
            _ => {}
        }
    }

    pub fn apply(&self, part: &mut Part) {
        let mut cut_ns = 0;
        let pause = |span: &Range<i64>| {
            let pause = Pause {
                time_ns: span.start - cut_ns,
                duration_ns: (span.end.min(part.duration_ns) - span.start).max(0),
            };
            cut_ns += pause.duration_ns;
            pause
        };
        part.pauses = self.0.iter().map(pause).collect();
        part.cut_out(&self.0);
    }
}
