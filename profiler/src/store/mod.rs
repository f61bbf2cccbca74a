//! A result on disk: `run.json`, and a folder of Parquet parts for each table.

mod directory;
mod parts;
mod reader;
mod table;
mod writer;

pub use self::directory::{create_directory, newest};
pub use self::reader::Stored;
pub use self::writer::Writer;

const RUN_FILE: &str = "run.json";
