//! Answers and exports from a huge made-up result.

use anyhow::Result;
use xshell::cmd;

use super::commands::seconds;
use super::{Bench, print_table};
use crate::test::python_tools;

/// Prints the seconds that the query alone took: each function's own and total time, as `hotspots` has them.
const DUCKDB: &str = r#"
import duckdb, time
start = time.perf_counter()
duckdb.sql("""
    with by_stack as (select stack_id, sum(weight_ns) as ns from 'huge/samples/*.parquet' group by all)
    select name, sum(if(name = function, ns, 0)) as self_ns, sum(ns) as total_ns from (
        select unnest(list_distinct(functions)) as name, function, ns
        from by_stack join 'huge/stacks/*.parquet' using (stack_id)
    ) group by all order by self_ns desc limit 25""").fetchall()
print(time.perf_counter() - start)
"#;

fn time(bench: &Bench, line: &str) -> Result<f64> {
    seconds(bench.command(&format!("profiler {line} -o out")))
}

/// The choices that a command lists when it is given a wrong one.
fn choices(bench: &Bench, line: &str) -> Result<Vec<String>> {
    let error = bench.command(&format!("profiler {line} ?")).ignore_status().read_stderr()?;
    let list =
        error.split(['[', ']']).find_map(|part| part.strip_prefix("possible values:")).unwrap_or_default();
    Ok(list.split(',').map(|choice| format!("{line} {}", choice.trim())).collect())
}

pub fn scaling(bench: &Bench) -> Result<()> {
    bench
        .sh
        .cmd(bench.profiler.with_file_name("examples/interface"))
        .args([".", "--two-sizes"])
        .quiet()
        .run()?;
    let mut rows = Vec::new();
    for line in
        [choices(bench, "report R --view")?, choices(bench, "export R --format")?, vec!["diff R R".into()]]
            .concat()
    {
        let [usual, tenfold] = ["usual", "tenfold"].map(|result| time(bench, &line.replace('R', result)));
        let (usual, tenfold) = (usual?, tenfold?);
        rows.push((
            tenfold,
            vec![
                format!("`{}`", line.replace(" R", "")),
                format!("{usual:.2}"),
                format!("{tenfold:.2}"),
                format!("{:.1}", tenfold / usual),
            ],
        ));
    }
    rows.sort_by(|a, b| b.0.total_cmp(&a.0));
    print_table(
        "The slowest first (one round)",
        &["Command", "Usual, s", "Tenfold, s", "Ratio"],
        rows.into_iter().map(|(_, row)| row),
    );
    Ok(())
}

pub fn run(bench: &Bench) -> Result<()> {
    let (sh, profiler, python) = (&bench.sh, &bench.profiler, python_tools(&bench.sh)?);
    sh.remove_path("huge")?;
    sh.cmd(profiler.with_file_name("examples/interface")).args([".", "--result-only"]).quiet().run()?;
    let time = |line: &str| time(bench, line);
    let contenders = ["`profiler report --view hotspots`", "DuckDB's query, without its start-up"];
    let seconds = bench.medians(&[true, false], |&is_ours| {
        let duckdb = || anyhow::Ok(cmd!(sh, "{python}/python -c {DUCKDB}").read()?.trim().parse()?);
        Ok([if is_ours { time("report huge --view hotspots")? } else { duckdb()? }])
    })?;
    let rows = contenders
        .iter()
        .zip(seconds)
        .map(|(name, [seconds])| vec![name.to_string(), format!("{seconds:.3}")]);
    print_table("Hotspots of ten million samples", &["Reader", "Seconds"], rows);
    let exports = ["folded", "svg", "pprof", "html", "parquet", "csv"]
        .map(|format| format!("export huge --format {format}"));
    let mut rows = Vec::new();
    for line in
        exports.iter().map(String::as_str).chain(["export huge --format firefox --to 1s", "diff huge huge"])
    {
        let (seconds, bytes) = (time(line)?, sh.current_dir().join("out").metadata()?.len());
        rows.push(vec![format!("`{line}`"), format!("{seconds:.1}"), format!("{:.1}", bytes as f64 / 1e6)]);
    }
    print_table("Exports of the same (one round)", &["Command", "Seconds", "MB"], rows);
    Ok(())
}
