//! Which of two leaders, or of two histories, is the later.

use crate::pb::{Lineage, Term};

impl Lineage {
    /// Lineages of different origins have no order.
    pub fn supersedes(&self, other: &Self) -> bool {
        self.origin == other.origin && self.generation > other.generation
    }
}

impl Term {
    pub fn is_after(&self, other: &Self) -> bool {
        let Some((own, others)) = self.lineage.zip(other.lineage) else { return false };
        own.supersedes(&others) || own == others && self.number > other.number
    }
}
