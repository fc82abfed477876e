//! From an allocation to the end: the two-phase launch, stopping and clearing away.
//!
//! Whatever happens to one part of a heterogeneous job happens to all.

use muster_model::{JobId, StepId, Timestamp};

use super::blocks::shorten_to_block;
use super::dependencies::tell_dependents;
use super::restore::is_of_unknown_fate;
use super::volatile::Volatile;
use crate::domain::*;
use crate::outbox::Outbox;
use crate::state::{JobChange, StateWriter};
use crate::{Core, Effect, Notice, Order, State};

impl Core {
    /// The first phase. A batch job of one node with no prolog needs no second: if the node cannot start it, it is
    /// requeued. `srun` and `salloc` cannot give back nodes that they have been told of, so they wait for the answer.
    pub(super) fn prepare(&mut self, leader: JobId) {
        let parts = self.state.part_ids(leader);
        let nodes: usize =
            parts.iter().filter_map(|&id| self.state.job(id)?.life().run()).map(|run| run.allocations.len()).sum();
        let is_batch = self.state.job(leader).is_some_and(Job::runs_script);
        let has_controller_prolog = self.state.config.hooks.controller_prolog.is_some();
        if is_batch && nodes == 1 && self.state.config.hooks.prolog.is_none() && !has_controller_prolog {
            self.begin(leader);
        }
        for id in parts {
            if has_controller_prolog {
                self.run_prolog(id);
            }
            self.outbox.order_all(&self.state, id, Order::Prepare);
        }
    }

    pub(super) fn begin_if_prepared(&mut self, id: JobId, node: NodeId) {
        let parts = self.state.part_ids(id);
        let is_prepared = |&id: &JobId| match self.state.job(id).map(Job::life) {
            Some(Life::Preparing(run)) => !run.awaits_prolog && run.is_all(Stage::Prepared, node),
            _ => false,
        };
        if parts.iter().all(is_prepared) {
            self.begin(parts[0]);
            // The script's node is told last, so that its first step finds the others started.
            for &id in parts.iter().rev() {
                for (node, run) in self.state.nodes_held_by(id).rev() {
                    self.outbox.order(&self.state, node, Order::Start(run));
                }
            }
        }
    }

    fn begin(&mut self, leader: JobId) {
        // Its prolog has used up some of the block.
        shorten_to_block(&mut self.state, self.now, leader);
        self.begin_at(leader, self.now);
    }

    pub(super) fn begin_at(&mut self, leader: JobId, time: Timestamp) {
        for id in self.state.part_ids(leader) {
            self.state.change(id, JobChange::Life(Transition::Start(time)));
            let Some((job, run)) = self.state.job(id).and_then(|job| Some((job, job.life().run()?))) else { continue };
            let waited = self.now - job.status.gates.eligible.unwrap_or(job.status.submitted);
            if let Some(first) = run.allocations.first().filter(|_| job.runs_script()) {
                let allocation = StepAllocation {
                    node: first.node,
                    part: 0,
                    tasks: 1,
                    cores: first.cores.clone(),
                    gpus: first.gpus.clone(),
                    shards: first.shard_count(),
                    memory: first.memory,
                    done: false,
                };
                let step = Step {
                    name: "batch".into(),
                    allocations: vec![allocation],
                    started: time,
                    overlap: true,
                    ..Step::default()
                };
                self.state.change(id, JobChange::StepStarted(StepId::BATCH, Box::new(step)));
            }
            self.outbox.announce(Notice::JobStarted { job: id, waited });
            tell_dependents(&self.state, &mut self.reviews, id);
        }
    }

    /// Ends a job that is pending or alive. One that is completing is left as it is.
    pub(super) fn stop_job(&mut self, id: JobId, outcome: Outcome) {
        for id in self.state.part_ids(id) {
            let Some(job) = self.state.job(id).filter(|job| job.life().outcome().is_none()) else { continue };
            let was_pending = job.is_pending();
            if was_pending && outcome.then != Afterwards::Stay {
                continue;
            }
            let started = job.life().run().map_or(job.status.submitted, |run| run.started.unwrap_or(run.allocated));
            self.state.change(
                id,
                JobChange::Life(Transition::Stop(Box::new(Outcome { at: outcome.at.max(started), ..outcome.clone() }))),
            );
            for (node, run) in self.state.nodes_held_by(id) {
                if self.state.node(node).link.last_gone != Some(run) {
                    self.outbox.order(&self.state, node, Order::Terminate { run, step: None, stop: outcome.stop() });
                }
            }
            if was_pending {
                self.conclude(id);
                self.volatile.sweep_by(self.now);
            }
        }
    }

    /// Gives another outcome to a job that is completing, or stops one that is not yet.
    pub(super) fn overrule(&mut self, id: JobId, outcome: Outcome) {
        for part in self.state.part_ids(id) {
            if let Some(Life::Completing(run, _)) = self.state.job(part).map(Job::life) {
                let then = if run.cancelled { Afterwards::Stay } else { outcome.then };
                self.state
                    .change(part, JobChange::Life(Transition::Stop(Box::new(Outcome { then, ..outcome.clone() }))));
            }
        }
        self.stop_job(id, outcome);
    }

