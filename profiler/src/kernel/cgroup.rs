//! From a cgroup's path to the numbers by which the probes know it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::stat::{major, minor};
use procfs::process::{MountInfo, Process};

pub struct Cgroup {
    /// 0 for cgroup v2.
    pub hierarchy: u32,
    /// The inode number of its directory.
    pub id: u64,
}

/// Finds a cgroup by its directory, or by its path in the v2 hierarchy, as `/proc/PID/cgroup` shows it.
pub fn find(path: &Path) -> Result<Cgroup> {
    let myself = Process::myself()?;
    let mounts: Vec<MountInfo> =
        myself.mountinfo()?.into_iter().filter(|mount| mount.fs_type.starts_with("cgroup")).collect();
    let within = |root: &PathBuf| root.join(path.strip_prefix("/").unwrap_or(path));
    let unified =
        mounts.iter().filter(|mount| mount.fs_type == "cgroup2").map(|mount| within(&mount.mount_point));
    let (id, mount) = std::iter::once(path.to_owned())
        .chain(unified)
        .find_map(|directory| {
            let metadata = directory.metadata().ok().filter(|metadata| metadata.is_dir())?;
            let device = format!("{}:{}", major(metadata.dev()), minor(metadata.dev()));
            Some((metadata.ino(), mounts.iter().find(|mount| mount.majmin == device)?))
        })
        .with_context(|| {
            format!("no such cgroup: {}. Give a directory under /sys/fs/cgroup", path.display())
        })?;
    if mount.fs_type == "cgroup2" {
        return Ok(Cgroup { hierarchy: 0, id });
    }
    let is_mounted = |controller: &String| match controller.strip_prefix("name=") {
        Some(name) => mount.super_options.get("name").is_some_and(|value| value.as_deref() == Some(name)),
        None => mount.super_options.contains_key(controller),
    };
    let own = myself.cgroups()?.into_iter().find(|own| own.controllers.iter().any(is_mounted));
    Ok(Cgroup { hierarchy: own.context("the cgroup's hierarchy is not in /proc/self/cgroup")?.hierarchy, id })
}
