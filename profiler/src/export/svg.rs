//! A flame graph that zooms and searches, alone or inside a page.

use std::io::{self, Write};

use crate::analysis::diff::Verdict;
use crate::analysis::units::{change, duration, percent};
use crate::analysis::{Branch, Category, Flame};
use crate::report::printable;

/// A browser is slow with more. The heaviest are kept.
pub const MAX_BRANCHES: usize = 10_000;
pub(super) const STYLE: &str = include_str!("pictures.css");
pub(super) const SCRIPT: &str = include_str!("flame.js");
const ROW: usize = 18;
const HEAD: usize = 52;

/// Text from the target, for the inside of an element.
pub(super) fn escape(text: &str) -> String {
    html_escape::encode_text(&printable(text)).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

pub fn write(flame: &Flame, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    element(flame, &format!("<style>{STYLE}</style><script><![CDATA[{SCRIPT}]]></script>"), out)
}

/// Its class, which gives its colour.
fn meaning(branch: &Branch) -> &'static str {
    match branch.before {
        Some((_, Verdict::Common)) => Verdict::Noise.name(),
        Some((_, verdict)) => verdict.name(),
        None => branch.category.name(),
    }
}

pub(super) fn element(flame: &Flame, inside: &str, out: &mut impl Write) -> io::Result<()> {
    let depth = flame.branches.iter().map(|branch| branch.depth + 1).max().unwrap_or(0);
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" class="flame" width="100%" height="{}">{inside}
<text class="title" x="4" y="18">{}</text><text class="search" x="99.5%" y="18">Search</text>
<text class="status" x="99.5%" y="40">Click a frame to zoom, and again to go back</text><text x="4" y="40">"#,
        HEAD + depth * ROW + 4,
        escape(&flame.title)
    )?;
    let verdicts = [Verdict::More, Verdict::Less, Verdict::Noise].map(Verdict::name);
    for name in Category::ALL.map(Category::name).into_iter().chain(verdicts) {
        if flame.branches.iter().any(|branch| meaning(branch) == name) {
            writeln!(out, r#"<tspan class="{name}">■</tspan> {name}&#160;&#160;"#)?;
        }
    }
    writeln!(out, "</text>")?;
    for branch in &flame.branches {
        let [x, width] = [branch.start_ns, branch.total_ns].map(|time_ns| percent(time_ns, flame.total_ns));
        let (name, y) = (escape(&branch.name), HEAD + branch.depth * ROW);
        let module =
            if branch.module.is_empty() { String::new() } else { format!(" in {}", escape(&branch.module)) };
        let since = branch.before.map(|(before_ns, verdict)| {
            format!("; {}: {}", change(branch.total_ns - before_ns), verdict.name())
        });
        writeln!(
            out,
            r#"<svg x="{x:.4}%" y="{y}" width="{width:.4}%" height="{ROW}" data-start="{}" data-ns="{}"><title>{name}{module}: {}, {width:.1}%{}</title><rect class="{}" width="100%" height="100%"/><text x="4" y="13">{name}</text></svg>"#,
            branch.start_ns,
            branch.total_ns,
            duration(branch.total_ns),
            since.unwrap_or_default(),
            meaning(branch),
        )?;
    }
    writeln!(out, "</svg>")?;
    out.flush()
}
