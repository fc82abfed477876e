//! Whether a condition is met, may yet be, or never can be.

use muster_model::{Span, Timestamp};

use crate::Core;
use crate::domain::*;

#[derive(Clone, Copy)]
pub(super) enum Standing {
    /// From this time on.
    Met(Timestamp),
    Open,
    Failed,
}

impl Standing {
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
    fn of_forgotten(when: When) -> Self {
        if matches!(when, When::Started(_) | When::Ended) { Self::Met(Timestamp(0)) } else { Self::Failed }
    }
}

/// What is left of a dependency, and from when the part that is met lets the job start. `judge` gives `None` for a
/// condition that stays as it is.
pub(super) fn remainder(
    dependency: &Dependency,
    judge: impl Fn(Condition) -> Option<Standing>,
) -> (Option<Box<Dependency>>, Option<Timestamp>) {
    let mut conditions = Vec::with_capacity(dependency.conditions.len());
    let mut met = Vec::new();
    for &condition in &dependency.conditions {
        match judge(condition) {
            None => conditions.push(condition),
            Some(Standing::Open) => conditions.push(Condition { failed: false, ..condition }),
            Some(Standing::Failed) => conditions.push(Condition { failed: true, ..condition }),
            Some(Standing::Met(from)) => met.push(from),
        }
    }
    let from = if dependency.any { met.into_iter().min() } else { met.into_iter().max() };
    if conditions.is_empty() || dependency.any && from.is_some() {
        return (None, from);
    }
    (Some(Box::new(Dependency { any: dependency.any, conditions })), from)
}

impl Core {
    pub(super) fn standing(&self, job: &Job, condition: Condition) -> Standing {
        let when = condition.when;
        let of_target = |target: &Job| self.standing_of_job(target, when);
        let found = match condition.target {
            Target::Job(id) => self.state.job(id).map(of_target),
            Target::Task(array, index) => self.task(array, index).map(of_target),
            Target::Array(id) => self.state.array(id).map(|array| self.standing_of_array(job, condition, array)),
            Target::Namesakes => {
                let first = self.state.index.namesakes.get(&job.namesake_key()).and_then(|jobs| jobs.first());
                let waits = first.is_some_and(|&(family, _)| family < job.family());
                Some(if waits { Standing::Open } else { Standing::Met(self.now) })
            }
        };
        found.unwrap_or(Standing::of_forgotten(when))
    }

    /// Under `aftercorr`, tasks are set apart when their counterparts end. One that has no counterpart waits for
    /// the whole array.
    fn standing_of_array(&self, job: &Job, condition: Condition, array: &Array) -> Standing {
        if condition.when == When::Corresponding {
            if let Member::Task { index, .. } = job.status.member
                && let Some(counterpart) = self.task(array.id, index)
            {
                return self.standing_of_job(counterpart, condition.when);
            }
            if condition.failed && array.failed > 0 {
                return Standing::Failed;
            }
        }
        let has_started = self.state.index.arrays.get(&array.id).is_none_or(|members| members.pending == 0);
        match condition.when {
            When::Started(Span::ZERO) if has_started => Standing::Met(self.now),
            When::Started(delay) if has_started => Standing::Met(self.last_start(array).unwrap_or(self.now) + delay),
            when if array.ended == array.count => Standing::of(when, array.failed == 0),
            _ => Standing::Open,
        }
    }

    /// When the array's last task started or was cancelled. `None` unless its records can tell.
    fn last_start(&self, array: &Array) -> Option<Timestamp> {
        let members = self.state.index.arrays.get(&array.id).filter(|_| !self.has_lost_tasks(array.id))?;
        let starts: Option<Vec<Timestamp>> = members.jobs().map(|id| start_of(self.state.job(id)?)).collect();
        starts?.into_iter().max()
    }

    fn standing_of_job(&self, target: &Job, when: When) -> Standing {
        match (when, target.life().ended()) {
            (When::Started(delay), _) => match start_of(target) {
                Some(_) if delay == Span::ZERO => Standing::Met(self.now),
                Some(since) => Standing::Met(since + delay),
                None => Standing::Open,
            },
            (_, Some(outcome)) => Standing::of(when, outcome.state == EndState::Completed),
            (_, None) => Standing::Open,
        }
    }
}

/// A job that ended without running counts as started at its end.
fn start_of(job: &Job) -> Option<Timestamp> {
    job.life().run().and_then(|run| run.started).or(job.life().ended().map(|outcome| outcome.at))
}
