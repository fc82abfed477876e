//! The switches above the cluster's nodes, as placement sees them.

use std::ops::Range;
use std::sync::Arc;

use muster_conf::TopologyKind;
use muster_model::topology::{self, Switch};
use rustc_hash::FxHashMap;

use crate::State;
use crate::domain::{NodeId, Offer};

#[derive(Debug)]
pub struct Network {
    /// The leaves come first. One more leaf, after them, stands for the nodes that have no known place.
    switches: Vec<Switch>,
    leaves: usize,
    /// By node id.
    leaf_of: Vec<u32>,
    /// See [`State::leaf_size`].
    pub leaf_size: u32,
    pub has_blocks: bool,
    has_islands: bool,
}

/// Where a job may be placed: below one switch, on the nodes without a known place, or anywhere.
#[derive(Debug, Clone)]
pub struct Region {
    /// Higher for what is less close together.
    pub level: usize,
    pub leaves: Range<usize>,
}

/// Each is `None` if it has no node's place.
#[derive(Debug, Clone, Default)]
pub struct Networks {
    /// With what providers say of their instances.
    pub known: Option<Arc<Network>>,
    /// A rule that can refuse a set goes by this. By the other it might refuse a set that was launched for the job,
    /// and have one more launched, for ever.
    pub declared: Option<Arc<Network>>,
}

impl Networks {
    pub fn of(state: &State) -> Self {
        let declared = state.config.leaf_switches().into_iter().collect();
        let declared = Network::of(state, declared, |offer| offer.declared_switch.as_deref()).map(Arc::new);
        if state.nodes().iter().all(|node| node.offer.switch == node.offer.declared_switch) {
            return Self { known: declared.clone(), declared };
        }
        Self {
            known: Network::of(state, state.leaf_switches(), |offer| offer.switch.as_deref()).map(Arc::new),
            declared,
        }
    }
}

impl Network {
    fn of(state: &State, paths: Vec<&str>, switch: fn(&Offer) -> Option<&str>) -> Option<Self> {
        if paths.is_empty() {
            return None;
        }
        let config = &state.config.topology;
        let has_blocks = config.kind == TopologyKind::Block;
        let switches = if has_blocks { topology::blocks(&paths, &config.block_sizes) } else { topology::tree(&paths) };
        let leaves = paths.len();
        let positions: FxHashMap<&str, u32> =
            switches[..leaves].iter().map(|leaf| leaf.path.as_str()).zip(0..).collect();
        let leaf_of = |path: &str| positions.get(path).copied();
        let nodes = state.nodes().iter().map(|node| switch(&node.offer).and_then(leaf_of));
        let leaf_of: Vec<u32> = nodes.map(|leaf| leaf.unwrap_or(leaves as u32)).collect();

        Some(Self {
            switches,
            leaves,
            leaf_of,
            leaf_size: state.leaf_size_by(switch)?,
            has_blocks,
            has_islands: config.islands,
        })
    }

    pub fn leaf_of(&self, node: NodeId) -> usize {
        self.leaf_of[node.0 as usize] as usize
    }

    /// With the one for the nodes that have no known place.
    pub fn leaf_count(&self) -> usize {
        self.leaves + 1
    }

    /// With `width`, no switch is above the lowest level at which one has so many leaves.
    pub fn regions(&self, width: Option<usize>) -> impl Iterator<Item = Region> + '_ {
        let highest = width.and_then(|width| self.switches.iter().find(|switch| switch.leaves.len() >= width));
        let highest = highest.map(|switch| switch.level);
        let switches = self.switches.iter().take_while(move |switch| highest.is_none_or(|level| switch.level <= level));
        let top = self.switches.last().map_or(0, |switch| switch.level);
        let unplaced = Region { level: top + 1, leaves: self.leaves..self.leaves + 1 };
        let everything = Region { level: top + 2, leaves: 0..self.leaves + 1 };
        let regions = switches.map(|switch| Region { level: switch.level, leaves: switch.leaves.clone() });
        regions.chain([unplaced]).chain((highest.is_none() && !self.has_islands).then_some(everything))
    }

    /// The leaves of each switch above a node, the nearest first.
    pub fn around(&self, node: NodeId) -> Vec<Range<usize>> {
        let above = self.switches.iter().filter(|switch| switch.leaves.contains(&self.leaf_of(node)));
        above.map(|switch| switch.leaves.clone()).collect()
    }
}
