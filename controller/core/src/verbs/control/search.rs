//! Finding the jobs of one selector, or of a filter that has none, a turn's worth at a time.

use std::collections::{BTreeSet, VecDeque};

use muster_model::JobId;

use crate::State;
use crate::domain::Selector;
use crate::verbs::budget::Budget;
use crate::verbs::select::{candidates, names_few_tasks};

/// Listing so many ids costs as much as looking at one job.
const IDS_PER_LOOK: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Search {
    pub selector: Option<Selector>,
    todo: VecDeque<JobId>,
    /// Those of a selector's `todo` that stand for many tasks.
    waiting: BTreeSet<JobId>,
    /// What comes after `todo`, and is too much to list at once.
    rest: Option<Rest>,
    pub has_found: bool,
    /// The action could still be done to one of the jobs.
    pub has_reached: bool,
    /// Tasks for which it came too late.
    pub unreached: Vec<JobId>,
}

#[derive(Debug)]
enum Rest {
    Jobs {
        first: JobId,
    },
    /// Those that had records of their own when the search began: no later ones, and none that was `waiting` then.
    Tasks {
        first: u32,
        last_id: JobId,
        waiting: BTreeSet<JobId>,
    },
}

impl Search {
    pub fn of_all_jobs() -> Self {
        Self { rest: Some(Rest::Jobs { first: JobId(0) }), ..Self::default() }
    }

    /// One of more than `jobs_per_turn` records takes waiting tasks first, or tasks would go on starting from them.
    pub fn of(state: &State, selector: Selector, jobs_per_turn: usize, budget: &mut Budget) -> Self {
        let members = state.index.arrays.get(&selector.id);
        if let Some(members) = members.filter(|members| members.tasks.len() > jobs_per_turn)
            && selector.offset.is_none()
            && !selector.indices.as_ref().is_some_and(|indices| names_few_tasks(indices, members.tasks.len()))
        {
            let waiting = members.waiting.clone();
            budget.look_at(1 + waiting.len() / IDS_PER_LOOK);
            let rest = Rest::Tasks { first: 0, last_id: JobId(state.counters.last_job), waiting: waiting.clone() };
            let todo = waiting.iter().copied().collect();
            return Self { selector: Some(selector), todo, waiting, rest: Some(rest), ..Self::default() };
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
        match self.rest {
            Some(Rest::Jobs { first }) => state.jobs_from(first).nth(count).is_some(),
            Some(Rest::Tasks { .. }) => true,
            None => self.todo.len() > count,
        }
    }

    pub fn is_done(&self) -> bool {
        self.todo.is_empty() && self.rest.is_none()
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
            if let Some(id) = self.todo.pop_front().or_else(|| self.next_of_rest(state)) {
                self.waiting.remove(&id);
                return Some(id);
            }
        }
        None
    }

    /// Goes one record further. `None` if that is not one to look at.
    fn next_of_rest(&mut self, state: &State) -> Option<JobId> {
        match self.rest.take()? {
            Rest::Jobs { first } => {
                let id = state.jobs_from(first).next()?.id;
                self.rest = id.0.checked_add(1).map(|next| Rest::Jobs { first: JobId(next) });
                Some(id)
            }
            Rest::Tasks { first, last_id, waiting } => {
                let (&index, &id) = state.index.arrays.get(&self.selector.as_ref()?.id)?.tasks.range(first..).next()?;
                let was_there = id <= last_id && !waiting.contains(&id);
                self.rest = Some(Rest::Tasks { first: index + 1, last_id, waiting });
                was_there.then_some(id)
            }
        }
    }
}
