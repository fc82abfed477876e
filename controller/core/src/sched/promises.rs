//! Promising a start to the first jobs that are blocked, so that backfill cannot delay them.

use muster_conf::Policy;
use muster_model::{JobId, Span};

use super::Promise;
use super::gang::Gang;
use super::gates::gate;
use super::planner::Planner;
use super::search::{Reach, Search, in_order};
use super::timeline::Interval;
use crate::domain::Job;
use crate::state::UNLIMITED;

/// Past this many node visits, a pass searches only for each partition's first promise. The others stand as they were.
const MAX_VISITS: u64 = 100_000;

pub(super) enum Promising {
    Done,
    /// Enough jobs ahead of it have theirs.
    NotDue,
    /// No set of nodes would do, at any time.
    Impossible,
}

impl Planner<'_> {
    /// Under `deep`, the promises of the last pass stand until their jobs come up, and are then only improved. When one
    /// is overdue, because a job is slow to clear away, they all move by that much and so still fit together.
    pub(super) fn keep_promises(&mut self) {
        let mut kept = std::mem::take(&mut self.schedule.promises);
        let is_queued =
            |job: &Job| job.is_pending() && job.status.ticket.is_none() && gate(self.state, self.now, job).is_none();
        kept.retain(|&id, _| self.state.job(id).is_some_and(is_queued));
        let delay = kept.values().map(|promise| (self.now + Span(1)) - promise.start).max().unwrap_or_default();
        for promise in kept.values_mut() {
            promise.start = promise.start + delay;
            promise.end = promise.end + delay;
        }
        self.pass.kept = kept;
    }

    pub(super) fn claim_kept_promises(&mut self, which: impl Fn(&Promise) -> bool) {
        for (&id, promise) in self.pass.kept.iter().filter(|(_, promise)| which(promise)) {
            self.schedule.timeline.claim(
                self.state,
                id,
                &promise.gang,
                Interval { start: promise.start, end: promise.end },
            );
        }
    }

    fn promise_search(&self) -> Search<'_> {
        self.schedule.search(self.state, self.now, &self.pass.promise_visits, Reach::Launchable)
    }

    fn is_promise_due(&self, lane: usize) -> bool {
        let scheduling = &self.state.config.scheduling;
        self.pass.lanes[lane].promised < if scheduling.policy == Policy::Deep { scheduling.promises } else { 1 }
    }

    /// A job that has none has come ahead of those whose promises are still kept, and is not bound by theirs.
    pub(super) fn take_kept_promise(&mut self, gang: &Gang, lane: usize) -> Option<Promise> {
        let kept = self.pass.kept.remove(&gang.leader);
        if kept.is_some() || self.state.config.scheduling.policy != Policy::Deep || !self.is_promise_due(lane) {
            return kept;
        }
        let own = &self.state.partitions[lane];
        let place = |id: JobId| self.state.job(id).map(|job| (job.status.place, job.status.within_place));
        let is_behind = |id: JobId, promise: &Promise| {
            self.state.partition(&promise.gang[0].partition).is_none_or(|theirs| {
                let by_tier = theirs.config.tier.cmp(&own.config.tier);
                theirs.name == own.name || by_tier.then(place(gang.leader).cmp(&place(id))).is_lt()
            })
        };
        let behind: Vec<JobId> =
            self.pass.kept.iter().filter(|(id, kept)| is_behind(**id, kept)).map(|(&id, _)| id).collect();
        let search = self.promise_search();
        let could_ever_start = || {
            let when_all_is_free = self.now + UNLIMITED + UNLIMITED;
            [when_all_is_free, self.now].into_iter().any(|time| search.at(gang, time, &in_order).is_some())
                || search.earliest(gang, self.now, None, &in_order).is_some()
        };
        if !behind.is_empty() && could_ever_start() {
            for id in behind {
                self.pass.kept.remove(&id);
                self.schedule.timeline.unclaim(id);
            }
        }
        None
    }

    /// A job for which others are being preempted gets one whatever its place.
    pub(super) fn make_promise(
        &mut self,
        gang: &Gang,
        lane: usize,
        kept: Option<Promise>,
        preempting: bool,
    ) -> Promising {
        let id = gang.leader;
        if self.schedule.promises.contains_key(&id) {
            return Promising::Done;
        }
        self.schedule.timeline.unclaim(id);
        let may_search =
            preempting || self.pass.lanes[lane].promised == 0 || self.pass.promise_visits.get() < MAX_VISITS;
        let promise = match kept {
            _ if !preempting && !self.is_promise_due(lane) => return Promising::NotDue,
            kept if may_search => {
                let search = self.promise_search();
                let found = search.earliest(gang, self.now, kept.map(|promise| promise.start), &in_order);
                let Some((start, placements)) = found else { return Promising::Impossible };
                Promise { start, end: start + gang.length, gang: placements, preempts: preempting }
            }
            Some(promise) => promise,
            None => return Promising::NotDue,
        };
        self.schedule.timeline.claim(
            self.state,
            id,
            &promise.gang,
            Interval { start: promise.start, end: promise.end },
        );
        self.schedule.promises.insert(id, promise);
        self.pass.lanes[lane].promised += 1;
        Promising::Done
    }
}
