//! Figures in words.

/// To three significant digits.
pub fn duration(ns: i64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    match units.into_iter().find(|(size, _)| ns as f64 >= size * 0.9995) {
        Some((size, unit)) => {
            let value = ns as f64 / size;
            let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
            format!("{value:.decimals$} {unit}")
        }
        None if ns == 0 => "0".to_owned(),
        None => format!("{ns} ns"),
    }
}

/// A duration with its sign.
pub fn change(ns: i64) -> String {
    format!("{}{}", ["-", "", "+"][(ns.signum() + 1) as usize], duration(ns.abs()))
}

/// In powers of 1,024, to three significant digits or more.
pub fn bytes(amount: i64) -> String {
    let power = (amount.max(1).ilog2() / 10).min(4);
    let (value, unit) =
        (amount as f64 / 1024f64.powi(power as i32), ["B", "KiB", "MiB", "GiB", "TiB"][power as usize]);
    let decimals =
        if value.fract() == 0.0 { 0 } else { usize::from(value < 9.995) + usize::from(value < 99.95) };
    if amount == 0 { "0".to_owned() } else { format!("{value:.decimals$} {unit}") }
}

pub fn percent(part: i64, whole: i64) -> f64 {
    if whole > 0 { 100.0 * part as f64 / whole as f64 } else { 0.0 }
}

pub fn ratio(part: i64, whole: i64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

/// A share in a sentence. It never rounds to all or to nothing.
pub fn share(part: i64, whole: i64) -> String {
    match percent(part, whole) {
        percent if percent > 0.0 && percent < 0.5 => "<1%".to_owned(),
        percent if (99.5..100.0).contains(&percent) => ">99%".to_owned(),
        percent => format!("{percent:.0}%"),
    }
}

pub fn thousands(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

/// `1 thread`, `1,024 processes`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", thousands(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_digits() {
        assert_eq!(
            [0, 999, 999_700, 12_340_000, 7_200_000_000_000].map(duration),
            ["0", "999 ns", "1.00 ms", "12.3 ms", "7200 s"]
        );
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let ns = (random.i64(1..i64::MAX) >> random.u32(20..63)).max(1);
            let read = humantime::parse_duration(&duration(ns).replace(' ', "")).unwrap().as_nanos() as f64;
            assert!((read / ns as f64 - 1.0).abs() < 0.0051, "{ns}");
        }
    }

    #[test]
    fn counts_and_shares_read_naturally() {
        assert_eq!([0, 512, 4096, 1_500_000].map(bytes), ["0", "512 B", "4 KiB", "1.43 MiB"]);
        assert_eq!([count(1, "thread"), count(1_002_003, "process")], ["1 thread", "1,002,003 processes"]);
        assert_eq!(
            [0, 1, 500, 999, 1000].map(|part| share(part, 1000)),
            ["0%", "<1%", "50%", ">99%", "100%"]
        );
    }
}
