//! Points in time, in the local time zone.

use std::sync::OnceLock;

use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use muster_model::ParseError;
use muster_slurm::moment::Leaning;

pub fn now() -> i64 {
    Timestamp::now().as_second()
}

fn zone() -> &'static TimeZone {
    static ZONE: OnceLock<TimeZone> = OnceLock::new();
    // Reading the one file is much quicker than jiff's own way, which lists the whole zone database.
    let local = || TimeZone::tzif("localtime", &std::fs::read("/etc/localtime").ok()?).ok();
    ZONE.get_or_init(|| std::env::var_os("TZ").is_none().then(local).flatten().unwrap_or_else(TimeZone::system))
}

pub fn local(seconds: i64) -> Zoned {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX).to_zoned(zone().clone())
}

pub fn parse(text: &str, leaning: Leaning) -> Result<i64, ParseError> {
    muster_slurm::moment::parse(text, leaning, &local(now()))
}
