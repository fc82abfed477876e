//! The numbers by which records name each other.

use std::fmt;

use muster_model::Timestamp;

/// Never reused, so that history can name nodes that are long gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub u32);

/// Names one launch, in all of its retries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaunchToken(pub u64);

impl fmt::Display for LaunchToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Orders the imported attempts that have one id by their ends, in whatever order they came. Slurm's ids wrap round, and its
/// old releases do not number attempts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImportRank(pub u32);

impl ImportRank {
    pub const BITS: u32 = 29;
    const SECONDS: i64 = 8;

    /// Unless another attempt has it.
    pub fn of_end(end: Timestamp) -> Self {
        Self((end.secs() / Self::SECONDS) as u32 % (1 << Self::BITS))
    }

    pub fn next(self) -> Self {
        Self((self.0 + 1) % (1 << Self::BITS))
    }
}
