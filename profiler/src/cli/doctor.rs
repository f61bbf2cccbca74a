//! `profiler doctor`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::record::doctor::{self, Check, Verdict};

pub fn run() -> Result<ExitCode> {
    let (mut out, mut can_record) = (io::stdout().lock(), true);
    writeln!(out, "profiler {}\n", env!("CARGO_PKG_VERSION"))?;
    for Check { subject, verdict } in doctor::examine() {
        can_record &= !matches!(verdict, Verdict::Broken(_));
        let (mark, text) = match verdict {
            Verdict::Fine(text) => ("ok", text),
            Verdict::Limited(text) => ("limited", text),
            Verdict::Broken(text) => ("BROKEN", text),
        };
        writeln!(out, "{mark:8} {subject:17} {text}")?;
    }
    writeln!(
        out,
        "\n{}",
        if can_record { "Ready to record." } else { "This machine cannot record until that is mended." }
    )?;
    Ok(if can_record { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
