//! A report in one file: the findings, flame graphs, the timeline and the main tables.

use std::io::{self, Write};

use anyhow::Result;

use super::svg::{self, escape};
use crate::analysis::{
    Category, Cell, Flame, Form, Query, Step, Summary, Table, Time, View, analyser, units,
};
use crate::report::text::draw;
use crate::store::Stored;

const STEPS: usize = 240;
/// Each view with its rows, and the keys of the further tables that are shown of it.
const TABLES: [(&str, View, usize, &[&str]); 17] = [
    ("Timeline", View::Timeline, 64, &[]),
    ("Hotspots", View::Hotspots, 25, &[]),
    ("Loops", View::Loops, 15, &[]),
    ("Counters", View::Counters, 15, &[]),
    ("Pages", View::MemoryAccess, 15, &["mappings"]),
    ("Memory", View::Memory, 15, &["peak", "churn"]),
    ("Leaks", View::Leaks, 15, &[]),
    ("Regions", View::Regions, 15, &["distribution", "outliers"]),
    ("Locks", View::Locks, 15, &[]),
    ("Holders", View::Holders, 15, &[]),
    ("Order", View::LockOrder, 25, &[]),
    ("Waits", View::Waits, 15, &[]),
    ("Threads", View::Threads, 25, &[]),
    ("OpenMP", View::Openmp, 15, &[]),
    ("MPI", View::Mpi, 25, &[]),
    ("Files", View::Files, 15, &[]),
    ("Disks", View::Io, 15, &[]),
];

