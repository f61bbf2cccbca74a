//! `screenshot OUTPUT COLUMNSxLINES dark|light KEYS[,KEYS…] ARGUMENT…` runs `profiler ARGUMENT…`. After each
//! group of keys it draws the screen to `OUTPUT`, in which `%` stands for the group's number. In keys, `~` is
//! Enter, `^` is Esc, and `*` waits a second.

use std::process::Command;
use std::time::Duration;

use profiler_tests::{Terminal, profiler_path};

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [output, size, background, groups, rest @ ..] = &arguments[..] else {
        panic!("see the top of {}", file!())
    };
    let (columns, lines) = size.split_once('x').unwrap();
    let mut command = Command::new(profiler_path());
    command.args(rest).envs(std::env::var_os("NO_COLOR").map(|value| ("NO_COLOR", value)));
    let mut terminal = Terminal::start(&mut command, (columns.parse().unwrap(), lines.parse().unwrap()));
    terminal.shows(&["quit"]).settle();
    for (index, keys) in groups.split(',').enumerate() {
        for key in keys.replace('~', "\r").replace('^', "\x7f").chars() {
            if key == '*' {
                terminal.wait_until(Duration::from_secs(1), |_| false);
            } else {
                terminal.press(&key.to_string());
            }
        }
        std::fs::write(
            output.replace('%', &format!("{index:02}")),
            terminal.settle().svg(background == "light"),
        )
        .unwrap();
    }
    terminal.send("\x03").exit();
}
