//! The node's own counters, from `/proc` and `/sys`. What is missing or unreadable is left out.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::Process;
use procfs::{Current, CurrentSI, KernelStats, Meminfo};

const SECTOR_BYTES: u64 = 512;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Meter {
    pub subject: &'static str,
    /// -1 if it is not about one CPU.
    pub cpu: i32,
    pub name: String,
    pub metric: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// A total that only rises.
    Total(u64),
    /// A total, and the value after which it starts again from 0.
    Wrapping(u64, u64),
    Level(u64),
}

pub type Values = Vec<(Meter, Value)>;

pub fn meter(subject: &'static str, cpu: i32, name: &str, metric: &'static str) -> Meter {
    Meter { subject, cpu, name: name.to_owned(), metric }
}

fn totals<const N: usize>(
    values: &mut Values,
    (subject, cpu, name): (&'static str, i32, &str),
    totals: [(&'static str, u64); N],
) {
    values.extend(totals.map(|(metric, total)| (meter(subject, cpu, name, metric), Value::Total(total))));
}

pub(super) fn text(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// The number after a word, in a file of words and numbers.
pub(super) fn field(text: &str, key: &str) -> Option<u64> {
    text.split([' ', '\n', '=']).skip_while(|word| *word != key).nth(1)?.parse().ok()
}

/// CPUs, memory, disks and networks. `/proc/stat` lists the CPUs that are `online`, in order.
pub fn activity(online: &[u32]) -> Values {
    let mut values = Values::new();
    if let Ok(stats) = KernelStats::current() {
        for (&cpu, time) in online.iter().zip(&stats.cpu_time) {
            let ns = |ticks: &[Option<u64>]| {
                ticks.iter().flatten().sum::<u64>() * (1_000_000_000 / procfs::ticks_per_second())
            };
            let times = [
                ("user_ns", ns(&[Some(time.user), Some(time.nice)])),
                ("kernel_ns", ns(&[Some(time.system)])),
                ("interrupt_ns", ns(&[time.irq, time.softirq])),
                ("idle_ns", ns(&[Some(time.idle), time.iowait])),
                ("stolen_ns", ns(&[time.steal])),
            ];
            totals(&mut values, ("cpu", cpu as i32, ""), times);
        }
        totals(&mut values, ("node", -1, ""), [("switches", stats.ctxt)]);
    }
    let pressure_us = text("/proc/pressure/cpu").and_then(|text| field(&text, "total"));
    pressure_us
        .into_iter()
        .for_each(|us| totals(&mut values, ("node", -1, ""), [("cpu_pressure_ns", us * 1000)]));
    if let Some(text) = text("/proc/vmstat") {
        let keys = [
            ("faults", "pgfault"),
            ("major_faults", "pgmajfault"),
            ("pages_swapped_in", "pswpin"),
            ("pages_swapped_out", "pswpout"),
        ];
        totals(
            &mut values,
            ("node", -1, ""),
            keys.map(|(metric, key)| (metric, field(&text, key).unwrap_or(0))),
        );
    }
    if let Ok(memory) = Meminfo::current() {
        let used = [
            ("memory_bytes", memory.mem_total - memory.mem_available.unwrap_or(memory.mem_free)),
            ("swap_bytes", memory.swap_total - memory.swap_free),
        ];
        values.extend(used.map(|(metric, bytes)| (meter("node", -1, "", metric), Value::Level(bytes))));
    }
    add_disks(&mut values);
    for (name, link) in procfs::net::dev_status().unwrap_or_default() {
        totals(
            &mut values,
            ("network", -1, &name),
            [("received_bytes", link.recv_bytes), ("sent_bytes", link.sent_bytes)],
        );
    }
    values
}

fn add_disks(values: &mut Values) {
    // By name, and by whether these are the hidden paths of a multipath NVMe disk, which older kernels count alone.
    let mut disks = BTreeMap::<(String, bool), (bool, [u64; 6])>::new();
    for disk in procfs::diskstats().unwrap_or_default() {
        let (device, head) = (block_device(disk.major as u32, disk.minor as u32), multipath_head(&disk.name));
        let bytes = [disk.sectors_read, disk.sectors_written].map(|sectors| sectors * SECTOR_BYTES);
        let times_ns = [disk.time_in_progress, disk.weighted_time_in_progress].map(|ms| ms * 1_000_000);
        if !device.is_partition {
            let (is_stacked, sums) =
                disks.entry((head.clone().unwrap_or(device.name), head.is_some())).or_default();
            *is_stacked = device.is_stacked;
            sums.iter_mut()
                .zip([[disk.reads, disk.writes], bytes, times_ns].as_flattened())
                .for_each(|(sum, figure)| *sum += figure);
        }
    }
    for ((name, is_path), (is_stacked, sums)) in &disks {
        if *is_path || !disks.contains_key(&(name.clone(), true)) {
            let metrics = ["reads", "writes", "read_bytes", "write_bytes", "busy_ns", "queue_ns"];
            let figures: [_; 6] = std::array::from_fn(|index| (metrics[index], sums[index]));
            totals(values, (if *is_stacked { "stacked-disk" } else { "disk" }, -1, name), figures);
        }
    }
}

/// `nvme0n1` for `nvme0c3n1`.
fn multipath_head(name: &str) -> Option<String> {
    let (subsystem, rest) = name.strip_prefix("nvme")?.split_once('c')?;
    Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
}

pub struct BlockDevice {
    pub name: String,
    is_partition: bool,
    /// Whether it passes its I/O on to other devices.
    is_stacked: bool,
    /// Whether another device passes its I/O on to this one.
    pub is_lower: bool,
}

pub fn block_device(major: u32, minor: u32) -> BlockDevice {
    let directory = PathBuf::from(format!("/sys/dev/block/{major}:{minor}"));
    let own_name = || Some(fs::read_link(&directory).ok()?.file_name()?.to_string_lossy().into_owned());
    let has_any =
        |folder| fs::read_dir(directory.join(folder)).is_ok_and(|mut entries| entries.next().is_some());
    BlockDevice {
        name: text(directory.join("dm/name")).or_else(own_name).unwrap_or_else(|| format!("{major}:{minor}")),
        is_partition: directory.join("partition").exists(),
        is_stacked: has_any("slaves"),
        is_lower: has_any("holders"),
    }
}

pub(super) fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn has_idle_driver() -> bool {
    Path::new("/sys/devices/system/cpu/cpu0/cpuidle/state0").exists()
}

/// Frequencies, sleep states and energy, from a sysfs tree.
pub fn power(sys: &Path, online: &[u32]) -> Values {
    let mut values = Values::new();
    for &cpu in online {
        let directory = sys.join(format!("devices/system/cpu/cpu{cpu}"));
        let frequency = number(directory.join("cpufreq/scaling_cur_freq"));
        values.extend(frequency.map(|khz| (meter("frequency", cpu as i32, "", "khz"), Value::Level(khz))));
        for state in entries(directory.join("cpuidle")) {
            if let (Some(name), Some(time_us), Some(count)) =
                (text(state.join("name")), number(state.join("time")), number(state.join("usage")))
            {
                totals(
                    &mut values,
                    ("sleep", cpu as i32, &name),
                    [("time_ns", time_us * 1000), ("count", count)],
                );
            }
        }
    }
    // A package can be listed twice, through its MSRs and through memory.
    for zone in entries(sys.join("class/powercap")) {
        let Some(place) = zone.file_name().and_then(|name| name.to_str()?.strip_prefix("intel-rapl:")) else {
            continue;
        };
        if let (Some(name), Some(energy), Some(range)) = (
            text(zone.join("name")),
            number(zone.join("energy_uj")),
            number(zone.join("max_energy_range_uj")),
        ) {
            let name = place
                .split_once(':')
                .map_or(name.clone(), |(package, _)| format!("package-{package}/{name}"));
            values.push((meter("energy", -1, &name, "microjoules"), Value::Wrapping(energy, range)));
        }
    }
    values
}

/// The cgroup that governs a process's CPU time: its path, and its directory.
pub fn cpu_cgroup(pid: u32, mounts: &CgroupMounts) -> Option<(String, Option<PathBuf>)> {
    let cgroups = Process::new(pid as i32).ok()?.cgroups().ok()?.0;
    let v1 = cgroups.iter().find(|cgroup| cgroup.controllers.iter().any(|name| name == "cpu"));
    let (cgroup, mount) = v1
        .map(|cgroup| (cgroup, &mounts.v1))
        .or_else(|| Some((cgroups.iter().find(|cgroup| cgroup.hierarchy == 0)?, &mounts.v2)))?;
    Some((
        cgroup.pathname.clone(),
        mount.as_ref().map(|mount| mount.join(cgroup.pathname.trim_start_matches('/'))),
    ))
}

/// Where the CPU controller is mounted.
#[derive(Default)]
pub struct CgroupMounts {
    v1: Option<PathBuf>,
    v2: Option<PathBuf>,
}

impl CgroupMounts {
    pub fn find() -> Self {
        let mounts =
            Process::myself().and_then(|myself| myself.mountinfo()).map_or_default(|mounts| mounts.0);
        let find = |wanted: &dyn Fn(&&procfs::process::MountInfo) -> bool| {
            mounts.iter().find(wanted).map(|mount| mount.mount_point.clone())
        };
        Self {
            v1: find(&|mount| mount.fs_type == "cgroup" && mount.super_options.contains_key("cpu")),
            v2: find(&|mount| mount.fs_type == "cgroup2"),
        }
    }
}

/// The time for which a cgroup's quota has held it back, added over its CPUs.
pub fn throttled_ns(directory: &Path) -> Option<u64> {
    let text = text(directory.join("cpu.stat"))?;
    field(&text, "throttled_usec").map(|us| us * 1000).or_else(|| field(&text, "throttled_time"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_laid_out_as_a_xeons_gives_its_frequencies_sleep_states_and_energy() {
        let sys = tempfile::tempdir().unwrap();
        for (folder, files) in [
            ("devices/system/cpu/cpu2/cpufreq", "scaling_cur_freq=2400000"),
            ("devices/system/cpu/cpu2/cpuidle/state2", "name=C6 time=1500 usage=3"),
            ("class/powercap/intel-rapl", "enabled=1"),
            ("class/powercap/intel-rapl:1", "name=package-1 energy_uj=70 max_energy_range_uj=100"),
            ("class/powercap/intel-rapl:1:0", "name=dram energy_uj=5 max_energy_range_uj=50"),
            ("class/powercap/intel-rapl-mmio:0", "name=package-1 energy_uj=70 max_energy_range_uj=100"),
        ] {
            fs::create_dir_all(sys.path().join(folder)).unwrap();
            for (name, value) in files.split(' ').filter_map(|file| file.split_once('=')) {
                fs::write(sys.path().join(folder).join(name), format!("{value}\n")).unwrap();
            }
        }
        let mut values = power(sys.path(), &[0, 2]);
        values.sort_by(|a, b| a.0.cmp(&b.0));
        let expected = [
            (meter("energy", -1, "package-1", "microjoules"), Value::Wrapping(70, 100)),
            (meter("energy", -1, "package-1/dram", "microjoules"), Value::Wrapping(5, 50)),
            (meter("frequency", 2, "", "khz"), Value::Level(2_400_000)),
            (meter("sleep", 2, "C6", "count"), Value::Total(3)),
            (meter("sleep", 2, "C6", "time_ns"), Value::Total(1_500_000)),
        ];
        assert_eq!(values, expected);
    }
}
