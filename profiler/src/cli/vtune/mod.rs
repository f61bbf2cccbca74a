//! VTune's command lines, translated word for word into ours. What has no translation is refused by name.

mod advisor;
mod inspector;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::store::job;

/// Each analysis that one recording covers, with the letters that VTune ends its results' names with.
const ANALYSES: [(&str, &str); 14] = [
    ("memory-consumption", "mc"),
    ("anomaly-detection", "ad"),
    ("uarch-exploration", "ue"),
    ("general-exploration", "ge"),
    ("memory-access", "macc"),
    ("performance-snapshot", "ps"),
    ("hotspots", "hs"),
    ("advanced-hotspots", "ah"),
    ("threading", "tr"),
    ("concurrency", "cc"),
    ("locksandwaits", "lw"),
    ("io", "io"),
    ("system-overview", "so"),
    ("hpc-performance", "hpc"),
];
/// What some of them record beyond the usual, by those letters.
const EXTRAS: [(&str, &str); 5] =
    [("mc", "heap"), ("ue", "counters"), ("ge", "counters"), ("macc", "counters"), ("hpc", "counters")];
const REPORTS: [(&str, &str); 11] = [
    ("memory-consumption", "memory"),
    ("leaks", "leaks"),
    ("anomaly-detection", "regions"),
    ("hw-events", "counters"),
    ("memory-access", "memory-access"),
    ("hpc-performance", "hpc"),
    ("loops", "loops"),
    ("summary", "summary"),
    ("hotspots", "hotspots"),
    ("top-down", "top-down"),
    ("callstacks", "bottom-up"),
];
const COMMANDS: [(&str, &str); 5] =
    [("pause", "pause"), ("resume", "resume"), ("mark", "mark"), ("stop", "stop"), ("detach", "stop")];
const GROUPINGS: [(&str, &str); 10] = [
    ("function", "function"),
    ("source-function", "function"),
    ("source-line", "line"),
    ("module", "module"),
    ("thread", "thread"),
    ("thread-id", "thread"),
    ("process", "process"),
    ("process-id", "process"),
    ("cpuid", "cpu"),
    ("rank", "rank"),
];
const FILTERS: [(&str, &str); 7] = [
    ("function", "--function"),
    ("module", "--module"),
    ("thread", "--thread"),
    ("thread-id", "--thread"),
    ("process", "--process"),
    ("process-id", "--process"),
    ("rank", "--rank"),
];
/// Knobs that ask for what every recording does.
const TRUE_KNOBS: [&str; 4] = [
    "sampling-mode=sw",
    "enable-stack-collection=true",
    "collection-detail=stack-sampling",
    "analyze-openmp=true",
];
const STACK_MODES: [(&str, &str); 3] =
    [("all", "all"), ("user-only", "user-only"), ("user-plus-one", "user-plus-one")];
const LENGTHS: [(&str, &str); 4] = [("veryshort", ""), ("short", ""), ("medium", ""), ("long", "")];
const SHORT_NAMES: [(&str, &str); 6] = [
    ("c", "collect"),
    ("R", "report"),
    ("C", "command"),
    ("r", "result-dir"),
    ("d", "duration"),
    ("q", "quiet"),
];
const SWITCHES: [&str; 6] = ["analyze-system", "trace-mpi", "start-paused", "quiet", "help", "version"];
const VALUED: [&str; 22] = [
    "collect",
    "report",
    "command",
    "result-dir",
    "app-working-dir",
    "target-pid",
    "target-process",
    "duration",
    "knob",
    "k",
    "data-limit",
    "call-stack-mode",
    "target-duration-type",
    "resume-after",
    "search-dir",
    "source-search-dir",
    "group-by",
    "filter",
    "format",
    "csv-delimiter",
    "limit",
    "report-output",
];

/// The options that one of Intel's tools has.
struct Dialect {
    name: &'static str,
    short_names: &'static [(&'static str, &'static str)],
    switches: &'static [&'static str],
    valued: &'static [&'static str],
}

const VTUNE: Dialect =
    Dialect { name: "VTune", short_names: &SHORT_NAMES, switches: &SWITCHES, valued: &VALUED };

/// Our own arguments for a command line, which are the same unless it is in VTune's spelling.
pub fn translate(words: Vec<OsString>) -> Result<Vec<OsString>> {
    let Some((program, rest)) = words.split_first() else { return Ok(words) };
    let first = rest.first().and_then(|word| word.to_str()).unwrap_or_default();
    let translated = match Path::new(program).file_name().and_then(OsStr::to_str) {
        Some("advisor" | "advixe-cl") if first.starts_with('-') || rest.is_empty() => {
            advisor::translate(rest)?
        }
        Some("inspxe-cl") if first.starts_with('-') || rest.is_empty() => inspector::translate(rest)?,
        Some("vtune-gui" | "amplxe-gui") => view(rest),
        Some("vtune" | "amplxe-cl") if first.starts_with('-') || rest.is_empty() => {
            Line::parse(rest, &VTUNE)?.translate()?
        }
        _ if first.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&first) => {
            Line::parse(rest, &VTUNE)?.translate()?
        }
        _ => return Ok(words),
    };
    Ok(["profiler".into()].into_iter().chain(translated).collect())
}

