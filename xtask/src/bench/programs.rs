//! Real programs: how many stacks are whole, and whether we and perf find the same hot functions.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use super::commands::{OURS, PERF, perf_samples};
use super::{Bench, print_table};

const TOP: usize = 5;
const PROGRAMS: [(&str, &str); 6] = [
    ("python3", r#"/usr/bin/python3 -c 'import json, re
for _ in range(60): re.findall(r"[0-9]+", json.dumps(sorted({str(n): n for n in range(50000)}.items())))'"#),
    ("sqlite3", r#"sqlite3 :memory: 'create table t as with recursive n(i) as (select 1 union all select i + 1 from n limit 1500000)
        select i, hex(randomblob(8)) h from n; create index x on t(h); select count(distinct h) from t'"#),
    ("redis-server", "redis-server --port 0 --unixsocket socket --save '' & until [ -S socket ]; do sleep 0.1; done
        redis-benchmark -s socket -n 1500000 -P 32 -r 100000 -t set,get,zadd; redis-cli -s socket shutdown; wait"),
    ("xz", r#"head -c 12M "$(g++ -print-prog-name=cc1plus)" | xz > /dev/null"#),
    ("node", r#"node --perf-basic-prof --no-logfile-per-isolate --logfile=/dev/null -e 'for (let round = 0; round < 40; round++)
        JSON.parse(JSON.stringify(Array.from({length: 50000}, (_, n) => ({n, text: String(n * 7919 % 50000)})))).sort((a, b) => a.text < b.text ? -1 : 1)'"#),
    ("cargo build", r#"rm -rf target; cargo build --quiet --offline --manifest-path "$0/../../Cargo.toml" --target-dir target -p xtask"#),
];

/// Percentages of CPU time. Code with no symbol counts for its module, and the kernel as one.
type Shares = BTreeMap<String, f64>;

fn key(function: Option<&str>, module: &str) -> String {
    // The tools demangle differently, and choose different aliases, so only the last word of a name is compared.
    let bare = |name: &str| {
        let mut depth = 0;
        let mut is_outer = |c: &char| {
            depth += i32::from("<(".contains(*c));
            (depth == 0, depth -= i32::from(">)".contains(*c) && depth > 0)).0
        };
        let name: String = name.chars().filter(|c| is_outer(c)).collect();
        let last = name
            .rsplit("::")
            .find(|word| !(word.is_empty() || word.len() == 17 && word.starts_with('h')))
            .unwrap_or_default();
        last.trim_start_matches("__GI_")
            .trim_start_matches('_')
            .split(['.', '@', ' '])
            .next()
            .unwrap_or_default()
            .replace("memmove", "memcpy")
    };
    match (function, module.rsplit('/').next().unwrap_or_default()) {
        (_, module) if module.starts_with("[kernel") => "[kernel]".to_owned(),
        (_, module)
            if module.starts_with("perf-") || module.starts_with("[node") || module.starts_with("[eval") =>
        {
            "[generated]".to_owned()
        }
        (Some(function), _) => bare(function),
        (None, module) => format!("[{}]", module.trim_matches(['[', ']'])),
    }
}

fn ours(bench: &Bench) -> Result<(f64, Shares)> {
    let view = |view: &str| {
        anyhow::Ok(
            bench
                .command(&format!("profiler report out --format json --no-inline --view {view}"))
                .read()?
                .parse::<Value>()?,
        )
    };
    let mut shares = Shares::new();
    for row in view("hotspots")?["rows"].as_array().context("no rows")? {
        let [function, module] = ["function", "module"].map(|key| row[key].as_str().unwrap_or_default());
        let function =
            Some(function).filter(|function| !function.contains("+0x") && !function.starts_with('['));
        *shares.entry(key(function, module)).or_default() += row["self_percent"].as_f64().unwrap_or(0.0);
    }
    Ok((view("summary")?["complete_stacks_percent"].as_f64().unwrap_or(0.0), shares))
}

fn perfs(bench: &Bench) -> Result<(f64, Shares)> {
    let (complete, leaves) = perf_samples(bench)?;
    let mut shares = Shares::new();
    for (function, module) in &leaves {
        *shares.entry(key(Some(&**function).filter(|&name| name != "[unknown]"), module)).or_default() +=
            100.0 / leaves.len() as f64;
    }
    Ok((complete, shares))
}

fn top(shares: &Shares) -> Vec<&str> {
    let mut ranked: Vec<_> = shares.iter().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(a.1));
    ranked.into_iter().take(TOP).filter(|(_, share)| **share >= 1.0).map(|(name, _)| &**name).collect()
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut rows = Vec::new();
    for (name, script) in PROGRAMS {
        let record = |tool| {
            bench.sh.remove_path("out")?;
            let command = bench.command(tool).args(["sh", "-ec", script]).arg(&bench.workloads);
            command.quiet().ignore_stdout().ignore_stderr().run()
        };
        let (complete, own) = record(OURS).map(|()| ours(bench))??;
        let (perf_complete, perf) = record(PERF).map(|()| perfs(bench))??;
        let share = |shares: &Shares, name: &str| shares.get(name).copied().unwrap_or(0.0);
        let pair = |name| format!("`{name}` {:.1} / {:.1}", share(&own, name), share(&perf, name));
        let gap = own
            .keys()
            .chain(perf.keys())
            .map(|name| (share(&own, name) - share(&perf, name)).abs())
            .fold(0.0, f64::max);
        let pairs: Vec<String> = top(&perf).into_iter().map(pair).collect();
        rows.push(vec![
            name.to_owned(),
            format!("{complete:.1} / {perf_complete:.1}"),
            pairs.join(", "),
            format!("{gap:.1}"),
        ]);
    }
    print_table(
        "Real programs: ours / perf's",
        &[
            "Program",
            "Complete stacks, %",
            "perf's hottest, % of CPU time",
            "Largest gap of any function, points",
        ],
        rows,
    );
    Ok(())
}
