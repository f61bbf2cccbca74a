//! Results in other tools' formats. Each writer returns the notes on what it wrote.

mod firefox;
mod folded;
mod html;
mod pprof;
pub mod svg;
mod tidy;

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use crate::analysis::{Flame, Query};
use crate::store::Stored;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// One tidy table of samples and waits
    Parquet,
    /// The same table
    Csv,
    /// A report in one file, which fetches nothing
    Html,
    /// A flame graph, with zoom and search
    Svg,
    /// A line for each stack, with its nanoseconds
    Folded,
    /// For `go tool pprof`
    Pprof,
    /// For the Firefox Profiler and Perfetto
    #[value(alias = "perfetto")]
    Firefox,
}

impl Format {
    pub fn of_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "json" => Some(Self::Firefox),
            "htm" => Some(Self::Html),
            "gz" if path.file_stem()?.to_str()?.ends_with(".pb") => Some(Self::Pprof),
            extension => Self::from_str(extension, true).ok(),
        }
    }

    pub fn is_tree(self) -> bool {
        matches!(self, Self::Svg | Self::Folded)
    }
}

pub fn write(
    format: Format,
    results: &[Stored],
    query: &Query,
    out: &mut (impl Write + Send),
) -> Result<Vec<String>> {
    let notes = match format {
        Format::Parquet => tidy::parquet(results, query, out)?,
        Format::Csv => tidy::csv(results, query, out)?,
        Format::Html => html::write(results, query, out)?,
        Format::Pprof => pprof::write(results, query, out)?,
        Format::Firefox => firefox::write(results, query, out)?,
        Format::Svg => {
            let flame = Flame::of(results, &Query { limit: Some(svg::MAX_BRANCHES), ..query.clone() })?;
            svg::write(&flame, out).map(|()| flame.notes)?
        }
        Format::Folded => {
            let flame = Flame::of(results, query)?;
            folded::write(&flame, out).map(|()| flame.notes)?
        }
    };
    out.flush()?;
    Ok(notes)
}
