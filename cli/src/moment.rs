//! Points in time, as commands show them.

use std::sync::OnceLock;

use jiff::Zoned;
pub use muster_frontend::moment::{local, now, parse};

/// `2030-01-02T03:04:05`, or as `SLURM_TIME_FORMAT` says. 0 is `Unknown`.
pub fn show(seconds: i64) -> String {
    show_or(seconds, "Unknown")
}

pub fn show_or(seconds: i64, unknown: &str) -> String {
    static FORMAT: OnceLock<String> = OnceLock::new();
    if seconds == 0 {
        return unknown.into();
    }
    let time = local(seconds);
    let format = match FORMAT.get_or_init(|| std::env::var("SLURM_TIME_FORMAT").unwrap_or_default()).as_str() {
        "" | "standard" => return time.datetime().to_string(),
        "relative" => relative_format(&time),
        format => format,
    };
    jiff::fmt::strtime::format(format, &time).unwrap_or_else(|_| {
        crate::output::warn(format_args!("SLURM_TIME_FORMAT={format} is not a strftime format, and has no effect"));
        time.datetime().to_string()
    })
}

fn relative_format(time: &Zoned) -> &'static str {
    match (time.date() - local(now()).date()).get_days() {
        -1 => "Ystday %H:%M",
        0 => "%H:%M:%S",
        1 => "Tomorr %H:%M",
        2..=6 => "%a %H:%M",
        -365..=365 => "%-d %b %H:%M",
        _ => "%-d %b %Y",
    }
}

/// From midnight to midnight, in the local time zone.
pub fn day_before(seconds: i64) -> std::ops::Range<i64> {
    let midnight = |time: i64| local(time).start_of_day().map_or(time, |start| start.timestamp().as_second());
    let end = midnight(seconds);
    midnight(end - 1)..end
}

/// The line above a long or repeated listing.
pub fn banner() -> String {
    in_full(now())
}

/// `Wed Jan 02 03:04:05 2030`.
pub fn in_full(seconds: i64) -> String {
    local(seconds).strftime("%a %b %d %H:%M:%S %Y").to_string()
}
