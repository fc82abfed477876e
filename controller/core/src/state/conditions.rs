//! A node's condition, as history keeps it.

use super::{State, billing};
use crate::domain::{Cause, Downtime, Node, NodeCondition, NodeOutage, Partition, Totals};

impl State {
    /// `None` for a node that is not part of the cluster. Its billing is the highest that any of its partitions gives it.
    pub fn condition_of(&self, node: &Node) -> Option<NodeCondition> {
        if !node.offer.listed {
            return None;
        }
        let mut capacity = Totals::default();
        capacity.add_node(&node.offer, &node.offer.capacity);
        let has_weights = self.partitions.iter().any(|partition| partition.config.billing_weights.is_some());
        let has_it = |partition: &&Partition| has_weights && partition.nodes.contains(&node.id);
        let billings =
            self.partitions.iter().filter(has_it).map(|own| billing(&self.config, &own.name, &capacity, &[]));
        capacity.billing = billings.max().unwrap_or(capacity.cpus);
        let record = &node.record;
        let outage =
            record.down.as_ref().or(record.drain.as_ref()).map(|Downtime { cause, reason, by, .. }| NodeOutage {
                is_down: record.down.is_some(),
                is_drained: record.drain.is_some(),
                is_silent: *cause == Cause::Silence,
                reason: reason.clone(),
                by: *by,
            });
        Some(NodeCondition { capacity, is_off: node.is_off(), outage })
    }
}
