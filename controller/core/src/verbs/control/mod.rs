//! One action on all the jobs that a command means: `scancel`, and `scontrol`'s verbs for jobs.

mod action;
mod cancel;
pub(super) mod hold;
pub(super) mod ongoing;
pub(super) mod release;
mod search;
mod signal;
mod suspend;
mod top;

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_model::{Indices, JobId, StepId, Uid};

use self::hold::hold;
use self::ongoing::{Control, MAX_REFUSALS};
use self::search::Search;
use super::Right;
use super::authorize::authorize;
use super::budget::Budget;
use super::crontab::check_cancel;
use super::lifecycle::notify;
use super::restore::unfinished_restore;
use super::split::{check_interleaving, split};
use super::submit::{check_queue_memory, check_room};
use crate::domain::*;
use crate::state::{Event, JobChange};
use crate::{Controlled, Core, Effect, Refusal, State};

#[derive(Debug, PartialEq)]
pub enum Controlling {
    Done(Controlled),
    /// It goes on in later turns, and ends with an [`Effect::Controlled`].
    Ongoing(ControlId),
}

impl Core {
    /// With the same `key`, what must not take effect twice does not.
    pub fn control(&mut self, caller: &Caller, filter: JobFilter, action: Action, key: u64) -> Controlling {
        // Some of them may yet turn out to be running.
        if let Some(refusal) = unfinished_restore(&self.state).filter(|_| filter.held_by_restore) {
            return Controlling::Done(Controlled { refusals: vec![(String::new(), refusal)], ..Controlled::default() });
        }
        if let Some(result) = self.controls.unclaimed.remove(&(caller.user.uid, key)).filter(|_| key != 0) {
            return Controlling::Done(result);
        }
        let last_job = JobId(self.state.counters.last_job);
        let request = Arc::new(ControlRequest { caller: caller.clone(), filter, action, key, last_job });
        if let Some(id) = self.controls.retried_by(&request) {
            return Controlling::Ongoing(id);
        }
        let mut control = Control::new(&self.state, request.clone());
        if self.work_on(&mut control) {
            return Controlling::Done(control.result);
        }
        let id = self.controls.next_id();
        // A start may go over some of its jobs again, and only the key tells which of them it has been done to.
        if key != 0 || request.action.is_repeatable() {
            self.state.emit(Event::ControlBegun(id, request));
        }
        self.store_progress(id, &control);
        self.add_control(id, control);
        Controlling::Ongoing(id)
    }

    pub(crate) fn resume_controls(&mut self) {
        for (id, (request, progress)) in self.state.controls.clone() {
            self.add_control(id, Control::resume(&self.state, request, progress));
        }
    }

    pub(super) fn drop_controls(&mut self) {
        while let Some((id, _)) = self.controls.take_next() {
            self.state.emit(Event::ControlEnded(id));
        }
    }

    fn add_control(&mut self, id: ControlId, mut control: Control) {
        control.owners_of_targets =
            owners_of_targets(&self.state, control.request.action.dependency().unwrap_or_default());
        self.controls.add(id, control);
    }

    fn store_progress(&mut self, id: ControlId, control: &Control) {
        if let Some(progress) = control.progress().filter(|_| self.state.controls.contains_key(&id)) {
            self.state.emit(Event::ControlAdvanced(id, progress));
        }
    }

    /// The commands that are not done take turns.
    pub(super) fn continue_control(&mut self) {
        let Some((id, mut control)) = self.controls.take_next() else { return };
        if let Some(search) = &mut control.search {
            search.catch_up(&self.state, JobId(control.last_id_seen.0.saturating_add(1)));
        }
        if self.work_on(&mut control) {
            self.state.emit(Event::ControlEnded(id));
            if control.is_resumed {
                let ControlRequest { caller, key, .. } = &*control.request;
                self.controls.unclaimed.insert((caller.user.uid, *key), control.result.clone());
            }
            self.outbox.push(Effect::Controlled(id, control.result));
        } else {
            self.store_progress(id, &control);
            self.controls.put_back(id, control);
        }
    }

