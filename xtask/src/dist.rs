//! The archive that is given out: a static binary, manual pages, completions and docs, laid out as under `/usr/local`.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::test::Built;
use crate::tools;

pub fn run(sh: &Shell) -> Result<()> {
    let (host, target) = (cmd!(sh, "rustc --print host-tuple").read()?, tools::target_dir(sh));
    let name = format!("profiler-{}-{}-linux", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let (dist, manual) = (target.join("dist"), Built::new(sh)?.profiler.with_file_name("examples/manual"));
    let (root, binary) = (dist.join(&name), target.join(&host).join("release/profiler"));
    // Naming the target keeps the flags from macros and build scripts. getrandom cannot look up its system call in a static
    // binary, and would wait on /dev/random, which a virtual machine that has just booted may never fill.
    cmd!(sh, "cargo build --release --locked --target {host}")
        .env("RUSTFLAGS", r#"-Ctarget-feature=+crt-static --cfg getrandom_backend="linux_getrandom""#)
        .run()?;
    ensure!(!cmd!(sh, "readelf --dynamic {binary}").read()?.contains("(NEEDED)"), "the binary is not static");
    sh.remove_path(&root)?;
    sh.copy_file(binary, sh.create_dir(root.join("bin"))?)?;
    let docs = sh.create_dir(root.join("share/doc/profiler"))?;
    cmd!(sh, "cp -r README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT docs examples {docs}").quiet().run()?;
    cmd!(sh, "{manual} {root}/share").quiet().run()?;
    cmd!(sh, "tar --create --gzip --owner=0 --group=0 --directory {dist} --file {dist}/{name}.tar.gz {name}")
        .quiet()
        .run()?;
    println!("{}.tar.gz", root.display());
    Ok(())
}
