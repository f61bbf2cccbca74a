//! The units that count events, as sysfs describes them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

use super::cpus::parse_list;
use super::meters::{entries, text};

pub const DIRECTORY: &str = "/sys/bus/event_source/devices";
/// The kernel's own events, by number. sysfs does not name them.
const SOFTWARE: [&str; 9] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
];

/// What `perf_event_open` takes for one event of one unit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Code {
    pub unit: u32,
    pub config: [u64; 3],
    /// What one count is worth.
    pub scale: f64,
    /// The CPUs that have it, if not all do.
    pub cpus: Option<Vec<u32>>,
}

impl Code {
    pub fn software(name: &str) -> Option<Self> {
        let number = SOFTWARE.iter().position(|known| known.eq_ignore_ascii_case(name))?;
        Some(Self { unit: PERF_TYPE_SOFTWARE, config: [number as u64, 0, 0], scale: 1.0, cpus: None })
    }

    pub fn is_on(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }
}

pub struct Unit {
    pub name: String,
    directory: PathBuf,
}

/// In order of name.
pub fn units(directory: &Path) -> Vec<Unit> {
    let unit =
        |directory: PathBuf| Some(Unit { name: directory.file_name()?.to_str()?.to_owned(), directory });
    let mut units = Vec::from_iter(entries(directory.to_owned()).filter_map(unit));
    units.sort_by(|a, b| a.name.cmp(&b.name));
    units
}

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}

impl Unit {
    fn read(&self, file: &str) -> Option<String> {
        text(self.directory.join(file))
    }

    /// A hybrid CPU has one for each kind of core.
    pub fn is_core(&self) -> bool {
        self.name == "cpu" || self.read("cpus").is_some()
    }

    /// Whether it counts for a whole socket, and so knows no threads.
    pub fn is_shared(&self) -> bool {
        !self.is_core() && self.read("cpumask").is_some()
    }

    pub fn event(&self, name: &str) -> Option<Code> {
        let is_it = |path: &PathBuf| path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name));
        let path = entries(self.directory.join("events")).find(is_it)?;
        let scale = text(path.with_added_extension("scale")).and_then(|scale| scale.parse().ok());
        Some(Code { scale: scale.unwrap_or(1.0), ..self.encode(&text(path)?).ok()? })
    }

    /// From terms such as `event=0x3c,umask=1,edge`.
    pub fn encode(&self, terms: &str) -> Result<Code> {
        let mut config = [0; 3];
        for term in terms.split(',').map(str::trim) {
            let (name, value) =
                term.split_once('=').map_or((term, "1"), |(name, value)| (name.trim(), value.trim()));
            let mut value = number(value).with_context(|| format!("{value} is not a number"))?;
            let whole = || name.starts_with("config").then(|| format!("{name}:0-63"));
            let format = self.read(&format!("format/{name}")).or_else(whole);
            let Some((word @ ("config" | "config1" | "config2"), bits)) =
                format.as_ref().and_then(|format| format.split_once(':'))
            else {
                bail!("{} has no event or field {name}", self.name)
            };
            // A field can be in pieces, lowest first.
            for bit in parse_list(bits).unwrap_or_default().into_iter().filter(|&bit| bit < u64::BITS) {
                config[word["config".len()..].parse().unwrap_or(0)] |= (value & 1) << bit;
                value >>= 1;
            }
            ensure!(value == 0, "{term} does not fit in its field");
        }
        let unit = self
            .read("type")
            .and_then(|unit| unit.parse().ok())
            .with_context(|| format!("{} has no type", self.name))?;
        let cpus = self
            .read("cpus")
            .or_else(|| self.read("cpumask"))
            .map(|list| parse_list(&list).unwrap_or_default());
        Ok(Code { unit, config, scale: 1.0, cpus })
    }
}

/// An event as a user names it: `NAME`, `UNIT/NAME/`, `UNIT/TERMS/` or `rHEX`. A code for each unit that has it.
pub fn find(units: &[Unit], wanted: &str) -> Result<Vec<Code>> {
    let (unit, name) = wanted
        .trim_end_matches('/')
        .split_once('/')
        .map_or((None, wanted), |(unit, name)| (Some(unit), name));
    let raw = name.strip_prefix('r').filter(|digits| u64::from_str_radix(digits, 16).is_ok());
    let mut codes = Vec::from_iter(Code::software(wanted));
    // `cpu` will do for `cpu_core` and `cpu_atom`, or for an Arm's long name.
    for own in units
        .iter()
        .filter(|own| unit.is_none_or(|unit| unit == own.name || (unit == "cpu" && own.is_core())))
    {
        let code = match (own.event(name), raw) {
            (Some(code), _) => code,
            (None, Some(digits)) if own.is_core() => own.encode(&format!("config=0x{digits}"))?,
            (None, _) if unit.is_some() => own.encode(name)?,
            _ => continue,
        };
        if own.is_shared() {
            ensure!(!codes.is_empty(), "{} counts for a whole socket, not for threads", own.name);
        } else {
            codes.push(code);
        }
    }
    let lack = if units.iter().any(Unit::is_core) { "" } else { "This machine has no hardware counters. " };
    ensure!(
        !codes.is_empty(),
        "no such event. {lack}{DIRECTORY}/*/events has the names, and there are also {}",
        SOFTWARE[2..7].join(", ")
    );
    Ok(codes)
}
