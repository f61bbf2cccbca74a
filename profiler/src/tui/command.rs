//! The `report` command that gives what a pane shows.

use std::path::Path;

use crate::analysis::{Bands, Query, StackMode, Time, View, name_of};
use crate::report::{shell_path, shell_word};

/// Exact, as `1.25s`.
pub fn seconds(time_ns: i64) -> String {
    let digits = format!("{}.{:09}", time_ns / 1_000_000_000, time_ns % 1_000_000_000);
    format!("{}s", digits.trim_end_matches('0').trim_end_matches('.'))
}

/// The results' times count from `origin_ns`.
pub fn report(directories: &[&Path], query: &Query, origin_ns: i64) -> String {
    let mut words = vec!["profiler report".to_owned()];
    words.extend(directories.iter().map(|directory| shell_path(directory)));
    let mut option = |name: &str, values: &mut dyn Iterator<Item = String>| {
        words.extend(values.map(|value| {
            format!("--{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_word(&value))
        }));
    };
    let (filter, Bands([poor, ok])) = (&query.filter, query.bands);
    let since = |time_ns: i64| seconds((time_ns - origin_ns).max(0));
    let paths = |paths: &[std::path::PathBuf]| {
        Vec::from_iter(paths.iter().map(|path| path.to_string_lossy().into_owned()))
    };
    let is = |view: View| query.view == view;
    option("view", &mut [name_of(&query.view)].into_iter());
    option("group-by", &mut query.group_by.iter().map(name_of));
    option("time", &mut (query.time != Time::Cpu).then(|| name_of(&query.time)).into_iter());
    option(
        "call-stack-mode",
        &mut (query.stack_mode != StackMode::All).then(|| name_of(&query.stack_mode)).into_iter(),
    );
    option("steps", &mut query.steps.iter().map(usize::to_string));
    option(
        "target-cpus",
        &mut query
            .target_cpus
            .iter()
            .filter(|_| is(View::Concurrency) || is(View::Summary))
            .map(usize::to_string),
    );
    option(
        "bands",
        &mut (is(View::Concurrency) && query.bands != Bands::default())
            .then(|| format!("{poor},{ok}"))
            .into_iter(),
    );
    option("from", &mut filter.from_ns.map(since).into_iter());
    option("to", &mut filter.to_ns.map(since).into_iter());
    option("last", &mut filter.last_ns.map(seconds).into_iter());
    option("process", &mut filter.processes.iter().cloned());
    option("thread", &mut filter.threads.iter().cloned());
    option("rank", &mut filter.ranks.iter().map(i32::to_string));
    option("module", &mut filter.modules.iter().cloned());
    option("function", &mut filter.functions.iter().cloned());
    option("source-dir", &mut paths(&query.source_directories).into_iter().filter(|_| is(View::Source)));
    option("binary-dir", &mut paths(&query.binary_directories).into_iter().filter(|_| is(View::Source)));
    let flags =
        [(query.no_inline, "--no-inline"), (query.no_idle, "--no-idle"), (query.full_names, "--full-names")];
    words.extend(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag.to_owned()));
    words.join(" ")
}
