//! The nodes that a job has lost, and what that means for its others.

use super::{Afterwards, EndState, Job, Life, Member, NodeFailure, NodeId, Outcome, Run};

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