    /// For one turn. True if it is done.
    fn work_on(&mut self, control: &mut Control) -> bool {
        let mut budget = self.budget();
        while !control.is_done() && !budget.is_spent() {
            if let Some(search) = control.search.take() {
                self.go_on_searching(control, search, &mut budget);
            } else if let Some(selector) = control.next_selector() {
                self.begin_search(control, selector, &mut budget);
            } else if let Some(id) = control.running.pop_front() {
                budget.change_job();
                if self.state.job(id).is_some_and(|job| control.request.action.reaches(job.life())) {
                    self.control_one(control, id, None);
                }
            } else {
                control.tops.go_on(&mut self.state, &mut self.schedule, &mut budget);
            }
        }
        control.last_id_seen = JobId(self.state.counters.last_job);
        control.is_done()
    }

    fn begin_search(&mut self, control: &mut Control, selector: Selector, budget: &mut Budget) {
        let is_one_part = selector.step.is_none() && selector.offset > Some(0);
        if control.request.action == Action::Cancel && is_one_part && self.select(&selector).next().is_some() {
            let phrase = "Operation not permitted on individual component of heterogeneous job";
            let refusal = Refusal::invalid(phrase, format!("its parts end together; cancel {}", selector.id));
            return control.refuse(selector.to_string(), refusal);
        }
        control.last_leader = None;
        control.changed_before_search = control.result.changed;
        control.search = Some(Search::of(&self.state, selector, self.jobs_per_turn, budget));
    }

    fn go_on_searching(&mut self, control: &mut Control, mut search: Search, budget: &mut Budget) {
        // Nodes that a long cancellation freed at its beginning would go to jobs that it has yet to come to.
        let is_long = control.request.filter.jobs.len() > self.jobs_per_turn
            || search.is_longer_than(&self.state, self.jobs_per_turn);
        let has_step = search.selector.as_ref().is_some_and(|selector| selector.step.is_some());
        let puts_off_running =
            control.request.action.cancels() && !has_step && (is_long || !control.running.is_empty());

        // All are chosen before any is changed, since the parts of a job change together.
        let mut chosen = Vec::new();
        while let Some(id) = search.next(&self.state, budget) {
            let Some(job) = self.state.job(id).filter(|job| self.is_meant(control, &mut search, job)) else { continue };
            if control.request.action.reaches(job.life()) {
                search.has_reached = true;
            } else if job.array().is_some() {
                search.unreached.extend((search.unreached.len() < MAX_REFUSALS).then_some(id));
                continue;
            }
            if puts_off_running && job.life().active().is_some() {
                control.running.push_back(id);
            } else {
                budget.change_job();
                budget.look_at(control.request.action.extra_cost(&self.state, job));
                chosen.push(id);
            }
        }
        // Tasks that have ended are no fault of a request for their whole array.
        if search.is_done() && !search.has_reached {
            chosen.append(&mut search.unreached);
        }
        for id in chosen {
            self.control_one(control, id, search.selector.as_ref());
        }
        if !search.is_done() {
            control.search = Some(search);
        } else if let Some(selector) = search.selector.filter(|_| !search.has_found) {
            control.refuse(selector.to_string(), Refusal::no_such_job());
        }
    }

    fn is_meant(&self, control: &Control, search: &mut Search, job: &Job) -> bool {
        let ControlRequest { caller, filter, .. } = &*control.request;
        if job.family() > control.request.last_job {
            return false;
        }
        let Some(selector) = &search.selector else {
            // Whoever names a user is told that those jobs are not theirs to change.
            return job.life().ended().is_none()
                && self.passes(filter, job)
                && (!filter.uids.is_empty() || self.authorize_job(caller, job, Right::Manage).is_ok());
        };
        let is_named = selector.matches(job) && self.is_visible(job);
        search.has_found |= is_named;
        is_named && self.passes(filter, job)
    }

