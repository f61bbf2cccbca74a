//! The gaps that a result itself admits to.

use super::units::{duration, thousands};
use crate::store::Stored;

const MARKS_SHOWN: usize = 8;

pub fn of(stored: &Stored) -> Vec<String> {
    let (run, name) = (&stored.run, stored.directory.display());
    let faults = stored.faults().into_iter();
    let mut notes = Vec::from_iter(faults.map(|fault| format!("The figures are incomplete: {fault}.")));
    if !run.complete {
        notes.push(format!("{name} is incomplete: its recording was killed, or is still running."));
    }
    let lost = run.lost.iter().filter(|(_, count)| **count > 0);
    let lost: Vec<String> = lost.map(|(kind, &count)| format!("{kind} {}", thousands(count))).collect();
    if !lost.is_empty() {
        notes.push(format!("Lost from {name}: {}.", lost.join(", ")));
    }
    notes.extend(run.unavailable.iter().map(|(what, why)| format!("Unavailable in {name}: {what}: {why}.")));
    if let paused_ns @ 1.. = run.pauses.iter().map(|pause| pause.duration_ns).sum() {
        notes.push(format!("{name} was paused for {}, which is left out.", duration(paused_ns)));
    }
    let marks = run
        .marks
        .iter()
        .take(MARKS_SHOWN)
        .map(|mark| format!("{} at {}", mark.label, duration(mark.time_ns + stored.offset_ns())));
    let more = (run.marks.len() > MARKS_SHOWN).then(|| "more in run.json".to_owned());
    notes.extend(
        (!run.marks.is_empty())
            .then(|| format!("Marks in {name}: {}.", marks.chain(more).collect::<Vec<_>>().join(", "))),
    );
    notes.extend((run.grain_ns > 0).then(|| {
        format!(
            "{name} was thinned to fit --max-size: a sample or a wait stands for {} or more.",
            duration(run.grain_ns)
        )
    }));
    notes
}
