//! Intel Inspector's command lines, for what can be had without watching every access to memory.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use super::{Dialect, Line, choose, existing, joined};
use crate::store::{self, Stored};

const INSPECTOR: Dialect = Dialect {
    name: "Inspector",
    short_names: &[("c", "collect"), ("R", "report"), ("r", "result-dir"), ("q", "quiet")],
    switches: &["quiet", "help", "version"],
    valued: &[
        "collect",
        "report",
        "result-dir",
        "app-working-dir",
        "search-dir",
        "format",
        "csv-delimiter",
        "report-output",
    ],
};
const ANALYSES: [(&str, &str); 6] = [
    ("mi1", "--with=heap"),
    ("mi2", "--every-allocation"),
    ("mi3", "--every-allocation"),
    ("ti1", "--with=lock-order"),
    ("ti2", "--with=lock-order"),
    ("ti3", "--with=lock-order"),
];
const REPORTS: [(&str, &str); 2] = [("problems", ""), ("summary", "")];

pub fn translate(words: &[OsString]) -> Result<Vec<OsString>> {
    let line = Line::parse(words, &INSPECTOR)?;
    if let Some(asked) = line.asks_about_us() {
        return Ok(asked);
    }
    let (action, subject) = line.action()?;
    let options = line.others(action, "result-dir")?;
    let (command, is_threading, last) = if action == "collect" {
        let extra = choose(action, &subject, &ANALYSES)?;
        let command =
            ["record", extra].map(OsString::from).into_iter().chain(line.output(&subject.to_lowercase()));
        (command.collect(), extra.ends_with("lock-order"), line.application.clone())
    } else {
        choose(action, &subject, &REPORTS)?;
        let directory = line
            .value("result-dir")
            .map_or_else(store::newest, |directory| Ok(PathBuf::from(existing(directory))))?;
        let first = store::job::nodes(&directory).into_iter().next().unwrap_or(directory.clone());
        (
            vec!["report".into()],
            Stored::salvage(&first)?.run.settings.extras.lock_order,
            vec![directory.into()],
        )
    };
    let (view, checked) =
        if is_threading { ("lock-order", "the order of locks") } else { ("leaks", "leaks") };
    _ = writeln!(
        std::io::stderr(),
        "profiler: this checks {checked} only. Invalid accesses and data races are not checked."
    );
    Ok([command, vec![joined("--view", view)], options, vec!["--".into()], last].concat())
}
