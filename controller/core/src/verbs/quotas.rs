//! Stopping the jobs whose `GrpTRESMins` is used up, where the site asks for that.

use muster_model::{Span, Timestamp};

use super::lifecycle::notify;
use crate::Core;
use crate::domain::{EndState, Outcome};
use crate::sched::limits::jobs_over_quota;

const INTERVAL: Span = Span::from_secs(10);

impl Core {
    pub(super) fn next_quota_check(&self) -> Option<Timestamp> {
        let is_needed = self.state.config.accounting.stop_jobs_over_budget && !self.state.index.active.is_empty();
        is_needed.then_some(self.volatile.quotas_due.max(self.now))
    }

    pub(super) fn stop_jobs_over_quota(&mut self) {
        if self.next_quota_check().is_none_or(|due| due > self.now) {
            return;
        }
        let over = jobs_over_quota(&self.state, self.now);
        self.volatile.quotas_due = if over.len() > self.jobs_per_turn { self.now } else { self.now + INTERVAL };
        for (id, hit) in over.into_iter().take(self.jobs_per_turn) {
            notify(&self.state, &mut self.outbox, id, format!("job {id} is stopped: {hit}"));
            self.stop_job(id, Outcome::new(EndState::Timeout, self.now).because(hit.to_string()));
        }
    }
}
