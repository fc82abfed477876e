//! What a seed's cluster is made of, and what kind of trouble it meets.

use muster_conf::TopologyKind;
use muster_core::verbs::JOBS_PER_TURN;
use muster_sim::dice::Dice;

use crate::controller::MAX_CONTROLLERS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    Anything,
    /// The controllers, their hosts, their links and their clocks, and nothing else. No job on another host may suffer.
    HeadOnly,
    /// One node dies, and nothing else. Its jobs must be given up with nobody's help.
    OneDeadNode,
    /// The leader is cut off together with a busy node, and nothing else. Jobs are few and long, since a leader that has
    /// anything to write finds out at once that it has been deposed.
    StrandedLeader,
}

#[derive(Debug, Clone, Copy)]
pub struct Scenario {
    pub trouble: Trouble,
    pub fixed_nodes: u32,
    pub controllers: usize,
    /// So many of the fixed nodes are each on a controller's host.
    pub nodes_on_heads: usize,
    pub has_cloud: bool,
    /// Two on each node, of two shards each.
    pub has_gpus: bool,
    pub topology: Option<TopologyKind>,
    /// The partition that keeps the last fixed node as a spare.
    pub spare_of: Option<&'static str>,
    pub restores: u32,
    pub jobs_per_turn: usize,
}

impl Scenario {
    pub fn is_quiet(self) -> bool {
        self.trouble == Trouble::StrandedLeader
    }

    pub fn new(dice: &mut Dice) -> Self {
        let trouble = match dice.below(20) {
            0 => Trouble::StrandedLeader,
            1 | 2 => Trouble::OneDeadNode,
            3..=8 => Trouble::HeadOnly,
            _ => Trouble::Anything,
        };
        let needs_witnesses = matches!(trouble, Trouble::OneDeadNode | Trouble::StrandedLeader);
        // With 12, a node's witnesses are only some of the others.
        let sizes: &[u32] = if needs_witnesses { &[4, 4, 5, 12] } else { &[1, 2, 3, 3, 3, 4, 4, 5, 12] };
        let controllers = if trouble == Trouble::StrandedLeader || dice.below(5) < 2 { MAX_CONTROLLERS } else { 1 };
        // The loss of two hosts that are nodes can leave a third node without its witnesses.
        let most_on_heads = if trouble == Trouble::Anything { controllers as u32 } else { 1 };
        let has_nodes_on_heads = dice.one_in(if controllers > 1 { 2 } else { 3 });
        let fixed_nodes = dice.pick(sizes).unwrap_or(4);
        let topologies = [None, None, Some(TopologyKind::Tree), Some(TopologyKind::Block)];
        Self {
            trouble,
            fixed_nodes,
            topology: dice.pick(&topologies).flatten().filter(|_| fixed_nodes > 2),
            spare_of: dice.pick(&[None, None, Some("both"), Some("urgent")]).flatten().filter(|_| fixed_nodes > 2),
            controllers,
            nodes_on_heads: if has_nodes_on_heads { dice.between(1, most_on_heads) as usize } else { 0 },
            restores: u32::from(!needs_witnesses && dice.one_in(4)),
            jobs_per_turn: dice.pick(&[3, 3, 5, JOBS_PER_TURN]).unwrap_or(JOBS_PER_TURN),
            has_cloud: trouble != Trouble::StrandedLeader && !dice.one_in(3),
            has_gpus: dice.one_in(3),
        }
    }
}
