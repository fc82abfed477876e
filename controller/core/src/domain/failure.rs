//! The record of a node's failure under a job.

use muster_model::{Attempt, Memory, Span, Timestamp};

use super::{Name, NodeId};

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
    /// It does not count against the node: another of its jobs has it on record, or a restore only suspects it.
    pub is_repeat: bool,
    /// Once the job has gone on without the node, whose allocation is then no longer part of its run.
    pub dropped: Option<Dropped>,
}

/// What a job held on a node until that failed.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Dropped {
    pub cpus: u64,
    pub memory: Memory,
    /// With shards as fractions.
    pub milligpus: u64,
    /// What the job was charged for it.
    pub millicores: u64,
}
