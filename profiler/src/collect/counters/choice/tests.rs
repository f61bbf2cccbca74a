//! The choice of events, on sysfs trees laid out as the kernel's drivers lay them out.

use tempfile::TempDir;

use super::*;

const INTEL: &str = "format/event=config:0-7 format/umask=config:8-15 format/any=config:21 format/cmask=config:24-31
    format/ldlat=config1:0-15 events/cpu-cycles=event=0x3c events/instructions=event=0xc0 events/branch-misses=event=0xc5
    events/cache-misses=event=0x2e,umask=0x41 events/mem-loads=event=0xcd,umask=0x1,ldlat=3";
const SKYLAKE: &str = "type=4 events/topdown-total-slots=event=0x3c,umask=0x0,any=1 events/topdown-total-slots.scale=2
    events/topdown-slots-issued=event=0xe,umask=0x1 events/topdown-slots-retired=event=0xc2,umask=0x2
    events/topdown-fetch-bubbles=event=0x9c,umask=0x1 events/topdown-recovery-bubbles=event=0xd,umask=0x3,cmask=1,any=1";
const GOLDEN_COVE: &str =
    "type=4 cpus=0-3 events/slots=event=0x00,umask=0x4 events/topdown-retiring=event=0x00,umask=0x80
    events/topdown-bad-spec=event=0x00,umask=0x81 events/topdown-fe-bound=event=0x00,umask=0x82
    events/topdown-be-bound=event=0x00,umask=0x83";
const GRACEMONT: &str = "type=10 cpus=4-7 events/topdown-retiring=event=0xc2,umask=0x0 events/topdown-bad-spec=event=0x73,umask=0x0
    events/topdown-fe-bound=event=0x71,umask=0x0 events/topdown-be-bound=event=0x74,umask=0x0";
const XEON_IMC: &str = "type=20 cpumask=0,28 format/event=config:0-7 format/umask=config:8-15
    events/cas_count_read=event=0x04,umask=0x03 events/cas_count_write=event=0x04,umask=0x0c";
const FREE_IMC: &str = "type=21 cpumask=0 format/event=config:0-7 format/umask=config:8-15
    events/data_read=event=0xff,umask=0x20 events/data_write=event=0xff,umask=0x30";
const ZEN: &str = "type=4 format/event=config:0-7,32-35 format/umask=config:8-15 events/cpu-cycles=event=0x76
    events/instructions=event=0xc0 events/branch-misses=event=0xc3 events/cache-misses=event=0x64,umask=0x09";
const ZEN_UMC: &str = "type=14 cpumask=0 format/event=config:0-7 format/rdwrmask=config:8-9";
const NEOVERSE: &str = "type=8 cpus=0-63 format/event=config:0-15 events/cpu_cycles=event=0x0011 events/inst_retired=event=0x0008
    events/br_mis_pred=event=0x0010 events/br_mis_pred_retired=event=0x0022 events/l1d_cache_refill=event=0x0003
    events/ll_cache_miss_rd=event=0x0037 events/op_retired=event=0x003a events/op_spec=event=0x003b
    events/stall_slot_backend=event=0x003d events/stall_slot_frontend=event=0x003e";

