//! Where nodes are in the network, and the order of ranks that follows from that.

use std::collections::BTreeSet;

use muster_conf::TopologyKind;
use muster_model::topology;
use rustc_hash::FxHashMap;

use super::State;
use crate::domain::{NodeId, Offer};

impl State {
    /// Their paths: those of the configuration in its order, and then those that providers have named.
    pub fn leaf_switches(&self) -> Vec<&str> {
        let mut paths = self.config.leaf_switches();
        if self.groups.iter().any(|group| group.config().provider.is_some()) {
            let launched = self.nodes.iter().filter(|node| node.record.rental.is_some());
            paths.extend(launched.filter_map(|node| node.offer.switch.as_deref()).collect::<BTreeSet<_>>());
        }
        paths.into_iter().collect()
    }

    /// The nodes that a leaf is taken to hold: a block's planned size, which is by default the smallest block's, or else
    /// those of the largest leaf switch. `None` if no node has a known place.
    pub fn leaf_size(&self) -> Option<u32> {
        self.leaf_size_by(|offer| offer.switch.as_deref())
    }

    pub(crate) fn leaf_size_by(&self, switch: fn(&Offer) -> Option<&str>) -> Option<u32> {
        let mut sizes: FxHashMap<&str, u32> = FxHashMap::default();
        for path in self.listed_nodes().filter_map(|node| switch(&node.offer)) {
            *sizes.entry(path).or_default() += 1;
        }
        let config = &self.config.topology;
        match config.kind {
            TopologyKind::Tree => sizes.into_values().max(),
            TopologyKind::Block => {
                sizes.into_values().min().map(|least| config.block_sizes.first().copied().unwrap_or(least))
            }
        }
    }

    /// Of items that are each on a node, in order of id: those below one switch come together. The first stays first,
    /// because scripts take rank 0 to be on the first node of the job's list.
    pub fn in_rank_order<'a, T>(&self, items: &'a [T], node: impl Fn(&T) -> NodeId) -> Vec<&'a T> {
        let path = |item: &T| self.node(node(item)).offer.switch.as_deref();
        if items.iter().all(|item| path(item) == path(&items[0])) {
            return items.iter().collect();
        }
        let paths: Vec<&str> = items.iter().map(|item| path(item).unwrap_or_default()).collect();
        topology::tree_order(&paths).into_iter().map(|at| &items[at]).collect()
    }
}
