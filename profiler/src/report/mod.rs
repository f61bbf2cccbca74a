//! Draws an analysis as text, CSV, JSON or Parquet.

pub mod csv;
mod json;
pub mod parquet;
pub mod pictures;
mod summary;
pub mod text;
mod why;

use std::io::{self, Write};

use clap::ValueEnum;

pub use self::summary::{shell_path, shell_word};
pub use self::text::{Screen, printable};
use crate::analysis::{Analysis, Form};

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Csv,
    Json,
    Parquet,
}

impl Format {
    /// The notes that it has no place for.
    pub fn left_out(self, analysis: &Analysis) -> &[String] {
        if matches!(self, Self::Text | Self::Json) { &[] } else { &analysis.notes }
    }
}

pub fn write(analysis: &Analysis, format: Format, screen: Screen, out: &mut impl Write) -> io::Result<()> {
    match (format, &analysis.form) {
        (Format::Text, Form::Tables) => text::write(analysis, screen, out),
        (Format::Text, Form::Summary(summary)) => summary::write(analysis, summary, screen, out),
        (Format::Text, Form::Why(why)) => why::write(analysis, why, screen, out),
        (Format::Csv, _) => csv::write(&analysis.page.table, b',', out),
        (Format::Json, _) => json::write(analysis, out),
        (Format::Parquet, _) => parquet::write(&analysis.page.table, out),
    }?;
    out.flush()
}
