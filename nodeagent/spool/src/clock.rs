//! The clock of the times in a spool.

use muster_model::Timestamp;
use nix::time::{ClockId, clock_gettime};

/// The clock that an agent shares with its supervisors. It starts again when the node does.
pub fn monotonic() -> Timestamp {
    Timestamp(
        clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| time.tv_sec() * 1000 + time.tv_nsec() / 1_000_000),
    )
}
