//! When entries leave the log. A follower that needs one which has left is sent the whole store.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const KEPT_BYTES: u64 = 16 << 20;
/// Entries have jobs' environments, which the store drops soon after a job's end.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// For a follower that is catching up. Or under load it might need a second snapshot by the time that it has the first.
const MOST_BYTES: u64 = 1 << 30;
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
struct Mark {
    at: Instant,
    applied: u64,
    appended_bytes: u64,
}

#[derive(Default)]
pub struct Compaction(VecDeque<Mark>);

impl Compaction {
    /// Returns an index up to which the log may go. `needed_after` is the last that the slowest live follower has.
    pub fn advance(
        &mut self,
        now: Instant,
        applied: u64,
        appended_bytes: u64,
        needed_after: Option<u64>,
    ) -> Option<u64> {
        if self.0.back().is_none_or(|last| last.applied < applied && now - last.at >= INTERVAL) {
            self.0.push_back(Mark { at: now, applied, appended_bytes });
        }
        let can_go = |mark: &&Mark| {
            let bytes_since = appended_bytes - mark.appended_bytes;
            let is_needed = needed_after.is_some_and(|last| last < mark.applied) && bytes_since < MOST_BYTES;
            !is_needed && (bytes_since > KEPT_BYTES || now - mark.at > KEPT_FOR)
        };
        let count = self.0.iter().take_while(can_go).count();
        self.0.drain(..count).next_back().map(|mark| mark.applied)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_go_by_size_or_age_unless_a_follower_is_catching_up() {
        let start = Instant::now();
        let mut compaction = Compaction::default();
        let mut at = |seconds, applied, mib: u64, needed_after| {
            compaction.advance(start + Duration::from_secs(seconds), applied, mib << 20, needed_after)
        };
        assert_eq!([at(0, 10, 0, None), at(1, 20, 10, None), at(2, 30, 20, None)], [None, None, Some(10)]);
        assert_eq!([at(3, 40, 500, Some(5)), at(4, 50, 1040, Some(5))], [None, Some(20)]);
        assert_eq!([at(5, 50, 1040, Some(50)), at(605, 50, 1040, Some(50))], [Some(40), Some(50)]);
    }
}
