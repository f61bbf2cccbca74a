//! Where a process's pages are. The kernel walks its page tables for this, which is slow.

use super::meters::field;

#[derive(Debug, PartialEq)]
pub struct Pages {
    pub resident_bytes: u64,
    pub huge_bytes: u64,
    pub node_bytes: Vec<u64>,
}

pub fn read(pid: u32, nodes: usize) -> Option<Pages> {
    let read =
        |file: &str| Some(String::from_utf8_lossy_owned(std::fs::read(format!("/proc/{pid}/{file}")).ok()?));
    parse(&read("smaps_rollup")?, &if nodes > 1 { read("numa_maps")? } else { String::new() }, nodes)
}

fn parse(rollup: &str, numa_maps: &str, nodes: usize) -> Option<Pages> {
    let rollup = Vec::from_iter(rollup.split_whitespace()).join(" ");
    let bytes = |keys: &[&str]| 1024 * keys.iter().filter_map(|key| field(&rollup, key)).sum::<u64>();
    let reserved_bytes = bytes(&["Shared_Hugetlb:", "Private_Hugetlb:"]);
    let on_node = |node| {
        let key = format!("N{node}");
        numa_maps
            .lines()
            .filter_map(|line| Some(field(line, &key)? * field(line, "kernelpagesize_kB")? * 1024))
            .sum()
    };
    Some(Pages {
        resident_bytes: 1024 * field(&rollup, "Rss:")? + reserved_bytes,
        huge_bytes: bytes(&["AnonHugePages:", "ShmemPmdMapped:", "FilePmdMapped:"]) + reserved_bytes,
        node_bytes: (0..nodes).filter(|_| nodes > 1).map(on_node).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_huge_pages_are_resident_and_count_by_their_size() {
        let rollup = "00-7f ---p 0 00:00 0  [rollup]\nRss:    3072 kB\nAnonHugePages:  2048 kB\nPrivate_Hugetlb:   4096 kB\n";
        let maps = "1000 default anon=768 N0=256 N1=512 kernelpagesize_kB=4\n2000 bind:1 huge N1=2 kernelpagesize_kB=2048\n";
        let pages =
            Pages { resident_bytes: 7 << 20, huge_bytes: 6 << 20, node_bytes: vec![1 << 20, 6 << 20] };
        assert_eq!(parse(rollup, maps, 2), Some(pages));
    }
}