/// VTune is given a file in the result, which ours does not have.
fn view(words: &[OsString]) -> Vec<OsString> {
    let result = |word: &OsString| {
        let is_project = Path::new(word)
            .extension()
            .is_some_and(|extension| extension == "vtune" || extension == "amplxe");
        Path::new(word)
            .parent()
            .filter(|_| is_project)
            .map_or(word.clone(), |directory| directory.join(".").into())
    };
    ["view".into()].into_iter().chain(words.iter().map(result)).collect()
}

struct Line {
    options: Vec<(String, OsString)>,
    application: Vec<OsString>,
}

fn choose(option: &str, value: &str, choices: &[(&str, &'static str)]) -> Result<&'static str> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim()));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    found
        .map(|(_, ours)| *ours)
        .with_context(|| format!("-{option} {value} is not supported. These are: {}", names()))
}

fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    [flag.as_ref(), "=".as_ref(), value.as_ref()].into_iter().collect()
}

/// Older scripts write `all:r=/path`. Every kind of file is looked for, at any depth.
fn search_directory(value: &str) -> &str {
    let is_kind =
        |kind: &str| ["all", "bin", "sym", "src"].contains(&kind.split(':').next().unwrap_or_default());
    value.split_once('=').filter(|(kind, _)| is_kind(kind)).map_or(value, |(_, directory)| directory)
}

/// Fills in a name such as `r@@@{at}`: the analysis, and the first number that is free.
fn numbered(pattern: &str, letters: &str) -> String {
    let pattern = pattern.replace("{at}", letters);
    let digits = pattern.rsplit('/').next().unwrap_or_default().matches('@').count();
    let name = |number: usize| {
        if digits == 0 {
            pattern.clone()
        } else {
            pattern.replacen(&"@".repeat(digits), &format!("{number:0digits$}"), 1)
        }
    };
    (0..100_000).map(name).find(|name| digits == 0 || !Path::new(name).exists()).unwrap_or(pattern)
}

/// VTune puts a node's result in `DIR.NODE`, and we in `DIR/NODE`.
fn existing(directory: &OsStr) -> OsString {
    let text = directory.to_string_lossy();
    let mut nodes = text.match_indices('.').map(|(at, _)| (Path::new(&text[..at]), &text[at + 1..]));
    let node = nodes
        .find(|(job, node)| job::is_job(job) && job.join(node).exists() && !Path::new(directory).exists());
    node.map_or(PathBuf::from(directory), |(job, node)| job.join(node)).into()
}

