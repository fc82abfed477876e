//! The gates before the queue: holds, begin times, and above all dependencies.

mod admit;
mod standing;

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{Indices, JobId};
use standing::Standing;

use crate::domain::*;
use crate::state::JobChange;
use crate::{Core, Notice};

impl Core {
    /// Notes whether anything still keeps the job out of the queue.
    pub(super) fn opened(&self, gates: Gates) -> Gates {
        let is_open =
            gates.hold.is_none() && gates.dependency.is_none() && gates.begin.is_none_or(|begin| begin <= self.now);
        Gates { eligible: is_open.then(|| gates.eligible.unwrap_or(self.now)), ..gates }
    }

    pub(super) fn edit_gates(&mut self, id: JobId, edit: impl FnOnce(&mut Gates)) {
        let Some(job) = self.state.job(id) else { return };
        let mut gates = job.status.gates.clone();
        edit(&mut gates);
        let gates = self.opened(gates);
        if gates != job.status.gates {
            self.change(id, JobChange::Gates(gates));
        }
    }

    /// The record that holds an array's task.
    pub(super) fn task(&self, array: JobId, index: u32) -> Option<&Job> {
        let members = self.state.index.arrays.get(&array)?;
        let holds =
            |job: &&Job| matches!(&job.status.member, Member::Waiting { indices, .. } if indices.contains(index));
        let own = members.tasks.get(&index).and_then(|&id| self.state.job(id));
        own.or_else(|| members.waiting.iter().filter_map(|&id| self.state.job(id)).find(holds))
    }

    /// For a job whose dependency was not followed while it had ended.
    pub(super) fn review_dependency(&mut self, id: JobId) {
        self.review_new_dependency(id, &BTreeMap::new());
    }

    /// Catches up with all that has happened to its targets.
    pub(super) fn review_new_dependency(&mut self, id: JobId, history: &BTreeMap<Target, Past>) {
        let Some(job) = self.state.job(id).filter(|job| job.status.gates.dependency.is_some()) else { return };
        let mut records = BTreeSet::from([id]);
        for array in corresponding_arrays(job) {
            for (completed, tasks) in self.ended_counterparts(id, array, history) {
                for record in records.clone() {
                    let Some(part) = self.separate(record, &tasks) else { continue };
                    self.settle_corresponding(part, array, completed);
                    records.insert(part);
                }
            }
        }
        for record in records {
            self.revise(record, |core, job, condition| Some(core.standing(job, condition)));
            self.give_up_if_hopeless(record, false);
        }
        self.tell_dependents_now();
    }

    /// The tasks of the array that have completed, and those that have ended otherwise.
    fn ended_counterparts(&self, id: JobId, array: JobId, history: &BTreeMap<Target, Past>) -> [(bool, Indices); 2] {
        let Some(job) = self.state.job(id) else { return Default::default() };
        let past = history.get(&Target::Job(array));
        let in_memory: Vec<&Job> = match job.status.member {
            Member::Task { index, .. } => self.task(array, index).into_iter().collect(),
            _ => {
                let members = self.state.index.arrays.get(&array).into_iter().flat_map(|members| members.jobs());
                members.filter_map(|id| self.state.job(id)).collect()
            }
        };
        [true, false].map(|completed| {
            let mut tasks: Vec<u32> = Vec::new();
            if let Some(past) = past {
                let stored = if completed { &past.completed_tasks } else { &past.failed_tasks };
                let own = among(job, stored);
                tasks.extend(own.iter().filter(|&index| self.task(array, index).is_none()));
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
    fn separate(&mut self, id: JobId, indices: &Indices) -> Option<JobId> {
        let job = self.state.job(id).filter(|job| job.status.gates.dependency.is_some())?;
        let common = among(job, indices);
        (!common.is_empty()).then(|| self.split(id, common))
    }

    fn settle_corresponding(&mut self, id: JobId, array: JobId, completed: bool) {
        self.revise(id, |_, _, condition| {
            let is_meant = condition.when == When::Corresponding && condition.target.id() == Some(array);
            let names_one_task = matches!(condition.target, Target::Task(..));
            (is_meant && !names_one_task).then(|| Standing::of(When::Corresponding, completed))
        });
    }

    /// The job has started, ended or been requeued.
    pub(super) fn tell_dependents(&mut self, id: JobId) {
        self.watch.news.push(id);
        self.tell_dependents_now();
    }

    /// A loop, because a cancellation can run down a chain of any length.
    fn tell_dependents_now(&mut self) {
        if std::mem::replace(&mut self.watch.is_telling, true) {
            return;
        }
        while let Some(id) = self.watch.news.pop() {
            for dependent in self.dependents_of(id) {
                self.review(dependent, id);
            }
        }
        self.watch.is_telling = false;
    }

    fn dependents_of(&self, id: JobId) -> BTreeSet<JobId> {
        let (index, Some(job)) = (&self.state.index, self.state.job(id)) else { return BTreeSet::new() };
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
            if let Some(part) = self.separate(id, &changed.status.member.indices()) {
                self.settle_corresponding(part, array, completed);
                records.insert(part);
            }
        }
        for record in records {
            self.revise(record, |core, job, condition| {
                let is_concerned = condition.target.id().is_none_or(|target| concerned.contains(&target));
                is_concerned.then(|| core.standing(job, condition))
            });
            self.give_up_if_hopeless(record, was_hopeless);
        }
    }

    /// Drops the conditions that are met, and marks those that have failed. `judge` gives `None` for one that stays
    /// as it is.
    fn revise(&mut self, id: JobId, judge: impl Fn(&Self, &Job, Condition) -> Option<Standing>) {
        let Some(job) = self.state.job(id).filter(|job| job.life().ended().is_none()) else { return };
        let Some(dependency) = job.status.gates.dependency.as_deref() else { return };
        let (rest, from) = standing::remainder(dependency, |condition| judge(self, job, condition));
        let begin = from.filter(|&from| from > self.now);
        self.edit_gates(id, |gates| {
            gates.dependency = rest;
            gates.begin = gates.begin.max(begin);
        });
    }

    fn give_up_if_hopeless(&mut self, id: JobId, was_announced: bool) {
        let Some(job) = self.state.job(id).filter(|job| job.is_pending()) else { return };
        if !job.status.gates.dependency.as_ref().is_some_and(|dependency| dependency.is_hopeless()) {
            return;
        }
        let kills = job.shape.ask.kill_on_invalid_dependency.unwrap_or(self.state.config.jobs.kill_invalid_dependents);
        if !was_announced {
            self.announce(Notice::DependencyFailed(id));
        }
        if kills {
            self.stop_job(id, Outcome::new(EndState::Cancelled, self.now).because("its dependency can never be met"));
        }
    }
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
