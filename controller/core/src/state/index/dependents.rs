//! Who waits for what, so that a job's start or end touches only those whom it concerns.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use muster_model::JobId;

use crate::domain::{Condition, Job, Member, Target, When};

/// What may bring a condition further.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Job(JobId),
    Task(JobId, u32),
    /// All of the array's tasks have started.
    ArrayStart(JobId),
    ArrayEnd(JobId),
    /// Any of the array's tasks: the dependent stands for many, and each follows its own counterpart.
    Counterparts(JobId),
    /// This family has become the first of its owner and name.
    Namesakes(JobId),
}

/// Something that is awaited, and a job that awaits it.
pub type Wait = (Awaited, JobId);

#[derive(Debug, Default, PartialEq)]
pub struct Dependents(BTreeSet<Wait>);

impl Awaited {
    /// The waits of all dependents on what is from `self` to `last`.
    pub fn waits_until(self, last: Self) -> RangeInclusive<Wait> {
        (self, JobId(0))..=(last, JobId(u32::MAX))
    }

    pub fn waits(self) -> RangeInclusive<Wait> {
        self.waits_until(self)
    }

    fn by(job: &Job, condition: Condition) -> impl Iterator<Item = Self> + use<> {
        let main = match (condition.target, condition.when) {
            (Target::Job(id), _) => Self::Job(id),
            (Target::Task(array, index), _) => Self::Task(array, index),
            (Target::Array(array), When::Started(_)) => Self::ArrayStart(array),
            (Target::Array(array), _) => Self::ArrayEnd(array),
            (Target::Namesakes, _) => Self::Namesakes(job.family()),
        };
        let counterpart = match (condition.when, condition.target, &job.status.member) {
            (When::Corresponding, Target::Array(array), &Member::Task { index, .. }) => Some(Self::Task(array, index)),
            (When::Corresponding, Target::Array(array), Member::Waiting { .. }) => Some(Self::Counterparts(array)),
            _ => None,
        };
        [main].into_iter().chain(counterpart)
    }

    /// Those of the job's conditions that await it, in order of target.
    pub fn conditions_of(self, job: &Job) -> Vec<Condition> {
        let Some(dependency) = job.dependency() else { return Vec::new() };
        let targets = match self {
            Self::Job(id) => vec![Target::Job(id)],
            Self::Task(array, index) => vec![Target::Array(array), Target::Task(array, index)],
            Self::ArrayStart(array) | Self::ArrayEnd(array) | Self::Counterparts(array) => vec![Target::Array(array)],
            Self::Namesakes(_) => vec![Target::Namesakes],
        };
        let conditions = targets.into_iter().flat_map(|target| dependency.conditions_on(target));
        conditions.filter(|&condition| Self::by(job, condition).any(|awaited| awaited == self)).collect()
    }
}

impl Dependents {
    pub fn first_in(&self, waits: &RangeInclusive<Wait>) -> Option<Wait> {
        if waits.is_empty() { None } else { self.0.range(waits.clone()).next().copied() }
    }

    pub(in crate::state) fn add(&mut self, job: &Job) {
        self.0.extend(
            job.conditions().flat_map(|condition| Awaited::by(job, condition)).map(|awaited| (awaited, job.id)),
        );
    }

    pub(in crate::state) fn remove(&mut self, job: &Job) {
        for awaited in job.conditions().flat_map(|condition| Awaited::by(job, condition)) {
            self.0.remove(&(awaited, job.id));
        }
    }

    /// The job has just lost these conditions.
    pub(in crate::state) fn remove_met(&mut self, job: &Job, met: &[Condition]) {
        for awaited in met.iter().flat_map(|&condition| Awaited::by(job, condition)).collect::<BTreeSet<_>>() {
            if awaited.conditions_of(job).is_empty() {
                self.0.remove(&(awaited, job.id));
            }
        }
    }
}
