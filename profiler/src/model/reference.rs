//! Keeps `docs/tables.md` in step with the declarations.

use arrow::datatypes::DataType;

use super::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/tables.md");

fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::List(element) => format!("list of {}", type_name(element.data_type())),
        DataType::Utf8 => "text".to_owned(),
        other => other.to_string().to_lowercase(),
    }
}

fn table<T: Row>() -> String {
    let row = |column: ColumnInfo| {
        format!("| `{}` | {} |{} |\n", column.name, type_name(&column.data_type), column.meaning)
    };
    let rows: String = T::columns().into_iter().map(row).collect();
    format!(
        "\n## `{}`\n\n{}\n\n| Column | Type | Meaning |\n| --- | --- | --- |\n{rows}",
        T::TABLE,
        T::MEANING.trim()
    )
}

macro_rules! words {
    ($title:literal, $type:ty) => {{
        let rows: String = <$type>::ALL
            .iter()
            .map(|word| format!("| `{}` | {} |\n", word.name(), word.meaning()).replace("``", "empty"))
            .collect();
        format!("\n## {}\n\n| Value | Meaning |\n| --- | --- |\n{rows}", $title)
    }};
}

#[test]
fn the_reference_page_is_current() {
    let page = [
        "# Tables\n\nMade from the declarations in `profiler/src/model`. Every table also has the text column \
         `recording`.\nSee [results](results.md) for how to read them.\n"
            .to_owned(),
        table::<Thread>(),
        table::<Entry>(),
        table::<Sample>(),
        table::<Wait>(),
        table::<Activity>(),
        table::<Lock>(),
        table::<Release>(),
        table::<Contention>(),
        table::<Io>(),
        table::<Request>(),
        table::<Reading>(),
        table::<Count>(),
        table::<Placement>(),
        table::<Residence>(),table::<Allocation>(),table::<Order>(),table::<Call>(),
        table::<Stack>(),
        table::<Frame>(),
        table::<Instruction>(),
        table::<SourceFile>(),
        table::<ModuleFile>(),
        table::<Tidy>(),
        words!("States and reasons", State),
        words!("Wakers", Waker),
        words!("Kinds of file", FileKind),
        words!("Block operations", Operation),
        words!("Kinds of lock", LockKind),
        words!("Endings of a stack", Ending),
        words!("Efforts", Effort),
        words!("Constructs", Construct),
        words!("Access to a file", Access),
        words!("Runtimes", Runtime),
        words!("Kinds of loss, in `run.json`", Loss),
    ]
    .concat();
    assert_is_current(PAGE, &page);
}

pub fn assert_is_current(path: &str, page: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "{path} is stale: run `UPDATE_DOCS=1 cargo test`"
    );
}
