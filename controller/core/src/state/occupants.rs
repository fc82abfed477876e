//! Keeping each node's list of the jobs that hold a part of it.

use muster_model::{JobId, Span, Timestamp};

use super::State;
use crate::domain::{Allocation, Job, Life, NodeId, Occupant, Offer, Run, Stage};

/// How far ahead the timeline puts the end of a job that has no limit.
pub const UNLIMITED: Span = Span::from_days(3650);

impl Occupant {
    pub(super) fn of(job: &Job, run: &Run, allocation: &Allocation, offer: &Offer) -> Self {
        Self {
            job: job.id,
            uid: job.shape.owner.uid,
            exclusive: job.shape.needs.exclusive,
            resources: offer.resources_of(allocation),
            until: latest_end(job, run),
        }
    }
}

fn latest_end(job: &Job, run: &Run) -> Timestamp {
    let end = match job.life() {
        Life::Completing(_, outcome) => outcome.at,
        Life::Suspended(_, since) => *since + UNLIMITED,
        _ => run.due().unwrap_or(run.allocated + UNLIMITED),
    };
    run.eviction.as_ref().map_or(end, |eviction| end.min(eviction.at))
}

impl State {
    /// Brings the job's entries on its nodes up to date.
    pub(super) fn occupy_nodes(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let Some(run) = job.life().active() else { return };
        let until = latest_end(job, run);
        for allocation in run.allocations.iter().filter(|allocation| allocation.stage != Stage::Cleared) {
            let node = &mut self.nodes[allocation.node.0 as usize];
            if let Some(occupant) = node.occupants.iter_mut().find(|occupant| occupant.job == id) {
                occupant.until = until;
                continue;
            }
            if let Some(rental) = &mut node.record.rental
                && node.occupants.is_empty()
                && rental.busy_since.is_none()
            {
                rental.busy_since = Some(run.allocated);
                self.changes.nodes.insert(node.id);
            }
            let occupant = Occupant::of(job, run, allocation, &node.offer);
            node.used = node.used + occupant.resources;
            node.occupants.push(occupant);
        }
    }

    pub(super) fn vacate_node(&mut self, id: JobId, node: NodeId, at: Timestamp) {
        let node = &mut self.nodes[node.0 as usize];
        let Some(position) = node.occupants.iter().position(|occupant| occupant.job == id) else {
            return self.bugs.report(format_args!("job {id} leaves node {}, which it does not occupy", node.name()));
        };
        let held = node.occupants.remove(position).resources;
        if node.used.least(held) != held {
            self.bugs.report(format_args!("job {id} gives back {held:?} of node {}, more than is used", node.name()));
        }
        node.used = node.used - held;
        node.link.last_busy = at;
        if let Some(rental) = &mut node.record.rental
            && node.occupants.is_empty()
        {
            rental.busy_for = rental.busy_time(at);
            rental.busy_since = None;
            rental.idle_since = at;
            self.changes.nodes.insert(node.id);
        }
    }
}
