//! The helper process that reads cards for the agent.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::card::{Card, Vendor};
use super::reading::Reading;
use super::{amd, nvml};

/// Answers each line of standard input, a list of cards as JSON, with a line that has their readings.
pub fn serve() -> Result<()> {
    let mut library = None;
    let mut last_reading = SystemTime::now() - Duration::from_secs(1);
    for line in std::io::stdin().lines() {
        let cards: Vec<Card> = serde_json::from_str(&line?)?;
        let since = std::mem::replace(&mut last_reading, SystemTime::now());
        let mut read = |card: &Card| match card.vendor? {
            Vendor::Nvidia => {
                library = library.take().or_else(|| nvml::open().ok());
                nvml::read(library.as_ref()?, card, since)
            }
            Vendor::Amd => amd::read(Path::new("/sys"), card),
        };
        let readings: Vec<Reading> = cards.iter().map(|card| read(card).unwrap_or_default()).collect();
        writeln!(std::io::stdout(), "{}", serde_json::to_string(&readings)?)?;
    }
    Ok(())
}
