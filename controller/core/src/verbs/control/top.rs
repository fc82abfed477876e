//! `scontrol top`. The owner's jobs trade places among themselves, so nobody else's moves.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{JobId, Uid};

use crate::domain::Job;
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

/// A job's `place` and `within_place`.
type Position = (i64, i32);

/// Jobs that get one position together, and then go by their array indices.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Batch {
    /// By the number of their selector.
    Named(usize),
    Overtaken(Position),
}

#[derive(Debug, Default)]
struct Top {
    /// The jobs that were named, in that order, each with the number of its selector.
    named: Vec<(usize, JobId)>,
    named_ids: BTreeSet<JobId>,
    /// The owner's other jobs that are ahead of any of them, or level with it.
    overtaken: BTreeSet<(Position, JobId)>,
    /// The positions of both, as far as they have not been given out again.
    positions: BTreeSet<Position>,
    /// The batch that was moved last, and where to.
    last_move: Option<(Batch, Position)>,
    /// How far the search for `overtaken` has come.
    next_id: JobId,
    has_searched: bool,
}

impl Tops {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, state: &State, selector: usize, id: JobId) {
        let Some(job) = state.job(id) else { return };
        let top = self.0.entry(job.shape.owner.uid).or_default();
        if top.named_ids.insert(id) {
            top.positions.insert(position_of(job));
            top.named.push((selector, id));
        }
    }

    pub(super) fn go_on(&mut self, state: &mut StateWriter, schedule: &mut Schedule, budget: &mut Budget) {
        let Some((owner, mut top)) = self.0.pop_first() else { return };
        if !top.has_searched {
            top.search(state, owner, budget);
        }
        while top.has_searched
            && !budget.is_spent()
            && let Some((id, (place, within_place))) = top.next_move()
        {
            budget.change_job();
            if state.job(id).is_some() {
                state.change(id, JobChange::Place { place, within_place });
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
    fn next_move(&mut self) -> Option<(JobId, Position)> {
        let (batch, id) = match self.overtaken.pop_last() {
            Some((old, id)) => (Batch::Overtaken(old), id),
            None => self.named.pop().map(|(selector, id)| (Batch::Named(selector), id))?,
        };
        let new = match self.last_move {
            Some((last_batch, position)) if last_batch == batch => position,
            // Tasks that were named without the rest of their array leave too few positions.
            Some((_, (place, within_place))) => {
                self.positions.pop_last().unwrap_or((place, within_place.saturating_sub(1)))
            }
            None => self.positions.pop_last()?,
        };
        self.last_move = Some((batch, new));
        Some((id, new))
    }

    fn search(&mut self, state: &State, owner: Uid, budget: &mut Budget) {
        let last = self.positions.last().copied();
        for job in state.jobs_from(self.next_id) {
            if budget.is_spent() {
                self.next_id = job.id;
                return;
            }
            budget.look_at(1);
            let position = position_of(job);
            let is_in_the_way = job.is_pending() && job.shape.owner.uid == owner && Some(position) <= last;
            if is_in_the_way && !self.named_ids.contains(&job.id) {
                self.positions.insert(position);
                self.overtaken.insert((position, job.id));
            }
        }
        self.has_searched = true;
    }
}

fn position_of(job: &Job) -> Position {
    (job.status.place, job.status.within_place)
}
