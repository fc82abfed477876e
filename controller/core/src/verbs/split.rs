//! Giving an array's waiting tasks records of their own.

use muster_model::{Indices, JobId};

use crate::domain::{Job, Member};
use crate::state::{Event, StateWriter};
use crate::{Refusal, State};

/// Finding a task takes a look at each record that has tasks on both sides of it.
const MAX_INTERLEAVED: usize = 100;
/// With those that have been cancelled and are still in memory.
const MAX_INTERLEAVED_WITH_ENDED: usize = 1000;

/// Before a command sets several of a record's tasks apart. A cancellation leaves no more sets waiting than there were.
pub(super) fn check_interleaving(state: &State, job: &Job, taken: &Indices, cancels: bool) -> Result<(), Refusal> {
    let members = job.array().and_then(|array| state.index.arrays.get(&array)).filter(|_| taken.len() > 1);
    let Some((members, (first, last))) = members.zip(taken.first().zip(taken.last())) else { return Ok(()) };
    let has_gaps = |job: &&Job| {
        let Member::Waiting { indices, .. } = &job.status.member else { return false };
        indices.first().zip(indices.last()).is_some_and(|(first, last)| last - first >= indices.len())
    };
    let among = members.spans.overlapping(first, last).into_iter().filter_map(|id| state.job(id));
    let (waiting, ended): (Vec<&Job>, Vec<&Job>) = among.filter(has_gaps).partition(|job| job.is_pending());
    let count = waiting.len() + ended.len();
    if (cancels || waiting.len() < MAX_INTERLEAVED) && count < MAX_INTERLEAVED_WITH_ENDED {
        return Ok(());
    }
    let cause = format!("{count} sets of tasks with gaps lie among these already; name each task by itself");
    Err(Refusal::invalid("Invalid job array specification", cause))
}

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
