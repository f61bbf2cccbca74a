//! `manual DIR` writes the manual pages and the shells' completions, as they lie under a prefix's `share`.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "profiler"),
    (Shell::Zsh, "zsh/site-functions", "_profiler"),
    (Shell::Fish, "fish/vendor_completions.d", "profiler.fish"),
];

fn main() -> io::Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).expect("a directory"));
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    for (shell, name, file) in COMPLETIONS {
        let mut file = File::create(folder(name)?.join(file))?;
        clap_complete::generate(shell, &mut profiler::cli::grammar(), "profiler", &mut file);
    }
    clap_mangen::generate_to(profiler::cli::grammar(), folder("man/man1")?)
}
