//! What a pass counts of its own work.

use super::gang::Gang;

/// How much one pass has looked at, for `sdiag`. One job stands for all that are like it and fare the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PassCounts {
    pub considered: u64,
    /// Of those, the ones behind a job that waits for nodes; the ones of them for which nodes were searched; and the
    /// ones that started.
    pub backfill_considered: u64,
    pub backfill_searched: u64,
    pub backfilled: u64,
    /// The parts of the heterogeneous jobs that started so.
    pub backfilled_parts: u64,
    /// The promised starts that it has left.
    pub promises: u64,
}

impl PassCounts {
    pub(super) fn count_backfilled(&mut self, gang: &Gang) {
        self.backfilled += 1;
        self.backfilled_parts += if gang.parts.len() > 1 { gang.parts.len() as u64 } else { 0 };
    }
}