impl Line {
    fn parse(
        words: &[OsString],
        Dialect { name: tool, short_names, switches, valued }: &Dialect,
    ) -> Result<Self> {
        let (mut words, mut options) = (words.iter().peekable(), Vec::new());
        while let Some(word) =
            words.next_if(|word| word.as_encoded_bytes().starts_with(b"-")).filter(|word| *word != "--")
        {
            let word = word.to_string_lossy();
            let word = word.trim_start_matches('-');
            let (name, value) =
                word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value.into())));
            let name = short_names.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
            let value = match value {
                Some(_) if switches.contains(&name) => bail!("-{name} takes no value"),
                None if switches.contains(&name) => OsString::new(),
                _ if !valued.contains(&name) => {
                    bail!(
                        "{tool}'s option -{name} is not supported. `profiler --help` lists our own commands"
                    )
                }
                value => value
                    .or_else(|| words.next().cloned())
                    .with_context(|| format!("-{name} needs a value"))?,
            };
            options.push((name.to_owned(), value));
        }
        Ok(Self { options, application: words.cloned().collect() })
    }

    fn value(&self, wanted: &str) -> Option<&OsString> {
        self.options.iter().rfind(|(name, _)| name == wanted).map(|(_, value)| value)
    }

    fn asks_about_us(&self) -> Option<Vec<OsString>> {
        ["help", "version"]
            .into_iter()
            .find(|name| self.value(name).is_some())
            .map(|asked| vec![format!("--{asked}").into()])
    }

    /// The one option that says what to do, and its value.
    fn action(&self) -> Result<(&str, String)> {
        let actions =
            self.options.iter().filter(|(name, _)| ["collect", "report", "command"].contains(&&**name));
        let [(action, subject)] = Vec::from_iter(actions)[..] else {
            bail!("give one of -collect, -report and -command")
        };
        Ok((action, subject.to_string_lossy().into_owned()))
    }

    /// The option that names a collection's result.
    fn output(&self, letters: &str) -> Option<OsString> {
        // Ranks would each find another number free.
        let default = (!crate::record::launcher::is_rank()).then(|| "r@@@{at}".into());
        let pattern = self.value("result-dir").cloned().or(default)?;
        Some(joined(
            "--output",
            pattern.to_str().map_or(pattern.clone(), |pattern| numbered(pattern, letters).into()),
        ))
    }

    /// All of the options but the action and the one that names the result, translated.
    fn others(&self, action: &str, result: &str) -> Result<Vec<OsString>> {
        let options = self.options.iter().filter(|(name, _)| name != action && name != result);
        Ok(options
            .map(|(name, value)| self.option(action, name, value))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    fn translate(self) -> Result<Vec<OsString>> {
        if let Some(asked) = self.asks_about_us() {
            return Ok(asked);
        }
        let ((action, subject), directory) = (self.action()?, self.value("result-dir"));
        let mut words: Vec<OsString> = match action {
            "collect" => {
                let letters = choose(action, &subject, &ANALYSES)?;
                let has_region =
                    self.options.iter().any(|(_, value)| value.as_encoded_bytes().starts_with(b"region="));
                ensure!(
                    letters != "ad" || has_region,
                    "-collect anomaly-detection needs -knob region=FUNCTION. ITT's regions are not read"
                );
                ["record".into()]
                    .into_iter()
                    .chain(self.output(letters))
                    .chain(
                        EXTRAS
                            .iter()
                            .filter(|(own, _)| *own == letters)
                            .map(|(_, extra)| joined("--with", extra)),
                    )
                    .collect()
            }
            "report" => vec!["report".into(), joined("--view", choose(action, &subject, &REPORTS)?)],
            _ => {
                let directory = existing(directory.context("-command needs -result-dir")?);
                vec!["control".into(), "--".into(), directory, choose(action, &subject, &COMMANDS)?.into()]
            }
        };
        words.extend(self.others(action, "result-dir")?);
        if let Some(word) = self.application.first().filter(|_| action != "collect") {
            bail!("-{action} takes no {}. A result goes after -result-dir", word.display());
        }
        let last = if action == "report" {
            Vec::from_iter(directory.map(|directory| existing(directory)))
        } else {
            self.application.clone()
        };
        Ok(words.into_iter().chain((!last.is_empty()).then(|| "--".into())).chain(last).collect())
    }

    fn option(&self, action: &str, name: &str, value: &OsStr) -> Result<Vec<OsString>> {
        let (text, one) = (&*value.to_string_lossy(), |flag: &str| Ok(vec![joined(flag, value)]));
        let is_csv = self.value("format").is_none_or(|format| format.eq_ignore_ascii_case("csv"));
        match (action, name) {
            ("collect", "quiet") => Ok(vec!["--quiet".into()]),
            ("collect", "analyze-system") => Ok(vec!["--all".into()]),
            ("collect", "start-paused") => Ok(vec!["--paused".into()]),
            ("collect", "app-working-dir") => one("--chdir"),
            ("collect", "target-pid") => one("--pid"),
            ("collect", "target-process") => one("--name"),
            ("collect", "resume-after") => one("--delay"),
            // Every recording knows its ranks, keeps every frame, and eases its rate as it goes on.
            ("collect", "trace-mpi") | (_, "quiet") => Ok(Vec::new()),
            ("collect", "call-stack-mode") => choose(name, text, &STACK_MODES).map(|_| Vec::new()),
            ("collect", "target-duration-type") => choose(name, text, &LENGTHS).map(|_| Vec::new()),
            ("collect", "data-limit") if text.trim() == "0" => Ok(Vec::new()),
            ("collect", "data-limit") => one("--max-size"),
            ("collect", "duration") => {
                // With nothing else to record, VTune takes the whole node.
                let has_target = !self.application.is_empty()
                    || ["target-pid", "target-process", "analyze-system"]
                        .iter()
                        .any(|name| self.value(name).is_some());
                let duration = (text != "unlimited").then(|| joined("--duration", value));
                Ok(duration.into_iter().chain((!has_target).then(|| "--all".into())).collect())
            }
            ("collect", "knob" | "k") if TRUE_KNOBS.contains(&text) => Ok(Vec::new()),
            ("collect", "knob" | "k") if text.starts_with("region=") => Ok(vec![format!("--{text}").into()]),
            ("collect", "knob" | "k") => {
                let interval = text.strip_prefix("sampling-interval=");
                let interval = interval.with_context(|| {
                    format!(
                        "-knob {text} is not supported. These are: sampling-interval=MS, region=FUNCTION, {}",
                        TRUE_KNOBS.join(", ")
                    )
                })?;
                let ms = interval.parse::<f64>().ok().filter(|ms| (0.01..=1000.0).contains(ms));
                Ok(vec![joined(
                    "--frequency",
                    format!("{:.0}", 1000.0 / ms.context("-knob sampling-interval is from 0.01 to 1000 ms")?),
                )])
            }
            ("collect" | "report", "search-dir") => Ok(vec![joined("--binary-dir", search_directory(text))]),
            ("collect" | "report", "source-search-dir") => {
                Ok(vec![joined("--source-dir", search_directory(text))])
            }
            ("report", "call-stack-mode") => {
                Ok(vec![joined("--call-stack-mode", choose(name, text, &STACK_MODES)?)])
            }
            ("report", "limit") => one("--limit"),
            ("report", "report-output") => one("--output"),
            ("report", "group-by") => {
                text.split(',').map(|key| Ok(joined("--group-by", choose(name, key, &GROUPINGS)?))).collect()
            }
            ("report", "filter") => {
                let (key, wanted) = text
                    .split_once('=')
                    .filter(|(key, _)| !key.ends_with('!'))
                    .ok_or_else(|| anyhow!("-filter {text} is not supported: write KEY=VALUE"))?;
                Ok(vec![joined(choose(name, key, &FILTERS)?, wanted.trim())])
            }
            ("report", "format") => {
                let format = choose(name, text, &[("text", "text"), ("csv", "csv"), ("json", "json")])?;
                let tabs = (format == "csv" && self.value("csv-delimiter").is_none())
                    .then(|| "--delimiter=tab".into());
                Ok([joined("--format", format)].into_iter().chain(tabs).collect())
            }
            ("report", "csv-delimiter") => {
                ensure!(is_csv, "-csv-delimiter is for -format csv");
                Ok([joined("--delimiter", value)]
                    .into_iter()
                    .chain(self.value("format").is_none().then(|| "--format=csv".into()))
                    .collect())
            }
            _ => bail!("-{name} is not supported with -{action}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> Result<String> {
        let words = translate(line.split(' ').map(OsString::from).collect())?;
        Ok(words[1..].join(" ".as_ref()).to_string_lossy().into_owned())
    }

    #[test]
    fn dashes_and_equals_signs_make_no_difference() {
        let options = [
            ("collect", "hotspots"),
            ("r", "out"),
            ("knob", "sampling-interval=2"),
            ("data-limit", "50"),
            ("trace-mpi", ""),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut spell = |(name, value): (&str, &str)| {
                let (dashes, gap) = (
                    ["-", "--"][random.usize(..2)],
                    if value.is_empty() { "" } else { ["=", " "][random.usize(..2)] },
                );
                format!("{dashes}{name}{gap}{value}")
            };
            let line = options.map(&mut spell).join(" ");
            let (program, end) =
                (["vtune", "/opt/amplxe-cl", "profiler"][random.usize(..3)], ["", " --"][random.usize(..2)]);
            assert_eq!(
                translated(&format!("{program} {line}{end} ./app -r -- x")).unwrap(),
                "record --output=out --frequency=500 --max-size=50 -- ./app -r -- x"
            );
        }
    }

    #[test]
    fn reports_commands_and_the_window_are_translated_and_our_own_lines_are_left_alone() {
        for (line, ours) in [
            (
                "vtune -R callstacks -r out -group-by thread,source-line -filter module=a -format csv -report-output f",
                "report --view=bottom-up --group-by=thread --group-by=line --module=a --format=csv --delimiter=tab --output=f -- out",
            ),
            ("vtune -command detach -r out", "control -- out stop"),
            (
                "vtune -c io -d 5 -r out -search-dir sym:r=/x",
                "record --output=out --duration=5 --all --binary-dir=/x",
            ),
            ("amplxe-gui out/out.amplxe", "view out/."),
            ("profiler report -o f", "report -o f"),
            ("vtune collector socket", "collector socket"),
        ] {
            assert_eq!(translated(line).unwrap(), ours);
        }
    }

    #[test]
    fn what_is_not_supported_is_refused_by_name() {
        for (line, name) in [
            ("-collect gpu-offload a", "gpu-offload"),
            ("-collect hotspots -no-follow-child a", "-no-follow-child"),
            ("-collect hotspots -knob sampling-mode=hw a", "sampling-mode=hw"),
            ("-collect hotspots -limit 3 a", "-limit"),
            ("-report hotspots -filter module!=a", "module!=a"),
            ("-report gprof-cc", "gprof-cc"),
            ("-command cancel -r out", "cancel"),
        ] {
            assert!(translated(&format!("vtune {line}")).unwrap_err().to_string().contains(name), "{line}");
        }
    }
}
