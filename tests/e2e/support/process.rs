//! Child processes, and the facts that they print.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

fn parse_fact(line: &str) -> Option<(String, i64)> {
    let (key, value) = line.split_once('=')?;
    Some((key.to_owned(), value.parse().ok()?))
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Finished {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8_lossy_owned);
    Finished { code: output.status.code(), stdout, stderr }
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Checks the status, and that the message names each of these things.
    #[track_caller]
    pub fn fails(self, code: i32, naming: &[&str]) {
        assert!(
            self.code == Some(code) && naming.iter().all(|words| self.stderr.contains(words)),
            "{self:?}"
        );
    }

    #[track_caller]
    pub fn fact(&self, key: &str) -> i64 {
        self.stdout
            .lines()
            .filter_map(parse_fact)
            .find(|fact| fact.0 == key)
            .unwrap_or_else(|| panic!("no {key} in {self:?}"))
            .1
    }
}

/// A child in a process group of its own, which is killed with it.
pub struct Running {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    facts: HashMap<String, i64>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        let (input, output) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        Self { child, input, output, facts: HashMap::new() }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// Waits until it prints this fact.
    #[track_caller]
    pub fn fact(&mut self, key: &str) -> i64 {
        while !self.facts.contains_key(key) {
            self.facts.extend(parse_fact(
                &self.output.next().unwrap_or_else(|| panic!("it ended without {key}")).unwrap(),
            ));
        }
        self.facts[key]
    }

    /// The same for one that it prints again and again.
    #[track_caller]
    pub fn next_fact(&mut self, key: &str) -> i64 {
        self.facts.remove(key);
        self.fact(key)
    }

    pub fn cue(&mut self) {
        self.input.write_all(b"\n").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn wait(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = killpg(self.pid(), Signal::SIGKILL);
        _ = self.child.wait();
    }
}
