//! Getting a whole node set that is not there yet: all at once, or by holding nodes as they come.
//!
//! A job that acquires has a ticket. Each pass serves the tickets in order, before the queue, and works out each
//! one's set afresh. So the earlier may take from the later, and two can never wait for each other.

use std::borrow::Cow;
use std::collections::BTreeMap;

use muster_conf::Acquire;
use muster_model::{JobId, Span, Timestamp};

use super::fit::{Placement, nodes_of};
use super::gang::Gang;
use super::gates::gate;
use super::limits::gang_obstacle;
use super::plan::{Launch, Plan};
use super::planner::Planner;
use super::pools::Pool;
use super::search::{Reach, Search};
use super::{Blocker, Holding};
use crate::State;
use crate::domain::{GroupId, Job, NodeId, Power, Ticket};

/// After its hold has timed out, a job holds nothing for this part of the time-out, so that others get their turn.
const REST_DIVISOR: u64 = 2;
/// Past this many node visits in a pass, a job that waits for busy nodes, and can launch none, looks for no others.
const MAX_VISITS: u64 = 50_000;

/// A set that a job could have, and when.
pub(super) struct Prospect {
    pub placements: Vec<Placement>,
    pub start: Timestamp,
    incremental: bool,
}

impl Planner<'_> {
    pub fn serve_ticket(&mut self, id: JobId) -> Vec<Plan> {
        let Some(job) = self.state.job(id) else { return Vec::new() };
        let Some(ticket) = job.status.ticket.as_deref() else { return Vec::new() };
        let Some((gang, lane)) = self.gang_of_ticket(job, ticket) else { return vec![Plan::DropTicket(id)] };
        match self.place_now(&gang) {
            Some(Ok(placements)) => return vec![self.start(&gang, placements)],
            Some(Err(_)) => return vec![Plan::DropTicket(id)],
            None => {}
        }
        self.pass.lanes[lane].head.get_or_insert(id);
        self.expire_with_switch_waits(&gang);
        match &ticket.kept {
            Some(kept) => self.replace_nodes(&gang, lane, ticket, kept),
            None => vec![self.go_on_gathering(&gang, lane, ticket.clone())],
        }
    }

    fn go_on_gathering(&mut self, gang: &Gang, lane: usize, mut ticket: Ticket) -> Plan {
        let id = gang.leader;
        let timeout = self.state.partitions[lane].config.hold_timeout;
        let has_timed_out = ticket.incremental
            && !ticket.nodes.is_empty()
            && ticket.since + timeout <= self.now
            && !self.is_all_coming(&ticket.nodes);
        if has_timed_out {
            ticket.resting_until = Some(self.now + Span(timeout.0.div_ceil(REST_DIVISOR)));
        }
        ticket.resting_until.take_if(|until| *until <= self.now);
        if let Some(until) = ticket.resting_until {
            self.schedule.expire_at(until);
        } else if let Some(prospect) = self.prospect(gang, lane, Some(&ticket)) {
            return self.pursue(id, gang, lane, ticket, prospect);
        }
        if !ticket.incremental {
            return Plan::DropTicket(id);
        }
        self.schedule.blockers.of_job.insert(id, Blocker::Resources);
        Plan::Rest { job: id, ticket: Ticket { nodes: Vec::new(), ..ticket }, has_timed_out }
    }

    /// With its lane. `None` if the job may no longer start in the ticket's partition.
    fn gang_of_ticket(&mut self, job: &Job, ticket: &Ticket) -> Option<(Gang, usize)> {
        let lane = self.state.partitions.iter().position(|partition| partition.name == ticket.partition)?;
        if !job.shape.partitions().any(|name| name == &*ticket.partition) || gate(self.state, self.now, job).is_some() {
            return None;
        }
        let gang = Gang::of(self.state, &mut self.schedule.pools, job, &self.state.partitions[lane])?;
        let gang = ticket.kept.iter().try_fold(gang, Gang::within)?;
        gang_obstacle(self.state, self.now, &gang, None).is_none().then_some((gang, lane))
    }

    /// Its whole set has been granted, and only has to boot.
    pub(super) fn is_all_coming(&self, nodes: &[NodeId]) -> bool {
        let booting = |id: &NodeId| self.state.node(*id).power() == Some(Power::Booting);
        let idle = |id: &NodeId| self.state.node(*id).is_ready() && self.state.node(*id).occupants.is_empty();
        nodes.iter().any(booting) && nodes.iter().all(|id| booting(id) || idle(id))
    }

    /// For a job from the queue that cannot start on the nodes that are up.
    pub(super) fn begin_gathering(&mut self, gang: &Gang, lane: usize) -> Option<Plan> {
        if !gang.is_elastic() && self.acquire_mode(gang, lane) != Acquire::Incremental {
            return None;
        }
        let prospect = self.prospect(gang, lane, None)?;
        // To hold busy nodes from behind a blocked job would be to jump the queue.
        let is_out_of_turn = prospect.start > self.now && self.pass.lanes[lane].blocked;
        if is_out_of_turn || gang_obstacle(self.state, self.now, gang, Some(&prospect.placements)).is_some() {
            return None;
        }
        self.schedule.timeline.unclaim(gang.leader);
        self.schedule.promises.remove(&gang.leader);
        let ticket = Ticket {
            number: self.state.counters.last_ticket + 1,
            partition: gang.parts[0].partition.clone(),
            incremental: false,
            nodes: Vec::new(),
            since: self.now,
            resting_until: None,
            kept: None,
        };
        let holder = self.state.first_task_id(gang.leader);
        self.pass.lanes[lane].head.get_or_insert(holder);
        Some(self.pursue(holder, gang, lane, ticket, prospect))
    }

    fn acquire_mode(&self, gang: &Gang, lane: usize) -> Acquire {
        if gang.kept.is_some() {
            return Acquire::Incremental;
        }
        gang.shape().ask.acquire.unwrap_or(self.state.partitions[lane].config.acquire)
    }

    pub(super) fn prospect(&self, gang: &Gang, lane: usize, ticket: Option<&Ticket>) -> Option<Prospect> {
        let held = ticket.map_or(&[][..], |ticket| &ticket.nodes);
        // What is paid for already comes before what would have to be launched.
        let cost = |id: NodeId| {
            let node = self.state.node(id);
            [node.is_off(), !node.is_ready(), held.binary_search(&id).is_err()].map(u32::from)
        };
        let nearest_first = |pool: &Pool| {
            let mut nodes = pool.nodes.clone();
            nodes.sort_by_key(|&id| cost(id));
            nodes
        };
        let search = Search { cost: &cost, ..self.search(Reach::Launchable) };
        let only_held = |pool: &Pool| held.iter().copied().filter(|&id| pool.contains(id)).collect::<Vec<_>>();
        let earlier_start = self.pass.earlier_holdings.get(&gang.leader).map(|holding| holding.complete);
        if let Some(start) = earlier_start.filter(|&start| start > self.now)
            && self.pass.visits.get() >= MAX_VISITS
            && !gang.is_elastic()
            && let Some(placements) = search.at(gang, start, &|pool| Cow::Owned(only_held(pool)))
        {
            return Some(Prospect { placements, start, incremental: true });
        }
        let is_granted = !held.is_empty() && held.iter().all(|&id| !self.state.node(id).is_off());
        let on_held = if is_granted { search.at(gang, self.now, &|pool| Cow::Owned(only_held(pool))) } else { None };
        let at_once = on_held.or_else(|| search.at(gang, self.now, &|pool| Cow::Owned(nearest_first(pool))));
        let incremental = match (self.acquire_mode(gang, lane), &at_once) {
            (Acquire::All, _) => false,
            (Acquire::Incremental, _) => true,
            (Acquire::Auto, Some(placements)) => self.takes_several_requests(gang.leader, placements),
            (Acquire::Auto, None) => ticket.is_some_and(|ticket| ticket.incremental),
        };
        let (start, placements) = match at_once {
            Some(placements) => (self.now, placements),
            None if incremental => {
                Search { reach: Reach::Patient, ..search }
                    .earliest(gang, self.now, earlier_start, &|pool| Cow::Owned(nearest_first(pool)))?
            }
            None => return None,
        };
        // Nothing can be held in a block that has not begun; the job gets a promise instead.
        let is_open = |id: &NodeId| self.state.group_of(self.state.node(*id)).window().0 <= self.now;
        nodes_of(&placements).iter().all(is_open).then_some(Prospect { placements, start, incremental })
    }

    fn takes_several_requests(&self, job: JobId, placements: &[Placement]) -> bool {
        let is_launched_for_it = |id: &NodeId| {
            let node = self.state.node(*id);
            node.is_off() || node.record.rental.as_ref().is_some_and(|rental| rental.for_job == Some(job))
        };
        let by_group = by_group(self.state, nodes_of(placements).into_iter().filter(is_launched_for_it));
        by_group.iter().any(|(&group, nodes)| nodes.len() > self.state.group(group).max_per_request() as usize)
    }

    /// `holder` is the id under which the job will have the ticket.
    fn pursue(&mut self, holder: JobId, gang: &Gang, lane: usize, ticket: Ticket, prospect: Prospect) -> Plan {
        let Prospect { placements, start, incremental } = prospect;
        let nodes = nodes_of(&placements);
        let since = if ticket.nodes.is_empty() { self.now } else { ticket.since };
        let times_out = since + self.state.partitions[lane].config.hold_timeout;
        if incremental && times_out > self.now {
            self.schedule.expire_at(times_out);
        }
        self.schedule.timeline.claim(self.state, holder, &placements, gang.from(start));
        self.schedule.blockers.of_job.insert(holder, Blocker::Acquiring);
        self.schedule.holdings.insert(holder, holding(self.state, &placements, &nodes, start));
        let launches = self.launches(gang, &nodes, incremental);
        Plan::Gather { job: gang.leader, ticket: Ticket { incremental, nodes, since, ..ticket }, launches }
    }

    pub(super) fn launches(&self, gang: &Gang, nodes: &[NodeId], incremental: bool) -> Vec<Launch> {
        let mut launches = Vec::new();
        for (group, members) in by_group(self.state, nodes.iter().copied()) {
            let mut off: Vec<NodeId> = members.iter().copied().filter(|&id| self.state.node(id).is_off()).collect();
            let is_asking = members.iter().any(|&id| self.state.node(id).power() == Some(Power::Launching));
            let group = self.state.group(group);
            if incremental {
                let may_ask = !is_asking && group.passed_over(gang.shape().needs.min_nodes, self.now).is_none();
                off.truncate(if may_ask { group.max_per_request() as usize } else { 0 });
            }
            if !off.is_empty() {
                let min = if incremental { 1 } else { off.len() as u32 };
                launches.push(Launch { group: group.id, nodes: off, min });
            }
        }
        launches
    }
}

pub(super) fn holding(state: &State, placements: &[Placement], nodes: &[NodeId], complete: Timestamp) -> Holding {
    let is_booting = |id: NodeId| state.node(id).power() == Some(Power::Booting);
    let mut held = Vec::new();
    for portion in placements.iter().flat_map(|placement| &placement.portions) {
        let node = state.node(portion.node);
        let is_free = (node.offer.capacity - node.used).least(portion.resources) == portion.resources;
        if node.is_ready() && is_free || is_booting(node.id) {
            held.push(node.id);
        }
    }
    held.sort_unstable();
    held.dedup();
    let booting = held == nodes && held.iter().copied().any(is_booting);
    Holding { held, needed: nodes.len() as u32, booting, complete }
}

fn by_group(state: &State, nodes: impl Iterator<Item = NodeId>) -> BTreeMap<GroupId, Vec<NodeId>> {
    let mut groups: BTreeMap<GroupId, Vec<NodeId>> = BTreeMap::new();
    for id in nodes {
        groups.entry(state.node(id).record.group).or_default().push(id);
    }
    groups
}
