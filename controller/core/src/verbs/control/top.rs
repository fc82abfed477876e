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
    /// The jobs that were named, in that order.
    named: Vec<JobId>,
    /// The owner's other jobs that are ahead of any of them.
    overtaken: BTreeSet<(i64, JobId)>,
    /// The places of both.
    places: BTreeSet<(i64, JobId)>,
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
        if top.places.insert((job.status.place, id)) {
            top.named.push(id);
        }
    }

    pub(super) fn go_on(&mut self, state: &mut StateWriter, schedule: &mut Schedule, budget: &mut Budget) {
        let Some((owner, mut top)) = self.0.pop_first() else { return };
        if !top.has_searched {
            top.search(state, owner, budget);
        }
        // From the back, so that the overtaken jobs keep their order at every turn.
        while top.has_searched
            && !budget.is_spent()
            && let Some((place, _)) = top.places.pop_last()
        {
            budget.change_job();
            let id = top.overtaken.pop_last().map(|(_, id)| id).or_else(|| top.named.pop());
            if let Some(id) = id.filter(|&id| state.job(id).is_some()) {
                state.change(id, JobChange::Place(place));
            }
        }
        if top.places.is_empty() {
            schedule.withdraw_promises();
        } else {
            self.0.insert(owner, top);
        }
    }
}

impl Top {
    fn search(&mut self, state: &State, owner: Uid, budget: &mut Budget) {
        let last = self.places.last().map_or(i64::MIN, |&(place, _)| place);
        for job in state.jobs_from(self.next_id) {
            if budget.is_spent() {
                self.next_id = job.id;
                return;
            }
            budget.look_at(1);
            let is_ahead = job.is_pending() && job.shape.owner.uid == owner && job.status.place < last;
            if is_ahead && self.places.insert((job.status.place, job.id)) {
                self.overtaken.insert((job.status.place, job.id));
            }
        }
        self.has_searched = true;
    }
}