    fn control_one(&mut self, control: &mut Control, mut id: JobId, selector: Option<&Selector>) {
        let Some(job) = self.state.job(id) else { return };
        let name = job.to_string();
        let owner = job.shape.owner.uid;
        let step = selector.and_then(|selector| selector.step);
        if let Err(refusal) = self.authorize_job(&control.request.caller, job, control.request.action.right()) {
            return control.refuse(name, refusal);
        }
        if control.request.action.cancels()
            && step.is_none()
            && let Err(refusal) = check_cancel(&self.state, job, &control.request.filter)
        {
            return control.refuse(name, refusal);
        }
        control.owners.insert(owner);
        let is_repeat = control.request.key != 0 && job.status.last_key == control.request.key;
        let reaches_all_parts = control.request.action.reaches_all_parts() && step.is_none();
        let is_later_part = reaches_all_parts && control.last_leader.replace(job.leader()) == Some(job.leader());
        if is_repeat || is_later_part {
            control.result.changed += 1;
            return;
        }
        if let Some(wanted) = selector.and_then(|selector| selector.indices.as_ref())
            && let Member::Waiting { indices, .. } = &job.status.member
            && (job.is_pending() || control.request.action.is_requeue())
        {
            let taken = wanted.intersection(indices);
            if taken.len() < indices.len()
                && let Err(refusal) = check_room_to_split(&self.state, &control.request, job, &taken)
            {
                return control.refuse(name, refusal);
            }
            id = split(&mut self.state, id, taken);
        }
        if let Err(refusal) = self.act(control, id, step) {
            return control.refuse(name, refusal);
        }
        control.result.changed += 1;
        if control.request.action == Action::Top {
            control.tops.add(&self.state, control.selectors_begun, id);
        }
        if control.request.key != 0 && !control.request.action.is_repeatable() {
            self.state.change(id, JobChange::Keyed(control.request.key));
        }
    }

    fn act(&mut self, control: &mut Control, id: JobId, step: Option<StepId>) -> Result<(), Refusal> {
        let ControlRequest { caller, action, .. } = &*control.request.clone();
        let Self { state, outbox, now, .. } = self;
        match (action, step) {
            (Action::Cancel, None) => self.cancel(caller, id),
            (Action::Signal(..), None) if action.cancels() => self.cancel(caller, id),
            (Action::Cancel, Some(step)) => signal::cancel_step(state, outbox, id, step),
            (&Action::Signal(signal, target), _) => signal::signal(state, outbox, id, step, signal, target),
            (&Action::Hold { for_owner }, _) => hold(&mut self.state, self.now, caller, id, for_owner),
            (Action::Release, _) => self.release(caller, id),
            (&Action::Requeue { hold }, _) => self.requeue(caller, id, hold.then_some(Hold::Requeued)),
            (Action::SpecialExit, _) => self.requeue(caller, id, Some(Hold::SpecialExit)),
            (Action::Suspend, _) => suspend::suspend_or_resume(state, outbox, caller, id, Transition::Suspend(*now)),
            (Action::Resume, _) => suspend::suspend_or_resume(state, outbox, caller, id, Transition::Resume(*now)),
            (Action::Update(update), _) => self.update_job(caller, id, update).map(|warnings| control.warn(warnings)),
            (Action::Notify(line), _) => {
                state.running(id)?;
                notify(&self.state, &mut self.outbox, id, line.clone());
                Ok(())
            }
            (Action::Top, _) => top::check_top(state, id),
        }
    }
}

fn owners_of_targets(state: &State, dependency: &str) -> BTreeSet<Uid> {
    let Ok(dependency) = dependency.parse::<Dependency>() else { return BTreeSet::new() };
    let any_record = |id: JobId| state.job(id).or_else(|| state.job(state.index.arrays.get(&id)?.jobs().next()?));
    dependency
        .conditions()
        .filter_map(|condition| any_record(condition.target.id()?))
        .map(|job| job.shape.owner.uid)
        .collect()
}

/// Tasks that are changed apart from their array get a record of their own. An owner's limits stop no operator.
fn check_room_to_split(state: &State, request: &ControlRequest, job: &Job, taken: &Indices) -> Result<(), Refusal> {
    check_interleaving(state, job, taken, request.action.cancels())?;
    if authorize(state, &request.caller, Right::Operate).is_ok() {
        return Ok(());
    }
    let owner = job.shape.owner.uid;
    if request.action == Action::Cancel { check_queue_memory(state, owner) } else { check_room(state, owner) }
}
