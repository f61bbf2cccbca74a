//! Asks this machine's package manager which package has the debug data of a file.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::Mutex;

/// The command that installs it. `None` for a file that no package brought.
pub fn debug_install(path: &str) -> Option<String> {
    static KNOWN: Mutex<BTreeMap<String, Option<String>>> = Mutex::new(BTreeMap::new());
    KNOWN.lock().ok()?.entry(path.to_owned()).or_insert_with(|| debian(path).or_else(|| rpm(path))).clone()
}

/// The name of a package, at the start of what a program prints.
fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().ok()?;
    let output = String::from_utf8_lossy(&output.stdout);
    let line = output.lines().find(|line| !line.starts_with("diversion") && !line.starts_with("file "))?;
    line.split([':', ',', ' ']).next().map(str::to_owned)
}

fn debian(path: &str) -> Option<String> {
    // A package may list a file by its path from before /usr was merged.
    let older = path.strip_prefix("/usr").filter(|rest| rest.starts_with('/')).unwrap_or(path);
    let package = ask("dpkg-query", &["--search", path, older])?;
    let python = package.trim_start_matches("lib").trim_end_matches("-minimal");
    Some(match &*package {
        "libc6" | "libc-bin" => "apt install libc6-dbg".to_owned(),
        _ if python.starts_with("python3.") => {
            format!("apt install {}-dbg", python.trim_end_matches("-stdlib"))
        }
        _ if let Some((java, _)) = package.split_once("-jre") => format!("apt install {java}-dbg"),
        _ => format!("apt install {package}-dbgsym"),
    })
}

fn rpm(path: &str) -> Option<String> {
    ask("rpm", &["--query", "--queryformat", "%{NAME}\n", "--file", path])
        .map(|package| format!("dnf debuginfo-install {package}"))
}
