//! The finding about a hot loop that does its floating-point arithmetic one number at a time.

use super::{Finding, Scale};
use crate::analysis::View;
use crate::analysis::loops::{Loop, Loops};
use crate::analysis::units::share;
use crate::model::Text;

/// The share of CPU time from which a loop is hot.
const MIN_PERCENT: i64 = 10;

/// The flag with which the compiler says why it did not vectorise a loop.
fn flag(found: &Loop) -> &'static str {
    match found.file.rsplit('.').next().unwrap_or_default().to_lowercase().as_str() {
        "rs" => "rustc says why with -C remark=loop-vectorize",
        "go" => "Go's compiler does not vectorise",
        extension if extension.starts_with('f') => "gfortran says why with -O3 -fopt-info-vec-missed",
        _ => "gcc says why with -O3 -fopt-info-vec-missed, clang with -Rpass-analysis=loop-vectorize",
    }
}

fn cause(found: &Loop) -> Option<String> {
    let character = &found.character;
    Some(match character.calls.first() {
        Some(name) if name.starts_with("sqrt") => {
            "its square root may set errno, unless built with -fno-math-errno".to_owned()
        }
        Some(name) => format!("it calls {name}"),
        None if character.is_reduction => {
            "it keeps a sum in order, unless built with -ffast-math or marked `omp simd reduction`".to_owned()
        }
        None => return None,
    })
}

/// `busy_ns` is the wall time in which any thread ran.
pub fn finding(loops: &Loops, busy_ns: i64, scale: Scale) -> Option<Finding> {
    let is_hot = |found: &&Loop| {
        found.is_innermost
            && found.character.is_scalar_float()
            && found.direct_ns * 100 >= loops.all_ns * MIN_PERCENT
    };
    let (found, (name, bits)) = (loops.ranked().into_iter().find(is_hot)?, &loops.offer);
    let (precision, part) = (found.character.precision, found.direct_ns as f64 / loops.all_ns as f64);
    // Every 64-bit CPU has vectors of this width.
    let lanes = Some(precision.lanes((*bits).max(128))).filter(|&lanes| lanes > 1)?;
    let offer = format!(
        "one {} at a time, where {} takes {lanes}",
        precision.name(),
        if name.is_empty() { "a vector" } else { name }
    );
    Some(Finding {
        kind: "scalar-loop",
        title: format!("Scalar loop in {}, {} of CPU time", found.spot, share(found.direct_ns, loops.all_ns)),
        evidence: [Some(offer), cause(found), Some(flag(found).to_owned())].into_iter().flatten().collect(),
        function: found.spot.function.clone(),
        time_ns: found.direct_ns,
        gain: scale.of_wall(busy_ns) * part * (1.0 - 1.0 / f64::from(lanes)),
        next: View::Loops,
        object: Text::default(),
    })
}
