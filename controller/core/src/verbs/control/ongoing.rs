//! How far a command has come that has more jobs than one turn can change.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use muster_model::{JobId, Uid};

use super::search::Search;
use super::top::Tops;
use crate::domain::{ControlId, ControlProgress, ControlRequest, Selector};
use crate::{Controlled, Refusal, RefusalKind, State};

/// A command that reaches more jobs than this lists only so many of its refusals.
pub(super) const MAX_REFUSALS: usize = 1000;
const MAX_WARNINGS: usize = 20;

#[derive(Debug)]
pub(super) struct Control {
    pub request: Arc<ControlRequest>,
    pub result: Controlled,
    /// The highest id at the end of its last turn.
    pub last_id_seen: JobId,
    pub selectors_begun: usize,
    pub search: Option<Search>,
    pub changed_before_search: u32,
    /// Jobs with nodes, which a long cancellation leaves until the end.
    pub running: VecDeque<JobId>,
    pub tops: Tops,
    pub last_leader: Option<JobId>,
    /// Of the jobs that it has come to.
    pub owners: BTreeSet<Uid>,
    /// Of the jobs that its new dependency names.
    pub owners_of_targets: BTreeSet<Uid>,
    /// It was begun before the controller started, and so may have come to anybody's jobs.
    pub is_resumed: bool,
}

impl Control {
    pub fn new(state: &State, request: Arc<ControlRequest>) -> Self {
        let search = request.filter.jobs.is_empty().then(Search::of_all_jobs);
        Self {
            request,
            result: Controlled::default(),
            last_id_seen: JobId(state.counters.last_job),
            selectors_begun: 0,
            search,
            changed_before_search: 0,
            tops: Tops::default(),
            is_resumed: false,
            running: VecDeque::new(),
            last_leader: None,
            owners: BTreeSet::new(),
            owners_of_targets: BTreeSet::new(),
        }
    }

    pub fn resume(state: &State, request: Arc<ControlRequest>, progress: ControlProgress) -> Self {
        let ControlProgress { selectors_done, cursor, changed, refusals } = progress;
        let mut control = Self::new(state, request);
        control.is_resumed = true;
        control.result = Controlled { changed, refusals, warnings: Vec::new() };
        control.selectors_begun = control.request.filter.jobs.len().min(selectors_done as usize);
        if let Some(cursor) = cursor {
            control.search = Some(Search::resume(control.next_selector(), cursor));
        }
        control
    }

    /// `None` while it has put off jobs, which a start finds only by going over the earlier ones again.
    pub fn progress(&self) -> Option<ControlProgress> {
        if !self.running.is_empty() || !self.tops.is_empty() {
            return None;
        }
        let is_within_selector = self.search.as_ref().is_some_and(|search| search.selector.is_some());
        let mut refusals: Vec<(String, Refusal)> = Vec::new();
        for refused in &self.result.refusals {
            if refusals.iter().all(|(_, earlier)| earlier.kind != refused.1.kind) {
                refusals.push(refused.clone());
            }
        }
        let cursor = self.search.as_ref().and_then(Search::resumes_at);
        let would_repeat_search = self.search.is_some() && cursor.is_none();
        Some(ControlProgress {
            selectors_done: (self.selectors_begun - usize::from(is_within_selector)) as u32,
            cursor,
            changed: if would_repeat_search { self.changed_before_search } else { self.result.changed },
            refusals,
        })
    }

    pub fn next_selector(&mut self) -> Option<Selector> {
        let selector = self.request.filter.jobs.get(self.selectors_begun)?;
        self.selectors_begun += 1;
        Some(selector.clone())
    }

    pub fn is_done(&self) -> bool {
        let has_searched = self.search.is_none() && self.selectors_begun == self.request.filter.jobs.len();
        has_searched && self.running.is_empty() && self.tops.is_empty()
    }

    fn has_come_to(&self, owner: Uid) -> bool {
        self.is_resumed || self.owners.contains(&owner)
    }

    pub fn warn(&mut self, warnings: Vec<String>) {
        for warning in warnings {
            if self.result.warnings.len() < MAX_WARNINGS && !self.result.warnings.contains(&warning) {
                self.result.warnings.push(warning);
            }
        }
    }

    /// That a job has ended is news only to whoever has named it.
    pub fn refuse(&mut self, job: String, refusal: Refusal) {
        let is_news = refusal.kind != RefusalKind::Ended || !self.request.filter.jobs.is_empty();
        if is_news && self.result.refusals.len() < MAX_REFUSALS {
            self.result.refusals.push((job, refusal));
        }
    }
}

#[derive(Debug, Default)]
pub struct Controls {
    queue: VecDeque<(ControlId, Control)>,
    last_id: ControlId,
    /// What came of those that were resumed, by their callers and keys, until the callers have asked again.
    pub(super) unclaimed: BTreeMap<(Uid, u64), Controlled>,
}

impl Controls {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// One of them would miss a job of this owner's that left memory now.
    pub fn need_jobs_of(&self, owner: Uid) -> bool {
        let needs = |control: &Control| {
            control.owners_of_targets.contains(&owner)
                || control.request.action.is_requeue() && control.has_come_to(owner)
        };
        self.queue.iter().any(|(_, control)| needs(control))
    }

    pub fn is_cancelling_jobs_of(&self, owner: Uid) -> bool {
        self.queue.iter().any(|(_, control)| control.request.action.cancels() && control.has_come_to(owner))
    }

    /// The one that this request is a retry of.
    pub(super) fn retried_by(&self, request: &ControlRequest) -> Option<ControlId> {
        let is_same = |own: &ControlRequest| own.key == request.key && own.caller.user.uid == request.caller.user.uid;
        self.queue.iter().find(|(_, control)| request.key != 0 && is_same(&control.request)).map(|&(id, _)| id)
    }

    pub(super) fn next_id(&self) -> ControlId {
        ControlId(self.last_id.0.wrapping_add(1))
    }

    pub(super) fn add(&mut self, id: ControlId, control: Control) {
        self.last_id = id;
        self.put_back(id, control);
    }

    pub(super) fn take_next(&mut self) -> Option<(ControlId, Control)> {
        self.queue.pop_front()
    }

    pub(super) fn put_back(&mut self, id: ControlId, control: Control) {
        self.queue.push_back((id, control));
    }
}
