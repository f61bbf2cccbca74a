//! The files that a command is likely to run. Their uprobes go in before it starts, so that no call is missed.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::binary::{Binary, Search, User};
use crate::collect::Watch;
use crate::kernel::identity::Identity;

/// Further words of a command are not looked at.
const MAX_WORDS: usize = 256;

/// The programs among its words, as in `taskset 1 ./app` or `sh -c 'make; ./app'`, a shell, and their libraries.
pub fn files(command: &[OsString], directory: Option<&Path>) -> Vec<OsString> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let pieces = command.iter().flat_map(|word| {
        word.as_bytes().split(|byte| b" \t\n;&|()'\"=".contains(byte)).map(OsStr::from_bytes).chain([&**word])
    });
    let places = |word: &OsStr| {
        let folders =
            [".".into()].into_iter().chain(directory.map(Path::to_owned)).chain(std::env::split_paths(&path));
        Vec::from_iter(folders.map(|folder: PathBuf| folder.join(word)))
    };
    let is_program = |file: &PathBuf| {
        file.is_file() && Binary::open(file, vec![file.clone()], User::default(), |_, _| true).is_ok()
    };
    let mut files = Vec::from_iter(
        pieces
            .take(MAX_WORDS)
            .chain(["sh".as_ref()])
            .flat_map(places)
            .filter(is_program)
            .flat_map(std::fs::canonicalize),
    );
    files.sort();
    files.dedup();
    let listed = Command::new("ldd").args(&files).output().map_or_default(|output| output.stdout);
    let libraries =
        listed.split(u8::is_ascii_whitespace).filter(|word| word.starts_with(b"/") && !word.ends_with(b":"));
    files
        .into_iter()
        .map(OsString::from)
        .chain(libraries.map(|word| OsStr::from_bytes(word).to_owned()))
        .collect()
}

/// In the collector, for a command that is being held back.
pub fn watch(watch: &Watch, pid: u32, files: &[OsString]) {
    let mut watch = watch.lock();
    watch.add_command(pid);
    let Ok(Identity { uid, .. }) = Identity::of_process(pid as i32) else { return };
    let user = User { uid, tid: pid };
    for path in files.iter().map(Path::new) {
        if let Ok(mut binary) = Binary::open(path, vec![path.to_owned()], user, |_, _| true) {
            binary.search(&Search { user, ..Search::default() });
            watch.add_file(&binary.file, |extras| binary.points(extras), std::iter::empty());
        }
    }
}
