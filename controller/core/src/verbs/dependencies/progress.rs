//! Whether a condition is met, may yet be, or never can be.

use muster_model::{Span, Timestamp};

use crate::State;
use crate::domain::*;

#[derive(Clone, Copy)]
pub(super) enum Progress {
    /// From this time on.
    Met(Timestamp),
    Open,
    Failed,
}

impl Progress {
    /// For a target that has ended.
    pub fn of(when: When, completed: bool) -> Self {
        match when {
            When::Succeeded | When::Corresponding if !completed => Self::Failed,
            When::Failed if completed => Self::Failed,
            _ => Self::Met(Timestamp(0)),
        }
    }

    pub fn of_past(when: When, past: &Past) -> Self {
        match when {
            When::Started(delay) => Self::Met(past.started + delay),
            _ => Self::of(when, past.completed),
        }
    }

    /// A condition that its target's end had met was dropped then, so one that is left has failed.
    pub fn of_forgotten(when: When) -> Self {
        if matches!(when, When::Started(_) | When::Ended) { Self::Met(Timestamp(0)) } else { Self::Failed }
    }
}

/// What becomes of these of the dependency's conditions, and from when those that are met let the job start. `judge`
/// gives `None` for a condition that stays as it is.
pub(super) fn revision(
    dependency: &Dependency,
    conditions: impl IntoIterator<Item = Condition>,
    judge: impl Fn(Condition) -> Option<Progress>,
) -> (Revision, Option<Timestamp>) {
    let mut revision = Revision::default();
    let mut times = Vec::new();
    for condition in conditions {
        match judge(condition) {
            Some(Progress::Met(from)) => {
                revision.met.push(condition);
                times.push(from);
            }
            Some(Progress::Open) if condition.failed => revision.marked.push(Condition { failed: false, ..condition }),
            Some(Progress::Failed) if !condition.failed => {
                revision.marked.push(Condition { failed: true, ..condition })
            }
            Some(Progress::Open | Progress::Failed) | None => {}
        }
    }
    (revision, if dependency.any { times.into_iter().min() } else { times.into_iter().max() })
}

/// `None` if the target is not in memory.
pub(super) fn progress(state: &State, now: Timestamp, job: &Job, condition: Condition) -> Option<Progress> {
    let of_target = |target: &Job| progress_of_job(now, target, condition.when);
    match condition.target {
        Target::Job(id) => state.job(id).map(of_target),
        Target::Task(array, index) => state.task(array, index).map(of_target),
        Target::Array(id) => state.array(id).map(|array| progress_of_array(state, now, job, condition, array)),
        Target::Namesakes => {
            let waits = state.first_namesake(&job.namesake_key()).is_some_and(|family| family < job.family());
            Some(if waits { Progress::Open } else { Progress::Met(now) })
        }
    }
}

/// Under `aftercorr`, tasks are set apart when their counterparts end. One that has no counterpart waits for
/// the whole array.
fn progress_of_array(state: &State, now: Timestamp, job: &Job, condition: Condition, array: &Array) -> Progress {
    if condition.when == When::Corresponding {
        if let Member::Task { index, .. } = job.status.member
            && let Some(counterpart) = state.task(array.id, index)
        {
            return progress_of_job(now, counterpart, condition.when);
        }
        // The mark that a counterpart has left on a task stays. Any other job follows the whole array, requeues included.
        if condition.failed && array.failed > 0 && job.array().is_some() {
            return Progress::Failed;
        }
    }
    let has_started = state.has_all_started(array.id);
    match condition.when {
        When::Started(Span::ZERO) if has_started => Progress::Met(now),
        When::Started(delay) if has_started => Progress::Met(array.latest_start.unwrap_or(now) + delay),
        when if array.ended == array.count => Progress::of(when, array.failed == 0),
        _ => Progress::Open,
    }
}

fn progress_of_job(now: Timestamp, target: &Job, when: When) -> Progress {
    match (when, target.life().ended()) {
        (When::Started(delay), _) => match target.life().start() {
            Some(_) if delay == Span::ZERO => Progress::Met(now),
            Some(since) => Progress::Met(since + delay),
            None => Progress::Open,
        },
        (_, Some(outcome)) => Progress::of(when, outcome.state == EndState::Completed),
        (_, None) => Progress::Open,
    }
}