fn tree(units: &[(&str, &str)]) -> (TempDir, Vec<Unit>) {
    let root = tempfile::tempdir().unwrap();
    for (unit, files) in units {
        for (name, text) in files.split_whitespace().filter_map(|file| file.split_once('=')) {
            let path = root.path().join(unit).join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
    }
    let units = pmu::units(root.path());
    (root, units)
}

/// The configuration of each counter on one CPU, in hexadecimal.
fn configs(units: &[Unit], is_zen: bool, cpu: u32) -> String {
    let choices = choose(units, is_zen, &Extras { counters: true, ..Extras::default() }).unwrap();
    let codes = choices.iter().flat_map(|choice| &choice.codes).filter(|code| code.is_on(cpu));
    Vec::from_iter(codes.map(|code| format!("{}:{:x}", code.unit, code.config[0]))).join(" ")
}

fn lines(units: &[Unit]) -> Vec<[u64; 2]> {
    transfers(units).into_iter().map(|codes| codes.map(|code| code.config[0])).collect()
}

#[test]
fn a_xeon_has_its_scaled_slots_and_one_kind_of_controller() {
    let controllers =
        [("uncore_imc_0", XEON_IMC), ("uncore_imc_1", XEON_IMC), ("uncore_imc_free_running_0", FREE_IMC)];
    let (_root, units) = tree(&[&[("cpu", INTEL), ("cpu", SKYLAKE)][..], &controllers].concat());
    assert_eq!(configs(&units, false, 9), "4:3c 4:c0 4:c5 4:412e 4:20003c 4:10e 4:2c2 4:19c 4:120030d");
    assert_eq!(pmu::find(&units, "topdown-total-slots").unwrap()[0].scale, 2.0);
    assert_eq!(lines(&units), [[0x304, 0xc04]; 2]);
    assert_eq!(transfers(&units)[0][0].cpus, Some(vec![0, 28]));
}

#[test]
fn each_kind_of_core_in_a_hybrid_has_its_own_events_and_slots_come_first() {
    let cores =
        [("cpu_core", INTEL), ("cpu_core", GOLDEN_COVE), ("cpu_atom", INTEL), ("cpu_atom", GRACEMONT)];
    let (_root, units) = tree(&[&cores[..], &[("uncore_imc_free_running_0", FREE_IMC)]].concat());
    assert_eq!(configs(&units, false, 3), "4:3c 4:c0 4:c5 4:412e 4:400 4:8000 4:8200 4:8300 4:8100");
    assert_eq!(configs(&units, false, 4), "10:3c 10:c0 10:c5 10:412e 10:c2 10:71 10:74 10:73");
    assert_eq!(
        ["r1a8", "cpu/event=1/", "cpu_atom/instructions/"].map(|name| pmu::find(&units, name).unwrap().len()),
        [2, 2, 1]
    );
    assert_eq!(lines(&units), [[0x20ff, 0x30ff]]);
}

#[test]
fn a_zen_has_its_event_numbers_in_two_pieces_and_top_down_only_from_the_fourth() {
    let (_root, units) = tree(&[("cpu", ZEN), ("amd_umc_0", ZEN_UMC)]);
    assert_eq!(configs(&units, true, 0), "4:76 4:c0 4:c3 4:964 4:c1 4:1000001a0 4:100001ea0 4:7aa");
    assert_eq!(configs(&units, false, 0), "4:76 4:c0 4:c3 4:964");
    assert_eq!(lines(&units), [[0x10a, 0x20a]]);
}

#[test]
fn an_arm_has_the_best_of_its_names() {
    let (_root, units) = tree(&[("armv8_pmuv3_0", NEOVERSE)]);
    assert_eq!(configs(&units, false, 63), "8:11 8:8 8:22 8:37 8:3a 8:3e 8:3d 8:3b");
}

#[test]
fn events_are_taken_as_people_name_them_or_refused_with_the_reason() {
    let (_root, units) = tree(&[("cpu", INTEL), ("cpu", SKYLAKE), ("uncore_imc_0", XEON_IMC)]);
    let ask =
        |name: &str| choose(&units, false, &Extras { events: vec![name.to_owned()], ..Extras::default() });
    for name in ["mem-loads", "MEM-LOADS", "cpu/mem-loads/", "cpu/event=0xcd, umask=1,ldlat=3/"] {
        assert_eq!(ask(name).unwrap()[0].codes[0].config, [0x1cd, 3, 0], "{name}");
    }
    assert_eq!(ask("cpu-cycles").unwrap()[0].name, event::CYCLES);
    for (name, why) in [
        ("nothing", "no such event"),
        ("cpu/umask=256/", "does not fit"),
        ("cpu/colour=1/", "colour"),
        ("cas_count_read", "socket"),
    ] {
        assert!(format!("{:#}", ask(name).unwrap_err()).contains(why), "{name}");
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let (event, umask, cmask) = (random.u64(..256), random.u64(..256), random.u64(..256));
        let [named, raw] = [
            format!("cpu/cmask={cmask},event={event:#x},umask={umask}/"),
            format!("r{cmask:x}00{umask:02x}{event:02x}"),
        ];
        assert_eq!(ask(&named).unwrap()[0].codes, ask(&raw).unwrap()[0].codes);
    }
}
