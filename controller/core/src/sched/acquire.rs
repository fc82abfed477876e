//! Getting a whole node set that is not there yet: all at once, or by holding nodes as they come.
//!
//! A job that acquires has a ticket. Each pass serves the tickets in order, before the queue, and works out each
//! one's set afresh. So the earlier may take from the later, and two can never wait for each other.

use std::borrow::Cow;
use std::collections::BTreeMap;

use muster_conf::Acquire;
use muster_model::{JobId, Span, Timestamp};

use super::fit::{Placement, nodes_of};
use super::pass::Pass;
use super::pools::Pool;
use super::search::{Gang, Reach};
use super::{Blocker, Holding};
use crate::Core;
use crate::domain::{GroupId, NodeId, Power, Ticket};
use crate::state::{Counters, Event, JobChange};

/// After its hold has timed out, a job holds nothing for this part of the time-out, so that others get their turn.
const REST_DIVISOR: u64 = 2;

/// A set that a job could have, and when.
struct Prospect {
    placements: Vec<Placement>,
    start: Timestamp,
    incremental: bool,
}

impl Core {
    pub(super) fn serve_tickets(&mut self, pass: &mut Pass) {
        self.plan.holdings.clear();
        for (_, id) in self.state.index.tickets.clone() {
            let Some((job, ticket)) =
                self.state.job(id).and_then(|job| Some((job, job.status.ticket.as_deref()?.clone())))
            else {
                continue;
            };
            let partitions = &self.state.partitions;
            let lane = partitions.iter().position(|partition| {
                partition.name == ticket.partition && job.shape.partitions().any(|name| name == &*partition.name)
            });
            let gang = lane.and_then(|lane| Gang::of(&self.state, &mut self.plan.pools, job, &partitions[lane]));
            match lane.zip(gang).filter(|(_, gang)| self.gate(job).is_none() && self.obstacle(gang, None).is_none()) {
                Some((lane, gang)) => self.serve_ticket(pass, &gang, lane, ticket),
                None => self.drop_ticket(id),
            }
        }
    }

    fn serve_ticket(&mut self, pass: &mut Pass, gang: &Gang, lane: usize, mut ticket: Ticket) {
        let id = gang.leader;
        match self.place_within_limits(gang, |gang| self.place_now(pass, gang)) {
            Some(Ok(placements)) => return self.start(gang, placements),
            Some(Err(_)) => return self.drop_ticket(id),
            None => {}
        }
        pass.lanes[lane].head.get_or_insert(id);
        let timeout = self.state.partitions[lane].config.hold_timeout;
        if ticket.incremental
            && !ticket.nodes.is_empty()
            && ticket.since + timeout <= self.now
            && !self.is_all_coming(&ticket.nodes)
        {
            self.give_back(id);
            ticket.resting_until = Some(self.now + Span(timeout.0 / REST_DIVISOR));
        }
        ticket.resting_until = ticket.resting_until.filter(|&until| until > self.now);
        let prospect = ticket.resting_until.is_none().then(|| self.prospect(pass, gang, lane, Some(&ticket))).flatten();
        match prospect {
            Some(prospect) => self.pursue(gang, lane, ticket, prospect),
            None if ticket.incremental => {
                ticket.resting_until.into_iter().for_each(|until| self.plan.expire_at(until));
                self.put_ticket(id, Ticket { nodes: Vec::new(), ..ticket });
                self.plan.blockers.insert(id, Blocker::Resources);
            }
            None => self.drop_ticket(id),
        }
    }

    /// Its whole set has been granted, and only has to boot.
    fn is_all_coming(&self, nodes: &[NodeId]) -> bool {
        let booting = |id: &NodeId| {
            self.state.node(*id).record.rental.as_ref().is_some_and(|rental| rental.power == Power::Booting)
        };
        let idle = |id: &NodeId| self.state.node(*id).is_ready() && self.state.node(*id).occupants.is_empty();
        nodes.iter().any(booting) && nodes.iter().all(|id| booting(id) || idle(id))
    }

    /// For a job from the queue that cannot start on the nodes that are up.
    pub(super) fn begin_gathering(&mut self, pass: &mut Pass, gang: &Gang, lane: usize) -> bool {
        if !gang.is_elastic() && self.acquire_mode(gang, lane) != Acquire::Incremental {
            return false;
        }
        // To hold busy nodes from behind a blocked job would be to jump the queue.
        let in_turn = |prospect: &Prospect| prospect.start <= self.now || !pass.lanes[lane].blocked;
        let Some(mut prospect) = self.prospect(pass, gang, lane, None).filter(in_turn) else { return false };
        if self.obstacle(gang, Some(&prospect.placements)).is_some() {
            return false;
        }
        self.plan.timeline.unclaim(gang.leader);
        self.plan.promises.remove(&gang.leader);
        let leader = self.first_task(gang.leader);
        prospect.placements[0].job = leader;
        let Some(gang) = self
            .state
            .job(leader)
            .and_then(|job| Gang::of(&self.state, &mut self.plan.pools, job, &self.state.partitions[lane]))
        else {
            return false;
        };
        let number = self.state.counters.last_ticket + 1;
        self.emit(Event::Counted(Counters { last_ticket: number, ..self.state.counters }));
        let partition = gang.parts[0].partition.clone();
        let ticket =
            Ticket { number, partition, incremental: false, nodes: Vec::new(), since: self.now, resting_until: None };
        pass.lanes[lane].head.get_or_insert(leader);
        self.pursue(&gang, lane, ticket, prospect);
        true
    }

