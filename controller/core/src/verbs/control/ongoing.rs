//! How far a command has come that has more jobs than one turn can change.

use std::collections::{BTreeSet, VecDeque};

use muster_model::{JobId, Uid};

use super::Action;
use crate::verbs::{Caller, JobFilter, Selector};
use crate::{ControlId, Controlled, Refusal, RefusalKind};

/// A command that reaches more jobs than this lists only so many of its refusals.
const MAX_REFUSALS: usize = 1000;

#[derive(Debug)]
pub(super) struct Control {
    pub caller: Caller,
    pub filter: JobFilter,
    pub action: Action,
    pub key: u64,
    pub result: Controlled,
    /// The highest id when the command was given. What is submitted later is not meant.
    pub last_id_at_start: JobId,
    /// The highest id at the end of its last turn.
    pub last_id_seen: JobId,
    selectors_begun: usize,
    pub search: Option<Search>,
    /// Jobs with nodes, which a long cancellation leaves until the end.
    pub running: VecDeque<JobId>,
    pub last_leader: Option<JobId>,
    /// Of the jobs that it has come to.
    pub owners: BTreeSet<Uid>,
    /// Of the jobs that its new dependency names.
    pub owners_of_targets: BTreeSet<Uid>,
}

/// For the jobs of one selector, or of a filter that has none.
#[derive(Debug)]
pub(super) struct Search {
    pub selector: Option<Selector>,
    pub todo: VecDeque<JobId>,
    /// Those of a selector's `todo` that stand for many tasks.
    pub waiting: BTreeSet<JobId>,
    pub has_found: bool,
    /// The action could still be done to one of the jobs.
    pub has_reached: bool,
    /// Tasks for which it came too late.
    pub unreached: Vec<JobId>,
}

impl Search {
    pub fn new(selector: Option<Selector>, candidates: Vec<JobId>) -> Self {
        Self {
            selector,
            todo: candidates.into(),
            waiting: BTreeSet::new(),
            has_found: false,
            has_reached: false,
            unreached: Vec::new(),
        }
    }

    pub fn note_unreached(&mut self, id: JobId) {
        if self.unreached.len() < MAX_REFUSALS {
            self.unreached.push(id);
        }
    }
}

impl Control {
    pub fn new(caller: Caller, filter: JobFilter, action: Action, key: u64, last_id_at_start: JobId) -> Self {
        Self {
            caller,
            filter,
            action,
            key,
            result: Controlled::default(),
            last_id_at_start,
            last_id_seen: last_id_at_start,
            selectors_begun: 0,
            search: None,
            running: VecDeque::new(),
            last_leader: None,
            owners: BTreeSet::new(),
            owners_of_targets: BTreeSet::new(),
        }
    }

    pub fn next_selector(&mut self) -> Option<Selector> {
        let selector = self.filter.jobs.get(self.selectors_begun)?;
        self.selectors_begun += 1;
        Some(selector.clone())
    }

    pub fn is_done(&self) -> bool {
        self.search.is_none() && self.selectors_begun == self.filter.jobs.len() && self.running.is_empty()
    }

    /// That a job has ended is news only to whoever has named it.
    pub fn refuse(&mut self, job: String, refusal: Refusal) {
        let is_news = refusal.kind != RefusalKind::Ended || !self.filter.jobs.is_empty();
        if is_news && self.result.refusals.len() < MAX_REFUSALS {
            self.result.refusals.push((job, refusal));
        }
    }
}

#[derive(Debug, Default)]
pub struct Controls {
    queue: VecDeque<(ControlId, Control)>,
    last_id: ControlId,
}

impl Controls {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// One of them would miss a job of this owner's that left memory now.
    pub fn need_jobs_of(&self, owner: Uid) -> bool {
        let needs = |control: &Control| {
            control.owners_of_targets.contains(&owner) || control.action.is_requeue() && control.owners.contains(&owner)
        };
        self.queue.iter().any(|(_, control)| needs(control))
    }

    pub fn is_cancelling_jobs_of(&self, owner: Uid) -> bool {
        self.queue.iter().any(|(_, control)| control.action.cancels() && control.owners.contains(&owner))
    }

    pub(super) fn add(&mut self, control: Control) -> ControlId {
        self.last_id.0 += 1;
        self.put_back(self.last_id, control);
        self.last_id
    }

    pub(super) fn take_next(&mut self) -> Option<(ControlId, Control)> {
        self.queue.pop_front()
    }

    pub(super) fn put_back(&mut self, id: ControlId, control: Control) {
        self.queue.push_back((id, control));
    }
}
