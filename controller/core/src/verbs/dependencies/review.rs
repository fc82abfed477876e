//! Comparing a dependent's conditions with what has become of their targets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use muster_model::{Indices, JobId, Timestamp, Uid};

use super::edit_gates;
use super::progress::{Progress, progress, revision};
use super::queue::{Review, Reviews};
use crate::domain::*;
use crate::state::{Awaited, JobChange, StateWriter, Wait};
use crate::verbs::budget::Budget;
use crate::verbs::split::split;
use crate::{Core, Notice, State};

impl Core {
    /// For a dependency that is new, or was not followed while its job had ended.
    pub(in crate::verbs) fn review_dependency(&mut self, id: JobId, history: &BTreeMap<Target, Past>) {
        let Some(job) = self.state.job(id).filter(|job| job.dependency().is_some()) else { return };
        let mut records = BTreeSet::from([id]);
        let arrays = if job.array().is_some() { corresponding_arrays(job) } else { BTreeSet::new() };
        if matches!(job.status.member, Member::Waiting { .. }) {
            for &array in &arrays {
                self.reviews.add_all_tasks(&self.state, array, id);
            }
        }
        for (array, past) in arrays.into_iter().filter_map(|array| Some((array, history.get(&Target::Job(array))?))) {
            for (completed, tasks) in [(true, &past.completed_tasks), (false, &past.failed_tasks)] {
                for record in records.clone() {
                    records.extend(settle_counterparts(&mut self.state, self.now, record, array, tasks, completed));
                }
            }
        }
        for record in records {
            let conditions = self.state.job(record).into_iter().flat_map(Job::conditions).collect();
            let Self { state, reviews, now, .. } = self;
            revise(state, *now, record, conditions, |state, job, condition| {
                if has_counterparts_in_memory(state, job, condition) {
                    // The comparison that has just been asked for marks it again, if it has still failed.
                    return Some(Progress::Open);
                } else if must_wait_for_counterparts(state, reviews, job, condition) {
                    return None;
                }
                Some(progress(state, *now, job, condition).unwrap_or(Progress::of_forgotten(condition.when)))
            });
            self.give_up_if_hopeless(record, false);
        }
    }

    pub(in crate::verbs) fn has_reviews_to_run(&self) -> bool {
        self.reviews.owners().any(|owner| !self.controls.is_cancelling_jobs_of(owner))
    }

    /// An owner's reviews are put off while a command is cancelling that owner's jobs: one that it has yet to come to must
    /// not start because it has cancelled another.
    pub(in crate::verbs) fn run_reviews(&mut self) {
        let mut budget = self.budget();
        while !budget.is_spent()
            && let Some((owner, review)) = self.reviews.pop(|owner| self.controls.is_cancelling_jobs_of(owner))
        {
            budget.look_at(1);
            match review {
                Review::Waits(waits) => self.review_waits(owner, waits, &mut budget),
                Review::Counterparts { array, records, from } => {
                    self.review_counterparts(owner, array, records, from, &mut budget);
                    self.after_comparing(owner, array);
                }
                Review::AllTasks { array, index, from } => {
                    take_next_tasks(&self.state, &mut self.reviews, owner, array, index, from, &budget);
                    self.after_comparing(owner, array);
                }
            }
        }
    }

    fn review_waits(&mut self, owner: Uid, mut waits: RangeInclusive<Wait>, budget: &mut Budget) {
        while let Some((awaited, id)) = self.state.index.dependents.first_in(&waits) {
            if budget.is_spent() {
                return self.reviews.push_front(owner, Review::Waits(waits));
            }
            waits = (awaited, JobId(id.0 + 1))..=*waits.end();
            let Some(job) = self.state.job(id) else { continue };
            let was_hopeless = is_hopeless(job);
            let conditions = awaited.conditions_of(job);
            budget.look_at(conditions.len());
            let Self { state, reviews, now, .. } = self;
            let has_changed = revise(state, *now, id, conditions, |state, job, condition| {
                progress(state, *now, job, condition)
                    .filter(|_| !must_wait_for_counterparts(state, reviews, job, condition))
            });
            if has_changed {
                budget.change_job();
                self.give_up_if_hopeless(id, was_hopeless);
            }
        }
    }

