//! Findings about running time: the program's hot functions, and the kernel's share.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Finding, Quality, Scale};
use crate::analysis::View;
use crate::analysis::library::source_line;
use crate::analysis::quality::lacking_maps;
use crate::analysis::site::{Site, Spot};
use crate::analysis::source::Source;
use crate::analysis::tally::Tally;
use crate::analysis::threads::StateTimes;
use crate::analysis::units::share;
use crate::model::{Construct, Effort, Ending, Frame, StackId, Text};

/// Fewer samples than this say nothing about where time goes.
const MIN_SAMPLES: i64 = 10;
const HOT_FUNCTIONS: usize = 3;
/// The kernel's share is a finding from this percentage.
const KERNEL_PERCENT: i64 = 20;

/// How the names of the functions that only lead into the kernel begin, on either architecture.
const ENTRY_CODE: [&str; 7] = [
    "entry_SYSCALL",
    "do_syscall_64",
    "x64_sys_call",
    "el0t_64_sync",
    "el0_svc",
    "do_el0_svc",
    "invoke_syscall",
];

/// A function's time, with that of the system code that it calls.
#[derive(Default)]
struct Function {
    time_ns: i64,
    wall_ns: i64,
    lines: Tally<String>,
    /// By the system function that it called, or the function that was inlined into it.
    callees: Tally<String>,
    callers: Tally<Vec<Text>>,
}

#[derive(Default)]
pub struct CpuUse {
    samples: i64,
    sampled_ns: i64,
    /// By function and module.
    functions: FxHashMap<(Text, Text), Function>,
    /// By the way into the kernel.
    kernel: Tally<String>,
    kernel_wall_ns: i64,
}

impl CpuUse {
    pub fn add(&mut self, source: &Source, quality: &mut Quality, times: &mut StateTimes) -> Result<()> {
        let (mut by_stack, running) = (vec![(0, 0, 0); source.stacks.len()], source.running()?);
        source.samples(|sample, _| {
            let (samples, time_ns, wall_ns) = &mut by_stack[sample.stack_id.index()];
            *samples += 1;
            self.sampled_ns += sample.weight_ns;
            let effort = source.stack(sample.stack_id).effort;
            times.add_sample(effort, sample.weight_ns);
            // Time on a lock's slow path counts for that lock, and time in OpenMP or MPI for them.
            if !sample.contended && effort == Effort::Effective {
                *time_ns += sample.weight_ns;
                *wall_ns += running.wall_ns(sample.time_ns, sample.weight_ns);
            }
        })?;
        let lacking = lacking_maps(source.frames);
        for (stack, (samples, time_ns, wall_ns)) in
            source.stacks.iter().zip(by_stack).filter(|(_, sums)| sums.0 > 0)
        {
            quality.samples += samples as u64;
            quality.add_stack(stack.ending, samples);
            if stack.ending == Ending::Probe {
                quality.probed += samples;
                continue;
            }
            if let Some(leaf) = source
                .frames_of(stack.stack_id)
                .next()
                .filter(|leaf| leaf.symbol.is_empty() && stack.construct == Construct::None)
            {
                quality.unnamed.add(leaf.module.to_string(), samples);
            }
            if let Some(runtime) = stack.frame_ids.iter().find_map(|id| lacking[id.index()]) {
                quality.unmapped.add(runtime, samples);
            }
            self.samples += samples;
            self.add_stack(source, stack.stack_id, time_ns, wall_ns);
        }
        Ok(())
    }

    fn add_stack(&mut self, source: &Source, stack: StackId, time_ns: i64, wall_ns: i64) {
        let Some(site) = Site::of(source, stack) else { return };
        let function =
            self.functions.entry((site.function.function.clone(), site.function.module.clone())).or_default();
        function.time_ns += time_ns;
        function.wall_ns += wall_ns;
        source_line(site.function).into_iter().for_each(|line| function.lines.add(line, time_ns));
        function.callers.add(site.callers, time_ns);
        let mut kernel = source.frames_of(stack).take_while(|frame| frame.kernel).peekable();
        let entry = kernel.peek().is_some().then(|| kernel_entry(kernel));
        let callee = match site.callee {
            Some(callee) if callee.kernel => entry.clone(),
            Some(callee) => Some(callee.function.to_string()),
            None => site.innermost.inlined.then(|| format!("{}, inlined", Spot::of(site.innermost))),
        };
        callee.into_iter().for_each(|callee| function.callees.add(callee, time_ns));
        if let Some(entry) = entry {
            self.kernel.add(entry, time_ns);
            self.kernel_wall_ns += wall_ns;
        }
    }

