//! Who is to blame when a node cannot start a job, so that one job takes at most one node out of service.

use muster_model::{JobId, Timestamp};

use super::dependencies::edit_gates;
use super::drains::set_drain;
use crate::domain::*;
use crate::state::StateWriter;
use crate::{Core, State};

impl Core {
    /// The fault may be either's. The first node is blamed, and drains; when another fails too, the job is. Call it
    /// once the attempt has been stopped.
    pub(super) fn blame_failed_launch(&mut self, id: JobId, node: NodeId, cause: &str) {
        let drained = node_drained_for(&self.state, id);
        let record = self.state.node(node);
        // A launched node that is back in service is another machine.
        let is_same_node = drained == Some(node) && !(record.offer.elastic && record.in_service());
        if drained.is_none() || is_same_node {
            note_failed_launch(&mut self.state, self.now, id, Some(node), cause);
            set_drain(&mut self.state, &mut self.outbox, self.now, node, Cause::Fault, Some(cause));
        } else {
            self.hold_after_launch(id, drained, &format!("{}: {cause}", self.state.node(node).name()));
        }
    }

    /// For a stopped attempt that no further node is to blame for. Nobody would release a job that `srun` or `salloc`
    /// waits for, so that fails.
    pub(super) fn hold_after_launch(&mut self, id: JobId, drained: Option<NodeId>, cause: &str) {
        note_failed_launch(&mut self.state, self.now, id, drained, cause);
        let Some(job) = self.state.job(id).and_then(|job| self.state.job(job.leader())) else { return };
        let Some(outcome) = job.life().outcome().cloned() else { return };
        // Whatever else has been decided for the job stands.
        let is_batch = job.shape.kind == JobKind::Batch;
        if outcome.state != EndState::NodeFail || is_batch && outcome.then != Afterwards::Requeue(None) {
            return;
        }
        let outcome = if is_batch {
            Outcome { then: Afterwards::Requeue(job.status.gates.hold.or(Some(Hold::LaunchFailed))), ..outcome }
        } else {
            Outcome {
                exit: ExitStatus { code: 1, signal: 0 },
                ..Outcome::new(EndState::Failed, self.now).because(cause)
            }
        };
        self.overrule(id, outcome);
    }
}

pub(super) fn note_failed_launch(
    state: &mut StateWriter,
    now: Timestamp,
    id: JobId,
    drained: Option<NodeId>,
    cause: &str,
) {
    let Some(job) = state.job(id) else { return };
    let failure = FailedLaunch { attempt: job.status.attempt, drained, cause: cause.into() };
    edit_gates(state, now, job.leader(), |gates| gates.failed_launch = Some(Box::new(failure)));
}

/// The node that was blamed for this attempt or the last. Until a task of an array has started, its tasks may all
/// fail alike, and count as one job.
fn node_drained_for(state: &State, id: JobId) -> Option<NodeId> {
    let job = state.job(state.job(id)?.leader())?;
    let drained = |job: &Job| {
        let failure = job.status.gates.failed_launch.as_ref()?;
        failure.drained.filter(|_| job.status.attempt.0.saturating_sub(failure.attempt.0) <= 1)
    };
    if let Some(node) = drained(job) {
        return Some(node);
    }
    let array = job.array().filter(|&array| !has_started_a_task(state, array))?;
    state.index.arrays.get(&array)?.tasks.values().find_map(|&task| drained(state.job(task)?))
}

fn has_started_a_task(state: &State, array: JobId) -> bool {
    let is_running = |id: &JobId| {
        let task = state.job(*id).filter(|task| task.array() == Some(array));
        task.and_then(|task| task.life().alive()).is_some_and(|run| run.started.is_some())
    };
    state.array(array).is_some_and(|array| array.ended > array.failed) || state.index.active.iter().any(is_running)
}
