//! A program on a pseudo-terminal, and the screen that it has drawn.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, killpg};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::Pid;

const PATIENCE: Duration = Duration::from_secs(60);

nix::ioctl_write_ptr_bad!(set_size, libc::TIOCSWINSZ, Winsize);
nix::ioctl_write_int_bad!(take_as_controlling, libc::TIOCSCTTY);

pub struct Terminal {
    child: Child,
    /// `None` after a hang-up.
    master: Option<File>,
    slave: OwnedFd,
    parser: vt100::Parser,
    /// All that it has written since the last key was pressed.
    output: Vec<u8>,
}

fn cells(count: u16) -> std::num::NonZeroU16 {
    count.try_into().unwrap()
}

fn winsize((ws_col, ws_row): (u16, u16)) -> Winsize {
    Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }
}

impl Terminal {
    /// Sizes are columns, and then lines.
    pub fn start(command: &mut Command, size: (u16, u16)) -> Self {
        let pty = openpty(&winsize(size), None).unwrap();
        [&pty.master, &pty.slave]
            .iter()
            .for_each(|end| _ = fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap());
        let end = || pty.slave.try_clone().unwrap();
        command.stdin(end()).stdout(end()).stderr(end()).env("TERM", "xterm-256color");
        if command.get_envs().all(|(name, _)| name != "NO_COLOR") {
            command.env_remove("NO_COLOR");
        }
        // SAFETY: both are bare system calls, which a forked child may make.
        unsafe {
            command
                .pre_exec(|| Ok(nix::unistd::setsid().and_then(|_| take_as_controlling(0, 0)).map(drop)?))
        };
        let parser = vt100::Parser::new(cells(size.1), cells(size.0), 0);
        Self {
            child: command.spawn().unwrap(),
            master: Some(pty.master.into()),
            slave: pty.slave,
            parser,
            output: Vec::new(),
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.parser.screen()
    }

    pub fn text(&self) -> String {
        self.screen().rows(0, u16::MAX).map(|line| line.trim_end().to_owned() + "\n").collect()
    }

    /// The first line below the tabs that starts in reverse video.
    pub fn selected(&self) -> String {
        let is_selected = |&(line, _): &(u16, String)| {
            line > 1 && self.screen().cell(line, 0).is_some_and(vt100::Cell::inverse)
        };
        (0..).zip(self.screen().rows(0, u16::MAX)).find(is_selected).unwrap_or_default().1
    }

    pub fn send(&mut self, keys: &str) -> &mut Self {
        self.master.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
        self
    }

    /// The emulator's lines and columns.
    pub(crate) fn size(&self) -> (u16, u16) {
        let (lines, columns) = self.screen().size();
        (lines.get(), columns.get())
    }

    pub fn resize(&mut self, size: (u16, u16)) {
        // The emulator panics if a wide character is in flight as it shrinks.
        let (lines, columns) = self.size();
        self.parser.screen_mut().set_size(cells(size.1.max(lines)), cells(size.0.max(columns)));
        // SAFETY: the descriptor is open, and the size is valid.
        unsafe { set_size(self.slave.as_raw_fd(), &winsize(size)) }.unwrap();
    }

    pub fn hang_up(&mut self) {
        self.master = None;
    }

    /// Takes in what the program has written. Returns whether there was any within this time.
    pub fn read(&mut self, patience_ms: u16) -> bool {
        let Some(mut master) = self.master.as_ref() else {
            std::thread::sleep(Duration::from_millis(patience_ms.into()));
            return false;
        };
        let mut bytes = [0; 1 << 16];
        let is_ready = poll(&mut [PollFd::new(master.as_fd(), PollFlags::POLLIN)], patience_ms) == Ok(1);
        if is_ready {
            let length = master.read(&mut bytes).unwrap();
            self.parser.process(&bytes[..length]);
            self.output.extend(&bytes[..length]);
        }
        is_ready
    }

    /// Returns whether that came to hold.
    pub fn wait_until(&mut self, patience: Duration, mut holds: impl FnMut(&mut Self) -> bool) -> bool {
        let deadline = Instant::now() + patience;
        while !holds(self) {
            if Instant::now() > deadline {
                return false;
            }
            self.read(10);
        }
        true
    }

    /// Waits until the screen has each of these texts, and no figure that is being worked out.
    #[track_caller]
    pub fn shows(&mut self, texts: &[&str]) -> &mut Self {
        let has_all =
            |text: String| texts.iter().all(|wanted| text.contains(wanted)) && !text.contains("computing…");
        assert!(
            self.wait_until(PATIENCE, |terminal| has_all(terminal.text())),
            "no {texts:?} in\n{}",
            self.text()
        );
        self
    }

    /// Waits for a whole frame that shows all input so far, with all its figures.
    #[track_caller]
    pub fn settle(&mut self) -> &mut Self {
        // Ctrl-L clears the screen, and each frame ends by hiding the cursor.
        let is_drawn = |terminal: &mut Self| {
            let output = String::from_utf8_lossy(&terminal.output);
            output.contains("\x1b[2J")
                && output.ends_with("\x1b[?25l")
                && !terminal.text().contains("computing…")
        };
        self.output.clear();
        assert!(self.send("\x0c").wait_until(PATIENCE, is_drawn), "it does not answer:\n{}", self.text());
        self
    }

    /// Presses each key once the one before has had all its effect.
    #[track_caller]
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            self.send(&key.to_string()).settle();
        }
        self
    }

    /// Waits for its exit status.
    #[track_caller]
    pub fn exit(&mut self) -> Option<i32> {
        assert!(
            self.wait_until(PATIENCE, |terminal| terminal.child.try_wait().unwrap().is_some()),
            "it runs on:\n{}",
            self.text()
        );
        while self.read(0) {}
        self.child.wait().unwrap().code()
    }

    /// Whether the terminal is as a shell needs it.
    pub fn is_restored(&self) -> bool {
        let (screen, modes) = (self.screen(), tcgetattr(&self.slave).unwrap().local_flags);
        modes.contains(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG)
            && !screen.alternate_screen()
            && !screen.hide_cursor()
            && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = killpg(self.pid(), Signal::SIGKILL);
        _ = self.child.wait();
    }
}
