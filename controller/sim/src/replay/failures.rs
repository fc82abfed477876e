//! When nodes fail. That does not depend on the schedule, so every replay of a comparison meets the same failures.

use muster_core::domain::Node;
use muster_model::Span;

use crate::dice::Dice;

#[derive(Debug, Clone, Copy)]
pub struct Failures {
    /// The mean time from a node's repair to its next failure.
    pub mtbf: Span,
    pub repair_time: Span,
    pub seed: u64,
}

impl Failures {
    /// They go by the node's name, which it keeps when a configuration gains or loses others.
    pub(super) fn dice_of(&self, node: &Node) -> Dice {
        Dice::new(node.name().bytes().fold(self.seed, |seed, byte| Dice::new(seed ^ u64::from(byte)).below(u64::MAX)))
    }

    /// Exponentially distributed.
    pub(super) fn time_to_next(&self, dice: &mut Dice) -> Span {
        const STEPS: u64 = 1 << 53;
        let chance = (dice.below(STEPS) + 1) as f64 / STEPS as f64;
        Span((-chance.ln() * self.mtbf.0 as f64) as u64)
    }
}
