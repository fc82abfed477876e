//! What the last pass found out about the jobs that did not start. It is not stored: a pass makes it again.

use std::cell::Cell;
use std::collections::BTreeMap;

use muster_model::{JobId, Span, Timestamp};
use rustc_hash::FxHashMap;

use super::fit::{self, Placement};
use super::gates::gate;
use super::heads::Heads;
use super::order::Ranking;
use super::pools::Pools;
use super::queue::{KeptQueue, Queue};
use super::search::{Cost, Reach, Search, TopologyUse};
use super::timeline::Timeline;
use super::{Blocker, fair_tree};
use crate::State;
use crate::domain::{Job, NodeId};
use crate::state::{InternId, UNLIMITED};

#[derive(Default)]
pub struct Schedule {
    /// The [`State::version`] that it is good for. `None` asks for a pass.
    pub(super) version: Option<u64>,
    /// When the mere passing of time makes it stale.
    expires: Option<Timestamp>,
    /// When a pass last went on although nothing more could start.
    pub(super) last_thorough: Option<Timestamp>,
    pub promises: BTreeMap<JobId, Promise>,
    pub holdings: BTreeMap<JobId, Holding>,
    pub blockers: Blockers,
    pub(super) heads: Heads,
    pub timeline: Timeline,
    pub pools: Pools,
    pub last_pass: super::PassCounts,
    fair_shares: fair_tree::Cache,
    kept_queue: KeptQueue,
}

#[derive(Default)]
pub struct Blockers {
    pub of_job: BTreeMap<JobId, Blocker>,
    /// For the other jobs of each shape.
    pub(super) of_class: FxHashMap<InternId, Blocker>,
}

/// No job that starts before this one will make it later.
#[derive(Debug, Clone, PartialEq)]
pub struct Promise {
    pub start: Timestamp,
    pub end: Timestamp,
    pub gang: Vec<Placement>,
    /// Others are being cleared away for it.
    pub preempts: bool,
}

impl Promise {
    pub fn nodes(&self) -> Vec<NodeId> {
        fit::nodes_of(&self.gang)
    }
}

/// How far a gathering job has got.
#[derive(Debug, Clone, PartialEq)]
pub struct Holding {
    pub held: Vec<NodeId>,
    pub needed: u32,
    /// It has them all, and some are still booting.
    pub booting: bool,
    /// When it should have them all.
    pub complete: Timestamp,
}

/// A start as users are told it: `None` if it waits for a job that has no time limit.
pub fn estimate(start: Timestamp, now: Timestamp) -> Option<Timestamp> {
    (start - now < Span(UNLIMITED.0 / 2)).then_some(start)
}

impl Schedule {
    /// Something has happened since the last pass.
    fn is_stale(&self, state: &State) -> bool {
        self.version != Some(state.version)
    }

    pub fn mark_stale(&mut self) {
        self.version = None;
    }

    /// For when someone has changed the order of the queue on purpose.
    pub fn withdraw_promises(&mut self) {
        self.promises.clear();
        self.mark_stale();
    }

    pub fn next_pass(&self, state: &State, now: Timestamp) -> Option<Timestamp> {
        let due = if self.is_stale(state) { Some(now) } else { self.expires };
        state.roll_call_until(now).or(due)
    }

    pub(crate) fn expire_at(&mut self, time: Timestamp) {
        self.expires = Some(self.expires.map_or(time, |expires| expires.min(time)));
    }

    /// Returns the blockers of the last pass.
    pub(super) fn begin_pass(&mut self, state: &State, now: Timestamp) -> Blockers {
        self.expires = None;
        self.timeline.clear();
        self.fair_shares.refresh(state, now);
        std::mem::take(&mut self.blockers)
    }

    pub(super) fn queue(&mut self, state: &State, now: Timestamp, recent_thorough: Option<Timestamp>) -> Queue {
        let ranking = Ranking::new(state, &self.fair_shares, now);
        match recent_thorough {
            Some(at) => self.kept_queue.for_next_pass(ranking, at),
            None => {
                self.kept_queue = KeptQueue::default();
                Queue::of(ranking)
            }
        }
    }

    pub fn ranking<'a>(&'a self, state: &'a State, now: Timestamp) -> Ranking<'a> {
        Ranking::new(state, &self.fair_shares, now)
    }

    pub fn search<'a>(&'a self, state: &'a State, now: Timestamp, visits: &'a Cell<u64>, reach: Reach) -> Search<'a> {
        Search {
            state,
            timeline: &self.timeline,
            now,
            reach,
            without: &[],
            heeds_reservations: true,
            topology: TopologyUse::Always,
            cost: &|_| Cost::default(),
            visits,
        }
    }

    /// `None` unless the job is pending.
    pub fn blocker(&self, state: &State, now: Timestamp, job: &Job) -> Option<Blocker> {
        if !job.is_pending() {
            return None;
        }
        let job = state.job(job.leader()).unwrap_or(job);
        if let Some(blocker) = gate(state, now, job).or(state.roll_call_until(now).map(Blocker::RollCall)) {
            return Some(blocker);
        }
        let of_class = || self.blockers.of_class.get(&state.shape_id(job.id)?);
        let unseen = if self.is_stale(state) { Blocker::Unseen } else { Blocker::Priority };
        Some(self.blockers.of_job.get(&job.id).or_else(of_class).cloned().unwrap_or(unseen))
    }

    /// When a pending job is expected to start.
    pub fn expected_start(&self, state: &State, now: Timestamp, job: &Job) -> Option<Timestamp> {
        let promised = self.promises.get(&job.leader()).and_then(|promise| estimate(promise.start, now));
        let gathered = self.holdings.get(&job.leader()).and_then(|holding| estimate(holding.complete, now));
        let begin = state.parts_of(job).filter_map(|part| part.status.gates.begin).max();
        promised.or(gathered).or(begin.filter(|&begin| begin > now))
    }
}
