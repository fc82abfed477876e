//! A gang that has lost a node keeps its others, and gathers what it lacks ahead of the queue.
//!
//! It has a ticket as any gathering job does, which is served before the other kind. So the order of tickets is still
//! total, and two jobs can never wait for each other.

use muster_model::{JobId, Span};

use super::acquire::{Prospect, holding};
use super::fit::{Placement, Portion, nodes_of};
use super::gang::Gang;
use super::limits::gang_obstacle;
use super::plan::Plan;
use super::planner::Planner;
use super::preempt::{self, Clearance};
use super::search::Reach;
use super::timeline::Interval;
use super::{Blocker, Holding};
use crate::State;
use crate::domain::{Allocation, Kept, Name, Stage, Ticket};
use crate::state::UNLIMITED;

/// A replacement may come at any moment, so no job that runs for longer than this gets the gang's nodes meanwhile.
const LONGEST_INTERLUDE: Span = Span::from_mins(10);

impl Planner<'_> {
    /// A gang leaves its nodes one by one. Nothing starts on them until it is known whether it needs them again.
    pub(super) fn claim_nodes_of_failed_gangs(&mut self) {
        let state = self.state;
        for job in state.index.failed_gangs.iter().filter_map(|&id| state.job(id)) {
            let Some((run, outcome)) = job.as_failed_gang() else { continue };
            let Some(partition) = state.partition(&run.partition) else { continue };
            let times_out = outcome.at + partition.config.hold_timeout;
            if partition.config.keep_nodes && times_out > self.now {
                let left = run.allocations.iter().filter(|allocation| allocation.stage == Stage::Cleared);
                let this_instant = Interval { start: self.now, end: self.now + Span(1) };
                self.schedule.timeline.claim_nodes(
                    state,
                    job.id,
                    &[placement(state, job.id, &run.partition, left)],
                    this_instant,
                );
                self.schedule.expire_at(times_out);
            }
        }
    }

    /// For a job that cannot start on the nodes that are free now.
    pub(super) fn replace_nodes(&mut self, gang: &Gang, lane: usize, ticket: &Ticket, kept: &Kept) -> Vec<Plan> {
        let id = gang.leader;
        let times_out = ticket.since + self.state.partitions[lane].config.hold_timeout;
        if times_out > self.now {
            self.schedule.expire_at(times_out);
        } else if !self.is_all_coming(&ticket.nodes) {
            return vec![Plan::DropTicket(id)];
        }
        let mut evictions = Vec::new();
        let (placements, start) = match self.best_replacement(gang, lane, ticket) {
            Replacement::Clear(clearance) => {
                evictions = clearance.evictions;
                (clearance.placements, self.now)
            }
            Replacement::Wait(prospect)
                if gang_obstacle(self.state, self.now, gang, Some(&prospect.placements)).is_some() =>
            {
                return vec![Plan::DropTicket(id)];
            }
            Replacement::Wait(prospect) => (prospect.placements, prospect.start),
            Replacement::Unknown => {
                (vec![placement(self.state, id, &ticket.partition, kept.allocations.iter())], self.now + UNLIMITED)
            }
        };
        let nodes = nodes_of(&placements);
        let during = Interval { start: start.min(self.now + LONGEST_INTERLUDE), end: start + gang.length };
        self.schedule.timeline.claim(self.state, id, &placements, during);
        self.schedule.blockers.of_job.insert(id, Blocker::Replacing(times_out));
        let holding = holding(self.state, &placements, &nodes, start);
        let least = gang.parts.iter().map(|part| part.shape.needs.min_nodes).sum::<u32>().min(kept.nodes);
        self.schedule.holdings.insert(id, Holding { needed: holding.needed.max(least), ..holding });
        let launches = self.launches(gang, &nodes, true);
        vec![Plan::Gather { job: id, ticket: Ticket { nodes, ..ticket.clone() }, launches }, Plan::Preempt(evictions)]
    }

    /// A spare is there at once. As for any job, a launch goes before preemption.
    fn best_replacement(&self, gang: &Gang, lane: usize, ticket: &Ticket) -> Replacement {
        let search = self.search(Reach::Ready);
        if let Some(clearance) = preempt::clear_spares(search, gang) {
            return Replacement::Clear(clearance);
        }
        match self.prospect(gang, lane, Some(ticket)) {
            Some(prospect) if prospect.start <= self.now => Replacement::Wait(prospect),
            later => preempt::clear_nodes(search, gang)
                .map(Replacement::Clear)
                .or(later.map(Replacement::Wait))
                .unwrap_or(Replacement::Unknown),
        }
    }
}

/// How a gang comes by what it lacks.
enum Replacement {
    Clear(Clearance),
    Wait(Prospect),
    /// The nodes that are in service would not do, and another may yet come back.
    Unknown,
}

/// Of those allocations whose nodes are there to be used.
fn placement<'a>(
    state: &State,
    job: JobId,
    partition: &Name,
    allocations: impl Iterator<Item = &'a Allocation>,
) -> Placement {
    let portion = |allocation: &Allocation| {
        let node = Some(state.node(allocation.node)).filter(|node| node.in_service() && !node.is_off())?;
        Some(Portion { node: node.id, tasks: allocation.tasks, resources: node.offer.resources_of(allocation) })
    };
    Placement { job, partition: partition.clone(), portions: allocations.filter_map(portion).collect() }
}
