//! Giving an array's waiting tasks records of their own.

use muster_model::{Indices, JobId};

use crate::domain::Member;
use crate::state::{Event, StateWriter};

/// Returns the record that has these of its tasks and no others. The last of an array's tasks keep the array's id.
pub(super) fn split(state: &mut StateWriter, from: JobId, indices: Indices) -> JobId {
    if !matches!(state.job(from).map(|job| &job.status.member), Some(Member::Waiting { .. })) {
        return from;
    }
    let id = state.next_job_id();
    state.emit(Event::Split { from, indices, id });
    if state.job(id).is_some() { id } else { from }
}

/// The job itself, or the first of the tasks that it stands for. `State::first_task_id` foretells it.
pub(super) fn split_first_task(state: &mut StateWriter, id: JobId) -> JobId {
    match state.job(id).map(|job| &job.status.member) {
        Some(Member::Waiting { indices, .. }) => split(state, id, indices.first().into_iter().collect()),
        _ => id,
    }
}
