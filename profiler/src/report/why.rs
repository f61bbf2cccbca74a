//! The answer of `profiler why` as text.

use std::io::{self, Write};

use ratatui::crossterm::style::Attribute;
use unicode_width::UnicodeWidthStr;

use super::text::{Screen, fit, printable, stack_lines, write_notes};
use crate::analysis::units::count;
use crate::analysis::{Analysis, Why};

const THREADS_NAMED: usize = 4;
/// Where a frame's source or module starts, unless its name is longer.
const NAME_WIDTH: usize = 44;

pub fn write(analysis: &Analysis, why: &Why, screen: Screen, out: &mut impl Write) -> io::Result<()> {
    let bold = |text: &str| screen.styled(&printable(text), Attribute::Bold);
    for deadlock in &why.deadlocks {
        writeln!(
            out,
            "{}",
            bold(&format!("Deadlock: a cycle of {}", count(deadlock.links.len() as u64, "thread")))
        )?;
        deadlock.links.iter().try_for_each(|link| writeln!(out, "  {}", printable(&link.sentence())))?;
        writeln!(out)?;
    }
    let several_processes = why.groups.windows(2).any(|pair| pair[0].doing.process != pair[1].doing.process);
    for group in &why.groups {
        let (labels, (pid, process)) = (group.labels(), &group.doing.process);
        let mut who = labels[..labels.len().min(THREADS_NAMED)].join(", ");
        if labels.len() > THREADS_NAMED {
            who = format!("{}: {who}, …", count(labels.len() as u64, "thread"));
        }
        if several_processes {
            who += &format!(" of {process} (PID {pid})");
        }
        writeln!(out, "{}\n  {}", bold(&who), printable(&group.activity()))?;
        let (kernel, user) = group.doing.stack.split_at(group.doing.kernel_frames);
        for line in
            stack_lines(&kernel.iter().map(|spot| spot.function.clone()).collect::<Vec<_>>(), screen.width)
        {
            writeln!(out, "    {}", screen.styled(&line, Attribute::Dim))?;
        }
        for run in user.chunk_by(|a, b| a == b) {
            let (spot, repeats) =
                (&run[0], if run.len() > 1 { format!(" x{}", run.len()) } else { String::new() });
            let place = printable(if spot.source.is_empty() { &spot.module } else { &spot.source });
            let name = fit(
                &format!("{}{repeats}", printable(&spot.function)),
                screen.width.saturating_sub(place.width() + 8).max(NAME_WIDTH),
            );
            let padding = " ".repeat(NAME_WIDTH.saturating_sub(name.width()));
            writeln!(out, "    {name}{padding}  {}", screen.styled(&place, Attribute::Dim))?;
        }
        writeln!(out)?;
    }
    let threads: usize = why.groups.iter().map(|group| group.threads.len()).sum();
    let verdict =
        if why.deadlocks.is_empty() { "No deadlock among locks that name their owner" } else { "Deadlocked" };
    writeln!(out, "{}. {verdict}.", count(threads as u64, "thread"))?;
    write_notes(analysis, out)
}
