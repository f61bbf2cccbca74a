//! The summary as one screen of text.

use std::io::{self, Write};
use std::path::Path;

use ratatui::crossterm::style::Attribute;
use unicode_width::UnicodeWidthStr;

use super::text::{Screen, fit, printable, write_notes};
use crate::analysis::units::duration;
use crate::analysis::{Analysis, Finding, Summary};

const MAX_WIDTH: usize = 100;
const MIN_WIDTH: usize = 50;

pub fn write(analysis: &Analysis, summary: &Summary, screen: Screen, out: &mut impl Write) -> io::Result<()> {
    let width = screen.width.clamp(MIN_WIDTH, MAX_WIDTH);
    writeln!(out, "{}", screen.styled(&printable(&summary.headline()), Attribute::Bold))?;
    writeln!(out, "Thread time   {}\n", summary.division().join("   "))?;
    for (index, finding) in summary.findings.iter().enumerate() {
        let gain = finding.gain_in_words();
        let room = width - gain.len() - 2;
        let title = fit(&format!("{}. {}", index + 1, printable(&finding.title)), room);
        writeln!(
            out,
            "{}{}  {gain}",
            screen.styled(&title, Attribute::Bold),
            " ".repeat(room - title.width())
        )?;
        let one_line = finding.evidence.join("; ");
        let lines = if one_line.width() + 5 <= width { &[one_line][..] } else { &finding.evidence };
        for line in lines.iter().filter(|line| !line.is_empty()) {
            writeln!(out, "     {}", fit(&printable(line), 2 * width))?;
        }
    }
    if summary.findings.is_empty() {
        writeln!(out, "No findings: too little happened.")?;
    }
    writeln!(out)?;
    summary.sentences().iter().try_for_each(|sentence| writeln!(out, "{}", printable(sentence)))?;
    write_notes(analysis, out)?;
    let (cpu, megabytes) = (duration(summary.cost.cpu_ns), summary.cost.peak_memory_bytes / 1_000_000);
    writeln!(out, "The collector used {cpu} of CPU and {megabytes} MB.")?;
    let mut directories: Vec<String> =
        analysis.results.iter().map(|result| shell_path(result.argument())).collect();
    directories.dedup();
    let next = summary.findings.first().map_or("--view threads".to_owned(), Finding::next_arguments);
    writeln!(out, "Next: profiler report {} {next}", printable(&directories.join(" ")))
}

/// Quotes a path, so that the suggested command can be pasted.
pub fn shell_path(path: &Path) -> String {
    let path = path.to_string_lossy();
    shell_word(&if path.starts_with('-') { format!("./{path}") } else { path.into() })
}

pub fn shell_word(word: &str) -> String {
    if word.chars().all(|c| c.is_alphanumeric() || "/._-+:,@".contains(c)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
