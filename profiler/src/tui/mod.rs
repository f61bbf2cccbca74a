//! The terminal interface. It draws the analyses that `report` prints, and computes no figure of its own.
//!
//! `pages` declares the screens and `keys` the keys. `app` holds where the user is, `actions` changes that,
//! `engine` answers its questions in the background, and `draw` shows the answers.

mod actions;
mod app;
mod command;
mod draw;
mod engine;
mod flame;
mod keys;
mod pages;
mod panes;
mod sheet;
mod terminal;
mod timeline;

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::crossterm::event::Event;

use self::app::{App, Request};
use self::engine::Answer;
use self::terminal::Screen;
pub use self::terminal::require_terminal;
use crate::analysis::Query;
use crate::record::live::News;
use crate::store::Stored;

/// A frame waits this long for its figures, so that quick ones appear with no flicker.
const PATIENCE: Duration = Duration::from_millis(15);

enum Message {
    Input(Event),
    News(News),
    Answer(Box<Answer>),
    Saved(Result<std::path::PathBuf>),
    Quit,
}

/// Everything that the interface waits for comes through here.
pub struct Inbox(Sender<Message>, Receiver<Message>);

impl Default for Inbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self(sender, receiver)
    }
}

impl Inbox {
    /// How a live recording reports. It returns false once the interface has closed.
    pub fn news(&self) -> impl Fn(News) -> bool + Clone + Send + use<> {
        let sender = self.0.clone();
        move |news| sender.send(Message::News(news)).is_ok()
    }
}

/// With no `results`, it is live. `query` has the settings that every view starts from.
pub fn run(Inbox(sender, messages): Inbox, results: Option<Vec<Stored>>, query: Query) -> Result<()> {
    let mut screen = Screen::open(&sender)?;
    let mut app = App::new(sender, results, query, screen.size()?);
    loop {
        let deadline = Instant::now() + PATIENCE;
        while app.request.is_none()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(message) =
                messages.recv_timeout(if app.engine.is_busy() { left } else { Duration::ZERO })
        {
            app.take(message);
        }
        match app.request.take() {
            Some(Request::Quit) => break,
            Some(Request::Suspend) => screen.suspend()?,
            Some(Request::Repaint) => screen.clear()?,
            None => {}
        }
        screen.draw(|buffer| draw::screen(&mut app, buffer))?;
        app.take(messages.recv()?);
    }
    drop(screen);
    app.finish_saving(&messages)
}