    fn review_counterparts(
        &mut self,
        owner: Uid,
        array: JobId,
        records: Vec<JobId>,
        mut from: JobId,
        budget: &mut Budget,
    ) {
        let ended = ended_tasks(&self.state, &records);
        budget.look_at(records.len());
        let awaited = Awaited::Counterparts(array);
        // At least one, since finding the tasks may have taken all of the budget.
        let mut is_first = true;
        while let Some((_, id)) = self.state.index.dependents.first_in(&((awaited, from)..=*awaited.waits().end())) {
            if budget.is_spent() && !is_first {
                return self.reviews.push_front(owner, Review::Counterparts { array, records, from });
            }
            is_first = false;
            from = JobId(id.0 + 1);
            let dependency = self.state.job(id).and_then(Job::dependency);
            let was_hopeless = dependency.is_some_and(Dependency::is_hopeless);
            let conditions = dependency.map_or(0, Dependency::len);
            budget.look_at(ended.len());
            for (completed, tasks) in &ended {
                if let Some(record) = settle_counterparts(&mut self.state, self.now, id, array, tasks, *completed) {
                    budget.change_job();
                    // The new record has a copy of them.
                    budget.look_at(conditions);
                    self.give_up_if_hopeless(record, was_hopeless);
                }
            }
        }
    }

    /// Tasks that are still waiting when all counterparts have been compared have none, and follow the whole array.
    fn after_comparing(&mut self, owner: Uid, array: JobId) {
        if !self.reviews.is_comparing(array) && self.state.has_all_ended(array) {
            self.reviews.add(&self.state, owner, Awaited::ArrayEnd(array).waits());
        }
    }

    fn give_up_if_hopeless(&mut self, id: JobId, was_announced: bool) {
        let Some(job) = self.state.job(id).filter(|job| job.is_pending() && is_hopeless(job)) else { return };
        let kills = job.shape.ask.kill_on_invalid_dependency.unwrap_or(self.state.config.jobs.kill_invalid_dependents);
        if !was_announced {
            self.outbox.announce(Notice::DependencyFailed(id));
        }
        if kills {
            self.stop_job(id, Outcome::new(EndState::Cancelled, self.now).because("its dependency can never be met"));
        }
    }
}

fn is_hopeless(job: &Job) -> bool {
    job.dependency().is_some_and(Dependency::is_hopeless)
}

/// The array and the tasks, if the condition is the `aftercorr` of a record that stands for many.
fn counterparts_of(job: &Job, condition: Condition) -> Option<(JobId, &Indices)> {
    match (condition.when, condition.target, &job.status.member) {
        (When::Corresponding, Target::Array(array), Member::Waiting { indices, .. }) => Some((array, indices)),
        _ => None,
    }
}

/// The first task speaks for all: a failure's mark is on a record whose counterparts failed together.
fn has_counterparts_in_memory(state: &State, job: &Job, condition: Condition) -> bool {
    counterparts_of(job, condition).and_then(|(array, indices)| state.task(array, indices.first()?)).is_some()
}

/// The end of the whole array says nothing yet of a record whose tasks have not all been compared with theirs.
fn must_wait_for_counterparts(state: &State, reviews: &Reviews, job: &Job, condition: Condition) -> bool {
    counterparts_of(job, condition).is_some_and(|(array, _)| reviews.is_comparing(array) && state.has_all_ended(array))
}

