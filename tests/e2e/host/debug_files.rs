//! Each scheme for keeping debug data apart from its program.

use std::net::TcpListener;

use super::{build_and, result};
use crate::support::*;

/// `build NAME` makes a program whose leaf has that name. `place FILE` is where its build id says that its debug file is.
pub const BUILD: &str = r#"build() { name=$1; shift; gcc -O2 -g -pthread -DLEAF=$name -o $name "$@" $BUILT/chain.c; }
    split() { objcopy --only-keep-debug $1 $2; strip $1; }
    link() { split $1 $2; objcopy --add-gnu-debuglink $2 $1; }
    id() { readelf -n $1 | sed -n 's/.*Build ID: //p'; }
    place() { it=/usr/lib/debug/.build-id/$(id $1 | sed 's,^..,&/,').debug; mkdir -p ${it%/*}; echo $it; }"#;

#[test]
fn every_scheme_gives_names_and_lines_and_no_server_is_asked() {
    let (scratch, server) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let script = format!(
        "{BUILD}; mount -t tmpfs none /usr/lib/debug; mkdir -p .debug /usr/lib/debug$PWD
        build beside; link beside beside.dbg
        build hidden; link hidden .debug/hidden.dbg
        build mirrored; link mirrored /usr/lib/debug$PWD/mirrored.dbg
        build by_crc -Wl,--build-id=none; link by_crc by_crc.dbg
        build by_id -gz; split by_id $(place by_id)
        build shared; build twin; dwz -m common.dbg -M /nowhere shared twin; mv common.dbg $(place common.dbg); split shared $(place shared)
        build dwo -gsplit-dwarf
        build dwp -gsplit-dwarf -gdwarf-4; dwp -e dwp; rm dwp*.dwo
        build mini -rdynamic; split mini mini.dbg; strip -g -N mini mini.dbg; xz mini.dbg; objcopy --add-section .gnu_debugdata=mini.dbg.xz mini
        build stale; link stale stale.dbg; build other; cp other stale.dbg
        build stale_crc -Wl,--build-id=none; link stale_crc stale_crc.dbg; cp other stale_crc.dbg
        export DEBUGINFOD_URLS=http://{}
        record -- sh -ec 'for it in beside hidden mirrored by_crc by_id shared dwo dwp mini stale stale_crc; do ./$it; done'
        $PROFILER resolve out",
        server.local_addr().unwrap()
    );
    build_and(&scratch, "unshare --mount", &script);
    let (recording, quality) = (result(&scratch), scratch.view("quality"));
    for name in ["beside", "hidden", "mirrored", "by_crc", "by_id", "shared", "dwo", "dwp"] {
        assert!(recording.sampled_ns(&["stir", name, "outer"]) > 100 * MS, "{name}");
        assert!(
            recording
                .frames
                .iter()
                .any(|frame| &*frame.function == name && frame.file.ends_with("chain.c") && frame.line == 21)
        );
    }
    assert!(recording.sampled_ns(&["mini", "outer"]) > 100 * MS && recording.sampled_ns(&["other"]) == 0);
    assert!(
        row(&quality["rows"], "module", "hidden")["debug_file"]
            .as_str()
            .unwrap()
            .ends_with("/.debug/hidden.dbg")
    );
    for name in ["stale", "stale_crc"] {
        let row = row(&quality["rows"], "module", name);
        assert!(row["why"] == "debug file of another build", "{row}");
        // Stubs are named by what they import, with no debug file.
        let is_made_up = |function: &str| {
            function.starts_with(&format!("{name}+0x"))
                || function.ends_with("@plt")
                || [&format!("[{name}]"), "_start"].contains(&function)
        };
        let mut frames = recording.frames.iter().filter(|frame| &*frame.module == name);
        assert!(
            frames.all(|frame| is_made_up(&frame.function)) && row["unnamed_percent"].as_f64() > Some(90.0),
            "{row}"
        );
    }
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
fn quality_names_the_package_for_a_stripped_program_of_the_system() {
    let (scratch, finished) = record_plainly("xz -k -c -0 -T1 profiler");
    assert!(finished.stderr.contains("see --view quality"));
    let first = &scratch.view("quality")["rows"][0];
    assert!(
        first["why"] == "stripped" && first["mend"].as_str().unwrap().contains("apt install "),
        "{first}"
    );
    let quality = scratch.view("quality --module xz");
    assert!(
        row(&quality["rows"], "module", "xz")["mend"]
            .as_str()
            .unwrap()
            .contains("apt install xz-utils-dbgsym")
    );
}

#[test]
fn full_names_are_at_hand_and_serve_as_filters() {
    let scratch = Scratch::new();
    record_with(&scratch, "", "@inlined");
    let top = |options: &str| {
        scratch.view(&format!("hotspots --no-inline {options}"))["rows"][0]["function"].clone()
    };
    let full = top("--full-names");
    assert!(
        top("") == "grid::relax<10000>" && full.as_str().unwrap().starts_with("grid::relax<10000>("),
        "{full}"
    );
    let mut report = scratch.command("profiler report out --view source --full-names --function");
    assert!(run(report.arg(full.as_str().unwrap())).ok().stdout.contains("relax_cell"));
}