    /// Shares come from the samples, and are scaled to the exact `running_ns`.
    pub fn findings(self, running_ns: i64, scale: Scale) -> Vec<Finding> {
        if self.samples < MIN_SAMPLES {
            return Vec::new();
        }
        let scaled = |time_ns: i64| (time_ns as f64 / self.sampled_ns as f64 * running_ns as f64) as i64;
        let finding = |kind, title, evidence, function, (time_ns, wall_ns), next| {
            let title = format!("{title}, {} of CPU time", share(time_ns, self.sampled_ns));
            Finding {
                kind,
                title,
                evidence,
                function,
                time_ns: scaled(time_ns),
                gain: scale.of_wall(scaled(wall_ns)),
                next,
                object: Text::default(),
            }
        };
        let mut functions: Vec<_> = self.functions.iter().collect();
        functions.sort_by_key(|&(name, function)| (-function.wall_ns, name));
        let mut findings = Vec::new();
        for ((name, module), function) in functions.into_iter().take(HOT_FUNCTIONS) {
            let place = function.lines.top().map_or(&**module, |(line, _)| line);
            let title = if name.contains(&**module) && (name.starts_with('[') || name.contains('+')) {
                name.to_string()
            } else {
                format!("{name} ({place})")
            };
            let callee = function.callees.top().filter(|&(_, time_ns)| time_ns * 5 >= function.time_ns);
            let callers = function.callers.top().filter(|(callers, _)| !callers.is_empty());
            let evidence = [
                callee.map(|(callee, time_ns)| {
                    format!("{} of it in {callee}", share(time_ns, function.time_ns))
                }),
                callers.map(|(callers, time_ns)| {
                    let how_much = if time_ns * 10 >= function.time_ns * 9 {
                        "called".to_owned()
                    } else {
                        share(time_ns, function.time_ns)
                    };
                    format!("{how_much} from {}", callers.join(" < "))
                }),
            ];
            let evidence = evidence.into_iter().flatten().collect();
            findings.push(finding(
                "hotspot",
                format!("Hot code in {title}"),
                evidence,
                name.clone(),
                (function.time_ns, function.wall_ns),
                View::Hotspots,
            ));
        }
        let kernel_ns = self.kernel.total();
        if let Some((entry, time_ns)) =
            self.kernel.top().filter(|_| kernel_ns * 100 >= self.sampled_ns * KERNEL_PERCENT)
        {
            let evidence = vec![format!("{} of it in {entry}", share(time_ns, kernel_ns))];
            findings.push(finding(
                "kernel",
                "Kernel code".to_owned(),
                evidence,
                Text::default(),
                (kernel_ns, self.kernel_wall_ns),
                View::TopDown,
            ));
        }
        findings
    }
}

/// Why the kernel ran, from its frames, leaf first.
fn kernel_entry<'a>(frames: impl Iterator<Item = &'a Frame>) -> String {
    let is_plumbing = |name: &&str| ENTRY_CODE.iter().any(|start| name.starts_with(start));
    match frames.map(|frame| &*frame.function).filter(|name| !is_plumbing(name)).last() {
        None => "entering and leaving the kernel".to_owned(),
        Some("asm_exc_page_fault" | "el0_da" | "el0_ia") => "page faults".to_owned(),
        Some(name)
            if name.starts_with("asm_sysvec_")
                || name == "asm_common_interrupt"
                || name.starts_with("el0t_64_irq") =>
        {
            "interrupts".to_owned()
        }
        Some(name) => {
            match ["__x64_sys_", "__arm64_sys_", "__do_sys_", "__se_sys_", "ksys_"]
                .iter()
                .find_map(|prefix| name.strip_prefix(prefix))
            {
                Some(call) => format!("the {call} system call"),
                None => format!("the kernel's {name}"),
            }
        }
    }
}
