//! A table as CSV that is safe to open in a spreadsheet, or to print.

use std::borrow::Cow;
use std::io::{self, Write};

use super::text::escape;
use crate::analysis::{Cell, Table, units};

pub fn write(table: &Table, delimiter: u8, out: &mut impl Write) -> io::Result<()> {
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(out);
    writer
        .write_record(table.columns.iter().map(|column| &column.key).filter(|key| !key.is_empty()))
        .map_err(cause)?;
    table
        .rows
        .iter()
        .try_for_each(|row| writer.write_record(table.keyed(row).map(|(_, cell)| field(cell))))
        .map_err(cause)?;
    writer.flush()
}

/// Keeps a closed pipe recognisable.
pub fn cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn field(cell: &Cell) -> String {
    match cell {
        Cell::Text(text) => inert(text).into(),
        Cell::Stack(functions) => inert(&functions.join(" < ")).into(),
        Cell::Number(number)
        | Cell::Count(number)
        | Cell::Duration(number)
        | Cell::Bytes(number)
        | Cell::Change(number) => number.to_string(),
        Cell::Stacks(stacks) => {
            stacks.first().map_or_default(|(_, functions)| inert(&functions.join(" < ")).into())
        }
        Cell::Numbers(numbers) => spaced(numbers),
        Cell::Heat(amounts, _) => spaced(amounts),
        Cell::Division(amounts) => spaced(**amounts),
        Cell::Category(category) => category.name().to_owned(),
        Cell::Band(steps) => {
            spaced(steps.iter().map(|step| step.map_or("none", |step| step.category.name())))
        }
        Cell::Ratio(part, whole) => units::ratio(*part, *whole).map_or_default(|ratio| format!("{ratio:.2}")),
        Cell::Share(part, whole) | Cell::Bar(part, whole) => format!("{:.2}", units::percent(*part, *whole)),
        Cell::Depth(depth) => depth.to_string(),
    }
}

fn spaced(words: impl IntoIterator<Item: ToString>) -> String {
    words.into_iter().map(|word| word.to_string()).collect::<Vec<_>>().join(" ")
}

/// A leading apostrophe keeps a spreadsheet from taking text for a formula.
pub fn inert(text: &str) -> Cow<'_, str> {
    let escaped = escape(text, &['\n']);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{escaped}").into() } else { escaped }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_and_escape_codes_stay_text() {
        assert_eq!(
            ["=1+1", " @x", "a-b", "\x1b[2J", "a\nb"].map(inert),
            ["'=1+1", "' @x", "a-b", "\\u{1b}[2J", "a\nb"]
        );
    }
}
