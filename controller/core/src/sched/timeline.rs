//! The one timeline: running jobs, promises, held nodes, reservations and capacity blocks.

use std::collections::BTreeMap;

use muster_model::{JobId, Span, Timestamp, Uid};

use super::fit::Placement;
use crate::State;
use crate::domain::{Exclusive, Name, Node, NodeId, Occupant, Resources, Shape};
use crate::state::UNLIMITED;

/// From `start` up to, and not including, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Interval {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Interval {
    fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    fn contains(self, time: Timestamp) -> bool {
        self.start <= time && time < self.end
    }
}

#[derive(Debug, Clone)]
struct Claim {
    /// The leader of a heterogeneous job.
    job: JobId,
    uid: Uid,
    exclusive: Exclusive,
    during: Interval,
    resources: Resources,
}

#[derive(Debug)]
struct LicenseClaim {
    job: JobId,
    name: Name,
    count: u32,
    during: Interval,
}

/// What is claimed for jobs that have not started. The rest of the timeline is read from the state.
#[derive(Debug, Default)]
pub struct Timeline {
    claims: Vec<Vec<Claim>>,
    claimed_nodes: BTreeMap<JobId, Vec<NodeId>>,
    licenses: Vec<LicenseClaim>,
}

/// Who is asking.
#[derive(Clone, Copy)]
pub struct Viewpoint<'a> {
    pub now: Timestamp,
    /// Its own claims are not in its way.
    pub job: JobId,
    pub shape: &'a Shape,
    /// Running jobs to think away, in order of id.
    pub without: &'a [JobId],
}

impl Viewpoint<'_> {
    fn heeds_claim_of(self, job: JobId) -> bool {
        job != self.job && self.without.binary_search(&job).is_err()
    }

    fn staying(self, node: &Node, time: Timestamp) -> impl Iterator<Item = &Occupant> {
        let occupants = node.occupants.iter().filter(move |occupant| self.present_until(occupant.until) > time);
        occupants.filter(move |occupant| self.without.binary_search(&occupant.job).is_err())
    }

    /// A job that is overdue is still there, and may be gone in an instant.
    fn present_until(&self, until: Timestamp) -> Timestamp {
        until.max(self.now + Span(1))
    }

    fn clashes(&self, uid: Uid, exclusive: Exclusive) -> bool {
        let own = self.shape.needs.exclusive;
        let to_user = own == Exclusive::User || exclusive == Exclusive::User;
        own == Exclusive::Node || to_user && uid != self.shape.owner.uid
    }
}

impl Timeline {
    pub fn clear(&mut self) {
        for node in std::mem::take(&mut self.claimed_nodes).into_values().flatten() {
            self.claims[node.0 as usize].clear();
        }
        self.licenses.clear();
    }

    pub fn claim(&mut self, state: &State, job: JobId, gang: &[Placement], during: Interval) {
        self.claim_nodes(state, job, gang, during);
        let parts = gang.iter().filter_map(|placement| state.job(placement.job));
        for (name, count) in parts.flat_map(|part| &part.shape.needs.licenses) {
            self.licenses.push(LicenseClaim { job, name: name.clone(), count: *count, during });
        }
    }

    /// Without its licences.
    pub fn claim_nodes(&mut self, state: &State, job: JobId, gang: &[Placement], during: Interval) {
        self.unclaim(job);
        self.claims.resize_with(state.nodes().len(), Vec::new);
        for placement in gang {
            let Some(shape) = state.job(placement.job).map(|part| &part.shape) else { continue };
            for portion in &placement.portions {
                let claim = Claim {
                    job,
                    uid: shape.owner.uid,
                    exclusive: shape.needs.exclusive,
                    during,
                    resources: portion.resources,
                };
                self.claims[portion.node.0 as usize].push(claim);
                self.claimed_nodes.entry(job).or_default().push(portion.node);
            }
        }
    }

    pub fn unclaim(&mut self, job: JobId) {
        for node in self.claimed_nodes.remove(&job).unwrap_or_default() {
            self.claims[node.0 as usize].retain(|claim| claim.job != job);
        }
        self.licenses.retain(|claim| claim.job != job);
    }

    fn claims_on(&self, node: NodeId) -> &[Claim] {
        self.claims.get(node.0 as usize).map_or(&[], Vec::as_slice)
    }

