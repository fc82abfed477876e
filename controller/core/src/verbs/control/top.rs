//! `scontrol top`. The owner's jobs trade places among themselves, so nobody else's moves.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{JobId, Uid};

use crate::sched::Schedule;
use crate::state::{JobChange, StateWriter};
use crate::verbs::budget::Budget;
use crate::{Refusal, State};

pub fn check_top(state: &State, id: JobId) -> Result<(), Refusal> {
    state.job(id).filter(|job| job.is_pending()).map(drop).ok_or_else(Refusal::not_pending)
}

/// What is left to do of one command, by owner.
#[derive(Debug, Default)]
pub struct Tops(BTreeMap<Uid, Top>);

#[derive(Debug, Default)]
struct Top {
    /// The jobs that were named, in that order, each with its place.
    named: Vec<(i64, JobId)>,
    named_ids: BTreeSet<JobId>,
    /// The owner's other jobs that are ahead of any of them.
    overtaken: BTreeSet<(i64, JobId)>,
    /// The places of both, as far as they have not been given out again.
    places: BTreeSet<i64>,
    /// The old and the new place of the last job that was moved. Records of one array share theirs, and go on doing so.
    last_move: Option<(i64, i64)>,
    /// How far the search for `overtaken` has come.
    next_id: JobId,
    has_searched: bool,
}

impl Tops {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, state: &State, id: JobId) {
        let Some(job) = state.job(id) else { return };
        let top = self.0.entry(job.shape.owner.uid).or_default();
        if top.named_ids.insert(id) {
            top.places.insert(job.status.place);
            top.named.push((job.status.place, id));
        }
    }

    pub(super) fn go_on(&mut self, state: &mut StateWriter, schedule: &mut Schedule, budget: &mut Budget) {
        let Some((owner, mut top)) = self.0.pop_first() else { return };
        if !top.has_searched {
            top.search(state, owner, budget);
        }
        while top.has_searched
            && !budget.is_spent()
            && let Some((id, place)) = top.next_move()
        {
            budget.change_job();
            if state.job(id).is_some() {
                state.change(id, JobChange::Place(place));
            }
        }
        if top.named.is_empty() {
            schedule.withdraw_promises();
        } else {
            self.0.insert(owner, top);
        }
    }
}

impl Top {
    /// From the back, so that the overtaken jobs keep their order at every turn.
    fn next_move(&mut self) -> Option<(JobId, i64)> {
        let (old, id) = self.overtaken.pop_last().or_else(|| self.named.pop())?;
        let new = match self.last_move {
            Some((last_old, last_new)) if last_old == old => last_new,
            // A task that was named without the rest of its array leaves one place too few.
            last_move => self.places.pop_last().or(last_move.map(|(_, new)| new)).unwrap_or(old),
        };
        self.last_move = Some((old, new));
        Some((id, new))
    }

    fn search(&mut self, state: &State, owner: Uid, budget: &mut Budget) {
        let last = self.places.last().copied().unwrap_or(i64::MIN);
        for job in state.jobs_from(self.next_id) {
            if budget.is_spent() {
                self.next_id = job.id;
                return;
            }
            budget.look_at(1);
            let is_ahead = job.is_pending() && job.shape.owner.uid == owner && job.status.place < last;
            if is_ahead && !self.named_ids.contains(&job.id) {
                self.places.insert(job.status.place);
                self.overtaken.insert((job.status.place, job.id));
            }
        }
        self.has_searched = true;
    }
}
