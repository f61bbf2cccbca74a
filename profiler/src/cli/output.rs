//! Where an answer goes, and what is said after it.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::report::{Screen, printable};
use crate::store::Stored;

const FAULTS_SHOWN: usize = 8;

/// A file that keeps what it had until there is something to put in its place.
struct Replaced {
    file: File,
    is_stale: bool,
}

impl Write for Replaced {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_stale) { self.file.set_len(0) } else { Ok(()) }
    }
}

/// A file, or else standard output.
pub fn open(path: Option<&Path>, is_binary: bool) -> Result<(Screen, BufWriter<Box<dyn Write + Send>>)> {
    let Some(path) = path.filter(|path| path.as_os_str() != "-") else {
        ensure!(
            !is_binary || !io::stdout().is_terminal(),
            "this format is not for a terminal: name a file with -o"
        );
        return Ok((Screen::of(&io::stdout()), BufWriter::with_capacity(1 << 16, Box::new(io::stdout()))));
    };
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
        .with_context(|| format!("cannot write {}", path.display()))?;
    let (screen, is_stale) = (Screen::of(&file), file.metadata()?.is_file());
    Ok((screen, BufWriter::with_capacity(1 << 16, Box::new(Replaced { file, is_stale }))))
}

/// Prints the notes that the format had no place for. An answer from part of the data must not pass for a whole one.
pub fn finish(results: &[Stored], notes: &[String]) -> Result<()> {
    let faults = Vec::from_iter(results.iter().flat_map(Stored::faults).take(FAULTS_SHOWN));
    for note in notes.iter().filter(|note| !faults.iter().any(|fault| note.contains(fault))) {
        writeln!(io::stderr(), "{}", printable(note))?;
    }
    ensure!(faults.is_empty(), "{}\nThe answer is from what could be read.", faults.join("\n"));
    Ok(())
}
