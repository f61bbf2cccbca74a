//! Files that change, go or multiply while they are recorded keep their own names, and no other's.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use profiler_tests::damage::{Program, try_text};

use super::{build_and, result};
use crate::support::*;

const PLUGIN: &str = "plugin() { name=$1; shift; gcc -O2 -shared -fPIC -fno-toplevel-reorder -DHOT=$name -o $name.so \"$@\" $BUILT/plugin.c; }
    gcc -O2 -DHOST -o host $BUILT/plugin.c";

fn run_ns(recording: &Recording, hot: &str) -> i64 {
    recording.sampled_ns(&[hot, "run", "main"])
}

#[test]
fn a_program_that_was_rebuilt_or_deleted_before_the_attach_keeps_its_names() {
    for change in ["mv new program", "rm program"] {
        let scratch = Scratch::new();
        let build = "gcc -O2 -g -pthread -DMS=100000 $BUILT/chain.c";
        build_and(&scratch, "", &format!("{build} -DLEAF=old -o program; {build} -DLEAF=new -o new"));
        let target = Running::start(&mut scratch.command("./program"));
        scratch.run(change).ok();
        let recording = attach(&scratch, &format!("-p {}", target.pid()), || sleep_ms(400));
        assert!(
            recording.sampled_ns(&["stir", "old", "outer"]) > 100 * MS && recording.sampled_ns(&["new"]) == 0
        );
    }
}

#[test]
fn programs_with_no_build_id_at_one_path_are_told_apart() {
    let overlay = "mkdir low up work both; mount -t overlay -o lowerdir=low,upperdir=up,workdir=work none both; cd both";
    for place in ["mkdir plain; cd plain", overlay] {
        let scratch = Scratch::new();
        let script = format!(
            "export TOP=$PWD; for name in one two six; do gcc -O2 -pthread -Wl,--build-id=none -DLEAF=$name -o $name $BUILT/chain.c; done
            mkdir memory; mount -t tmpfs none memory; cd memory; {place}
            OUT=$TOP/out record -- sh -ec 'cp $TOP/one it; ./it; rm it; cp $TOP/two it; ./it; cat $TOP/six > it; ./it'"
        );
        build_and(&scratch, "unshare --mount", &script);
        let recording = result(&scratch);
        for name in ["one", "two", "six"] {
            assert_in(
                name,
                percent(recording.sampled_ns(&[name, "outer"]), recording.sampled_ns(&["outer"])),
                20.0..=40.0,
            );
        }
    }
}

#[test]
fn plugins_that_take_turns_at_one_address_each_get_their_time() {
    let scratch = Scratch::new();
    build_and(
        &scratch,
        "",
        &format!("{PLUGIN}; plugin one; plugin two; record -- ./host {}", "./one.so ./two.so ".repeat(4)),
    );
    let recording = result(&scratch);
    assert_in(
        "the first's share, %",
        percent(run_ns(&recording, "one"), recording.sampled_ns(&["run"])),
        44.0..=56.0,
    );
    assert_eq!(run_ns(&recording, "one") + run_ns(&recording, "two"), recording.sampled_ns(&["run"]));
}

#[test]
fn a_stripped_function_does_not_take_its_neighbours_name() {
    let scratch = Scratch::new();
    build_and(&scratch, "", &format!("{PLUGIN}; plugin hot -s; record -- ./host ./hot.so ./hot.so"));
    let recording = result(&scratch);
    assert_eq!(recording.sampled_ns(&["cold_export"]) + recording.sampled_ns(&["sizeless_export"]), 0);
    let top = &scratch.view("hotspots")["rows"][0]["function"];
    assert!(
        top.as_str().unwrap().starts_with("hot.so+0x")
            && run_ns(&recording, top.as_str().unwrap()) > 150 * MS
    );
}

#[test]
fn a_container_has_its_own_library_and_debug_file_at_paths_that_the_host_has_too() {
    let scratch = Scratch::new();
    let script = format!(
        "{PLUGIN}; mkdir lib inner; split() {{ plugin $1 -g; objcopy --only-keep-debug $1.so $2/it.debug
            objcopy -S --add-gnu-debuglink $2/it.debug $1.so $2/it.so; }}
        split outside lib; split inside inner
        record -- unshare --mount sh -ec 'mount --bind inner lib; ./host lib/it.so lib/it.so lib/it.so'"
    );
    build_and(&scratch, "", &script);
    let recording = result(&scratch);
    assert!(
        recording.sampled_ns(&["churn", "inside", "run"]) > 200 * MS
            && recording.sampled_ns(&["outside"]) == 0
    );
}

