//! Finding the jobs of one selector, or of a filter that has none, a turn's worth at a time.

use std::collections::{BTreeSet, VecDeque};

use muster_model::JobId;

use crate::State;
use crate::domain::{Cursor, Selector};
use crate::verbs::budget::Budget;
use crate::verbs::select::candidates;

/// Listing so many ids costs as much as looking at one job.
const IDS_PER_LOOK: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Search {
    pub selector: Option<Selector>,
    todo: VecDeque<JobId>,
    /// Those of a selector's `todo` that stand for many tasks.
    waiting: BTreeSet<JobId>,
    /// What comes after `todo`.
    cursor: Option<Cursor>,
    /// The cursor passes over these, which were `waiting` at first and may have become single tasks.
    first_waiting: BTreeSet<JobId>,
    pub has_found: bool,
    /// The action could still be done to one of the jobs.
    pub has_reached: bool,
    /// Tasks for which it came too late.
    pub unreached: Vec<JobId>,
}

impl Search {
    pub fn of_all_jobs() -> Self {
        Self { cursor: Some(Cursor::Job(JobId(0))), ..Self::default() }
    }

    pub fn resume(selector: Option<Selector>, cursor: Cursor) -> Self {
        Self { selector, cursor: Some(cursor), has_found: true, has_reached: true, ..Self::default() }
    }

    /// One of more than `jobs_per_turn` records takes waiting tasks first, or tasks would go on starting from them.
    pub fn of(state: &State, selector: Selector, jobs_per_turn: usize, budget: &mut Budget) -> Self {
        let members = state.index.arrays.get(&selector.id);
        let named = selector.indices.as_ref().map_or(usize::MAX, |indices| indices.len() as usize);
        if let Some(members) = members.filter(|members| members.tasks.len().min(named) > jobs_per_turn)
            && selector.offset.is_none()
        {
            let (first, last) = span(&selector);
            let todo = members.spans.overlapping(first, last);
            budget.look_at(1 + todo.len() / IDS_PER_LOOK);
            let waiting: BTreeSet<JobId> = todo.iter().copied().collect();
            return Self {
                selector: Some(selector),
                todo: todo.into(),
                first_waiting: waiting.clone(),
                waiting,
                cursor: Some(Cursor::Task { index: first, last_id: JobId(state.counters.last_job) }),
                ..Self::default()
            };
        }
        let mut ids = candidates(state, &selector);
        let is_waiting = |id: &JobId| members.is_some_and(|members| members.waiting.contains(id));
        let waiting: BTreeSet<JobId> = ids.iter().rev().copied().take_while(is_waiting).collect();
        if ids.len() > jobs_per_turn {
            ids.rotate_right(waiting.len());
        }
        budget.look_at(1 + ids.len() / IDS_PER_LOOK);
        Self { selector: Some(selector), todo: ids.into(), waiting, ..Self::default() }
    }

    /// More than `count` records are left.
    pub fn is_longer_than(&self, state: &State, count: usize) -> bool {
        match self.cursor {
            Some(Cursor::Job(first)) => state.jobs_from(first).nth(count).is_some(),
            Some(Cursor::Task { .. }) => true,
            None => self.todo.len() > count,
        }
    }

    /// `None` if a start would have to go over its jobs from the first.
    pub fn resumes_at(&self) -> Option<Cursor> {
        self.cursor.filter(|_| self.todo.is_empty())
    }

    pub fn is_done(&self) -> bool {
        self.todo.is_empty() && self.cursor.is_none()
    }

    /// Tasks that it has yet to come to may have got records of their own, from `first` on.
    pub fn catch_up(&mut self, state: &State, first: JobId) {
        let Some(selector) = self.selector.as_ref().filter(|_| !self.waiting.is_empty()) else { return };
        for job in state.jobs_from(first).filter(|job| job.array() == Some(selector.id)) {
            self.todo.push_back(job.id);
            if job.multiplicity() > 1 {
                self.waiting.insert(job.id);
            }
        }
    }

    /// `None` when the search is done, or the budget is spent.
    pub fn next(&mut self, state: &State, budget: &mut Budget) -> Option<JobId> {
        while !budget.is_spent() && !self.is_done() {
            budget.look_at(1);
            if let Some(id) = self.todo.pop_front().or_else(|| self.advance_cursor(state)) {
                self.waiting.remove(&id);
                return Some(id);
            }
        }
        None
    }

    /// Goes one record further. `None` if that is not one to look at.
    fn advance_cursor(&mut self, state: &State) -> Option<JobId> {
        match self.cursor.take()? {
            Cursor::Job(first) => {
                let id = state.jobs_from(first).next()?.id;
                self.cursor = id.0.checked_add(1).map(|next| Cursor::Job(JobId(next)));
                Some(id)
            }
            Cursor::Task { index, last_id } => {
                let selector = self.selector.as_ref()?;
                let mut tasks = state.index.arrays.get(&selector.id)?.tasks.range(index..);
                let (&index, &id) = tasks.next().filter(|&(&index, _)| index <= span(selector).1)?;
                self.cursor = Some(Cursor::Task { index: index + 1, last_id });
                (id <= last_id && !self.first_waiting.contains(&id)).then_some(id)
            }
        }
    }
}

/// The lowest and the highest index that it may name.
fn span(selector: &Selector) -> (u32, u32) {
    selector.indices.as_ref().and_then(|indices| indices.first().zip(indices.last())).unwrap_or((0, u32::MAX))
}
