//! Intel Advisor's command lines. A project is a directory of results, of which the newest is reported.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Dialect, Line, choose, joined, numbered};

const ADVISOR: Dialect = Dialect {
    name: "Advisor",
    short_names: &[("c", "collect"), ("R", "report"), ("q", "quiet")],
    switches: &["quiet", "start-paused", "trace-mpi", "help", "version"],
    valued: &[
        "collect",
        "report",
        "project-dir",
        "app-working-dir",
        "resume-after",
        "search-dir",
        "format",
        "csv-delimiter",
        "limit",
        "report-output",
    ],
};
/// Each with the view that answers it.
const ANALYSES: [(&str, &str); 2] = [("survey", "loops"), ("suitability", "concurrency")];

pub fn translate(words: &[OsString]) -> Result<Vec<OsString>> {
    let line = Line::parse(words, &ADVISOR)?;
    if let Some(asked) = line.asks_about_us() {
        return Ok(asked);
    }
    let (action, subject) = line.action()?;
    if ["dependencies", "map"].contains(&&*subject.to_lowercase()) {
        bail!(
            "-{action} {subject} is not supported: it watches every access to memory, and we only sample. These are: survey, suitability"
        );
    }
    let (view, project) = (
        choose(action, &subject, &ANALYSES)?,
        line.value("project-dir").map_or(PathBuf::from("."), PathBuf::from),
    );
    let options = line.others(action, "project-dir")?;
    let (command, last) = match action {
        "collect" => {
            std::fs::create_dir_all(&project)
                .with_context(|| format!("cannot make {}", project.display()))?;
            // Ranks would each find another number free.
            let name = if crate::record::launcher::is_rank() { "r000" } else { "r@@@" };
            (
                vec![
                    "record".into(),
                    joined("--output", numbered(&project.join(name).to_string_lossy(), "")),
                ],
                line.application.clone(),
            )
        }
        _ => (vec!["report".into()], vec![newest(&project)?.into()]),
    };
    Ok([command, vec![joined("--view", view)], options, vec!["--".into()], last].concat())
}

fn newest(project: &Path) -> Result<PathBuf> {
    let results =
        (0..).map(|number| project.join(format!("r{number:03}"))).take_while(|result| result.exists());
    results.last().with_context(|| format!("{} has no result: -collect survey makes one", project.display()))
}
