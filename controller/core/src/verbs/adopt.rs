//! Taking on the jobs and steps that a node has and the store lacks, from the node's receipts.
//!
//! It happens in a node's first hello to this store and is committed with that, so no state is kept in between. The first
//! node to report a job brings all of it, and each of the others then fills in its own allocation.

use std::sync::Arc;

use muster_model::{Indices, JobId, RunKey, Span, StepId, TimeLimit, Timestamp, hostlist};

use super::RunReport;
use super::clients::await_client;
use super::clock::correct_start;
use super::fencing::count_silence_from_now;
use super::lifecycle::free_allocation;
use super::restore::{SKIPPED_STEPS, hold_as_restored, lift_hold_of_restore};
use super::split::split;
use super::volatile::Volatile;
use crate::domain::*;
use crate::state::{Event, JobChange, StateWriter};
use crate::{Core, Order, State};

/// A node's reckoning of a time limit differs from the controller's by the time that orders take.
const LIMIT_TOLERANCE: Span = Span::from_secs(30);

/// What a node keeps of one run.
#[derive(Debug, Clone, PartialEq)]
pub struct Receipts {
    pub job: Receipt,
    pub steps: Vec<(StepId, StepReceipt)>,
    /// Above those of all the steps that the node has had.
    pub next_step: u32,
    /// No lease shows that the last controller had not given the run up.
    pub may_be_stale: bool,
    /// If the job has left memory, when it ended.
    pub ended_in_history: Option<Timestamp>,
}

impl Core {
    /// This store has had no hello from the node, or none since it was restored.
    pub fn may_adopt_from(&self, node: NodeId) -> bool {
        self.state.node(node).record.incarnation.is_empty()
    }

    pub(super) fn adopt_run(&mut self, node: NodeId, report: &RunReport, receipts: Option<&Receipts>) {
        let key = report.run;
        if let Some(receipts) = receipts.filter(|receipts| is_news(&self.state, key, receipts)) {
            self.take_on(node, &receipts.job);
        }
        let Some(allocation) = self.state.attempt(key).and_then(|job| job.life().active()?.allocation(node)) else {
            return;
        };
        if allocation.stage == Stage::Cleared {
            return;
        }
        if let Some(receipts) = receipts.filter(|_| allocation.is_unknown()) {
            let allocation = Allocation { node, stage: allocation.stage, ..receipts.job.allocation.clone() };
            self.state.change(key.job, JobChange::AllocationFound(allocation, self.now));
        }
        let has_started = report.clock.is_some() || !report.running_steps.is_empty() || !report.ended_steps.is_empty();
        if has_started {
            self.begin_adopted(key.job);
            correct_start(&mut self.state, self.now, node, report);
        }
        if let Some(receipts) = receipts {
            self.state.change(key.job, JobChange::StepsSkipped(receipts.next_step.saturating_add(SKIPPED_STEPS)));
            for (id, step) in &receipts.steps {
                adopt_step(&mut self.state, key.job, node, *id, step);
            }
        }
        let is_script_host =
            |job: &Job| job.runs_script() && job.life().alive().is_some_and(|run| run.first_node() == node);
        let is_doubtful = !report.phase.is_stopped() && receipts.is_some_and(|receipts| receipts.may_be_stale);
        if is_doubtful && self.state.job(key.job).is_some_and(is_script_host) {
            // Its script would start now, perhaps after a later attempt's.
            return self.fail_on(key.job, node, "its record of the job may be out of date");
        }
        confirm_if_alive(&mut self.state, self.now, node, report);
    }

    fn take_on(&mut self, reporter: NodeId, receipt: &Receipt) {
        let runs: Option<Vec<Run>> = receipt.parts.iter().map(|part| run_of(&self.state, part)).collect();
        let Some(runs) = runs.filter(|runs| runs.iter().any(|run| run.allocation(reporter).is_some())) else { return };
        for part in receipt.parts.iter() {
            make_pending(&mut self.state, &mut self.volatile, self.now, part, receipt.array.as_ref());
        }
        let mut lacking = Vec::new();
        for (part, run) in receipt.parts.iter().zip(runs) {
            for node in run.nodes().filter(|&node| node != reporter) {
                // A node that its provider has shown to be gone will never report.
                let is_gone = self.state.node(node).is_off() && !self.state.node(node).is_awaited();
                if self.may_adopt_from(node) && !is_gone {
                    count_silence_from_now(&mut self.state, &mut self.volatile, self.now, node);
                } else {
                    lacking.push((part.id, node));
                }
            }
            self.state.change(part.id, JobChange::Life(Transition::Allocate(Box::new(run))));
            hold_as_restored(&mut self.state, self.now, part.id);
        }
        await_client(&self.state, &mut self.volatile, self.now, receipt.parts[0].id);
        // These have said what they run, and it was not among that.
        for (id, node) in lacking {
            self.fail_on(id, node, "it no longer has the job");
            self.clear_node(id, node, StepEnd::Lost);
        }
    }

