//! What a guest boots: Debian's kernel, and a root with the tests. Packages are unpacked, never installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::guests::Guest;
use crate::test::Built;
use crate::tools;

/// Options under which apt knows the packages of a guest's architecture.
fn apt(sh: &Shell, guest: &Guest) -> Result<Vec<String>> {
    if !guest.is_arm {
        return tools::update_package_lists(sh).map(|()| Vec::new());
    }
    let lists = tools::cache(sh, "apt-arm64")?;
    sh.create_dir(lists.join("partial"))?;
    let fixed = "APT::Architecture=arm64 APT::Architectures=arm64 Dir::State::status=/dev/null Dir::Cache::pkgcache= Dir::Cache::srcpkgcache=";
    let options = &Vec::from_iter(
        fixed
            .split(' ')
            .chain([&*format!("Dir::State::lists={}", lists.display())])
            .map(|option| format!("-o{option}")),
    );
    cmd!(sh, "apt-get update -qq {options...}").ignore_status().quiet().run()?;
    Ok(options.clone())
}

/// The newest of Debian's cloud kernels in a series: `vmlinuz` and a few `modules`. For Arm, a few programs too.
pub fn kernel(sh: &Shell, guest: &Guest) -> Result<PathBuf> {
    let (version, arch) = (guest.kernel, if guest.is_arm { "arm64" } else { "amd64" });
    let image = tools::cache(sh, &format!("linux-{version}-{arch}"))?;
    if !image.exists() {
        let options = &apt(sh, guest)?;
        let pattern = format!(r"^linux-image-{}\.[0-9].*-cloud-{arch}$", version.replace('.', r"\."));
        let found = cmd!(sh, "apt-cache {options...} search --names-only {pattern}").read()?;
        let numbers = |name: &&str| {
            name.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect::<Vec<u32>>()
        };
        let package = found.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers);
        let package = package.with_context(|| {
            format!("apt has no cloud kernel {version}; Debian 12 does, with bookworm-security")
        })?;
        eprintln!("Unpacking {package} to {}", image.display());
        let scratch = tempfile::tempdir_in(tools::cache(sh, "")?)?;
        let _inside = sh.push_dir(scratch.path());
        let programs = if guest.is_arm { &["busybox-static", "util-linux", "libcap-ng0"][..] } else { &[] };
        cmd!(sh, "apt-get {options...} download -qq {package} {programs...}").ignore_stderr().run()?;
        let unpack = r"dpkg-deb -x ./linux*.deb all; rm ./linux*.deb; mkdir -p kept/modules; mv all/boot/vmlinuz-* kept/vmlinuz
                       find all -regex '.*/\(fuse\|dm-mod\|dm-delay\)\.ko.*' -exec mv -t kept/modules {} +
                       find kept -name '*.xz' -exec unxz {} +; find . -name '*.deb' -exec dpkg-deb -x {} kept/root \;; mv kept $0";
        cmd!(sh, "sh -ec {unpack} {image}").quiet().run()?;
    }
    Ok(image)
}

/// Every program keeps its path, and brings the libraries that it needs.
pub fn fill(sh: &Shell, guest: &Guest, built: &Built, root: &Path) -> Result<()> {
    let copy = |file: &Path, from: &Path| {
        let file = file.strip_prefix("/")?;
        sh.create_dir(root.join(file).parent().unwrap_or(root))?;
        anyhow::Ok(sh.copy_file(from.join(file), root.join(file))?)
    };
    let (kernel, here) = (kernel(sh, guest)?, Path::new("/"));
    let mut programs =
        [sh.read_dir(&built.workloads)?, vec![built.profiler.clone(), built.tests.clone()]].concat();
    let common =
        ["/bin/busybox", "/usr/bin/unshare", "/usr/bin/setpriv", "/usr/bin/setsid"].map(PathBuf::from);
    if guest.is_arm {
        common.iter().try_for_each(|program| copy(program, &kernel.join("root")))?;
        let libraries = "mkdir -p $0/lib; cd /usr/aarch64-linux-gnu/lib
                         cp ld-linux-aarch64.so.1 libc.so.6 libm.so.6 libgcc_s.so.1 libstdc++.so.6 $1/root/lib/*/libcap-ng.so.0 $0/lib";
        cmd!(sh, "sh -ec {libraries} {root} {kernel}").quiet().run()?;
    } else {
        programs.extend(
            common
                .into_iter()
                .chain(["/usr/bin/fio", "/usr/bin/sqlite3", "/usr/sbin/dmsetup"].map(PathBuf::from)),
        );
    }
    for program in &programs {
        copy(program, here)?;
        let libraries = cmd!(sh, "ldd {program}").ignore_status().ignore_stderr().read()?;
        libraries
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
            .try_for_each(|library| copy(library.as_ref(), here))?;
    }
    cmd!(sh, "cp -r {kernel}/modules {root}").quiet().run()?;
    sh.copy_file("xtask/src/vm/init.sh", root.join("init"))?;
    Ok(sh.write_file(root.join("tests"), built.tests.as_os_str().as_encoded_bytes())?)
}
