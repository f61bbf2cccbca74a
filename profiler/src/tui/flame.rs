//! Moving about the flame graph, whose roots are at the top.

use super::app::{App, Target};

#[derive(Default)]
pub struct Flame {
    /// The id of the frame that has the full width.
    pub root: Option<u64>,
    /// The depth of the top line.
    pub scroll: usize,
    /// Whether the zoom follows a selection that is out of sight, as after a search. Otherwise the selection moves.
    pub seeks: bool,
}

impl App {
    /// Down to the heaviest callee, or up to the caller.
    pub fn climb_flame(&mut self, step: isize) {
        let sheet = self.sheet_mut();
        let next =
            |&row: &usize| if step > 0 { sheet.children(Some(row)).next() } else { sheet.nodes[row].parent };
        let row =
            std::iter::successors(sheet.selected(), next).take(step.unsigned_abs().saturating_add(1)).last();
        row.into_iter().for_each(|row| sheet.reveal(row));
    }

    /// To the next frame that is drawn on the same line.
    pub fn cross_flame(&mut self, step: isize) {
        let drawn = self.targets.iter().filter_map(|(area, target)| {
            if let Target::Row(_, row) = *target { Some((area.y, row)) } else { None }
        });
        let Some((y, row)) = drawn.clone().find(|&(_, row)| Some(row) == self.sheet().selected()) else {
            return;
        };
        let beside = drawn
            .filter(|&(other, _)| other == y)
            .map(|(_, row)| row)
            .filter(|&other| other < self.sheet().nodes.len());
        let next = if step > 0 {
            beside.filter(|&other| other > row).min()
        } else {
            beside.filter(|&other| other < row).max()
        };
        next.into_iter().for_each(|row| self.sheet_mut().reveal(row));
    }

    pub fn zoom_flame(&mut self, step: isize) {
        let sheet = self.sheet();
        let above = || sheet.nodes[sheet.row_of(self.flame.root?)?].parent;
        self.flame.root = if step > 0 { sheet.selected() } else { above() }.map(|row| sheet.id(row));
    }
}