    /// One node has started it, so all had prepared.
    fn begin_adopted(&mut self, id: JobId) {
        let Some(Life::Preparing(run)) = self.state.job(id).map(Job::life) else { return };
        let allocated = run.allocated;
        for part in self.state.part_ids(id) {
            let nodes: Vec<NodeId> =
                self.state.job(part).and_then(|job| job.life().run()).into_iter().flat_map(Run::nodes).collect();
            for node in nodes {
                self.state.change(part, JobChange::NodePrepared(node));
            }
        }
        self.begin_at(id, allocated);
        // The order may not have reached those that have reported already.
        for part in self.state.part_ids(id) {
            self.outbox.order_all(&self.state, part, Order::Start);
        }
    }
}

/// Whether the run began after all that the store has of its job.
fn is_news(state: &State, key: RunKey, receipts: &Receipts) -> bool {
    let Some(part) = receipts.job.parts.iter().find(|part| part.id == key.job) else { return false };
    let is_after = |end: Timestamp| end < part.allocated;
    let task = match part.status.member {
        Member::Task { array, index } => state.task(array, index),
        _ => None,
    };
    let Some(job) = task.or(state.job(key.job)) else { return receipts.ended_in_history.is_none_or(is_after) };
    if job.id != key.job && state.job(key.job).is_some_and(|other| !other.is_pending()) {
        return false;
    }
    let is_same_job = job.status.submitted == part.status.submitted && job.shape.owner == part.shape.owner;
    is_same_job
        && match job.life() {
            Life::Pending => job.status.attempt <= key.attempt,
            Life::Ended(_, outcome) => job.id == key.job && job.status.attempt < key.attempt && is_after(outcome.at),
            _ => job.id == key.job && job.status.attempt < key.attempt,
        }
}

/// With no allocation known yet. `None` if the configuration has never had one of its nodes.
fn run_of(state: &State, part: &PartReceipt) -> Option<Run> {
    let names = hostlist::expand(&part.nodes).ok()?;
    let nodes: Vec<NodeId> = names.iter().map(|name| state.node_ever_named(name)).collect::<Option<_>>()?;
    let mut allocations: Vec<Allocation> = nodes.iter().copied().map(Allocation::unknown).collect();
    allocations.sort_unstable_by_key(|allocation| allocation.node);
    // The script is taken to be on the first.
    (allocations.first()?.node == nodes[0]).then(|| Run {
        partition: part.partition.clone(),
        allocations,
        limit: part.limit,
        allocated: part.allocated,
        ..Run::default()
    })
}

/// Leaves a pending record with the receipt's id, attempt and request.
fn make_pending(
    state: &mut StateWriter,
    volatile: &mut Volatile,
    now: Timestamp,
    part: &PartReceipt,
    array: Option<&Array>,
) {
    if let Member::Task { array, index } = part.status.member {
        single_out(state, array, index, part.id);
    }
    let Some(job) = state.job(part.id) else { return add_adopted(state, part, array) };
    let mut behind = job.status.attempt < part.status.attempt;
    if behind {
        let nodes: Vec<NodeId> = job.life().active().into_iter().flat_map(Run::nodes).collect();
        if job.life().outcome().is_none() {
            let outcome =
                Outcome { then: Afterwards::Requeue(None), ..Outcome::new(EndState::Requeued, part.allocated) };
            state.change(part.id, JobChange::Life(Transition::Stop(Box::new(outcome))));
        }
        for node in nodes {
            free_allocation(state, volatile, now, part.id, node, StepEnd::Lost);
        }
        if state.job(part.id).is_some_and(|job| job.life().ended().is_none()) {
            state.change(part.id, JobChange::Life(Transition::Finish));
        }
        state.change(part.id, JobChange::Life(Transition::Requeue));
        behind = state.job(part.id).is_some_and(|job| job.status.attempt < part.status.attempt);
    }
    if behind {
        state.change(part.id, JobChange::AttemptsSkipped(part.status.attempt));
    }
    if state.job(part.id).is_some_and(|job| job.labels.script == part.labels.script) {
        state.change(part.id, JobChange::Request(part.shape.clone(), part.labels.clone()));
    }
    state.change(part.id, JobChange::Rerun(part.status.rerun));
    state.change(part.id, JobChange::Gates(part.status.gates.clone()));
}

