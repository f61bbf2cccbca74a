//! A result on disk: `run.json`, and a folder of Parquet parts for each table. And the same tables in memory, for a live recording.

mod amendment;
mod directory;
pub mod job;
mod parts;
mod reader;
mod save;
pub mod stream;
mod table;
mod thinning;
mod window;
mod writer;

pub use self::amendment::Amendment;
pub use self::directory::{create_directory, newest};
pub use self::reader::Stored;
pub use self::save::save;
pub use self::window::Window;
pub use self::writer::Writer;

const RUN_FILE: &str = "run.json";
