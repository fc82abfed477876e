//! `scontrol update job`. A pending job is admitted again with its changes, and so is one that is about to be.
//! A running one can change little.

use std::sync::Arc;

use muster_model::{JobId, Span, TimeLimit, Timestamp};

use super::admit::limits::check_limits;
use super::admit::{Applicant, BAD_TIME, admit, check_favours};
use super::authorize::authorize;
use super::control::hold::{check_hold, hold};
use super::control::release::check_release;
use super::dependencies::admit::{admit_gates, check_for_circle};
use super::dependencies::edit_gates;
use super::requeue::next_shape;
use super::submit::check_queue_memory;
use super::{Caller, Right};
use crate::domain::*;
use crate::sched::pools::Pools;
use crate::state::{Event, JobChange};
use crate::{Core, Order, Refusal, State};

impl Core {
    /// Returns what the caller should be told.
    pub(super) fn update_job(
        &mut self,
        caller: &Caller,
        id: JobId,
        update: &JobUpdate,
    ) -> Result<Vec<String>, Refusal> {
        let job = self.state.unfinished(id)?;
        self.authorize_update(caller, job, update)?;
        // Running jobs are few, and an owner's limit stops no operator.
        if job.life().alive().is_none() && self.authorize(caller, Right::Operate).is_err() {
            check_queue_memory(&self.state, job.shape.owner.uid)?;
        }
        let request = &update.request;
        let mut patch = update.request.ask.clone();
        // As in Slurm, priority 0 is a hold, and any other lifts one.
        let wants_hold = request.hold.or(patch.priority.map(|priority| priority == 0));
        patch.priority = patch.priority.filter(|&priority| priority > 0);
        check_favours(&self.state, caller, &patch)?;
        match wants_hold {
            Some(true) => check_hold(job)?,
            Some(false) => check_release(&self.state, caller, job)?,
            None => {}
        }
        let array = job.array().and_then(|array| self.state.array(array)).cloned();
        if update.throttle.is_some() && array.is_none() {
            return Err(Refusal::invalid("Invalid job array specification", "the job is not an array"));
        }
        patch.time_limit = new_limit(&self.state, caller, job, update)?;
        let patch = with_cpus(job, update, patch)?;
        let labels = job.labels.patched(&request.labels);
        let asked = admit_gates(&self.state, self.now, request, &update.history)?;
        if let Some(dependency) = &asked.dependency {
            check_for_circle(&self.state, job, dependency)?;
        }

        let earlier_name = job.namesake_key();
        let present = job.shape.clone();
        let old = next_shape(job);
        let is_requeueing = job.life().is_requeueing();
        let is_running = job.life().alive().is_some();
        let mut ask = updated(&old.ask, &patch);
        let mut warnings = Vec::new();
        let harmless = Ask { requeue: patch.requeue, nice: patch.nice, priority: patch.priority, ..Ask::default() };
        let shape = if is_running {
            let moves_files = (&labels.work_dir, &labels.stdin, &labels.stdout, &labels.stderr)
                != (&job.labels.work_dir, &job.labels.stdin, &job.labels.stdout, &job.labels.stderr);
            let changes_more = patch != Ask { time_limit: patch.time_limit, ..harmless };
            if changes_more || moves_files || request.begin.is_some() || request.dependency.is_some() {
                return Err(Refusal::not_pending());
            }
            Arc::new(Shape::new(old.owner.clone(), old.kind, ask)?)
        } else if ask == old.ask || patch == harmless {
            Arc::new(Shape::new(old.owner.clone(), old.kind, ask)?)
        } else {
            // An architecture that was only the default must not stand in the way of other nodes.
            if ask.arch == labels.submit_arch.map(ArchChoice::Only) && patch.arch.is_none() {
                ask.arch = None;
            }
            let shape;
            (shape, warnings) = admit_again(&self.state, &mut self.schedule.pools, self.now, caller, id, ask, &labels)?;
            shape
        };

        if shape != old {
            self.schedule.withdraw_promises();
        }
        if is_requeueing {
            // The attempt that is ending stays on record with the account and the licences that it had.
            self.state.change(id, JobChange::NextAsk(Box::new(shape.ask.clone())));
            self.state.change(id, JobChange::Request(present, Arc::new(labels)));
        } else {
            self.state.change(id, JobChange::Request(shape, Arc::new(labels)));
        }
        if let Some(name) = self.state.job(id).map(Job::namesake_key).filter(|name| *name != earlier_name) {
            self.reviews.add_first_namesake(&self.state, &earlier_name);
            self.reviews.add_first_namesake(&self.state, &name);
        }
        if let Some(limit) = patch.time_limit.filter(|_| is_running) {
            self.state.change(id, JobChange::Limit(limit));
            self.outbox.order_all(&self.state, id, Order::Adjust);
        }
        if let Some((array, throttle)) = array.zip(update.throttle) {
            self.state
                .emit(Event::ArrayPut(Array { throttle: Some(throttle).filter(|&throttle| throttle > 0), ..array }));
        }
        edit_gates(&mut self.state, self.now, id, |gates| {
            gates.begin = if request.begin.is_some() { asked.begin } else { gates.begin.max(asked.begin) };
            if request.dependency.is_some() {
                gates.dependency = asked.dependency;
            }
        });
        // Before the review, which may give some of its tasks records of their own.
        match wants_hold {
            Some(true) => hold(&mut self.state, self.now, caller, id, false)?,
            Some(false) => self.release(caller, id)?,
            None => {}
        }
        if request.dependency.is_some() {
            self.review_dependency(id, &update.history);
        }
        Ok(warnings)
    }
}