#[test]
fn files_that_are_cut_short_scrambled_or_swapped_for_a_fifo_cost_only_their_own_lines() {
    let scratch = Scratch::new();
    let script = format!(
        "{PLUGIN}; for name in sound cut scrambled swapped linked; do plugin $name -g; done
        head -c 900 /dev/urandom > noise
        objcopy --update-section .debug_info=noise --update-section .debug_line=noise scrambled.so
        objcopy --only-keep-debug linked.so linked.debug; objcopy -g --add-gnu-debuglink linked.debug linked.so
        rm linked.debug; mkfifo linked.debug sound.so.dwp
        record -- sh -ec './host ./*.so ./sound.so; sleep 1; truncate -s 100 cut.so; rm swapped.so; mkfifo swapped.so'"
    );
    build_and(&scratch, "", &script);
    let recording = result(&scratch);
    for (name, has_lines) in
        [("sound", true), ("cut", false), ("scrambled", false), ("swapped", true), ("linked", false)]
    {
        assert!(run_ns(&recording, name) > 50 * MS, "{name}");
        assert_eq!(recording.sampled_ns(&["churn", name]) > 0, has_lines, "{name}");
    }
    assert_eq!(row(&scratch.view("quality")["rows"], "module", "cut.so")["why"], "file changed");
}

#[test]
fn three_thousand_programs_and_a_huge_one_fit_1024_descriptors_and_little_memory() {
    let scratch = Scratch::new();
    let script = "gcc -O2 -g -pthread -DMS=2 -DLEAF=leaf_XXXX -Wl,--build-id=0x58585858aabbccdd -o model $BUILT/chain.c
        gcc -g -fno-eliminate-unused-debug-types -c $BUILT/types.c
        gcc -O2 -g -pthread -fuse-ld=lld -o huge $BUILT/chain.c $(yes types.o | head -180)";
    build_and(&scratch, "", script);
    assert!(fs::metadata(scratch.path().join("huge")).unwrap().len() > 300_000_000);
    let model = fs::read(scratch.path().join("model")).unwrap();
    let marks: Vec<usize> = (0..model.len()).filter(|&at| model[at..].starts_with(b"XXXX")).collect();
    for number in 1000..4000 {
        let (mut bytes, path) = (model.clone(), scratch.path().join(format!("p{number}")));
        marks.iter().for_each(|&at| bytes[at..at + 4].copy_from_slice(number.to_string().as_bytes()));
        fs::write(&path, bytes).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    build_and(
        &scratch,
        "",
        "ulimit -n 1024; record -F 2000 -- sh -ec 'for it in ./p* ./huge; do $it; done; sleep 1; rm p*'",
    );
    let recording = result(&scratch);
    let leaves =
        recording.frames.iter().filter(|frame| frame.function.starts_with("leaf_") && frame.line > 0);
    let programs: std::collections::BTreeSet<_> =
        leaves.map(|frame| (&frame.module[1..], &frame.function[5..])).collect();
    assert!(programs.iter().all(|(program, function)| program == function));
    assert_in("programs with names and lines", programs.len() as f64, 2900.0..=3000.0);
    assert_in("complete, %", recording.sample_percent(|stack| stack.complete), 99.0..=100.0);
    assert!(recording.sampled_ns(&["stir", "leaf", "outer"]) > 100 * MS);
    assert_in("peak memory, MB", recording.run.cost.peak_memory_bytes as f64 / 1e6, 0.0..=200.0);
}

#[test]
fn damaged_programs_and_names_never_make_a_parser_panic() {
    let scratch = Scratch::new();
    let script = "musl-gcc -O2 -g -static -fno-asynchronous-unwind-tables $BUILT/chain.c -o c
        HOME=$PWD go build -ldflags='-s -w' -o go $BUILT/chain.go";
    build_and(&scratch, "", script);
    for name in ["c", "go"] {
        let (program, copy) = (Program::read(&scratch.path().join(name)), scratch.path().join("damaged"));
        let named: Vec<usize> = (0..300).map(|seed| program.try_damaged(seed, &copy)).collect();
        // The damage must be bad enough to matter, and mild enough to be read past.
        assert!(named.contains(&0) && named.iter().filter(|&&count| count > 20).count() > 100);
    }
    (0..300).for_each(try_text);
}
