//! The gates before the queue: holds, begin times, and above all dependencies.

pub(super) mod admit;
mod progress;

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Indices, JobId, Timestamp};

use self::progress::{Progress, progress};
use super::split::split;
use crate::domain::*;
use crate::state::{JobChange, StateWriter};
use crate::{Core, Notice, State};

impl Core {
    /// For a job whose dependency was not followed while it had ended.
    pub(super) fn review_dependency(&mut self, id: JobId) {
        self.review_new_dependency(id, &BTreeMap::new());
    }

    /// Catches up with all that has happened to its targets.
    pub(super) fn review_new_dependency(&mut self, id: JobId, history: &BTreeMap<Target, Past>) {
        let Some(job) = self.state.job(id).filter(|job| job.status.gates.dependency.is_some()) else { return };
        let mut records = BTreeSet::from([id]);
        for array in corresponding_arrays(job) {
            for (completed, tasks) in ended_counterparts(&self.state, id, array, history) {
                for record in records.clone() {
                    let Some(part) = separate(&mut self.state, record, &tasks) else { continue };
                    settle_corresponding(&mut self.state, self.now, part, array, completed);
                    records.insert(part);
                }
            }
        }
        let now = self.now;
        for record in records {
            revise(&mut self.state, self.now, record, |state, job, condition| {
                Some(progress(state, now, job, condition))
            });
            self.give_up_if_hopeless(record, false);
        }
        self.tell_dependents_now();
    }

    /// The job has started, ended or been requeued.
    pub(super) fn tell_dependents(&mut self, id: JobId) {
        self.volatile.changed_targets.push(id);
        self.tell_dependents_now();
    }

    /// A loop, because a cancellation can run down a chain of any length.
    fn tell_dependents_now(&mut self) {
        if std::mem::replace(&mut self.volatile.is_reviewing_dependents, true) {
            return;
        }
        while let Some(id) = self.volatile.changed_targets.pop() {
            for dependent in dependents_of(&self.state, id) {
                self.review(dependent, id);
            }
        }
        self.volatile.is_reviewing_dependents = false;
    }

    /// Looks again at the conditions that concern the job that has `changed`.
    fn review(&mut self, id: JobId, changed: JobId) {
        let Some(job) = self.state.job(id).filter(|job| job.life().ended().is_none()) else { return };
        let Some(dependency) = &job.status.gates.dependency else { return };
        let Some(changed) = self.state.job(changed) else { return };
        let was_hopeless = dependency.is_hopeless();
        let concerned = [changed.id, changed.family()];

        let mut records = BTreeSet::from([id]);
        if let Some(array) = changed.array().filter(|array| corresponding_arrays(job).contains(array))
            && let Some(outcome) = changed.life().ended()
        {
            let completed = outcome.state == EndState::Completed;
            let indices = changed.status.member.indices();
            if let Some(part) = separate(&mut self.state, id, &indices) {
                settle_corresponding(&mut self.state, self.now, part, array, completed);
                records.insert(part);
            }
        }
        let now = self.now;
        for record in records {
            revise(&mut self.state, self.now, record, |state, job, condition| {
                let is_concerned = condition.target.id().is_none_or(|target| concerned.contains(&target));
                is_concerned.then(|| progress(state, now, job, condition))
            });
            self.give_up_if_hopeless(record, was_hopeless);
        }
    }

    fn give_up_if_hopeless(&mut self, id: JobId, was_announced: bool) {
        let Some(job) = self.state.job(id).filter(|job| job.is_pending()) else { return };
        if !job.status.gates.dependency.as_ref().is_some_and(|dependency| dependency.is_hopeless()) {
            return;
        }
        let kills = job.shape.ask.kill_on_invalid_dependency.unwrap_or(self.state.config.jobs.kill_invalid_dependents);
        if !was_announced {
            self.outbox.announce(Notice::DependencyFailed(id));
        }
        if kills {
            self.stop_job(id, Outcome::new(EndState::Cancelled, self.now).because("its dependency can never be met"));
        }
    }
}

/// Notes whether anything still keeps the job out of the queue.
pub(super) fn with_eligibility(now: Timestamp, gates: Gates) -> Gates {
    let is_open = gates.hold.is_none() && gates.dependency.is_none() && gates.begin.is_none_or(|begin| begin <= now);
    Gates { eligible: is_open.then(|| gates.eligible.unwrap_or(now)), ..gates }
}

pub(super) fn edit_gates(state: &mut StateWriter, now: Timestamp, id: JobId, edit: impl FnOnce(&mut Gates)) {
    let Some(job) = state.job(id) else { return };
    let mut gates = job.status.gates.clone();
    edit(&mut gates);
    let gates = with_eligibility(now, gates);
    if gates != job.status.gates {
        state.change(id, JobChange::Gates(gates));
    }
}

