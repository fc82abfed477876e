//! What a seed's cluster is made of, and what kind of trouble it meets.

use muster_core::verbs::JOBS_PER_TURN;
use muster_sim::dice::Dice;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    Anything,
    /// The controller, its host, its link and its clock, and nothing else. No job may suffer.
    HeadOnly,
    /// One node dies, and nothing else. Its jobs must be given up with nobody's help.
    OneDeadNode,
}

#[derive(Debug, Clone, Copy)]
pub struct Scenario {
    pub trouble: Trouble,
    pub fixed_nodes: u32,
    /// The first of them is on the controller's host.
    pub head_is_node: bool,
    pub has_cloud: bool,
    pub restores: u32,
    pub jobs_per_turn: usize,
}

impl Scenario {
    pub fn new(dice: &mut Dice) -> Self {
        let trouble = match dice.below(10) {
            0 => Trouble::OneDeadNode,
            1..=3 => Trouble::HeadOnly,
            _ => Trouble::Anything,
        };
        // With 12, a node's witnesses are only some of the others.
        let sizes: &[u32] =
            if trouble == Trouble::OneDeadNode { &[4, 4, 5, 12] } else { &[1, 2, 3, 3, 3, 4, 4, 5, 12] };
        Self {
            trouble,
            fixed_nodes: dice.pick(sizes).unwrap_or(4),
            head_is_node: dice.one_in(3),
            restores: u32::from(trouble != Trouble::OneDeadNode && dice.one_in(4)),
            jobs_per_turn: dice.pick(&[3, 3, 5, JOBS_PER_TURN]).unwrap_or(JOBS_PER_TURN),
            has_cloud: !dice.one_in(3),
        }
    }
}
