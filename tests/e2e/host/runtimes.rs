//! Real runtimes, each running a function `outer` that calls a function `leaf`.

use std::fs;

use profiler::model::{Runtime, Stack};

use super::{build_and, result, tool};
use crate::support::*;

const JAVASCRIPT: &str = "function leaf(n) { return n < 2 ? n : leaf(n - 1) + leaf(n - 2) }
    function outer() { for (const end = Date.now() + 1500; Date.now() < end; ) leaf(25) }
    outer()";
const JAVA: &str = "class Work {
    static long leaf(int n) { return n < 2 ? n : leaf(n - 1) + leaf(n - 2); }
    static void outer() { for (long end = System.nanoTime() + 100_000_000; System.nanoTime() < end; ) leaf(12); }
    public static void main(String[] none) { for (int round = 0; round < 15; round++) outer(); } }";
const PYTHON: &str =
    "def leaf(n): return n if n < 2 else leaf(n - 1) + leaf(n - 2)\ndef outer(): leaf(35)\nouter()";
const CSHARP: &str = "class Work {
    static long leaf(int n) => n < 2 ? n : leaf(n - 1) + leaf(n - 2);
    static void outer() { for (long end = System.Environment.TickCount64 + 1500; System.Environment.TickCount64 < end; ) leaf(25); }
    static void Main() => outer(); }";

/// `script` makes `$1` a command, to which `switch` is the variable that turns the perf map on.
fn check(runtime: Runtime, (file, source): (&str, &str), script: &str, switch: &str, prefix: &str) {
    let scratch = Scratch::new();
    fs::write(scratch.path().join(file), source).unwrap();
    // As in a container: the map has another id in its name, and is in a /tmp that ends with the process.
    let contained = "unshare --pid --fork --mount-proc sh -ec 'mount -t tmpfs none /tmp; exec \"$@\"' -";
    let script = format!(
        "mount --bind . /mnt; cd /mnt; {script}; OUT=plain record -- {contained} $1; record -q -- {contained} env '{switch}' $1"
    );
    let finished = build_and(&scratch, "unshare --mount", &script);
    let (_, value) = switch.split_once('=').unwrap();
    assert!(finished.stderr.contains(if value == "1" { switch } else { value }));
    let (recording, [leaf, outer]) =
        (result(&scratch), ["leaf", "outer"].map(|name| format!("{prefix}{name}")));
    let in_leaf = |stack: &Stack| recording.passes(stack.stack_id, &[&leaf]);
    let is_whole = |stack: &Stack| {
        let root = &recording.frames[stack.frame_ids.last().unwrap().index()];
        stack.complete && root.runtime == Runtime::None && recording.passes(stack.stack_id, &[&leaf, &outer])
    };
    assert_in("in the leaf, %", recording.sample_percent(in_leaf), 60.0..=100.0);
    assert_in(
        "of that, whole, %",
        recording.sample_percent(is_whole) / recording.sample_percent(in_leaf) * 100.0,
        90.0..=100.0,
    );
    assert!(recording.frames.iter().any(|frame| *frame.function == *leaf && frame.runtime == runtime));
    assert!(scratch.view("summary")["rows"].to_string().contains(&format!("Hot code in {leaf}")));
}

#[test]
fn node() {
    let switch = "NODE_OPTIONS=--perf-basic-prof --interpreted-frames-native-stack";
    let script = format!("set -- '{}/node work.js'", tool("NODE"));
    check(Runtime::Node, ("work.js", JAVASCRIPT), &script, switch, "");
}

#[test]
fn java() {
    let switch =
        "JAVA_TOOL_OPTIONS=-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
    check(Runtime::Java, ("Work.java", JAVA), "javac Work.java; set -- 'java Work'", switch, "Work.");
}

#[test]
#[ignore = "Debian 12 has no Python 3.12: runs under `cargo xtask runtimes`"]
fn python() {
    for version in ["3.12", "3.14"] {
        let script = format!("set -- \"$PROFILER_TEST_RUNTIMES/python-{version}/bin/python work.py\"");
        check(Runtime::Python, ("work.py", PYTHON), &script, "PYTHONPERFSUPPORT=1", "");
    }
}

#[test]
#[ignore = "Debian 12 has no .NET: runs under `cargo xtask runtimes`"]
fn dotnet() {
    let script = r#"export HOME=$PWD DOTNET_ROOT=$PROFILER_TEST_RUNTIMES/dotnet-sdk-8/lib/dotnet DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
        library=$(echo $DOTNET_ROOT/shared/Microsoft.NETCore.App/*)
        $DOTNET_ROOT/dotnet $DOTNET_ROOT/sdk/*/Roslyn/bincore/csc.dll -optimize -r:$library/System.Private.CoreLib.dll work.cs
        mv work.exe work.dll
        echo '{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"}}}' > work.runtimeconfig.json
        set -- "$DOTNET_ROOT/dotnet work.dll""#;
    check(Runtime::DotNet, ("work.cs", CSHARP), script, "DOTNET_PerfMapEnabled=1", "Work::");
}
