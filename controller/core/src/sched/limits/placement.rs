//! Holding the scheduler's placements to the limits.

use super::Demand;
use crate::Core;
use crate::sched::Blocker;
use crate::sched::fit::{Placement, largest, totals_of};
use crate::sched::search::Gang;

impl Core {
    /// Before a placement is known, by the least that the job needs.
    pub(crate) fn obstacle(&self, gang: &Gang, placements: Option<&[Placement]>) -> Option<Blocker> {
        let mut demands = Vec::with_capacity(gang.parts.len());
        for (at, part) in gang.parts.iter().enumerate() {
            let Some(partition) = self.state.partition(&part.partition) else { return Some(Blocker::PartitionGone) };
            let totals = match placements {
                Some(placements) => totals_of(&self.state, &placements[at].portions),
                None => part.shape.needs.least(),
            };
            demands.push(Demand { job: part.job, shape: &part.shape, partition, totals, submitting: 0 });
        }
        super::obstacle(&self.state, &demands, self.now)
    }

    /// `None` if `place` finds no room. Of a range of nodes, the job gets as many as its limits allow.
    pub(crate) fn place_within_limits(
        &self,
        gang: &Gang,
        place: impl Fn(&Gang) -> Option<Vec<Placement>>,
    ) -> Option<Result<Vec<Placement>, Blocker>> {
        let widest = place(gang)?;
        let Some(blocker) = self.obstacle(gang, Some(&widest)) else { return Some(Ok(widest)) };
        if !gang.parts.iter().any(|part| part.shape.needs.most_nodes) {
            return Some(Err(blocker));
        }
        let is_allowed = |placements: &Vec<Placement>| self.obstacle(gang, Some(placements)).is_none();
        let too_many = widest.iter().map(|placement| placement.portions.len() as u32).max()?;
        // Too few nodes for its tasks is no reason to try fewer.
        let nodes = largest(1, too_many, |nodes| place(&gang.narrowed(nodes)).as_ref().is_none_or(is_allowed));
        Some(place(&gang.narrowed(nodes)).filter(is_allowed).ok_or(blocker))
    }
}
