//! What history keeps of a node: what it had and whether it was in service, for each stretch of time.

use muster_model::Uid;

use super::{Name, Totals};

/// All that stays the same during one of a node's periods.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeCondition {
    pub capacity: Totals,
    /// It is an on-demand node, and has no instance.
    pub is_off: bool,
    pub outage: Option<NodeOutage>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NodeOutage {
    pub is_down: bool,
    pub is_drained: bool,
    /// It was set down because it did not answer.
    pub is_silent: bool,
    pub reason: Name,
    pub by: Uid,
}
