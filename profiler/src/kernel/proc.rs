//! Live processes, through `/proc`. Any of them may have just vanished, which is no error.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{IoSliceMut, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::time::ClockId;
use nix::unistd::Pid;
use procfs::process::Process;

/// Variables that hold an MPI rank. Slurm's comes last: the children of one `mpirun` can share it.
const RANK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
pub const VDSO: &str = "[vdso]";

/// What the kernel said about which file was mapped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    Build(Box<[u8]>),
    /// The device tells files apart, but `stat` can give another for the same file.
    Inode {
        device: (u32, u32),
        inode: u64,
    },
}

/// A range of memory, usually executable.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub path: PathBuf,
    pub file: FileId,
}

impl Mapping {
    /// The path, as it was before any deletion.
    pub fn path_text(&self) -> String {
        self.path.to_string_lossy().trim_end_matches(" (deleted)").to_owned()
    }

    /// The link to the very file, for as long as it is mapped. `tid` is any live thread of its process.
    pub fn link(&self, tid: u32) -> PathBuf {
        format!("/proc/{tid}/map_files/{:x}-{:x}", self.start, self.end).into()
    }
}

/// Whether it is what [`Mapping::link`] gives.
pub fn is_mapping_link(path: &Path) -> bool {
    let names = Vec::from_iter(path.iter());
    matches!(names[..], [_, proc, _, links, _] if proc == "proc" && links == "map_files")
}

/// The directory that a process's paths start from.
pub fn root(tid: u32) -> PathBuf {
    format!("/proc/{tid}/root").into()
}

/// A process's executable mappings. Ask through a live thread: a main thread that has exited has none.
pub fn mappings(tid: u32) -> Vec<Mapping> {
    mappings_with(tid, 'x').unwrap_or_default()
}

pub fn readable_mappings(tid: u32) -> Vec<Mapping> {
    mappings_with(tid, 'r').unwrap_or_default()
}

/// The mapping around an address, if it is one that processes can share. `None` if the thread has gone.
pub fn shared_mapping(tid: u32, address: u64) -> Option<Option<Mapping>> {
    let mut shared = mappings_with(tid, 's')?.into_iter();
    Some(shared.find(|mapping| (mapping.start..mapping.end).contains(&address)))
}

fn mappings_with(tid: u32, permission: char) -> Option<Vec<Mapping>> {
    let maps = fs::read(format!("/proc/{tid}/maps")).ok().filter(|maps| !maps.is_empty())?;
    Some(maps.split(|&byte| byte == b'\n').filter_map(|line| parse_mapping(line, permission)).collect())
}

fn parse_mapping(line: &[u8], permission: char) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (range, permissions, offset, device, inode) = (text()?, text()?, text()?, text()?, text()?);
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = range.split_once('-').filter(|_| permissions.contains(permission))?;
    let (major, minor) = device.split_once(':')?;
    let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(offset)?,
        path,
        file: FileId::Inode { device: (hex(major)? as u32, hex(minor)? as u32), inode: inode.parse().ok()? },
    })
}

/// A copy of our own vDSO, which every 64-bit process shares.
pub fn vdso() -> Option<File> {
    let pid = std::process::id();
    let mapping = mappings(pid).into_iter().find(|mapping| mapping.path.as_os_str() == VDSO)?;
    let mut file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(&read_memory(pid, mapping.start, (mapping.end - mapping.start) as usize)).ok()?;
    Some(file)
}

/// Reads as much of a range as is mapped, without stopping or waking the thread.
pub fn read_memory(tid: u32, address: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let remote = RemoteIoVec { base: address as usize, len: length };
    let read = process_vm_readv(Pid::from_raw(tid as i32), &mut [IoSliceMut::new(&mut bytes)], &[remote]);
    bytes.truncate(read.unwrap_or(0));
    bytes
}

pub fn name(pid: u32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

/// What a process's map of generated code must match.
pub struct Origin {
    /// Its id in its own PID namespace.
    pub own_pid: i32,
    pub uid: u32,
    pub started: SystemTime,
}

pub fn origin(pid: u32) -> Option<Origin> {
    let process = Process::new(pid as i32).ok()?;
    let (status, ticks) = (process.status().ok()?, process.stat().ok()?.starttime);
    let since_boot = Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?);
    let age =
        since_boot.saturating_sub(Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64));
    let own_pid = status.nspid.and_then(|pids| pids.last().copied()).unwrap_or(pid as i32);
    Some(Origin { own_pid, uid: status.fuid, started: SystemTime::now() - age })
}

pub fn rank(tid: u32) -> Option<i32> {
    let environment = fs::read(format!("/proc/{tid}/environ")).ok()?;
    RANK_VARIABLES.iter().find_map(|name| {
        let mut variables = environment.split(|&byte| byte == 0);
        let value =
            variables.find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        str::from_utf8(value).ok()?.parse().ok()
    })
}

/// The process that has this id, or a thread with it.
pub fn process_of(id: u32) -> Result<u32> {
    let status = fs::read(format!("/proc/{id}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    match status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok()) {
        Some(pid) => Ok(pid),
        None => bail!("no such process: PID {id}. `ps -e` lists those that run"),
    }
}

/// Those with this name, but for ourselves.
pub fn named(name: &str) -> Result<Vec<u32>> {
    let short = name.as_bytes().get(..15).unwrap_or(name.as_bytes());
    let stats = procfs::process::all_processes()?.flatten().flat_map(|process| process.stat());
    let pids =
        stats.filter(|stat| stat.comm.as_bytes() == short && stat.state != 'Z').map(|stat| stat.pid as u32);
    let pids: Vec<u32> = pids.filter(|&pid| pid != std::process::id()).collect();
    if pids.is_empty() {
        bail!("no process is called {name}. `ps -e` lists those that run")
    } else {
        Ok(pids)
    }
}

/// Whether `/proc` numbers processes as our own PID namespace does.
pub fn is_ours() -> bool {
    Process::myself().is_ok_and(|myself| myself.pid as u32 == std::process::id())
}

pub fn pid_namespace() -> Result<u32> {
    Ok(fs::metadata("/proc/self/ns/pid")?.ino() as u32)
}

pub fn is_in_own_pid_namespace() -> bool {
    /// The kernel's `PROC_PID_INIT_INO`.
    const INITIAL: u32 = 0xefff_fffc;
    pid_namespace().is_ok_and(|inode| inode != INITIAL)
}

pub fn setting(name: &str) -> Option<u64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_survives_a_maps_line() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut path = b"/".to_vec();
            path.extend((0..random.usize(..20)).map(|_| *random.choice(b"a -(\xff\t").unwrap()));
            let mapping =
                parse_mapping(&[b"10-2f r-xp 0000a000 fe:00 42      ", &path[..]].concat(), 'x').unwrap();
            let path = OsStr::from_bytes(&path).into();
            assert_eq!(
                mapping,
                Mapping {
                    start: 0x10,
                    end: 0x2f,
                    offset: 0xa000,
                    path,
                    file: FileId::Inode { device: (0xfe, 0), inode: 42 }
                }
            );
        }
        assert_eq!(parse_mapping(b"10-2f rw-p 00000000 00:00 0 ", 'x'), None);
    }
}
