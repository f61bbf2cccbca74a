//! What user space tells the probes before they load. The verifier sees these as constants.

use bytemuck::{Pod, Zeroable};

macro_rules! layout {
    ($($name:ident = $path:literal,)*) => {
        /// Where the running kernel keeps the fields that the probes read, in bits from the start of
        /// each struct. Rust emits no CO-RE relocations, so these come from the kernel's BTF.
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        pub struct Layout {
            $(pub $name: u64,)*
        }

        impl Layout {
            /// Looks up each field by its path, `struct.member.member`. Spellings that differ between
            /// kernels are separated by `|`.
            pub fn resolve<E>(mut bit_offset: impl FnMut(&str) -> Result<u64, E>) -> Result<Self, E> {
                Ok(Self { $($name: bit_offset($path)?,)* })
            }
        }
    };
}

layout! {
    task_state = "task_struct.__state|task_struct.state",
    task_flags = "task_struct.flags",
    task_on_cpu = "task_struct.on_cpu",
    task_allowed_cpus = "task_struct.nr_cpus_allowed",
    task_in_iowait = "task_struct.in_iowait",
    task_frozen = "task_struct.frozen",
    task_credentials = "task_struct.real_cred",
    credentials_uid = "cred.uid",
    task_exit_state = "task_struct.exit_state",
    task_pid = "task_struct.pid",
    task_tgid = "task_struct.tgid",
    task_comm = "task_struct.comm",
    task_mm = "task_struct.mm",
    task_leader = "task_struct.group_leader",
    task_parent = "task_struct.real_parent",
    task_thread_pid = "task_struct.thread_pid",
    task_voluntary_switches = "task_struct.nvcsw",
    task_involuntary_switches = "task_struct.nivcsw",
    task_thread_pointer = "task_struct.thread.fsbase|task_struct.thread.uw.tp_value",
    task_cgroups = "task_struct.cgroups",
    task_files = "task_struct.files",
    task_signal = "task_struct.signal",
    signal_peak = "signal_struct.maxrss",
    signal_victim = "signal_struct.oom_mm",
    mm_peak = "mm_struct.hiwater_rss",
    mm_pages = "mm_struct.rss_stat",
    mm_start_stack = "mm_struct.start_stack",
    mm_break = "mm_struct.brk",
    area_start = "vm_area_struct.vm_start",
    area_end = "vm_area_struct.vm_end",
    area_file = "vm_area_struct.vm_file",
    mm_lock = "mm_struct.mmap_lock",
    files_table = "files_struct.fdt",
    table_files = "fdtable.fd",
    file_inode = "file.f_inode",
    file_dentry = "file.f_path.dentry",
    file_mount = "file.f_path.mnt",
    file_private = "file.private_data",
    mount_public = "mount.mnt",
    mount_root = "mount.mnt.mnt_root",
    mount_parent = "mount.mnt_parent",
    mount_point = "mount.mnt_mountpoint",
    dentry_parent = "dentry.d_parent",
    inode_mode = "inode.i_mode",
    inode_super = "inode.i_sb",
    super_type = "super_block.s_type",
    socket_sock = "socket.sk",
    sock_family = "sock_common.skc_family",
    sock_own_port = "sock_common.skc_num",
    sock_peer_port = "sock_common.skc_dport",
    sock_peer_v4 = "sock_common.skc_daddr",
    sock_peer_v6 = "sock_common.skc_v6_daddr|sock_common.skc_daddr",
    bio_flags = "bio.bi_opf",
    bio_bytes = "bio.bi_iter.bi_size",
    bio_device = "bio.bi_bdev",
    bio_private = "bio.bi_private",
    bio_vectors = "bio.bi_io_vec",
    device_number = "block_device.bd_dev",
    request_bio = "request.bio",
    request_bytes = "request.__data_len",
    page_mapping = "page.mapping",
    mapping_inode = "address_space.host",
    inode_number = "inode.i_ino",
    dentry_name = "dentry.d_name.name",
    pid_level = "pid.level",
    pid_numbers = "pid.numbers",
    upid_number = "upid.nr",
    upid_namespace = "upid.ns",
    namespace_inode = "pid_namespace.ns.inum",
    set_links = "css_set.cgrp_links",
    link_cgroup = "cgrp_cset_link.cgrp",
    link_node = "cgrp_cset_link.cgrp_link",
    cgroup_parent = "cgroup.self.parent",
    cgroup_node = "cgroup.kn",
    cgroup_root = "cgroup.root",
    root_hierarchy = "cgroup_root.hierarchy_id",
    node_id = "kernfs_node.id",
}

/// Values of [`Config::scope`]: which tasks are the target.
pub mod scope {
    /// The processes in the `CHOSEN` map, from their next exec, and their descendants.
    pub const COMMAND: u32 = 0;
    /// The processes in the `CHOSEN` map, and their descendants.
    pub const PROCESSES: u32 = 1;
    /// The tasks in a cgroup or below it.
    pub const CGROUP: u32 = 2;
    /// Every task in the collector's PID namespace.
    pub const ALL: u32 = 3;
}

/// Values of [`Config::heap`].
pub mod heap {
    pub const OFF: u16 = 0;
    pub const SAMPLED: u16 = 1;
    pub const EVERY: u16 = 2;
}

/// How a system call names its file.
pub mod argument {
    pub const NONE: u8 = 0;
    pub const DESCRIPTOR: u8 = 1;
    pub const FIRST_PATH: u8 = 2;
    pub const SECOND_PATH: u8 = 3;
}

/// System calls with a higher number block for the reason "other".
pub const CALLS: usize = 512;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Config {
    pub layout: Layout,
    pub scope: u32,
    /// The inode of the collector's PID namespace, in whose numbers tasks are reported.
    pub pid_namespace: u32,
    /// 0 for cgroup v2.
    pub cgroup_hierarchy: u32,
    /// See [`grid`](crate::grid).
    pub grid_shift: u32,
    pub cgroup_id: u64,
    /// If not 0, every wait and wake-up is sent, and weighs its own length.
    pub every_switch: u64,
    /// How many counters there are.
    pub counters: u32,
    /// Nonzero if the kernel has `bpf_find_vma`.
    pub finds_mappings: u32,
    /// See [`Faults::take`](crate::faults::Faults::take).
    pub fault_parts: u64,
    /// Wait stacks that one CPU may take in a slice before it counts as crowded.
    pub slice_stacks: u32,
    /// 0 on a kernel that copying a user stack can deadlock.
    pub copies_stacks: u32,
    /// The size of each of a process's counts of pages, and where in it the number is.
    pub page_count_bytes: u32,
    pub page_count_offset: u32,
    /// One of [`heap`].
    pub heap: u16,
    /// Nonzero for each that is watched.
    pub lock_order: u16,
    pub regions: u32,
    /// The [`State`](crate::state::State) that blocking in each system call suggests.
    pub call_reasons: [u8; CALLS],
    /// The [`argument`] by which each names a file.
    pub call_files: [u8; CALLS],
}

/// What user space changes while the probes run.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Control {
    /// 0 while recording. Otherwise the ledgers stand still: not yet started, or stopped at this time.
    pub frozen_ns: u64,
    /// The start of the recording.
    pub origin_ns: u64,
}