    /// The jobs whose claims on a node overlap an interval.
    pub fn claimants(&self, node: NodeId, during: Interval) -> impl Iterator<Item = JobId> + '_ {
        self.claims_on(node).iter().filter(move |claim| claim.during.overlaps(during)).map(|claim| claim.job)
    }

    /// Running jobs have all of its CPUs at that time. This is much quicker to tell than its room.
    pub fn is_full(node: &Node, time: Timestamp, from: Viewpoint) -> bool {
        let all = node.offer.capacity.cpus;
        node.used.cpus >= all && from.staying(node, time).map(|occupant| occupant.resources.cpus).sum::<u32>() >= all
    }

    /// What stays free on a node throughout an interval; `None` if the job may not share it with who is there.
    pub fn room(&self, node: &Node, during: Interval, from: Viewpoint) -> Option<Resources> {
        let staying = |time: Timestamp| from.staying(node, time);
        let counts = |claim: &&Claim| from.heeds_claim_of(claim.job);
        let claims = || self.claims_on(node.id).iter().filter(|claim| claim.during.overlaps(during)).filter(counts);
        if staying(during.start).any(|occupant| from.clashes(occupant.uid, occupant.exclusive))
            || claims().any(|claim| from.clashes(claim.uid, claim.exclusive))
        {
            return None;
        }
        let free_at = |time: Timestamp| {
            let free = if time <= from.now && from.without.is_empty() {
                node.offer.capacity - node.used
            } else {
                staying(time).fold(node.offer.capacity, |free, occupant| free - occupant.resources)
            };
            claims().filter(|claim| claim.during.contains(time)).fold(free, |free, claim| free - claim.resources)
        };
        // Use only ever rises where a claim begins.
        let rises = claims().map(|claim| claim.during.start).filter(|&time| time > during.start);
        Some(rises.fold(free_at(during.start), |room, time| room.least(free_at(time))))
    }

    /// Whether a reservation keeps the job off a node.
    pub fn is_reserved(state: &State, node: NodeId, during: Interval, shape: &Shape) -> bool {
        shape.ask.reservation.is_none()
            && state.site.reservations.overlapping(node, during.start..during.end).next().is_some()
    }

    /// How many of a licence stay free throughout an interval.
    pub fn free_licenses(&self, state: &State, name: &str, during: Interval, from: Viewpoint) -> u32 {
        let total = state.license_total(name).unwrap_or(0);
        if state.license_is_used_up(name) {
            return total;
        }
        let claims = || self.licenses.iter().filter(|claim| from.heeds_claim_of(claim.job) && &*claim.name == name);
        let free_at = |time: Timestamp| {
            let held = if time <= from.now && from.without.is_empty() {
                state.index.licenses_used.get(name).copied().unwrap_or(0)
            } else {
                license_holders(state, name, from).filter(|&(until, _)| until > time).map(|(_, count)| count).sum()
            };
            claims()
                .filter(|claim| claim.during.contains(time))
                .fold(total.saturating_sub(held), |free, claim| free.saturating_sub(claim.count))
        };
        let rises = claims().map(|claim| claim.during.start).filter(|&time| during.contains(time));
        rises.fold(free_at(during.start), |free, time| free.min(free_at(time)))
    }

    /// The times at which something falls free on a node.
    pub fn releases<'a>(&'a self, node: &'a Node, from: Viewpoint<'a>) -> impl Iterator<Item = Timestamp> + 'a {
        let claims =
            self.claims_on(node.id).iter().filter(move |claim| claim.job != from.job).map(|claim| claim.during.end);
        node.occupants.iter().map(move |occupant| from.present_until(occupant.until)).chain(claims)
    }

    pub fn license_releases(&self, state: &State, name: &str, from: Viewpoint) -> Vec<Timestamp> {
        let claims = self.licenses.iter().filter(|claim| &*claim.name == name).map(|claim| claim.during.end);
        license_holders(state, name, from).map(|(until, _)| until).chain(claims).collect()
    }
}

fn license_holders<'a>(
    state: &'a State,
    name: &'a str,
    from: Viewpoint<'a>,
) -> impl Iterator<Item = (Timestamp, u32)> + 'a {
    state.index.active.iter().filter(move |id| from.without.binary_search(id).is_err()).filter_map(move |&id| {
        let job = state.job(id)?;
        let (_, count) = job.shape.needs.licenses.iter().find(|(held, _)| &**held == name)?;
        let run = job.life().active()?;
        let until = job.life().outcome().map(|outcome| outcome.at).or(run.due()).unwrap_or(run.allocated + UNLIMITED);
        Some((from.present_until(until), *count))
    })
}
