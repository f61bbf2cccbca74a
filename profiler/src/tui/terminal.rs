//! Takes the terminal over, and gives it back on every way out.

use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::sync::mpsc::Sender;
use std::thread;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, raise};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{self, DisableMouseCapture, EnableMouseCapture, Event, MouseEventKind};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::layout::Size;

use super::Message;
use crate::record::signals::Signals;

/// `instead` says what to use without one.
pub fn require_terminal(instead: &str) -> Result<()> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    ensure!(io::stdout().is_terminal() && !is_dumb, "this needs a terminal; over ssh, add -t. {instead}");
    Ok(())
}

/// After a hang-up, ratatui's own clean-up would panic in complaining that it failed.
pub struct Screen(ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, EnableMouseCapture, cursor::Hide)
}

fn leave() {
    _ = execute!(io::stdout(), DisableMouseCapture, LeaveAlternateScreen, cursor::Show);
    _ = terminal::disable_raw_mode();
}

impl Screen {
    /// Keys, the mouse and signals go to `sender` from now on.
    pub fn open(sender: &Sender<Message>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut signals, quits, inputs) =
            (runtime.block_on(async { Signals::new() })?, sender.clone(), sender.clone());
        thread::Builder::new().name("profiler-signal".to_owned()).spawn(move || {
            runtime.block_on(signals.next());
            _ = quits.send(Message::Quit);
        })?;
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            report(panic);
            // The other threads would draw on.
            std::process::abort();
        }));
        let screen = Self(ManuallyDrop::new(Terminal::new(CrosstermBackend::new(
            BufWriter::with_capacity(1 << 16, io::stdout()),
        ))?));
        enter()?;
        thread::Builder::new().name("profiler-input".to_owned()).spawn(move || {
            while let Ok(event) = event::read() {
                if !matches!(event, Event::Mouse(mouse) if mouse.kind == MouseEventKind::Moved) {
                    _ = inputs.send(Message::Input(event));
                }
            }
            _ = inputs.send(Message::Quit);
        })?;
        Ok(screen)
    }

    pub fn size(&self) -> Result<Size> {
        Ok(self.0.size()?)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> Result<()> {
        self.0.draw(|frame| draw(frame.buffer_mut()))?;
        Ok(())
    }

    /// The next frame is drawn whole.
    pub fn clear(&mut self) -> Result<()> {
        let size = self.size()?;
        Ok(self.0.resize(size.into())?)
    }

    /// Returns when the shell resumes us.
    pub fn suspend(&mut self) -> Result<()> {
        leave();
        raise(Signal::SIGTSTP)?;
        enter()?;
        self.clear()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
    }
}
