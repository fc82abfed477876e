//! `--no-kill`: a job goes on without a node that has failed.
//!
//! The node stays the job's until nothing of the job is left on it, so a later attempt never runs beside this one. What
//! becomes of the steps that it had is for their `srun`s to decide, which hear of it with the job's news.

use std::collections::BTreeSet;

use muster_model::JobId;

use super::lifecycle::notify;
use super::node_failures::note_failure;
use crate::domain::*;
use crate::{Core, Order, State};

impl Core {
    /// False if the job cannot: it has not asked to, the node has its script, or no other is left.
    pub(super) fn go_on_without(&mut self, id: JobId, node: NodeId, cause: &str) -> bool {
        let Some(job) = self.state.job(id).filter(|job| flag::no_kill(&job.shape.ask)) else { return false };
        let Some(run) = job.life().alive().filter(|run| run.started.is_some() && !run.unlaunched) else { return false };
        if job.has_lost(node) {
            return true;
        }
        let has_script = job.runs_script() && run.first_node() == node;
        let lost: BTreeSet<NodeId> = job.lost_nodes().collect();
        let has_another = run.all_nodes().any(|other| other != node && !lost.contains(&other));
        if has_script || !has_another {
            return false;
        }
        let key = job.run_key();
        let line = format!("job {job} goes on without node {}: {cause}", self.state.node(node).name());
        note_failure(&mut self.state, &mut self.volatile, self.now, id, node, cause, false);
        if self.state.node(node).link.last_gone != Some(key) {
            let order = Order::Terminate { run: key, step: None, stop: stop_on_lost(&self.state, node) };
            self.outbox.order(&self.state, node, order);
        }
        notify(&self.state, &mut self.outbox, id, line);
        true
    }
}

/// What a node is told that its job has lost.
pub(super) fn stop_on_lost(state: &State, node: NodeId) -> Stop {
    Stop::NodeFailure(state.node(node).name().clone())
}
