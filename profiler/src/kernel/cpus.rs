//! Which CPUs the node has. Their numbers can have gaps, and our own affinity says nothing about them.

use anyhow::{Context, Result};

pub fn online() -> Result<Vec<u32>> {
    const PATH: &str = "/sys/devices/system/cpu/online";
    let list =
        std::fs::read_to_string(PATH).with_context(|| format!("cannot read {PATH}: is /sys mounted?"))?;
    parse_list(&list).with_context(|| format!("{PATH} holds {list:?}, which is not a list of CPUs"))
}

/// The CPUs of each NUMA node. A node may have none, or be missing.
pub fn by_node() -> Vec<Vec<u32>> {
    let list =
        |name: &str| parse_list(&std::fs::read_to_string(format!("/sys/devices/system/node/{name}")).ok()?);
    let last = list("online").and_then(|nodes| nodes.last().copied());
    last.into_iter()
        .flat_map(|last| 0..=last)
        .map(|node| list(&format!("node{node}/cpulist")).unwrap_or_default())
        .collect()
}

/// Parses the kernel's notation, `0-3,8,10-11`.
pub(super) fn parse_list(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_with_holes_round_trip() {
        assert_eq!(parse_list("0-2,5,8-9\n"), Some(vec![0, 1, 2, 5, 8, 9]));
        assert_eq!(parse_list("0-x"), None);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let cpus: Vec<u32> = (0..300).filter(|&cpu| cpu == 7 || random.bool()).collect();
            let range = |run: &[u32]| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            };
            let ranges: Vec<String> = cpus.chunk_by(|a, b| a + 1 == *b).map(range).collect();
            assert_eq!(parse_list(&ranges.join(",")), Some(cpus));
        }
    }
}