/// Gives a task that is still waiting in the backup the record and id that it has had since.
fn single_out(state: &mut StateWriter, array: JobId, index: u32, id: JobId) {
    // A command may have split the task off since the restore, and left its id to the others.
    if state.job(id).is_some_and(|job| job.is_pending() && !job.status.member.indices().contains(index)) {
        state.emit(Event::Renumbered { from: id, to: state.next_job_id() });
    }
    let Some(holder) = state.task(array, index).filter(|job| job.is_pending()) else { return };
    let holder_id = holder.id;
    let mut others = holder.status.member.indices();
    others.remove(index);
    let task: Indices = [index].into_iter().collect();
    if holder_id != id && !others.is_empty() {
        return state.emit(Event::Split { from: holder_id, indices: task, id });
    }
    // The last task to start has the id of the record that they all shared.
    if !others.is_empty() {
        split(state, holder_id, others);
    }
    split(state, holder_id, task);
    if holder_id != id {
        state.emit(Event::Renumbered { from: holder_id, to: id });
    }
}

/// Its script is on its node alone, so it cannot be requeued.
fn add_adopted(state: &mut StateWriter, part: &PartReceipt, array: Option<&Array>) {
    if let Some(array) = array {
        // The tasks that no node has are lost, and count as failed.
        let lost = Array { ended: array.count, failed: array.count, ..array.clone() };
        let array = state.array(array.id).cloned().unwrap_or(lost);
        let ended = array.ended.saturating_sub(1);
        let failed = array.failed.saturating_sub(1);
        state.emit(Event::ArrayPut(Array { ended, failed, ..array }));
    }
    let ask = Ask { requeue: Some(false), retries: None, retry_exit_codes: None, ..part.shape.ask.clone() };
    let shape = Arc::new(Shape { ask, ..Shape::clone(&part.shape) });
    let labels = Arc::new(Labels { script: None, context: None, ..Labels::clone(&part.labels) });
    let status = Status { rerun: Rerun { is_impossible: true, ..part.status.rerun }, ..part.status.clone() };
    state.emit(Event::Submitted(Box::new(Job { id: part.id, shape, labels, status })));
}

fn adopt_step(state: &mut StateWriter, job: JobId, node: NodeId, id: StepId, receipt: &StepReceipt) {
    let Some(run) = state.job(job).and_then(|job| job.life().active()) else { return };
    let mut step = run.steps.get(&id).cloned().unwrap_or(Step { allocations: Vec::new(), ..receipt.clone() });
    if let (Err(at), Some(allocation)) =
        (step.allocations.binary_search_by_key(&node, |allocation| allocation.node), receipt.allocations.first())
    {
        step.allocations.insert(at, StepAllocation { node, done: false, ..allocation.clone() });
        state.change(job, JobChange::StepStarted(id, Box::new(step)));
    }
}

/// Where the job's first node has it alive, no later attempt can have begun. That node also has the latest word on
/// its time limit, and on whether it is suspended.
fn confirm_if_alive(state: &mut StateWriter, now: Timestamp, node: NodeId, report: &RunReport) {
    let Some(job) = state.job(report.run.job).filter(|job| job.leader() == job.id) else { return };
    let Some(run) = job.life().alive().filter(|run| run.first_node() == node) else { return };
    if report.phase.is_stopped() || report.fault.is_some() {
        return;
    }
    let limit = run.limit;
    let is_suspended = matches!(job.life(), Life::Suspended(..));
    for part in state.part_ids(job.id) {
        lift_hold_of_restore(state, now, part);
        let Some(clock) = report.clock else { continue };
        if clock.is_suspended != is_suspended {
            let change = if clock.is_suspended { Transition::Suspend(now) } else { Transition::Resume(now) };
            state.change(part, JobChange::Life(change));
        }
        let Some(elapsed) = state.job(part).map(|job| job.life().elapsed(now)) else { continue };
        let theirs = clock.time_left.map_or(TimeLimit::Unlimited, |left| TimeLimit::from_secs((elapsed + left).secs()));
        let agrees = match (theirs.finite(), limit.finite()) {
            (Some(theirs), Some(ours)) => theirs.0.abs_diff(ours.0) <= LIMIT_TOLERANCE.0,
            (theirs, ours) => theirs == ours,
        };
        if !agrees && !clock.is_suspended {
            state.change(part, JobChange::Limit(theirs));
        }
    }
}
