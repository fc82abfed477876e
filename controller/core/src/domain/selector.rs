//! Job ids, as commands give them.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Indices, JobId, StepId};

use super::{Job, Member};

/// `12` (with all its tasks or parts), `12_[3-5]`, `12+1` or `12.0`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Selector {
    pub id: JobId,
    pub indices: Option<Indices>,
    pub offset: Option<u32>,
    pub step: Option<StepId>,
}

impl Selector {
    pub fn matches(&self, job: &Job) -> bool {
        match (&self.indices, self.offset, &job.status.member) {
            (Some(wanted), _, Member::Task { array, index }) => *array == self.id && wanted.contains(*index),
            (Some(wanted), _, Member::Waiting { array, indices }) => {
                *array == self.id && !wanted.intersection(indices).is_empty()
            }
            (Some(_), ..) | (_, Some(_), Member::Task { .. } | Member::Waiting { .. }) => false,
            (None, Some(offset), _) => job.leader() == self.id && job.id.0 - self.id.0 == offset,
            (None, None, _) => job.id == self.id || job.family() == self.id,
        }
    }
}

impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.indices, self.offset) {
            (Some(indices), _) if indices.len() == 1 => write!(f, "{}_{indices}", self.id),
            (Some(indices), _) => write!(f, "{}_[{indices}]", self.id),
            (None, Some(offset)) => write!(f, "{}+{offset}", self.id),
            (None, None) => self.id.fmt(f),
        }
    }
}

/// What a list of selectors means together, so that a long list takes no longer to match than a short one.
#[derive(Debug, Clone, Default)]
pub struct Selection(BTreeMap<JobId, Selected>);

/// What is meant of one id.
#[derive(Debug, Clone, Default)]
struct Selected {
    is_whole: bool,
    indices: Indices,
    offsets: BTreeSet<u32>,
}

impl Selection {
    pub fn of(selectors: &[Selector]) -> Self {
        let mut by_id: BTreeMap<JobId, Vec<&Selector>> = BTreeMap::new();
        for selector in selectors {
            by_id.entry(selector.id).or_default().push(selector);
        }
        let merge = |own: Vec<&Selector>| Selected {
            is_whole: own.iter().any(|selector| selector.indices.is_none() && selector.offset.is_none()),
            indices: Indices::union(own.iter().filter_map(|selector| selector.indices.as_ref())),
            offsets: own.iter().filter_map(|selector| selector.offset).collect(),
        };
        Self(by_id.into_iter().map(|(id, own)| (id, merge(own))).collect())
    }

    /// It names no job, and so leaves none out.
    pub fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    /// Each with the tasks that are meant, unless all are.
    pub fn ids(&self) -> impl Iterator<Item = (JobId, Option<&Indices>)> {
        self.0.iter().map(|(&id, selected)| (id, (!selected.is_whole).then_some(&selected.indices)))
    }

    pub fn matches(&self, job: &Job) -> bool {
        if self.has_whole(job) {
            return true;
        }
        let Some(selected) = self.0.get(&job.family()) else { return false };
        match &job.status.member {
            Member::Task { index, .. } => selected.indices.contains(*index),
            Member::Waiting { indices, .. } => !selected.indices.intersection(indices).is_empty(),
            Member::Alone | Member::Part { .. } => selected.offsets.contains(&(job.id.0 - job.leader().0)),
        }
    }

    /// `position` is a task's index, or a part's offset.
    pub fn has_position(&self, id: JobId, position: u32) -> bool {
        let has = |own: &Selected| own.is_whole || own.indices.contains(position) || own.offsets.contains(&position);
        self.0.get(&id).is_some_and(has)
    }

    /// The tasks of the job's array that are meant, unless the job is meant whole.
    pub fn tasks_of(&self, job: &Job) -> Option<&Indices> {
        self.0.get(&job.array()?).filter(|_| !self.has_whole(job)).map(|selected| &selected.indices)
    }

    fn has_whole(&self, job: &Job) -> bool {
        let is_whole = |id: JobId| self.0.get(&id).is_some_and(|selected| selected.is_whole);
        self.is_everything() || is_whole(job.id) || is_whole(job.family())
    }
}
