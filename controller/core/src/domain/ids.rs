//! The numbers by which records name each other.

use std::collections::BTreeSet;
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

/// Orders the imported attempts that have one id, in whatever order they came. Slurm's ids wrap round, and its old releases do
/// not number attempts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImportRank(pub u32);

impl ImportRank {
    pub const BITS: u32 = 29;
    const SECONDS: i64 = 8;
    /// Room for attempts that are imported later.
    const GAP: u32 = 16;

    pub fn of_end(end: Timestamp) -> Self {
        Self((end.secs() / Self::SECONDS) as u32 % (1 << Self::BITS))
    }

    /// The nearest that is free, and lies well between the ranks of the earlier and the later attempts. If none lies
    /// between, it is a lower one, so that the last attempt stays the last.
    pub fn between(self, earlier: &BTreeSet<Self>, later: &BTreeSet<Self>) -> Option<Self> {
        let low = earlier.last().map_or(0, |rank| rank.0);
        let high = later.first().map_or(1 << Self::BITS, |rank| rank.0);
        let gap = Self::GAP.min(high.saturating_sub(low) / 2);
        let wanted = self.0.max(low + gap).min(high - gap).min((1 << Self::BITS) - 1);
        let mut ranks = (0..=wanted).rev().chain(wanted..1 << Self::BITS).map(Self);
        ranks.find(|rank| !earlier.contains(rank) && !later.contains(rank))
    }
}
