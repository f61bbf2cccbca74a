//! Finds a source file, and judges whether it is the one that was compiled.

use std::path::PathBuf;

use crate::binary::sources::{self, Contents};
use crate::model::SourceFile;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Same,
    /// It was written after the program was built, if only by a copy or a checkout.
    Newer,
    Changed,
    /// Nothing is known of what it was.
    Unchecked,
    Missing,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        ["same", "newer", "changed", "unchecked", "missing"][self as usize]
    }

    pub fn warning(self, file: &str) -> Option<String> {
        let name = file.rsplit('/').next().unwrap_or(file);
        Some(match self {
            Self::Same => return None,
            Self::Newer => format!("{name} is newer than the program, so its lines may have moved."),
            Self::Changed => format!(
                "{name} has changed since the recording, and is not shown. --source-dir can name an old copy."
            ),
            Self::Unchecked => format!("{name} could not be checked against the program."),
            Self::Missing => format!("{file} is not here. --source-dir can say where it is."),
        })
    }
}

/// A file's lines. A changed file has none.
pub fn find(file: &str, known: Option<&SourceFile>, directories: &[PathBuf]) -> (Verdict, Vec<String>) {
    let mut found = sources::candidates(file, directories).filter_map(|path| sources::read(&path)).peekable();
    if found.peek().is_none() {
        return (Verdict::Missing, Vec::new());
    }
    let hash = known.map(|known| &known.hash).filter(|hash| !hash.is_empty());
    let Some(Contents { bytes, modified_unix_ns, .. }) =
        found.find(|found| hash.is_none_or(|hash| *hash == found.hash))
    else {
        return (Verdict::Changed, Vec::new());
    };
    let verdict = match known {
        None => Verdict::Unchecked,
        Some(known) if hash.map_or(modified_unix_ns, |_| known.modified_unix_ns) > known.built_unix_ns => {
            Verdict::Newer
        }
        Some(_) => Verdict::Same,
    };
    (
        verdict,
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().map(without_tabs).collect(),
    )
}

fn without_tabs(line: &str) -> String {
    const STOP: usize = 4;
    let (mut text, mut column) = (String::new(), 0);
    for c in line.trim_end().chars() {
        let (c, count) = if c == '\t' { (' ', STOP - column % STOP) } else { (c, 1) };
        text.extend(std::iter::repeat_n(c, count));
        column += count;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_shown_only_as_what_it_is() {
        let root = tempfile::tempdir().unwrap();
        let (file, moved) = (root.path().join("a.c"), root.path().join("moved"));
        let (name, text) = (file.to_str().unwrap(), "\u{feff}one\r\n\tx\ttwo\r\n");
        std::fs::write(&file, text).unwrap();
        let row = SourceFile { built_unix_ns: i64::MAX, file: name.into(), ..SourceFile::default() };
        let known = sources::stamp(vec![row]).remove(0);
        let shown = (Verdict::Same, vec!["one".to_owned(), "    x   two".to_owned()]);
        assert_eq!(find(name, Some(&known), &[]), shown);
        assert_eq!(
            find(name, Some(&SourceFile { built_unix_ns: 1, ..known.clone() }), &[]).0,
            Verdict::Newer
        );
        assert_eq!(find(name, None, &[]).0, Verdict::Unchecked);
        std::fs::write(&file, "zero\none\n").unwrap();
        assert_eq!(find(name, Some(&known), &[]), (Verdict::Changed, Vec::new()));
        std::fs::create_dir(&moved).unwrap();
        std::fs::write(moved.join("a.c"), text).unwrap();
        assert_eq!(find(name, Some(&known), &[moved]), shown);
        std::fs::remove_file(&file).unwrap();
        nix::unistd::mkfifo(&file, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_eq!(find(name, Some(&known), &[]).0, Verdict::Missing);
    }
}
