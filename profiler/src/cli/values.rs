//! Values as people type them.

use std::time::Duration;

use crate::analysis::Bands;

/// `30s`, `1.5 min`, `250ms`, or a bare number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    // `M` would be months.
    let parsed = seconds.or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
    parsed
        .filter(|duration| i64::try_from(duration.as_nanos()).is_ok())
        .ok_or("write a time such as 30s, 1.5m or 250ms".to_owned())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|duration| {
        if duration.is_zero() { Err("it must be more than zero".to_owned()) } else { Ok(duration) }
    })
}

const MIN_SIZE_BYTES: u64 = 500_000;

/// `200M`, `1.5 GB` or `64MiB`. A bare number is of megabytes.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let (unit, base) =
        unit.strip_suffix("ib").map_or((unit.trim_end_matches('b'), 1000f64), |unit| (unit, 1024.0));
    let power = if text.ends_with(char::is_alphabetic) {
        ["", "k", "m", "g", "t"].iter().position(|other| *other == unit)
    } else {
        Some(2)
    };
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| (number * base.powi(power as i32)) as u64);
    bytes
        .filter(|&bytes| bytes >= MIN_SIZE_BYTES)
        .ok_or("write a size of 500k or more, such as 200M or 1.5G".to_owned())
}

/// One character, or its name.
pub fn delimiter(text: &str) -> Result<u8, String> {
    match (&*text.to_lowercase(), text.as_bytes()) {
        ("comma", _) => Ok(b','),
        ("tab" | "\\t", _) => Ok(b'\t'),
        ("colon", _) => Ok(b':'),
        ("semicolon", _) => Ok(b';'),
        (_, &[byte]) if !b"\"\n\r".contains(&byte) => Ok(byte),
        _ => Err("write one character, or comma, tab, colon or semicolon".to_owned()),
    }
}

/// `50,85` or `50%, 85%`.
pub fn bands(text: &str) -> Result<Bands, String> {
    let percent = |word: &str| word.trim().trim_end_matches('%').parse().ok();
    let both = text.split_once(',').and_then(|(poor, ok)| Some([percent(poor)?, percent(ok)?]));
    both.filter(|[poor, ok]| poor <= ok && *ok <= 100)
        .map(Bands)
        .ok_or("write two rising percentages, such as 50,85".to_owned())
}

/// Process ids, apart by commas or by the spaces and newlines that `pidof` and `pgrep` print.
#[derive(Clone)]
pub struct Pids(pub Vec<u32>);

pub fn pids(text: &str) -> Result<Pids, String> {
    let words = text.split([',', ' ', '\t', '\r', '\n']).filter(|word| !word.is_empty());
    let pids: Vec<u32> = words
        .map(|word| word.parse().map_err(|_| format!("{word:?} is not a process id")))
        .collect::<Result<_, _>>()?;
    if pids.is_empty() { Err("no process id was given".to_owned()) } else { Ok(Pids(pids)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_time_can_be_written_many_ways() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let quarters = random.u64(..10_000);
            let (ms, seconds) = (quarters * 250, quarters as f64 / 4.0);
            for text in
                [format!("{seconds}"), format!("{seconds}s"), format!(" {seconds} S"), format!("{ms}ms")]
            {
                assert_eq!(duration(&text), Ok(Duration::from_millis(ms)), "{text}");
            }
        }
        assert_eq!(duration("2M"), Ok(Duration::from_secs(120)));
        assert!(["", "-1", "nan", "1e30", "1,5s", "3 parsecs"].iter().all(|text| duration(text).is_err()));
    }

    #[test]
    fn sizes_have_any_unit_or_none() {
        assert_eq!(
            ["2", "2m", " 2 MB", "2000k", "0.002G", "2000000b"].map(size),
            [const { Ok(2_000_000) }; 6]
        );
        assert_eq!(size("1MiB"), Ok(1 << 20));
        assert!(["", "0", "-1", "nan", "1k", "2 parsecs", "1,5G"].iter().all(|text| size(text).is_err()));
    }

    #[test]
    fn pids_come_in_any_list() {
        assert_eq!(pids("1, 2\n3 ").unwrap().0, [1, 2, 3]);
        assert!(pids("").is_err() && pids("1,x").is_err());
    }
}
