//! What a card is doing at one moment.

use serde::{Deserialize, Serialize};

/// No job's processes are nested more deeply below its supervisor.
const MAX_ANCESTORS: usize = 64;

/// `None` is a figure that could not be read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub percent: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub milliwatts: Option<u64>,
    pub processes: Option<Vec<Process>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// Its id, then its parent's, and so on.
    pub lineage: Vec<u32>,
    pub memory_bytes: Option<u64>,
    /// Its own utilisation since the last reading. 0 too where the driver does not say.
    pub percent: u32,
}

impl Process {
    pub(super) fn new(pid: u32, memory_bytes: Option<u64>) -> Self {
        Self {
            lineage: std::iter::successors(Some(pid), |&pid| parent_of(pid)).take(MAX_ANCESTORS).collect(),
            memory_bytes,
            percent: 0,
        }
    }
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The program's name comes in parentheses, and may have any bytes.
    let after_name = &stat[stat.iter().rposition(|&byte| byte == b')')? + 1..];
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok().filter(|&parent| parent > 1)
}
