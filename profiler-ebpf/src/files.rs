//! The file, pipe or socket that a wait was for. It is named at once: it may be deleted the next moment.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user_str};
use aya_ebpf::helpers::{bpf_ringbuf_reserve, bpf_ringbuf_submit};
use profiler_common::config::{CALLS, argument};
use profiler_common::wire::{File, NAME_BYTES, PATH_BYTES, ThreadKey, kind};

use crate::maps::{STACK_RING, config, header, map_pointer, opaque};
use crate::task::{Task, read};

/// Directories and mount points.
const MAX_STEPS: u32 = 20;
const SOCKET: u16 = 0o140_000;

/// The `struct file` of the first argument of a task's system call.
#[inline(always)]
pub fn of(task: Task) -> u64 {
    let table = read(read(task.0 as u64, config!(layout.task_files)), config!(layout.files_table));
    let descriptor = u64::from(task.registers().first_argument() as u32);
    read(read::<u64>(table, config!(layout.table_files)) + 8 * descriptor, 0)
}

/// How a task's system call names a file: one of [`argument`].
#[inline(always)]
pub fn argument(task: Task) -> u8 {
    match task.registers().call() {
        call if call < CALLS as u64 && !task.is_kernel_thread() => config!(call_files[call as usize]),
        _ => argument::NONE,
    }
}

/// For the current task's wait, which began at `start_ns`.
#[inline(always)]
pub fn send(task: Task, thread: ThreadKey, start_ns: u64, now_ns: u64) {
    let argument = argument(task);
    if argument == argument::NONE || (argument != argument::DESCRIPTOR && config!(copies_stacks) == 0) {
        return;
    }
    send_with(thread, start_ns, now_ns, |file| {
        if argument == argument::DESCRIPTOR {
            return describe(of(task), file);
        }
        let registers = task.registers();
        let path = if argument == argument::FIRST_PATH {
            registers.first_argument()
        } else {
            registers.second_argument()
        };
        // SAFETY: the destination has this size, and the helper checks the source.
        let length =
            unsafe { bpf_probe_read_user_str(file.path.as_mut_ptr().cast(), PATH_BYTES as u32, path as _) };
        file.path_bytes = length.max(0) as u32;
    });
}

/// For a `struct file` that the stack with the same time is about.
#[inline(always)]
pub fn send_open(open: u64, thread: ThreadKey, now_ns: u64) {
    send_with(thread, now_ns, now_ns, |file| describe(open, file));
}

#[inline(always)]
fn send_with(thread: ThreadKey, start_ns: u64, now_ns: u64, fill: impl FnOnce(&mut File)) {
    // SAFETY: the reservation holds a `File`, and is submitted once.
    unsafe {
        let record = bpf_ringbuf_reserve(map_pointer(&STACK_RING), size_of::<File>() as u64, 0);
        let Some(file) = record.cast::<File>().as_mut() else { return };
        begin(file, thread, start_ns, now_ns);
        fill(file);
        bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP.into());
    }
}

#[inline(always)]
pub fn begin(file: &mut File, thread: ThreadKey, start_ns: u64, now_ns: u64) {
    (file.header, file.thread, file.start_ns) = (header(kind::FILE, now_ns), thread, start_ns);
    (file.mode, file.family, file.path_bytes, file.is_whole, file.file_system[0]) = (0, 0, 0, 0, 0);
}

#[inline(always)]
pub fn describe(open: u64, file: &mut File) {
    let inode = read(open, config!(layout.file_inode));
    (file.inode, file.mode) =
        (read(inode, config!(layout.inode_number)), read(inode, config!(layout.inode_mode)));
    let file_system = read(read(inode, config!(layout.inode_super)), config!(layout.super_type));
    // A `file_system_type` starts with its name.
    read_name(read(file_system, 0), &mut file.file_system);
    if file.mode & 0o170_000 == SOCKET {
        let socket = read(read(open, config!(layout.file_private)), config!(layout.socket_sock));
        (file.family, file.peer_port) =
            (read(socket, config!(layout.sock_family)), read(socket, config!(layout.sock_peer_port)));
        (file.own_port, file.peer_v4) =
            (read(socket, config!(layout.sock_own_port)), read(socket, config!(layout.sock_peer_v4)));
        file.peer_v6 = read(socket, config!(layout.sock_peer_v6));
        return;
    }
    let mut dentry: u64 = read(open, config!(layout.file_dentry));
    let mut mount =
        read::<u64>(open, config!(layout.file_mount)).wrapping_sub(config!(layout.mount_public) / 8);
    for _ in 0..MAX_STEPS {
        let is_root = dentry == read(mount, config!(layout.mount_root));
        let (parent, above) =
            (read(dentry, config!(layout.dentry_parent)), read(mount, config!(layout.mount_parent)));
        // Kept in the record, where the verifier does not follow it from step to step.
        let at = opaque(file.path_bytes.into()) as usize;
        if is_root && above != mount {
            (dentry, mount) = (read(mount, config!(layout.mount_point)), above);
        } else if is_root {
            file.is_whole = 1;
            break;
        } else if let Some(name) = file
            .path
            .get_mut(at..)
            .filter(|_| at < PATH_BYTES)
            .and_then(<[u8]>::first_chunk_mut::<NAME_BYTES>)
        {
            file.path_bytes = at as u32 + read_name(read(dentry, config!(layout.dentry_name)), name);
            if parent == dentry {
                break;
            }
            dentry = parent;
        } else {
            break;
        }
    }
}

/// Returns its length, with its zero.
#[inline(always)]
pub fn read_name<const N: usize>(address: u64, to: &mut [u8; N]) -> u32 {
    // SAFETY: the destination has this size, and the helper checks the source.
    let length = unsafe { bpf_probe_read_kernel_str(to.as_mut_ptr().cast(), N as u32, address as _) };
    // An error is negative, and comes out as 0.
    (length & !(length >> 63)) as u32
}