    fn acquire_mode(&self, gang: &Gang, lane: usize) -> Acquire {
        gang.shape().ask.acquire.unwrap_or(self.state.partitions[lane].config.acquire)
    }

    fn prospect(&self, pass: &Pass, gang: &Gang, lane: usize, ticket: Option<&Ticket>) -> Option<Prospect> {
        let held = ticket.map_or(&[][..], |ticket| &ticket.nodes);
        // What is paid for already comes before what would have to be launched.
        let nearest_first = |pool: &Pool| {
            let mut nodes = pool.nodes.clone();
            nodes.sort_by_key(|id| {
                let node = self.state.node(*id);
                (node.is_off(), !node.is_ready(), held.binary_search(id).is_err())
            });
            nodes
        };
        let search = self.search(&pass.visits, Reach::Launchable);
        let only_held = |pool: &Pool| held.iter().copied().filter(|&id| pool.contains(id)).collect::<Vec<_>>();
        let is_granted = !held.is_empty() && held.iter().all(|&id| !self.state.node(id).is_off());
        let at_once = (is_granted.then(|| search.at(gang, self.now, &|pool| Cow::Owned(only_held(pool)))).flatten())
            .or_else(|| search.at(gang, self.now, &|pool| Cow::Owned(nearest_first(pool))));
        let incremental = match (self.acquire_mode(gang, lane), &at_once) {
            (Acquire::All, _) => false,
            (Acquire::Incremental, _) => true,
            (Acquire::Auto, Some(placements)) => self.takes_several_requests(gang.leader, placements),
            (Acquire::Auto, None) => ticket.is_some_and(|ticket| ticket.incremental),
        };
        let (start, placements) = match at_once {
            Some(placements) => (self.now, placements),
            None if incremental => {
                self.search(&pass.visits, Reach::Patient)
                    .earliest(gang, self.now, None, &|pool| Cow::Owned(nearest_first(pool)))?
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
        let by_group = self.by_group(nodes_of(placements).into_iter().filter(is_launched_for_it));
        by_group.iter().any(|(&group, nodes)| nodes.len() > self.state.group(group).max_per_request() as usize)
    }

    pub(crate) fn by_group(&self, nodes: impl Iterator<Item = NodeId>) -> BTreeMap<GroupId, Vec<NodeId>> {
        let mut groups: BTreeMap<GroupId, Vec<NodeId>> = BTreeMap::new();
        nodes.for_each(|id| groups.entry(self.state.node(id).record.group).or_default().push(id));
        groups
    }

    fn pursue(
        &mut self,
        gang: &Gang,
        lane: usize,
        ticket: Ticket,
        Prospect { placements, start, incremental }: Prospect,
    ) {
        let (id, nodes) = (gang.leader, nodes_of(&placements));
        let since = if ticket.nodes.is_empty() { self.now } else { ticket.since };
        self.plan.timeline.claim(&self.state, id, &placements, gang.from(start));
        self.plan.blockers.insert(id, Blocker::Acquiring);
        self.put_ticket(id, Ticket { incremental, nodes: nodes.clone(), since, ..ticket });
        let times_out = since + self.state.partitions[lane].config.hold_timeout;
        if incremental && times_out > self.now {
            self.plan.expire_at(times_out);
        }

        let power = |core: &Self, id: NodeId| core.state.node(id).record.rental.as_ref().map(|rental| rental.power);
        for (group, members) in self.by_group(nodes.iter().copied()) {
            let mut off: Vec<NodeId> = members.iter().copied().filter(|&id| self.state.node(id).is_off()).collect();
            let is_asking = members.iter().any(|&id| power(self, id) == Some(Power::Launching));
            let group = self.state.group(group);
            if incremental {
                let may_ask = !is_asking && group.passed_over(gang.shape().needs.min_nodes, self.now).is_none();
                off.truncate(if may_ask { group.max_per_request() as usize } else { 0 });
            }
            if !off.is_empty() {
                let min = if incremental { 1 } else { off.len() as u32 };
                self.launch(group.id, off, min, Some(id));
            }
        }

        let portions = placements.iter().flat_map(|placement| &placement.portions);
        let is_held = |portion: &&super::Portion| {
            let node = self.state.node(portion.node);
            let is_free = (node.offer.capacity - node.used).least(portion.resources) == portion.resources;
            node.is_ready() && is_free || power(self, node.id) == Some(Power::Booting)
        };
        let mut held: Vec<NodeId> = portions.filter(is_held).map(|portion| portion.node).collect();
        held.sort_unstable();
        held.dedup();
        let booting = held == nodes && held.iter().any(|&id| power(self, id) == Some(Power::Booting));
        self.plan.holdings.insert(id, Holding { held, needed: nodes.len() as u32, booting, complete: start });
    }

    fn put_ticket(&mut self, id: JobId, ticket: Ticket) {
        let held = self.state.job(id).and_then(|job| job.status.ticket.as_deref());
        if held != Some(&ticket) {
            self.emit(Event::Job(id, JobChange::Ticket(Some(Box::new(ticket)))));
            self.watch.sweep_by(self.now);
        }
    }

    /// The job is pending again like any other, and what was launched for it goes back.
    pub(crate) fn drop_ticket(&mut self, id: JobId) {
        self.give_back(id);
        self.emit(Event::Job(id, JobChange::Ticket(None)));
        self.plan.holdings.remove(&id);
    }
}