/// Puts the next batch of the array's tasks at the head of the owner's reviews, and the rest behind it.
fn take_next_tasks(
    state: &State,
    reviews: &mut Reviews,
    owner: Uid,
    array: JobId,
    first: u32,
    from: JobId,
    budget: &Budget,
) {
    let Some(members) = state.index.arrays.get(&array) else { return };
    let mut tasks = members.tasks.range(first..);
    let records: Vec<JobId> = tasks.by_ref().take(budget.looks_left() / 4 + 1).map(|(_, &id)| id).collect();
    let next = tasks.next().map(|(&index, _)| index);
    if let Some(index) = next {
        reviews.push_front(owner, Review::AllTasks { array, index, from });
    }
    let last = next.map_or(u32::MAX, |next| next - 1);
    reviews.push_front(owner, Review::Waits(Awaited::Task(array, first).waits_until(Awaited::Task(array, last))));
    reviews.push_front(owner, Review::Counterparts { array, records, from });
}

/// Sets of the tasks that these records have, if they have ended, each with whether those completed.
fn ended_tasks(state: &State, records: &[JobId]) -> Vec<(bool, Indices)> {
    let mut sets = Vec::new();
    let mut completed_tasks = Vec::new();
    let mut failed_tasks = Vec::new();
    for job in records.iter().filter_map(|&id| state.job(id)) {
        let Some(outcome) = job.life().ended() else { continue };
        match (&job.status.member, outcome.state == EndState::Completed) {
            (&Member::Task { index, .. }, true) => completed_tasks.push(index),
            (&Member::Task { index, .. }, false) => failed_tasks.push(index),
            (member, completed) => sets.push((completed, member.indices())),
        }
    }
    sets.extend([(true, completed_tasks.into_iter().collect()), (false, failed_tasks.into_iter().collect())]);
    sets
}

/// Gives those of the record's tasks whose counterparts are among `tasks` a record of their own, and settles their
/// `aftercorr` on the array. Returns that record.
fn settle_counterparts(
    state: &mut StateWriter,
    now: Timestamp,
    id: JobId,
    array: JobId,
    tasks: &Indices,
    completed: bool,
) -> Option<JobId> {
    let job = state.job(id).filter(|job| job.life().ended().is_none())?;
    let dependency = job.dependency()?;
    let on_array =
        [Target::Job(array), Target::Array(array)].into_iter().flat_map(|target| dependency.conditions_on(target));
    let is_unsettled =
        |condition: &Condition| condition.when == When::Corresponding && (completed || !condition.failed);
    let conditions: Vec<Condition> = on_array.filter(is_unsettled).collect();
    let common = match &job.status.member {
        Member::Waiting { indices, .. } => indices.intersection(tasks),
        member => member.indices().intersection(tasks),
    };
    if conditions.is_empty() || common.is_empty() {
        return None;
    }
    let record = split(state, id, common);
    revise(state, now, record, conditions, |_, _, _| Some(Progress::of(When::Corresponding, completed)));
    Some(record)
}

/// Drops those of these conditions that are met, and marks those that have failed. `judge` gives `None` for one that
/// stays as it is. True if any has changed.
fn revise(
    state: &mut StateWriter,
    now: Timestamp,
    id: JobId,
    conditions: Vec<Condition>,
    judge: impl Fn(&State, &Job, Condition) -> Option<Progress>,
) -> bool {
    let Some(job) = state.job(id).filter(|job| job.life().ended().is_none()) else { return false };
    let Some(dependency) = job.dependency() else { return false };
    let (revision, from) = revision(dependency, conditions, |condition| judge(state, job, condition));
    if revision == Revision::default() {
        return false;
    }
    let begin = job.status.gates.begin.max(from.filter(|&from| from > now));
    if dependency.is_fulfilled_by(&revision) {
        edit_gates(state, now, id, |gates| {
            gates.dependency = None;
            gates.begin = begin;
        });
    } else {
        if begin != job.status.gates.begin {
            state.change(id, JobChange::Begin(begin));
        }
        state.change(id, JobChange::Revised(revision));
    }
    true
}

/// The arrays that the job's `aftercorr` conditions name.
fn corresponding_arrays(job: &Job) -> BTreeSet<JobId> {
    let whole = |condition: Condition| match (condition.when, condition.target) {
        (When::Corresponding, Target::Job(id) | Target::Array(id)) => Some(id),
        _ => None,
    };
    job.conditions().filter_map(whole).collect()
}
