//! Live processes, through `/proc`. Any of them may have just vanished, which is no error.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{IoSliceMut, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Result, bail};
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use procfs::process::Process;

/// Variables that hold an MPI rank. Slurm's comes last: the children of one `mpirun` can share it.
const RANK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
pub const VDSO: &str = "[vdso]";

/// What the kernel said about which file was mapped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    Build(Box<[u8]>),
    Inode(u64),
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

    /// The files that it may be, most likely first. `tid` is any live thread of its process.
    pub fn candidates(&self, tid: u32) -> impl Iterator<Item = File> {
        let mapped = PathBuf::from(format!("/proc/{tid}/map_files/{:x}-{:x}", self.start, self.end));
        let relative = self.path.strip_prefix("/").unwrap_or(&self.path);
        let paths = [mapped, PathBuf::from(format!("/proc/{tid}/root")).join(relative), self.path.clone()];
        paths.into_iter().filter_map(|path| {
            // Opening a FIFO or a device could hang, or have effects. `O_PATH` does neither.
            let handle = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
            handle.metadata().ok().filter(fs::Metadata::is_file)?;
            File::open(path_of(&handle)).ok()
        })
    }
}

/// A path that leads to this very file, wherever it now is.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into()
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
    let (range, permissions, offset, _device, inode) = (text()?, text()?, text()?, text()?, text()?);
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = range.split_once('-').filter(|_| permissions.contains(permission))?;
    let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(offset)?,
        path,
        file: FileId::Inode(inode.parse().ok()?),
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
                Mapping { start: 0x10, end: 0x2f, offset: 0xa000, path, file: FileId::Inode(42) }
            );
        }
        assert_eq!(parse_mapping(b"10-2f rw-p 00000000 00:00 0 ", 'x'), None);
    }
}