pub fn write(results: &[Stored], query: &Query, out: &mut impl Write) -> Result<Vec<String>> {
    let analyse = analyser(results)?;
    let view =
        |view, limit| analyse(&Query { view, limit, steps: Some(STEPS), time: Time::Cpu, ..query.clone() });
    let overview = view(View::Summary, None)?;
    let Form::Summary(summary) = &overview.form else { unreachable!("a summary was asked for") };
    let mut tables = Vec::new();
    let has_counters = |result: &Stored| {
        result.run.settings.extras.counters || !result.run.settings.extras.events.is_empty()
    };
    for (heading, wanted, limit, keys) in
        TABLES.into_iter().filter(|(_, view, ..)| *view != View::Counters || results.iter().any(has_counters))
    {
        let page = view(wanted, Some(limit))?.page;
        let shown = [""]
            .iter()
            .chain(keys)
            .filter_map(|key| page.section(key))
            .filter(|table| !table.rows.is_empty());
        tables.push((heading, Vec::from_iter(shown.cloned())));
    }
    tables.retain(|(_, tables)| !tables.is_empty());
    writeln!(
        out,
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Profile of {}</title><style>{}{}</style><script>{}</script><h1>{}</h1>"#,
        escape(&summary.subject),
        svg::STYLE,
        include_str!("page.css"),
        svg::SCRIPT,
        escape(&summary.headline()),
    )?;
    if let Some(run) = results.first().map(|result| &result.run) {
        writeln!(
            out,
            r#"<p class="faint">{}</p>"#,
            escape(&format!("{} on {}, Linux {}", run.start, run.host, run.kernel))
        )?;
    }
    let headings = ["Findings", "Flames"].into_iter().chain(tables.iter().map(|(heading, _)| *heading));
    writeln!(
        out,
        "<nav>{}</nav>",
        String::from_iter(headings.map(|heading| format!(r##"<a href="#{heading}">{heading}</a> "##)))
    )?;
    findings(summary, &overview.notes, out)?;
    heading("Flames", out)?;
    for time in [Time::Cpu, Time::Waiting] {
        let flame = Flame::of(
            results,
            &Query { time, no_idle: true, limit: Some(svg::MAX_BRANCHES / 2), ..query.clone() },
        )?;
        if flame.total_ns > 0 {
            write!(out, "<section>")?;
            svg::element(&flame, "", out)?;
            writeln!(out, "</section>")?;
        }
    }
    for (name, rows) in &tables {
        heading(name, out)?;
        rows.iter().try_for_each(|rows| table(rows, out))?;
    }
    writeln!(out, "</html>")?;
    Ok(overview.notes)
}

fn heading(name: &str, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, r#"<h2 id="{name}">{name}</h2>"#)
}

fn findings(summary: &Summary, notes: &[String], out: &mut impl Write) -> io::Result<()> {
    heading("Findings", out)?;
    writeln!(out, "<p>Thread time: {}.</p><ol>", escape(&summary.division().join(", ")))?;
    for finding in &summary.findings {
        let evidence = String::from_iter(finding.evidence.iter().map(|line| format!("<br>{}", escape(line))));
        writeln!(
            out,
            r#"<li><span class="gain">{}</span><b>{}</b>{evidence}</li>"#,
            finding.gain_in_words(),
            escape(&finding.title)
        )?;
    }
    writeln!(out, "</ol>")?;
    summary
        .sentences()
        .iter()
        .chain(notes)
        .try_for_each(|line| writeln!(out, r#"<div class="faint">{}</div>"#, escape(line)))
}

fn table(table: &Table, out: &mut impl Write) -> io::Result<()> {
    let class = |cell: &Cell| match cell {
        Cell::Text(_) | Cell::Bar(..) => Some(r#" class="text""#),
        Cell::Band(_) => Some(r#" class="text band""#),
        Cell::Stack(_) | Cell::Stacks(_) | Cell::Division(_) => None,
        _ => Some(""),
    };
    let columns = table.columns.iter().zip(&table.rows[0]).enumerate();
    let shown = Vec::from_iter(
        columns.filter_map(|(index, (column, cell))| Some((index, column.heading.as_ref()?, class(cell)?))),
    );
    write!(out, "<section><table><caption>{}</caption><thead><tr>", escape(&table.title))?;
    for &(index, heading, class) in &shown {
        let is_band = matches!(table.rows[0][index], Cell::Band(_));
        write!(out, "<th{class}>{}</th>", if is_band { legend() } else { escape(heading) })?;
    }
    writeln!(out, "<tbody>")?;
    for row in &table.rows {
        write!(out, "<tr>")?;
        for &(index, _, class) in &shown {
            let inside =
                if let Cell::Band(steps) = &row[index] { band(steps) } else { escape(&draw(&row[index])) };
            write!(out, "<td{class}>{inside}</td>")?;
        }
        writeln!(out)?;
    }
    let more = (table.omitted > 0)
        .then(|| format!(r#"<div class="faint">{} more.</div>"#, units::thousands(table.omitted as u64)));
    writeln!(out, "</table></section>{}", more.unwrap_or_default())
}

fn legend() -> String {
    let names =
        [Category::Running, Category::Spin, Category::Runnable, Category::Lock, Category::Io, Category::Idle]
            .map(Category::name);
    let keys = String::from_iter(names.map(|name| format!(r#"<tspan class="{name}">■</tspan> {name} "#)));
    format!(r#"<svg><text y="12" fill="CanvasText">{keys}</text></svg>"#)
}

/// A bar for each run of equal steps, as high as the share that was not idle.
fn band(steps: &[Option<Step>]) -> String {
    let mut x = 0;
    let bars = steps.chunk_by(|a, b| a == b).filter_map(|run| {
        x += run.len();
        let Step { category, percent } = run[0]?;
        let (name, height) = (category.name(), percent.max(12));
        Some(format!(
            r#"<rect class="{name}" x="{}" y="{}" width="{}" height="{height}"/>"#,
            x - run.len(),
            100 - height,
            run.len()
        ))
    });
    format!(
        r#"<svg viewBox="0 0 {} 100" preserveAspectRatio="none">{}</svg>"#,
        steps.len(),
        String::from_iter(bars)
    )
}
