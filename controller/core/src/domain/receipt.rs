//! What a node keeps of each job and step for the controller, so that a store that lacks them can take them on.
//!
//! Node ids differ between stores, so nodes are named.

use std::sync::Arc;

use muster_model::{JobId, TimeLimit, Timestamp};

use super::{Allocation, Array, Labels, Name, Shape, Status, Step};

#[derive(Debug, Clone, PartialEq)]
pub struct Receipt {
    /// All parts of a heterogeneous job, or else the job alone.
    pub parts: Arc<[PartReceipt]>,
    pub array: Option<Array>,
    /// The job's allocation on the node that keeps the receipt.
    pub allocation: Allocation,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PartReceipt {
    pub id: JobId,
    pub shape: Arc<Shape>,
    pub labels: Arc<Labels>,
    /// As if it were pending, with nothing to wait for.
    pub status: Status,
    pub partition: Name,
    pub limit: TimeLimit,
    pub allocated: Timestamp,
    /// A host list, with the script's node first.
    pub nodes: String,
}

/// The step, with only the allocation of the node that keeps it.
pub type StepReceipt = Step;
