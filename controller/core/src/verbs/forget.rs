//! Ended jobs leave memory, or wait for their next time, once nobody is about to read them from there.

use std::collections::BTreeSet;

use muster_model::{JobId, Timestamp, Uid};

use super::clients::awaits_true_outcome;
use crate::Core;
use crate::domain::Job;
use crate::state::{Event, RETRY_WINDOW};

/// Of the submissions before a start, only the last can have gone without a reply.
const MAX_UNANSWERED: usize = 4096;

impl Core {
    /// No retry could be answered during an outage, and among several controllers even a job that has ended may only
    /// seem old, by another's clock.
    pub(super) fn await_retries(&mut self) {
        let may_be_retried = |id: &JobId| {
            self.state.config.controller.are_several()
                || self.state.job(*id).is_some_and(|job| job.life().ended().is_none())
        };
        let submitted: BTreeSet<JobId> =
            self.state.index.submissions.values().copied().filter(may_be_retried).collect();
        self.volatile.maybe_unanswered = submitted.into_iter().rev().take(MAX_UNANSWERED).collect();
    }

    fn end_of_retries(&self) -> Option<Timestamp> {
        (!self.volatile.maybe_unanswered.is_empty()).then(|| self.volatile.started + RETRY_WINDOW)
    }

    pub(super) fn forget_ended_jobs(&mut self) {
        if self.end_of_retries().is_some_and(|end| end <= self.now) {
            self.volatile.maybe_unanswered.clear();
        }
        let owners = self.state.index.expiries.owners().take_while(|&(first, _)| first <= self.now);
        let due = owners.flat_map(|(_, owner)| self.expiries_of(owner).take_while(|&(at, _)| at <= self.now));
        for (_, id) in due.take(self.jobs_per_turn).collect::<Vec<_>>() {
            if self.state.job(id).is_some_and(Job::recurs) {
                self.await_next_time(id);
            } else {
                self.state.emit(Event::Forgotten(id));
            }
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Timestamp> {
        let mut next = self.end_of_retries();
        for (first, owner) in self.state.index.expiries.owners() {
            if next.is_some_and(|next| next <= first) {
                break;
            }
            next = next.into_iter().chain(self.expiries_of(owner).next().map(|(at, _)| at)).min();
        }
        next
    }

    /// The owner's expiries, but for the jobs that are needed by a review, by a command, by a retry, or by whoever
    /// is to hear of their end.
    fn expiries_of(&self, owner: Uid) -> impl Iterator<Item = (Timestamp, JobId)> + '_ {
        let are_all_needed = self.reviews.need_jobs_of(owner) || self.controls.need_jobs_of(owner);
        let is_needed = |job: &Job| {
            self.volatile.maybe_unanswered.contains(&job.id)
                || self.outbox.has_end_of(job.id)
                || awaits_true_outcome(&self.volatile, job)
        };
        let expiries = self.state.index.expiries.of(owner).take_while(move |_| !are_all_needed);
        expiries.filter(move |&(at, id)| at > self.now || !self.state.job(id).is_some_and(is_needed))
    }
}
