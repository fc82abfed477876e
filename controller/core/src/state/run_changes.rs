//! Applies the changes within a job's run: to its nodes and its steps.

use super::State;
use super::bugs::Sign;
use crate::domain::Dropped;
use crate::domain::*;
use muster_model::{JobId, StepId, Timestamp};
use std::collections::BTreeMap;

/// Of a job's earlier attempts. History has each attempt with all of its own.
const EARLIER_FAILURES_KEPT: usize = 20;

impl State {
    /// The run's allocations change, and with them what it is charged from now on.
    pub(super) fn resize(&mut self, id: JobId, at: Timestamp, edit: impl FnOnce(&mut Run)) {
        self.consume(id, Sign::Minus, at);
        self.edit_run(id, edit);
        let job = &self.jobs[&id];
        let charge = job.life().run().and_then(|run| self.charge_for(&job.shape, run));
        self.edit_run(id, |run| run.charge = charge);
        self.consume(id, Sign::Plus, at);
    }

    /// What the node has counted for against quotas so far stays counted.
    pub(super) fn drop_node(&mut self, id: JobId, node: NodeId, at: Timestamp) {
        let before = self.spending_of(&self.jobs[&id], at);
        let charge = |state: &Self| state.jobs[&id].life().run().map_or(0, |run| run.charge().millicores);
        let (charged, allocation) =
            (charge(self), self.jobs[&id].life().run().and_then(|run| run.allocation(node)).cloned());
        self.resize(id, at, |run| run.allocations.retain(|allocation| allocation.node != node));
        let dropped = allocation.map(|allocation| Dropped {
            cpus: allocation.cores.len().into(),
            memory: allocation.memory,
            milligpus: (allocation.gpus_held() * 1000.0).round() as u64,
            millicores: charged.saturating_sub(charge(self)),
        });
        self.edit(id, |status| {
            if let Some(failure) = status.failures.iter_mut().rfind(|failure| failure.node == node) {
                failure.dropped = dropped;
            }
        });
        let after: BTreeMap<_, _> = self.spending_of(&self.jobs[&id], at).into_iter().collect();
        for (consumer, spent) in before {
            let on_node = after.get(&consumer).map(|rest| spent.combined(rest, u64::saturating_sub));
            self.add_spending(consumer, &on_node.unwrap_or(spent), at);
        }
    }

    /// No index looks at them.
    pub(super) fn add_failure(&mut self, id: JobId, failure: NodeFailure) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let failures = &mut job.job.status.failures;
        let earlier = failures.partition_point(|earlier| earlier.attempt < failure.attempt);
        failures.drain(..earlier.saturating_sub(EARLIER_FAILURES_KEPT));
        failures.push(failure);
        self.changes.jobs.insert(id);
    }

    pub(super) fn edit_run(&mut self, id: JobId, edit: impl FnOnce(&mut Run)) {
        self.edit(id, |status| {
            if let Some(run) = status.life.run_mut() {
                edit(run);
            }
        });
        self.occupy_nodes(id);
    }

    pub(super) fn advance_allocation(&mut self, id: JobId, node: NodeId, stage: Stage) {
        let advance = |run: Option<&mut Run>| {
            if let Some(run) = run
                && let Some(at) = run.position(node)
            {
                run.allocations[at].stage = run.allocations[at].stage.max(stage);
            }
        };
        // While it awaits the controller's prolog, its timer depends on its nodes' stages.
        if self.job(id).and_then(|job| job.life().run()).is_some_and(|run| run.awaits_prolog) {
            self.edit(id, |status| advance(status.life.run_mut()));
        } else {
            advance(self.run_mut(id));
        }
    }

    /// A step leaves its job's row alone where it can, since that lists all of the job's nodes. The store works the next
    /// step's number out from the steps.
    pub(super) fn start_step(&mut self, id: JobId, step_id: StepId, step: Step) {
        let Some(run) = self.jobs.get_mut(&id).and_then(|job| job.job.status.life.run_mut()) else { return };
        self.changes.running_steps.insert((id, step_id));
        run.next_step = run.next_step.max(step_id.0.wrapping_add(1));
        run.steps.insert(step_id, step);
    }

    pub(super) fn end_step(&mut self, id: JobId, step_id: StepId, node: NodeId, result: &StepResult) {
        let key = self.jobs[&id].run_key();
        let Some(run) = self.jobs.get_mut(&id).and_then(|job| job.job.status.life.run_mut()) else { return };
        self.changes.running_steps.insert((id, step_id));
        let summary = |run: &Run| (run.ran_out_of_memory, run.interrupted, run.derived_exit);
        let before = summary(run);
        run.ran_out_of_memory |= result.end == StepEnd::OutOfMemory;
        run.interrupted |= result.end == StepEnd::Preempted;
        if let Some(step) = run.steps.end_on(step_id, node, result) {
            if step_id != StepId::BATCH {
                run.derived_exit = run.derived_exit.max(step.result.exit);
            }
            self.changes.past_steps.push((key, step_id, step));
        }
        if summary(run) != before {
            self.changes.jobs.insert(id);
        }
    }
}
