//! What the tests of the terminal interface share with its benchmark and its screenshot.

pub mod damage;
pub mod example;
mod picture;
mod terminal;

pub use self::terminal::Terminal;

/// The binary that was built with the running test or tool.
pub fn profiler_path() -> String {
    let tests = std::env::current_exe().unwrap();
    let built = tests.ancestors().map(|folder| folder.join("profiler")).find(|path| path.is_file());
    built.unwrap().to_str().unwrap().to_owned()
}
