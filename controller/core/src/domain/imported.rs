//! History that comes from Slurm.

use muster_model::{StepId, Timestamp, Uid};

use super::{EndState, ExitStatus, ImportRank, Job, Name, NodeId, Status, Step};

/// An attempt that has ended, with its steps.
#[derive(Debug, Clone, PartialEq)]
pub struct ImportedJob {
    pub job: Job,
    pub steps: Vec<(StepId, Step)>,
    /// With those that come in other parts.
    pub step_count: u32,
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
    /// Its own, and that of its steps.
    exits: [ExitStatus; 2],
    steps: u32,
    pub may_be_requeued: bool,
}

impl StoredAttempt {
    pub fn of(status: &Status, uid: Uid, steps: u32) -> Self {
        let outcome = status.life.ended();
        Self {
            imported: status.imported,
            uid,
            submitted: status.submitted,
            started: status.life.run().map(|run| run.allocated),
            ended: outcome.map(|outcome| outcome.at),
            exits: [outcome.map(|outcome| outcome.exit), status.life.run().map(|run| run.derived_exit)]
                .map(Option::unwrap_or_default),
            steps,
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

    pub fn precedes(&self, other: &Self) -> bool {
        (self.submitted, self.ended) < (other.submitted, other.ended)
    }

    /// Of two records of one attempt, whether this has a later end, more steps, or a uid or an exit code that the stored
    /// one lacks, and lacks no such thing itself. Stored steps are never deleted, so it may have fewer.
    pub fn corrects(&self, stored: &Self) -> bool {
        (stored.lacks_something_of(self) || stored.steps < self.steps) && !self.lacks_something_of(stored)
    }

    fn lacks_something_of(&self, other: &Self) -> bool {
        let lacks_exit = self
            .exits
            .iter()
            .zip(&other.exits)
            .any(|(own, theirs)| own.code == 0 && theirs.code != 0 || own.signal == 0 && theirs.signal != 0);
        self.ended < other.ended
            || self.uid == Uid::UNKNOWN && other.uid != Uid::UNKNOWN
            // A later end brings its own exit codes.
            || self.ended == other.ended && lacks_exit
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
    pub fn attempt(&self) -> StoredAttempt {
        StoredAttempt::of(&self.job.status, self.job.shape.owner.uid, self.step_count)
    }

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
