//! What the stages of a pass work with.

use std::cell::Cell;
use std::collections::BTreeMap;

use muster_model::{JobId, Timestamp};

use super::Holding;
use super::allocate;
use super::counts::PassCounts;
use super::fit::Placement;
use super::gang::Gang;
use super::limits::place_within_limits;
use super::schedule::Blockers;
use super::search::{Reach, Search};
use super::vacancies::Vacancies;
use super::{Blocker, Plan, Promise, Schedule};
use crate::State;

/// A pass at work. It is made anew after each plan, when the state has changed.
pub struct Planner<'a> {
    pub state: &'a State,
    pub now: Timestamp,
    pub schedule: &'a mut Schedule,
    pub pass: &'a mut Pass,
}

/// What lasts for one pass.
#[derive(Default)]
pub struct Pass {
    /// One for each partition.
    pub(super) lanes: Vec<Lane>,
    /// Promises of the last pass whose jobs have not come up yet.
    pub(super) kept: BTreeMap<JobId, Promise>,
    pub(super) earlier_blockers: Blockers,
    pub(super) earlier_holdings: BTreeMap<JobId, Holding>,
    pub(super) visits: Cell<u64>,
    /// Counted apart, so that promises leave backfill its part of the pass.
    pub(super) promise_visits: Cell<u64>,
    /// Some of its visits went into pools, which the next pass finds ready.
    pub(super) has_made_pools: bool,
    vacancies: Vacancies,
    /// One for each node of each job that it has started from the queue.
    pub(super) nodes_allocated: usize,
    pub counts: PassCounts,
}

/// How far a pass has got in one partition.
#[derive(Default, Clone)]
pub(super) struct Lane {
    pub promised: u32,
    pub searches: u32,
    /// When the queue was made.
    pub has_jobs: bool,
    /// A job is waiting for nodes here, so those after it are backfilling.
    pub blocked: bool,
    pub head: Option<JobId>,
}

impl Planner<'_> {
    pub(super) fn search(&self, reach: Reach) -> Search<'_> {
        self.schedule.search(self.state, self.now, &self.pass.visits, reach)
    }

    /// `None` if there is no room now, and an error if there is room that a limit forbids.
    pub(super) fn place_now(&self, gang: &Gang) -> Option<Result<Vec<Placement>, Blocker>> {
        place_within_limits(self.state, self.now, gang, |gang| {
            self.pass.vacancies.place(self.search(Reach::Ready), gang)
        })
    }

    /// There is a pass when the job would take more switches than it does now.
    pub(super) fn expire_with_switch_waits(&mut self, gang: &Gang) {
        if let Some(end) = gang.ends_of_switch_waits(self.now).min() {
            self.schedule.expire_at(end);
        }
    }

    pub(super) fn start(&mut self, gang: &Gang, placements: Vec<Placement>) -> Plan {
        self.schedule.timeline.unclaim(gang.leader);
        self.schedule.promises.remove(&gang.leader);
        self.schedule.blockers.of_job.remove(&gang.leader);
        Plan::Start { job: gang.leader, runs: allocate::runs(self.search(Reach::Ready), gang, placements) }
    }
}
