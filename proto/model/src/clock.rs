//! Lengths of time as Slurm reads and writes them.

use crate::{ParseError, Span, TimeLimit};

/// About 8,000 years: what Slurm's 32-bit count of minutes holds.
const MAX_SECONDS: u64 = 60 * u32::MAX as u64;

/// `minutes`, `minutes:seconds`, `hours:minutes:seconds`, `days-hours`, `days-hours:minutes` or
/// `days-hours:minutes:seconds`, in seconds.
pub fn parse_seconds(text: &str) -> Result<u64, ParseError> {
    let wrong =
        || ParseError(format!("{text:?} is not a length of time; write minutes, hours:minutes:seconds or days-hours"));
    let (days, clock) = text.trim().split_once('-').map_or((None, text.trim()), |(days, clock)| (Some(days), clock));
    let units: &[u64] = match (days, clock.split(':').count()) {
        (None, 1 | 2) => &[60, 1],
        (_, 1..=3) => &[3600, 60, 1],
        _ => return Err(wrong()),
    };
    let mut total = 0u64;
    for (digits, unit) in clock.split(':').zip(units).chain(days.map(|days| (days, &86_400))) {
        let number: u32 = digits.parse().ok().filter(|_| !digits.starts_with('+')).ok_or_else(wrong)?;
        total += u64::from(number) * unit;
    }
    if total > MAX_SECONDS { Err(wrong()) } else { Ok(total) }
}

/// As [`parse_seconds`], rounded up to minutes. `0`, `-1`, `UNLIMITED` and `INFINITE` are no limit.
pub fn parse_time_limit(text: &str) -> Result<TimeLimit, ParseError> {
    if ["-1", "unlimited", "infinite"].iter().any(|word| text.trim().eq_ignore_ascii_case(word)) {
        return Ok(TimeLimit::Unlimited);
    }
    Ok(TimeLimit::from_secs(parse_seconds(text)?.next_multiple_of(60)))
}

fn split(seconds: u64) -> (u64, u64, u64, u64) {
    (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

/// As `squeue` and `sinfo` write it: `5:00`, `1:05:00`, `2-01:05:00`.
pub fn short(seconds: u64) -> String {
    match split(seconds) {
        (0, 0, minutes, seconds) => format!("{minutes}:{seconds:02}"),
        (0, hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
        _ => long(seconds),
    }
}

/// As `scontrol` and `sacct` write it: `00:05:00`, `2-01:05:00`.
pub fn long(seconds: u64) -> String {
    match split(seconds) {
        (0, hours, minutes, seconds) => format!("{hours:02}:{minutes:02}:{seconds:02}"),
        (days, hours, minutes, seconds) => format!("{days}-{hours:02}:{minutes:02}:{seconds:02}"),
    }
}

/// As `sacct` writes CPU time: `00:01.250` below an hour, else as [`long`].
pub fn precise(span: Span) -> String {
    match split(span.secs()) {
        (0, 0, minutes, seconds) => format!("{minutes:02}:{seconds:02}.{:03}", span.0 % 1000),
        _ => long(span.secs()),
    }
}

/// [`long`], or `UNLIMITED`.
pub fn long_limit(limit: TimeLimit) -> String {
    limit.finite().map_or_else(|| "UNLIMITED".into(), |span| long(span.secs()))
}
