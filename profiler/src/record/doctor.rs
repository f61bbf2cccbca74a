//! What this machine supports, found by trying.

use anyhow::Result;

use crate::collect::Collection;
use crate::kernel::btf::{self, Btf};
use crate::kernel::support;
use crate::model::{Extras, Run, Target};

pub enum Verdict {
    Fine(String),
    /// A recording works, but lacks something.
    Limited(String),
    Broken(String),
}

pub struct Check {
    pub subject: &'static str,
    pub verdict: Verdict,
}

pub fn examine() -> Vec<Check> {
    let required = |subject, outcome: Result<String>| Check {
        subject,
        verdict: outcome.map_or_else(|error| Verdict::Broken(format!("{error:#}")), Verdict::Fine),
    };
    let btf_data = support::read_btf();
    let features = btf_data.as_ref().ok().map(|data| support::new_enough(&Btf::parse(data)?));
    let release = format!("Linux {} on {}", support::release(), std::env::consts::ARCH);
    let mut checks = vec![
        required("kernel", features.unwrap_or(Ok(())).map(|()| release)),
        required("BTF", btf_data.map(|_| btf::PATH.to_owned())),
        required("lockdown", support::no_lockdown().map(|()| "does not stop probes".to_owned())),
        required("/proc", support::own_proc().map(|()| "matches this PID namespace".to_owned())),
    ];
    if !nix::unistd::geteuid().is_root() {
        let text = "not root, so `record` will use sudo. Run `sudo profiler doctor` to try the probes";
        checks.push(Check { subject: "privilege", verdict: Verdict::Limited(text.to_owned()) });
        return checks;
    }
    checks.push(required("privilege", support::privilege().map(|()| "root".to_owned())));
    if checks.iter().all(|check| matches!(check.verdict, Verdict::Fine(_))) {
        checks.extend(try_probes().unwrap_or_else(|error| vec![required("probes", Err(error))]));
    }
    checks
}

/// Records nothing but this process, for an instant.
fn try_probes() -> Result<Vec<Check>> {
    let (collection, _batches) = Collection::start(
        &Target::Processes { pids: vec![std::process::id()] },
        None,
        false,
        &Extras { counters: true, ..Extras::default() },
    )?;
    let (settings, mut unavailable) = (&collection.settings, collection.unavailable());
    let sampling =
        format!("{} on {} CPUs, at {} Hz", settings.event, collection.cpus.len(), settings.frequency_hz);
    let found = [
        ("probes", "load, attach and find this process".to_owned()),
        ("sampling", sampling),
        (crate::collect::WAIT_STACKS, settings.wait_hook.clone()),
        (crate::collect::USER_STACKS, "this kernel is not known to hang on copying them".to_owned()),
        (crate::collect::KERNEL_LOCKS, "contention_begin and contention_end".to_owned()),
        (crate::collect::BLOCK_IO, "the block tracepoints".to_owned()),
        (Run::PAGE_FAULTS, "the kernel's software event".to_owned()),
        (Run::HARDWARE, "the CPU's own, for --with counters".to_owned()),
        (crate::collect::KERNEL_NAMES, "/proc/kallsyms".to_owned()),
    ];
    let check = |(subject, text)| Check {
        subject,
        verdict: unavailable.remove(subject).map_or(Verdict::Fine(text), Verdict::Limited),
    };
    Ok(found.into_iter().map(check).collect())
}
