//! History that comes from Slurm.

use std::cmp::Ordering;

use muster_model::{StepId, Timestamp, Uid};

use super::{EndState, ImportRank, Job, Name, NodeId, Status, Step};

/// An attempt that has ended, with its steps.
#[derive(Debug, Clone, PartialEq)]
pub struct ImportedJob {
    pub job: Job,
    pub steps: Vec<(StepId, Step)>,
    pub arrival: Arrival,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    First,
    /// It replaces the record of an earlier import, whose usage has been counted.
    Correction,
    /// The attempt has come before, and these are more of its steps.
    MoreSteps,
}

/// What is imported in one turn.
#[derive(Debug, Default)]
pub struct ImportBatch {
    /// Each of their node ids is a position in `hosts`.
    pub jobs: Vec<ImportedJob>,
    pub hosts: Vec<Name>,
}

/// As much of an attempt as tells whether another is the same, and which of the two says more.
#[derive(Debug, Clone, Copy)]
pub struct StoredAttempt {
    pub imported: Option<ImportRank>,
    uid: Uid,
    submitted: Timestamp,
    started: Option<Timestamp>,
    ended: Option<Timestamp>,
    has_exit_code: bool,
    pub may_be_requeued: bool,
}

impl StoredAttempt {
    pub fn of(status: &Status, uid: Uid) -> Self {
        let outcome = status.life.ended();
        Self {
            imported: status.imported,
            uid,
            submitted: status.submitted,
            started: status.life.run().map(|run| run.allocated),
            ended: outcome.map(|outcome| outcome.at),
            has_exit_code: outcome.is_some_and(|outcome| outcome.exit != Default::default()),
            may_be_requeued: status.may_be_requeued_in_slurm(),
        }
    }

    /// The end does not count: Slurm writes it anew when a job that has ended is requeued.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.imported.is_some(), self.submitted, self.started)
            == (other.imported.is_some(), other.submitted, other.started)
    }

    /// Whether `imported` is this attempt of the cluster's own, as Muster's `sacct` has printed it.
    pub fn is_source_of(&self, imported: &Self) -> bool {
        self.imported.is_none() && (self.uid, self.submitted.secs()) == (imported.uid, imported.submitted.secs())
    }

    /// Whether it has a later end, or a uid or an exit code that `earlier` lacks, and would lose nothing.
    pub fn corrects(&self, earlier: &Self) -> bool {
        let has_uid = |one: &Self| one.uid != Uid::UNKNOWN;
        let orders = [self.ended.cmp(&earlier.ended), has_uid(self).cmp(&has_uid(earlier))];
        let exit_code = self.has_exit_code.cmp(&earlier.has_exit_code);
        // A later end brings its own exit code.
        let orders = || orders.into_iter().chain((self.ended == earlier.ended).then_some(exit_code));
        orders().any(Ordering::is_gt) && !orders().any(Ordering::is_lt)
    }
}

impl Status {
    /// Whether it is imported, and has ended in a way after which Slurm may have run it again.
    pub fn may_be_requeued_in_slurm(&self) -> bool {
        let states = [EndState::Requeued, EndState::NodeFail, EndState::Preempted];
        self.imported.is_some() && self.life.ended().is_some_and(|outcome| states.contains(&outcome.state))
    }
}

impl ImportedJob {
    /// `ids` has the cluster's id for each of the batch's hosts.
    pub(crate) fn renumber_nodes(&mut self, ids: &[NodeId]) {
        let renumber = |node: &mut NodeId| *node = ids[node.0 as usize];
        if let Some(run) = self.job.status.life.run_mut() {
            run.allocations.iter_mut().for_each(|allocation| renumber(&mut allocation.node));
            run.allocations.sort_by_key(|allocation| allocation.node);
        }
        for (_, step) in &mut self.steps {
            step.allocations.iter_mut().for_each(|allocation| renumber(&mut allocation.node));
            step.allocations.sort_by_key(|allocation| allocation.node);
            step.result.usage.max_rss_node.iter_mut().for_each(renumber);
        }
    }
}
