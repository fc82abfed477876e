//! `scontrol top`. The owner's jobs trade places among themselves, so nobody else's moves.

use muster_model::JobId;

use crate::Refusal;
use crate::domain::Job;
use crate::sched::Schedule;
use crate::state::{JobChange, StateWriter};

pub fn top(state: &mut StateWriter, schedule: &mut Schedule, id: JobId) -> Result<(), Refusal> {
    let job = state.job(id).filter(|job| job.is_pending()).ok_or_else(Refusal::not_pending)?;
    let is_ahead = |other: &&Job| {
        other.is_pending() && other.shape.owner.uid == job.shape.owner.uid && other.status.place < job.status.place
    };
    let mut order: Vec<(i64, JobId)> =
        state.jobs().filter(is_ahead).map(|other| (other.status.place, other.id)).collect();
    order.sort_unstable();
    order.push((job.status.place, id));
    let (places, mut jobs): (Vec<i64>, Vec<JobId>) = order.into_iter().unzip();
    jobs.rotate_right(1);
    for (job, place) in jobs.into_iter().zip(places) {
        state.change(job, JobChange::Place(place));
    }
    schedule.withdraw_promises();
    Ok(())
}
