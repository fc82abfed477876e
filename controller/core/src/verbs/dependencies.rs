//! The gates before the queue: holds, begin times, and above all dependencies.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{JobId, Span, Timestamp};

use crate::domain::*;
use crate::state::JobChange;
use crate::{Core, Notice, Refusal};

enum Standing {
    /// From this time on.
    Met(Timestamp),
    Open,
    Failed,
}

impl Standing {
    /// For a target that has left memory: it has ended, but how is not known.
    fn of_forgotten(when: When) -> Self {
        if matches!(when, When::Started(_) | When::Ended) { Self::Met(Timestamp(0)) } else { Self::Failed }
    }

    fn of(when: When, completed: bool) -> Self {
        match when {
            When::Succeeded | When::Corresponding if !completed => Self::Failed,
            When::Failed if completed => Self::Failed,
            _ => Self::Met(Timestamp(0)),
        }
    }
}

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

    /// `history` says whether jobs that have left memory completed.
    pub(super) fn admit_dependency(
        &self,
        text: &str,
        history: &BTreeMap<JobId, bool>,
    ) -> Result<Option<Box<Dependency>>, Refusal> {
        let Dependency { any, conditions } = if text == "0" { "" } else { text }.parse()?;
        let (mut open, mut is_one_met) = (Vec::new(), false);
        for mut condition in conditions {
            if let Target::Job(id) | Target::Array(id) = condition.target {
                condition.target = if self.state.array(id).is_some() { Target::Array(id) } else { Target::Job(id) };
            }
            let is_known = |id: &JobId| self.state.job(*id).is_some() || self.state.array(*id).is_some();
            let is_no_task = matches!(condition.target, Target::Task(array, index) if self.state.array(array).is_some() && self.task(array, index).is_none() && !self.has_lost_tasks(array));
            match condition.target.id().filter(|id| !is_known(id) || is_no_task) {
                None => open.push(condition),
                Some(id) => match history.get(&id).map(|&completed| Standing::of(condition.when, completed)) {
                    None => {
                        return Err(Refusal::invalid(
                            BAD_DEPENDENCY,
                            format!(
                                "there is no such job as in {}",
                                condition.to_string().replace("(unfulfilled)", "")
                            ),
                        ));
                    }
                    Some(Standing::Failed) => open.push(Condition { failed: true, ..condition }),
                    Some(_) => is_one_met = true,
                },
            }
        }
        Ok((!(open.is_empty() || any && is_one_met)).then(|| Box::new(Dependency { any, conditions: open })))
    }

    /// The record that holds an array's task.
    pub(super) fn task(&self, array: JobId, index: u32) -> Option<&Job> {
        let members = self.state.index.arrays.get(&array)?;
        let holds =
            |job: &&Job| matches!(&job.status.member, Member::Waiting { indices, .. } if indices.contains(index));
        let own = members.tasks.get(&index).and_then(|&id| self.state.job(id));
        own.or_else(|| members.waiting.iter().filter_map(|&id| self.state.job(id)).find(holds))
    }

    /// Some of its tasks have ended and left memory.
    fn has_lost_tasks(&self, array: JobId) -> bool {
        let (Some(members), Some(summary)) = (self.state.index.arrays.get(&array), self.state.array(array)) else {
            return false;
        };
        let waiting: u32 = members.waiting.iter().filter_map(|&id| self.state.job(id)).map(Job::multiplicity).sum();
        members.tasks.len() as u32 + waiting < summary.count
    }

    /// Whether following the dependency leads back to the job.
    pub(super) fn is_circular(&self, job: &Job, dependency: &Dependency) -> bool {
        let mut seen = BTreeSet::new();
        let mut frontier: Vec<JobId> =
            dependency.conditions.iter().filter_map(|condition| condition.target.id()).collect();
        while let Some(id) = frontier.pop() {
            if id == job.id || id == job.family() {
                return true;
            }
            if seen.insert(id) {
                frontier.extend(
                    self.state
                        .job(id)
                        .into_iter()
                        .flat_map(Job::conditions)
                        .filter_map(|condition| condition.target.id()),
                );
            }
        }
        false
    }

    /// For a job whose dependency is new, or was not followed while it had ended.
    pub(super) fn review_dependency(&mut self, id: JobId) {
        let corresponding = self
            .state
            .job(id)
            .into_iter()
            .flat_map(Job::conditions)
            .filter(|condition| condition.when == When::Corresponding);
        let members = corresponding.filter_map(|condition| self.state.index.arrays.get(&condition.target.id()?));
        let ended = members
            .flat_map(|members| members.tasks.values().copied())
            .filter(|&task| self.state.job(task).is_some_and(|task| task.life().ended().is_some()));
        for task in ended.collect::<Vec<_>>() {
            self.review(id, Some(task));
        }
        self.review(id, None);
        self.tell_dependents_now();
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
                self.review(dependent, Some(id));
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

    /// Looks again at the conditions that concern the job that has `changed`, or at all.
    fn review(&mut self, mut id: JobId, changed: Option<JobId>) {
        let changed = changed.and_then(|changed| self.state.job(changed));
        let concerned = changed.map(|changed| [changed.id, changed.family()]);
        let concerns = |condition: &Condition| {
            concerned.zip(condition.target.id()).is_none_or(|(ids, target)| ids.contains(&target))
        };
        let Some(job) = self.state.job(id).filter(|job| job.is_pending()) else { return };
        if let (Member::Waiting { indices, .. }, Some(changed)) = (&job.status.member, changed)
            && let Member::Task { index, .. } = changed.status.member
            && changed.life().ended().is_some()
            && indices.contains(index)
            && job.conditions().iter().any(|condition| condition.when == When::Corresponding && concerns(condition))
        {
            id = self.split(id, [index].into_iter().collect());
        }

        let Some((job, before)) =
            self.state.job(id).and_then(|job| Some((job, job.status.gates.dependency.as_deref()?)))
        else {
            return;
        };
        let (mut open, mut met) = (Vec::with_capacity(before.conditions.len()), None);
        for &condition in &before.conditions {
            match concerns(&condition)
                .then(|| self.standing(job, condition).unwrap_or(Standing::of_forgotten(condition.when)))
            {
                None => open.push(condition),
                Some(Standing::Open) => open.push(Condition { failed: false, ..condition }),
                Some(Standing::Failed) => open.push(Condition { failed: true, ..condition }),
                Some(Standing::Met(from)) => met = met.max(Some(from)),
            }
        }
        let rest = (!(open.is_empty() || before.any && met.is_some()))
            .then(|| Box::new(Dependency { any: before.any, conditions: open }));
        let is_hopeless = rest.as_ref().is_some_and(|rest| rest.is_hopeless());
        let (is_news, kills) = (
            !before.is_hopeless(),
            job.shape.ask.kill_on_invalid_dependency.unwrap_or(self.state.config.jobs.kill_invalid_dependents),
        );
        let delay = met.filter(|&from| from > self.now);
        self.edit_gates(id, |gates| (gates.dependency, gates.begin) = (rest, gates.begin.max(delay)));
        if is_hopeless && is_news {
            self.announce(Notice::DependencyFailed(id));
        }
        if is_hopeless && kills {
            self.stop_job(id, Outcome::new(EndState::Cancelled, self.now).because("its dependency can never be met"));
        }
    }

    /// `None` if its target has left memory.
    fn standing(&self, job: &Job, condition: Condition) -> Option<Standing> {
        let of_task = |array: JobId, index: u32| match self.task(array, index) {
            Some(task) => Some(self.standing_of_job(task, condition.when)),
            None => Some(Standing::of(condition.when, self.state.array(array)?.failed == 0)),
        };
        match (condition.target, &job.status.member) {
            (Target::Job(id), _) => Some(self.standing_of_job(self.state.job(id)?, condition.when)),
            (Target::Task(array, index), _) => of_task(array, index),
            (Target::Array(array), Member::Task { index, .. }) if condition.when == When::Corresponding => {
                of_task(array, *index)
            }
            (Target::Array(id), _) => {
                let array = self.state.array(id)?;
                Some(match condition.when {
                    When::Started(delay) if self.state.index.arrays.get(&id)?.pending == 0 => {
                        Standing::Met(self.now + delay)
                    }
                    when if array.ended == array.count => Standing::of(when, array.failed == 0),
                    _ => Standing::Open,
                })
            }
            (Target::Namesakes, _) => {
                let first = self.state.index.namesakes.get(&job.namesake_key()).and_then(|jobs| jobs.first());
                Some(if first.is_some_and(|&(family, _)| family < job.family()) {
                    Standing::Open
                } else {
                    Standing::Met(self.now)
                })
            }
        }
    }

    fn standing_of_job(&self, target: &Job, when: When) -> Standing {
        let started = target.life().run().and_then(|run| run.started);
        match (when, target.life().ended()) {
            (When::Started(delay), ended) => {
                let since = started.or(ended.map(|outcome| outcome.at));
                since.map_or(Standing::Open, |since| {
                    Standing::Met(if delay == Span::ZERO { self.now } else { since + delay })
                })
            }
            (_, Some(outcome)) => Standing::of(when, outcome.state == EndState::Completed),
            (_, None) => Standing::Open,
        }
    }
}
