//! Nodes that have failed under a job, and what that means for its other nodes.

use muster_model::{Attempt, Span, Timestamp};

use super::{Afterwards, EndState, Job, Life, Member, Name, NodeId, Outcome, Run};

/// A node's failures count against it for this long.
pub const FAILURE_MEMORY: Span = Span::from_days(7);

/// A node has failed under one attempt of a job.
#[derive(Debug, Clone, PartialEq)]
pub struct NodeFailure {
    pub attempt: Attempt,
    pub node: NodeId,
    pub at: Timestamp,
    pub cause: Name,
    /// How long the attempt had run.
    pub ran_for: Span,
    /// The job failed first, and the node's health check then did.
    pub was_sick: bool,
    /// Another of the node's jobs has this failure on record, and it counts once.
    pub is_repeat: bool,
}

impl Job {
    /// Those under its present attempt.
    pub fn present_failures(&self) -> &[NodeFailure] {
        let all = &self.status.failures;
        &all[all.partition_point(|failure| failure.attempt < self.status.attempt)..]
    }

    pub fn lost_nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.present_failures().iter().map(|failure| failure.node)
    }

    pub fn has_lost(&self, node: NodeId) -> bool {
        self.lost_nodes().any(|lost| lost == node)
    }

    /// Its run has several nodes, or is one part of several.
    pub fn is_gang(&self) -> bool {
        matches!(self.status.member, Member::Part { .. })
            || self.life().run().is_some_and(|run| run.allocations.len() > 1)
    }

    /// For a gang that has stopped, and will run again because of a node or may yet be found to.
    pub fn as_failed_gang(&self) -> Option<(&Run, &Outcome)> {
        let (run, outcome) = self.life().run().zip(self.life().outcome())?;
        let may_run_again = match (outcome.state, outcome.then) {
            (EndState::NodeFail, Afterwards::Requeue(None) | Afterwards::Retry) => true,
            (EndState::Failed, _) => matches!(self.life(), Life::Completing(..)) && self.shape.may_requeue(),
            _ => false,
        };
        let is_free_to = !run.cancelled && run.eviction.is_none() && self.status.gates.hold.is_none();
        (may_run_again && is_free_to && self.is_gang()).then_some((run, outcome))
    }
}
