//! Folded stacks: `root;caller;leaf nanoseconds`.

use std::io::{self, Write};

use crate::analysis::Flame;
use crate::report::printable;

pub fn write(flame: &Flame, out: &mut impl Write) -> io::Result<()> {
    let mut path = Vec::new();
    for branch in &flame.branches {
        path.splice(branch.depth.., [inert(&branch.name)]);
        if branch.self_ns > 0 {
            writeln!(out, "{} {}", path.join(";"), branch.self_ns)?;
        }
    }
    Ok(())
}

/// The format has no escapes, so look-alikes stand in for what would part a name, start a comment or pass for a count.
fn inert(name: &str) -> String {
    let name = printable(name).replace(';', "；");
    let name = name.strip_prefix("# ").map(|rest| format!("#_{rest}")).unwrap_or(name);
    match name.trim_end().rsplit_once(' ') {
        Some((start, last)) if last.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{start}_{last}")
        }
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_frame() {
        assert_eq!(
            ["[u8; 4]", "step 12", "# x", "a\nb", "f const"].map(inert),
            ["[u8； 4]", "step_12", "#_x", "a\\nb", "f const"]
        );
    }
}
