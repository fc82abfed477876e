//! Reporting, and in the end cancelling, a job that has headed its partition for too long.

use muster_model::{JobId, TimeLimit, Timestamp};

use super::pass::Pass;
use crate::domain::{EndState, Outcome};
use crate::{Core, Notice};

/// The job that is first in a partition and cannot start.
#[derive(Debug, Clone, Copy)]
pub(super) struct Head {
    job: JobId,
    since: Timestamp,
    reported: bool,
}

impl Core {
    pub(super) fn watch_heads(&mut self, pass: &Pass) {
        let earlier = std::mem::take(&mut self.plan.heads);
        for (lane, job) in pass.lanes.iter().enumerate().filter_map(|(at, lane)| Some((at, lane.head?))) {
            let (partition, config) = (self.state.partitions[lane].name.clone(), &self.state.partitions[lane].config);
            let (report_after, cancel_after) = (config.report_blocked_after, config.cancel_blocked_after);
            let new = Head { job, since: self.now, reported: false };
            let mut head = earlier.get(&partition).copied().filter(|head| head.job == job).unwrap_or(new);
            let due = |after: TimeLimit| after.finite().map_or(Timestamp::NEVER, |after| head.since + after);
            let (report_at, cancel_at) = (due(report_after), due(cancel_after));
            if !head.reported && report_at.min(cancel_at) <= self.now {
                head.reported = true;
                let cause = self.main_cause(job);
                self.announce(Notice::QueueBlocked { partition: partition.clone(), job, cause });
            }
            if cancel_at <= self.now {
                let detail = format!("it blocked partition {partition} for {cancel_after}: {}", self.main_cause(job));
                self.stop_job(job, Outcome::new(EndState::Cancelled, self.now).because(detail));
            }
            for at in [report_at, cancel_at] {
                if at > self.now && at != Timestamp::NEVER {
                    self.plan.expire_at(at);
                }
            }
            self.plan.heads.insert(partition, head);
        }
    }
}
