//! Which tasks belong to the target.

use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::btf_map;

use crate::maps::config;
use crate::task::{Task, read};

const MAX_HIERARCHIES: u32 = 20;
const MAX_CGROUP_DEPTH: u32 = 24;

/// The processes that the user named, by their id in the collector's PID namespace. The loader sets the size.
#[btf_map]
static CHOSEN: HashMap<u32, u8, 1> = HashMap::new();

#[inline(always)]
pub fn is_chosen(task: Task) -> bool {
    CHOSEN.get_ptr(&task.leader().local_tid()).is_some()
}

/// Whether the task is in the target cgroup or below it, under v1 or v2.
#[inline(always)]
pub fn is_in_cgroup(task: Task) -> bool {
    let mut cgroup = cgroup_in_hierarchy(task);
    for _ in 0..MAX_CGROUP_DEPTH {
        if cgroup == 0 {
            break;
        }
        if read::<u64>(read(cgroup, config!(layout.cgroup_node)), config!(layout.node_id))
            == config!(cgroup_id)
        {
            return true;
        }
        // A cgroup starts with its own `cgroup_subsys_state`, so the parent state is the parent cgroup.
        cgroup = read(cgroup, config!(layout.cgroup_parent));
    }
    false
}

#[inline(always)]
pub fn is_in_hierarchy(cgroup: u64) -> bool {
    let hierarchy: u32 = read(read(cgroup, config!(layout.cgroup_root)), config!(layout.root_hierarchy));
    hierarchy == config!(cgroup_hierarchy)
}

/// A task's `css_set` links it to one cgroup in each hierarchy.
#[inline(always)]
fn cgroup_in_hierarchy(task: Task) -> u64 {
    let head = read::<u64>(task.0 as u64, config!(layout.task_cgroups)) + config!(layout.set_links) / 8;
    let mut node = head;
    for _ in 0..MAX_HIERARCHIES {
        node = read(node, 0);
        if node == head {
            break;
        }
        let cgroup = read(node.wrapping_sub(config!(layout.link_node) / 8), config!(layout.link_cgroup));
        if is_in_hierarchy(cgroup) {
            return cgroup;
        }
    }
    0
}
