//! History that comes from Slurm.

use muster_model::{StepId, Timestamp};

use super::{ImportRank, Job, Name, NodeId, Status, Step};

/// An attempt that has ended, with its steps.
#[derive(Debug, Clone, PartialEq)]
pub struct ImportedJob {
    pub job: Job,
    pub steps: Vec<(StepId, Step)>,
    /// The attempt has come before, and these are more of its steps.
    pub continues: bool,
}

/// What is imported in one turn.
#[derive(Debug, Default)]
pub struct ImportBatch {
    /// Each of their node ids is a position in `hosts`.
    pub jobs: Vec<ImportedJob>,
    pub hosts: Vec<Name>,
}

/// As much of an attempt in the store as tells whether an imported one is the same.
#[derive(Debug, Clone, Copy)]
pub struct StoredAttempt {
    pub imported: Option<ImportRank>,
    pub submitted: Timestamp,
    pub ended: Option<Timestamp>,
}

impl StoredAttempt {
    pub fn of(status: &Status) -> Self {
        let ended = status.life.ended().map(|outcome| outcome.at);
        Self { imported: status.imported, submitted: status.submitted, ended }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.imported.is_some(), self.submitted, self.ended)
            == (other.imported.is_some(), other.submitted, other.ended)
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
