//! The reviews that are due: which dependents have yet to be looked at, because of which job.
//!
//! One job may have a million dependents, so they are reviewed over several turns. Nothing here is stored: a review
//! only compares a dependent with the state, so a start reviews them all, and no job leaves memory while one
//! of its owner's is due.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use muster_model::{JobId, Uid};

use crate::State;
use crate::domain::{Member, Name};
use crate::state::{Awaited, Wait};

#[derive(Debug)]
pub(super) enum Review {
    /// These waits, against the state.
    Waits(RangeInclusive<Wait>),
    /// Those of these records of the array that have ended settle the `aftercorr` of tasks with the same indices, in
    /// the dependents from `from` on that stand for many tasks.
    Counterparts { array: JobId, records: Vec<JobId>, from: JobId },
    /// As `Counterparts`, for each of the array's tasks from `index` on.
    AllTasks { array: JobId, index: u32, from: JobId },
}

impl Review {
    /// The array whose tasks it compares with their counterparts.
    fn array(&self) -> Option<JobId> {
        match *self {
            Self::Waits(_) => None,
            Self::Counterparts { array, .. } | Self::AllTasks { array, .. } => Some(array),
        }
    }
}

#[derive(Debug, Default)]
pub struct Reviews {
    /// By the owner of the job that set them off. Owners take turns, and each one's are in order.
    queues: BTreeMap<Uid, VecDeque<Review>>,
    last_served: Uid,
    /// How many of them compare each array's tasks with their counterparts.
    comparisons: BTreeMap<JobId, usize>,
}

impl Reviews {
    /// Some may read this owner's jobs that have ended. Those of a start are root's, and may read anybody's.
    pub fn need_jobs_of(&self, owner: Uid) -> bool {
        self.queues.contains_key(&owner) || self.queues.contains_key(&Uid::ROOT)
    }

    pub fn owners(&self) -> impl Iterator<Item = Uid> + '_ {
        self.queues.keys().copied()
    }

    /// Some dependents may still have tasks whose counterparts in this array have ended.
    pub(super) fn is_comparing(&self, array: JobId) -> bool {
        self.comparisons.contains_key(&array)
    }

    /// The next review of the next owner who is not `paused`.
    pub(super) fn pop(&mut self, is_paused: impl Fn(Uid) -> bool) -> Option<(Uid, Review)> {
        let later =
            self.queues.range(self.last_served..).map(|(&owner, _)| owner).filter(|&owner| owner != self.last_served);
        let owner = later.chain(self.owners()).find(|&owner| !is_paused(owner))?;
        self.last_served = owner;
        let queue = self.queues.get_mut(&owner)?;
        let review = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&owner);
        }
        if let Some(array) = review.array()
            && let Some(count) = self.comparisons.remove(&array).filter(|&count| count > 1)
        {
            self.comparisons.insert(array, count - 1);
        }
        Some((owner, review))
    }

    /// For what is left of a review.
    pub(super) fn push_front(&mut self, owner: Uid, review: Review) {
        self.queue_for(owner, &review).push_front(review);
    }

    fn push_back(&mut self, owner: Uid, review: Review) {
        self.queue_for(owner, &review).push_back(review);
    }

    fn queue_for(&mut self, owner: Uid, review: &Review) -> &mut VecDeque<Review> {
        if let Some(array) = review.array() {
            *self.comparisons.entry(array).or_default() += 1;
        }
        self.queues.entry(owner).or_default()
    }

    /// If anybody has one of these waits.
    pub(super) fn add(&mut self, state: &State, owner: Uid, waits: RangeInclusive<Wait>) {
        if state.index.dependents.first_in(&waits).is_some() {
            self.push_back(owner, Review::Waits(waits));
        }
    }

    /// The first job of this owner and name may be another than it was.
    pub fn add_first_namesake(&mut self, state: &State, key: &(Uid, Name)) {
        if let Some(family) = state.first_namesake(key) {
            self.add(state, key.0, Awaited::Namesakes(family).waits());
        }
    }

    /// For dependents, from `from` on, that have not followed the array so far.
    pub(super) fn add_all_tasks(&mut self, state: &State, array: JobId, from: JobId) {
        let Some(members) = state.index.arrays.get(&array) else { return };
        let Some(owner) = members.jobs().find_map(|id| state.job(id)).map(|job| job.shape.owner.uid) else { return };
        self.push_back(owner, Review::Counterparts { array, records: members.waiting.iter().copied().collect(), from });
        self.push_back(owner, Review::AllTasks { array, index: 0, from });
    }

    /// At a start, for whatever the last controller had not come to.
    pub fn add_everything(&mut self, state: &State) {
        for &array in state.index.arrays.keys() {
            if state.index.dependents.first_in(&Awaited::Counterparts(array).waits()).is_some() {
                self.add_all_tasks(state, array, JobId(0));
            }
        }
        self.add(state, Uid::ROOT, Awaited::Job(JobId(0)).waits_until(Awaited::Namesakes(JobId(u32::MAX))));
    }
}

/// The job has started, ended or been requeued.
pub fn tell_dependents(state: &State, reviews: &mut Reviews, id: JobId) {
    let Some(job) = state.job(id) else { return };
    let owner = job.shape.owner.uid;
    reviews.add(state, owner, Awaited::Job(id).waits());
    reviews.add_first_namesake(state, &job.namesake_key());
    let (array, first, last) = match &job.status.member {
        &Member::Task { array, index } => (array, index, index),
        Member::Waiting { array, indices } => (*array, indices.first().unwrap_or(0), indices.last().unwrap_or(0)),
        Member::Alone | Member::Part { .. } => return,
    };
    let tasks = Awaited::Task(array, first).waits_until(Awaited::Task(array, last));
    let counterparts = Awaited::Counterparts(array).waits();
    if job.life().ended().is_some() && state.index.dependents.first_in(&counterparts).is_some() {
        reviews.push_back(owner, Review::Counterparts { array, records: vec![id], from: JobId(0) });
        // A dependent's task may get a record of its own before the comparison.
        reviews.push_back(owner, Review::Waits(tasks));
    } else {
        reviews.add(state, owner, tasks);
    }
    if job.is_pending() {
        reviews.add(state, owner, counterparts);
    }
    if state.has_all_started(array) {
        reviews.add(state, owner, Awaited::ArrayStart(array).waits());
    }
    let had_all_ended =
        job.is_pending() && state.array(array).is_some_and(|own| own.ended + job.multiplicity() == own.count);
    if had_all_ended || state.has_all_ended(array) {
        reviews.add(state, owner, Awaited::ArrayEnd(array).waits());
    }
}