/// The tasks of the array that have completed, and those that have ended otherwise.
fn ended_counterparts(
    state: &State,
    id: JobId,
    array: JobId,
    history: &BTreeMap<Target, Past>,
) -> [(bool, Indices); 2] {
    let Some(job) = state.job(id) else { return Default::default() };
    let past = history.get(&Target::Job(array));
    let in_memory: Vec<&Job> = match job.status.member {
        Member::Task { index, .. } => state.task(array, index).into_iter().collect(),
        _ => {
            let members = state.index.arrays.get(&array).into_iter().flat_map(|members| members.jobs());
            members.filter_map(|id| state.job(id)).collect()
        }
    };
    [true, false].map(|completed| {
        let mut tasks: Vec<u32> = Vec::new();
        if let Some(past) = past {
            let stored = if completed { &past.completed_tasks } else { &past.failed_tasks };
            let own = among(job, stored);
            tasks.extend(own.iter().filter(|&index| state.task(array, index).is_none()));
        }
        for task in &in_memory {
            if task.life().ended().is_some_and(|end| (end.state == EndState::Completed) == completed) {
                tasks.extend(task.status.member.indices().iter());
            }
        }
        (completed, tasks.into_iter().collect())
    })
}

/// The record that holds those of the job's tasks that have these indices, and no others.
fn separate(state: &mut StateWriter, id: JobId, indices: &Indices) -> Option<JobId> {
    let job = state.job(id).filter(|job| job.status.gates.dependency.is_some())?;
    let common = among(job, indices);
    (!common.is_empty()).then(|| split(state, id, common))
}

fn settle_corresponding(state: &mut StateWriter, now: Timestamp, id: JobId, array: JobId, completed: bool) {
    revise(state, now, id, |_, _, condition| {
        let is_meant = condition.when == When::Corresponding && condition.target.id() == Some(array);
        let names_one_task = matches!(condition.target, Target::Task(..));
        (is_meant && !names_one_task).then(|| Progress::of(When::Corresponding, completed))
    });
}

fn dependents_of(state: &State, id: JobId) -> BTreeSet<JobId> {
    let Some(job) = state.job(id) else { return BTreeSet::new() };
    let index = &state.index;
    let between = |target: JobId, low: Option<u32>, high: Option<u32>| {
        index
            .dependents
            .range(((target, low), JobId(0))..=((target, high), JobId(u32::MAX)))
            .map(|&(_, dependent)| dependent)
    };
    let mut found: BTreeSet<JobId> = between(id, None, None).collect();
    match &job.status.member {
        Member::Task { array, index } => {
            found.extend(between(*array, None, None).chain(between(*array, Some(*index), Some(*index))))
        }
        Member::Waiting { array, .. } => found.extend(between(*array, None, Some(u32::MAX))),
        Member::Alone | Member::Part { .. } => {}
    }
    if let Some(namesakes) = index.namesakes.get(&job.namesake_key()) {
        let first = namesakes.first().map(|&(family, _)| family);
        found.extend(namesakes.iter().take_while(|&&(family, _)| Some(family) == first).map(|&(_, id)| id));
    }
    found
}

/// Drops the conditions that are met, and marks those that have failed. `judge` gives `None` for one that stays
/// as it is.
fn revise(
    state: &mut StateWriter,
    now: Timestamp,
    id: JobId,
    judge: impl Fn(&State, &Job, Condition) -> Option<Progress>,
) {
    let Some(job) = state.job(id).filter(|job| job.life().ended().is_none()) else { return };
    let Some(dependency) = job.status.gates.dependency.as_deref() else { return };
    let (rest, from) = progress::remainder(dependency, |condition| judge(state, job, condition));
    let begin = from.filter(|&from| from > now);
    edit_gates(state, now, id, |gates| {
        gates.dependency = rest;
        gates.begin = gates.begin.max(begin);
    });
}

/// The arrays that the job's `aftercorr` conditions name.
fn corresponding_arrays(job: &Job) -> BTreeSet<JobId> {
    let whole = |condition: &Condition| match (condition.when, condition.target) {
        (When::Corresponding, Target::Job(id) | Target::Array(id)) => Some(id),
        _ => None,
    };
    job.conditions().iter().filter_map(whole).collect()
}

/// Those of the indices that the job has.
fn among(job: &Job, indices: &Indices) -> Indices {
    let own = job.status.member.indices();
    let (fewer, more) = if own.len() < indices.len() { (&own, indices) } else { (indices, &own) };
    fewer.iter().filter(|&index| more.contains(index)).collect()
}