/// A count of nodes takes the place of a range.
pub(super) fn updated(ask: &Ask, patch: &Ask) -> Ask {
    let mut ask = ask.patched(patch);
    if patch.min_nodes.is_some() && patch.max_nodes.is_none() {
        ask.max_nodes = None;
    }
    ask
}

/// With admission's warnings.
fn admit_again(
    state: &State,
    pools: &mut Pools,
    now: Timestamp,
    caller: &Caller,
    id: JobId,
    ask: Ask,
    labels: &Labels,
) -> Result<(Arc<Shape>, Vec<String>), Refusal> {
    let job = state.job(id).ok_or_else(Refusal::no_such_job)?;
    let old = next_shape(job);
    let leader = job.leader();
    let jobs = job.multiplicity();
    let mut shapes: Vec<Arc<Shape>> = state.parts_of(job).map(next_shape).collect();

    let who = Applicant { caller, owner: &old.owner, kind: old.kind, earlier: Some(&old.ask) };
    let mut warnings = Vec::new();
    let shape = admit(state, pools, now, &who, ask, labels, &mut warnings)?;
    if shape.time_limit() > old.time_limit() && authorize(state, caller, Right::Operate).is_err() {
        let partitions = shape.partitions().filter_map(|name| state.partition(name));
        let most = partitions.map(|partition| partition.config.max_time).max().unwrap_or_default();
        if shape.time_limit() > most {
            return Err(Refusal::invalid(BAD_TIME, format!("the most that its partition allows is {most}")));
        }
    }
    if let Some(own) = shapes.get_mut((id.0 - leader.0) as usize) {
        *own = shape.clone();
    }
    check_limits(state, now, &who, leader, &mut shapes, jobs, &mut Vec::new())?;
    Ok((shape, warnings))
}

/// Only an operator may give a running job more time than it has.
pub(super) fn new_limit(
    state: &State,
    caller: &Caller,
    job: &Job,
    update: &JobUpdate,
) -> Result<Option<TimeLimit>, Refusal> {
    let current = job.life().alive().map_or_else(|| next_shape(job).time_limit(), |run| run.limit);
    let shifted = |seconds: i64| {
        let limit =
            current.finite().map(|limit| limit.secs().saturating_add_signed(seconds)).filter(|&seconds| seconds > 0);
        let limit = limit.ok_or_else(|| {
            Refusal::invalid("Requested time limit is invalid", "the change would leave no finite limit above zero")
        })?;
        Ok(TimeLimit::Finite(Span::from_secs(limit)))
    };
    let limit = update.time_change.map(shifted).transpose()?.or(update.request.ask.time_limit);
    if job.life().alive().is_some() && limit.is_some_and(|limit| limit > current) {
        authorize(state, caller, Right::Operate)?;
    }
    Ok(limit)
}

/// The patch with the update's count of CPUs. As in Slurm, the tasks stay as many as they are if each can get a CPU.
pub(super) fn with_cpus(job: &Job, update: &JobUpdate, patch: Ask) -> Result<Ask, Refusal> {
    let Some(cpus) = update.cpus else { return Ok(patch) };
    let earlier = &next_shape(job).ask;
    let needs = Needs::of(&updated(earlier, &patch))?;
    let tasks = needs.least_tasks();
    let choices = [
        Ask { cpus_per_task: Some(cpus / tasks), ..Ask::default() },
        Ask { tasks: Some(cpus / needs.cpus_per_task), ..Ask::default() },
    ];
    let gives_them = |patch: &Ask| {
        let own = Needs::of(&updated(earlier, patch));
        own.is_ok_and(|own| own.least().cpus == u64::from(cpus) && own.min_nodes >= needs.min_nodes)
    };
    choices.iter().map(|choice| patch.or(choice)).find(gives_them).ok_or_else(|| {
        let cause = format!("{cpus} CPUs do not suit the rest of the job's request; change NumTasks and CPUsPerTask");
        Refusal::invalid("Task count specification invalid", cause)
    })
}