    /// Nothing of the job is left on the node, for certain.
    pub(super) fn clear_node(&mut self, id: JobId, node: NodeId, end: StepEnd) {
        if self.state.job(id).is_none_or(|job| job.life().active().is_none()) {
            return;
        }
        free_allocation(&mut self.state, &mut self.volatile, self.now, id, node, end);
        if self.state.job(id).is_some_and(|job| job.life().alive().is_some() && job.has_lost(node)) {
            return self.state.change(id, JobChange::NodeDropped(node, self.now));
        }
        // The parts end together, or one could start again beside the last of another.
        let parts = self.state.part_ids(id);
        let is_clear = |&id: &JobId| {
            self.state.job(id).is_none_or(|job| {
                job.life().alive().is_none() && job.life().active().is_none_or(|run| run.is_all(Stage::Cleared, node))
            })
        };
        if parts.iter().all(is_clear) {
            self.count_as_preempted_if_interrupted(id);
            for id in parts {
                self.finish(id);
            }
        }
    }

    fn finish(&mut self, id: JobId) {
        let Some(Life::Completing(run, outcome)) = self.state.job(id).map(Job::life) else { return };
        // A script that exits with 0 has recovered from its step's end.
        if run.ran_out_of_memory && outcome.state == EndState::Failed {
            let outcome = Outcome { state: EndState::OutOfMemory, ..(**outcome).clone() };
            self.state.change(id, JobChange::Life(Transition::Stop(Box::new(outcome))));
        }
        self.state.change(id, JobChange::Life(Transition::Finish));
        if self.state.config.hooks.controller_epilog.is_some()
            && let Some(job) = self.state.job(id)
        {
            self.outbox.push(Effect::ControllerEpilog(Box::new(job.clone())));
        }
        self.conclude(id);
    }

    fn conclude(&mut self, id: JobId) {
        match self.state.job(id).and_then(|job| job.life().ended()).map(|outcome| outcome.then) {
            Some(Afterwards::Requeue(hold)) => self.requeue_ended(id, hold),
            Some(Afterwards::Retry) => self.requeue_ended(id, None),
            _ => {
                self.outbox.announce(Notice::JobEnded(id));
                tell_dependents(&self.state, &mut self.reviews, id);
            }
        }
    }
}

/// A failure that was not asked for is tried again if the job has retries left. Without `--retries`, the loss
/// of a node requeues a job that allows it, and one that has not started is always safe to requeue.
pub(super) fn with_retry(state: &State, id: JobId, outcome: Outcome) -> Outcome {
    let Some(job) = state.job(id).and_then(|job| state.job(job.leader())) else { return outcome };
    let ask = &job.shape.ask;
    let lost_node = outcome.state == EndState::NodeFail;
    let has_started = job.life().run().is_none_or(|run| run.started.is_some());
    let is_listed = ask.retry_exit_codes.as_ref().is_none_or(|codes| codes.contains(&outcome.exit.code));
    let failed =
        lost_node || is_listed && matches!(outcome.state, EndState::Failed | EndState::Timeout | EndState::OutOfMemory);
    let then = match ask.retries {
        _ if job.status.rerun.is_impossible => Afterwards::Stay,
        // Its hold keeps it from running.
        _ if lost_node && is_of_unknown_fate(job) => Afterwards::Requeue(None),
        _ if lost_node && !has_started => Afterwards::Requeue(None),
        _ if !state.may_requeue(job) => Afterwards::Stay,
        Some(retries) if failed && job.status.retries_used < retries => Afterwards::Retry,
        None if lost_node => Afterwards::Requeue(None),
        _ => Afterwards::Stay,
    };
    Outcome { then, ..outcome }
}

pub(super) fn free_allocation(
    state: &mut StateWriter,
    volatile: &mut Volatile,
    now: Timestamp,
    id: JobId,
    node: NodeId,
    end: StepEnd,
) {
    let Some(run) = state.job(id).and_then(|job| job.life().active()) else { return };
    let steps: Vec<StepId> = run.steps.on(node).collect();
    for step in steps {
        let result = StepResult { end, at: now, ..StepResult::default() };
        state.change(id, JobChange::StepEnded(step, node, Box::new(result)));
    }
    if let Some((report, _)) = volatile.gpu_reports.remove(&(id, node)) {
        state.change(id, JobChange::GpusUsed(Box::new(report.usage)));
    }
    state.change(id, JobChange::NodeCleared(node, now));
    let left = state.node(node);
    if left.offer.elastic || left.record.reboot.is_some() && left.occupants.is_empty() {
        volatile.sweep_by(now);
    }
}

/// A line for the job's output.
pub(super) fn notify(state: &State, outbox: &mut Outbox, id: JobId, line: String) {
    let leader = state.job(id).and_then(|job| state.job(job.leader()));
    if let Some((run, node)) = leader.and_then(|job| Some((job.run_key(), job.life().alive()?.nodes().next()?))) {
        outbox.order(state, node, Order::Notify(run, line));
    }
}
