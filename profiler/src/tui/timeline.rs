//! Moving about the timeline: its cursor, its selected range and its zoom.

use std::ops::Range;

use super::app::App;
use crate::analysis::Query;

/// The grid on which running is recorded has cells of a millisecond.
const MIN_SPAN_NS: i64 = 20_000_000;
/// Ranges are rounded to this, so that a person can type them.
const ROUND_NS: i64 = 100_000;

#[derive(Default)]
pub struct Timeline {
    pub zoom: Option<Range<i64>>,
    /// Steps. The selected range is from one to the other.
    pub cursor: usize,
    pub anchor: Option<usize>,
}

/// The columns that a lane's name takes, and those that its steps do.
pub fn widths(screen_width: u16) -> (u16, u16) {
    let name = (screen_width / 4).min(28);
    (name, screen_width.saturating_sub(name + 1).clamp(1, 2000))
}

impl Timeline {
    pub fn reset(&mut self) {
        (self.zoom, self.anchor) = (None, None);
    }

    pub fn aim(&self, query: &mut Query, screen_width: u16) {
        query.steps = Some(widths(screen_width).1.into());
        if let Some(zoom) = &self.zoom {
            (query.filter.from_ns, query.filter.to_ns) = (Some(zoom.start), Some(zoom.end));
        }
    }

    pub fn marked(&self) -> Option<Range<usize>> {
        self.anchor.map(|anchor| anchor.min(self.cursor)..anchor.max(self.cursor) + 1)
    }
}

impl App {
    fn steps(&self) -> usize {
        widths(self.size.width).1.into()
    }

    /// The time that the filter leaves.
    pub fn whole_span(&self) -> Range<i64> {
        let spans = self.engine.results().iter().map(|result| self.place.filter.shared_span(result));
        spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    pub fn shown_span(&self) -> Range<i64> {
        self.timeline.zoom.clone().unwrap_or_else(|| self.whole_span())
    }

    /// When a step starts.
    pub fn time_of(&self, step: usize) -> i64 {
        let span = self.shown_span();
        span.start
            + ((span.end - span.start) as f64 * step.min(self.steps()) as f64 / self.steps() as f64) as i64
    }

    pub fn marked_range(&self) -> Option<Range<i64>> {
        let steps = self.timeline.marked()?;
        let [start_ns, end_ns] =
            [steps.start, steps.end].map(|step| self.time_of(step) / ROUND_NS * ROUND_NS);
        Some(start_ns..end_ns.max(start_ns + ROUND_NS))
    }

    pub fn mark_range(&mut self) {
        self.timeline.anchor = self.timeline.anchor.xor(Some(self.timeline.cursor));
        self.set_frozen(true);
    }

    pub fn drag_range(&mut self, step: usize) {
        self.timeline.anchor.get_or_insert(self.timeline.cursor);
        self.timeline.cursor = step;
        self.set_frozen(true);
    }

    /// At an edge, it pans.
    pub fn move_in_time(&mut self, step: isize) {
        let (last, shown) = (self.steps() - 1, self.shown_span());
        let wanted = self.timeline.cursor.min(last) as isize + step;
        self.timeline.cursor = wanted.clamp(0, last as isize) as usize;
        if self.timeline.cursor as isize != wanted
            && self.timeline.zoom.is_some()
            && self.timeline.anchor.is_none()
        {
            let length_ns = shown.end - shown.start;
            self.show_span(shown.start + step.signum() as i64 * length_ns / 4, length_ns);
        }
    }

    /// To the selected range, or by half with the cursor staying where it is.
    pub fn zoom_time(&mut self, step: isize) {
        let (shown, cursor_ns) = (self.shown_span(), self.time_of(self.timeline.cursor));
        let scale = |length_ns: i64| if step > 0 { length_ns / 2 } else { length_ns * 2 };
        match self.marked_range().filter(|_| step > 0) {
            Some(range) => self.show_span(range.start, range.end - range.start),
            None if step > 0 && shown.end - shown.start <= MIN_SPAN_NS => {}
            None => {
                self.show_span(cursor_ns - scale(cursor_ns - shown.start), scale(shown.end - shown.start))
            }
        }
        self.timeline.anchor = None;
    }

    fn show_span(&mut self, start_ns: i64, length_ns: i64) {
        let (whole, length_ns) = (self.whole_span(), length_ns.max(MIN_SPAN_NS) / ROUND_NS * ROUND_NS);
        let start_ns = (start_ns / ROUND_NS * ROUND_NS).min(whole.end - length_ns).max(whole.start);
        self.timeline.zoom =
            (length_ns + ROUND_NS < whole.end - whole.start).then_some(start_ns..start_ns + length_ns);
        if self.timeline.zoom.is_some() {
            self.set_frozen(true);
        }
    }
}
