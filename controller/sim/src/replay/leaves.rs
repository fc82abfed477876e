//! Counts the leaf switches that runs span, whether or not the scheduler is told of them.

use std::collections::{BTreeMap, BTreeSet};

use muster_core::State;
use muster_core::domain::{Name, Run};

use super::outcome::Spread;

pub(super) struct Leaves {
    /// By node id. The nodes without a known place count as one more leaf.
    of_node: Vec<Option<Name>>,
    /// The largest first.
    sizes: Vec<usize>,
}

impl Leaves {
    /// `None` if no node has a known place.
    pub fn of(state: &State) -> Option<Self> {
        let of_node: Vec<Option<Name>> = state.nodes().iter().map(|node| node.offer.switch.clone()).collect();
        let mut sizes: BTreeMap<&Option<Name>, usize> = BTreeMap::new();
        for leaf in &of_node {
            *sizes.entry(leaf).or_default() += 1;
        }
        let mut sizes: Vec<usize> = sizes.into_values().collect();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        of_node.iter().any(Option::is_some).then_some(Self { of_node, sizes })
    }

    pub fn spread_of(&self, run: &Run) -> Spread {
        let leaves: BTreeSet<_> = run.nodes().map(|node| &self.of_node[node.0 as usize]).collect();
        let totals = self.sizes.iter().scan(0, |total, size| {
            *total += size;
            Some(*total)
        });
        Spread { leaves: leaves.len(), least: 1 + totals.take_while(|&total| total < run.allocations.len()).count() }
    }
}
