//! The progress line. It shares the terminal with the command, so it keeps to the right margin, leaves
//! the cursor where it was, and stays away from programs that draw their own screen.

use std::io::{IsTerminal, stderr};
use std::time::Duration;

use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::crossterm::cursor::{MoveToColumn, RestorePosition, SavePosition};
use ratatui::crossterm::execute;
use ratatui::crossterm::style::{Print, Stylize};
use ratatui::crossterm::terminal::{self, Clear, ClearType};

use super::protocol::Progress;
use crate::analysis::units::count;

#[derive(Default)]
pub struct ProgressLine {
    drawn_width: u16,
}

impl ProgressLine {
    pub fn is_possible() -> bool {
        stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    pub fn show(&mut self, elapsed: Duration, progress: Progress) {
        let Progress { threads, samples, waits } = progress;
        let counts = [count(threads, "thread"), count(samples, "sample"), count(waits, "wait")];
        self.draw(&format!("recording {} s: {}", elapsed.as_secs(), counts.join(", ")));
    }

    pub fn clear(&mut self) {
        if self.drawn_width > 0 {
            self.draw("");
            self.drawn_width = 0;
        }
    }

    fn draw(&mut self, text: &str) {
        let in_foreground = tcgetpgrp(stderr()) == Ok(getpgrp());
        let line_by_line =
            tcgetattr(stderr()).is_ok_and(|modes| modes.local_flags.contains(LocalFlags::ICANON));
        let width = self.drawn_width.max(text.len() as u16);
        let columns = terminal::window_size()
            .ok()
            .map(|size| size.columns)
            .filter(|&columns| columns > 0)
            .unwrap_or(80);
        if let Some(column) = columns.checked_sub(width + 1).filter(|_| in_foreground && line_by_line) {
            let text = format!("{text:>width$}", width = usize::from(width));
            // Formatted first, so that it reaches the terminal in one write.
            let mut bytes = Vec::new();
            _ = execute!(
                bytes,
                SavePosition,
                MoveToColumn(column),
                Print(text.dim()),
                Clear(ClearType::UntilNewLine),
                RestorePosition
            );
            _ = std::io::Write::write_all(&mut stderr(), &bytes);
            self.drawn_width = width;
        }
    }
}
