//! Launching and releasing nodes. The intent is on record before the provider is called.

use std::collections::{BTreeMap, BTreeSet};

use muster_conf::Provider;
use muster_model::{JobId, Span, Timestamp};

use super::boot::note_joined;
use super::volatile::Volatile;
use super::witnesses::choose_witnesses_soon;
use crate::domain::*;
use crate::outbox::Outbox;
use crate::state::{Counters, Event, StateWriter};
use crate::{Core, Effect, LaunchCall, Notice, State};

const MAX_DOUBLINGS: u32 = 5;

#[derive(Debug, Clone, PartialEq)]
pub enum LaunchError {
    /// Nothing was launched: for want of capacity, or for another reason.
    Shortfall(String),
    Failed(String),
    /// It may have happened.
    Unknown(String),
}

impl Core {
    pub(super) fn launch(&mut self, group: GroupId, nodes: Vec<NodeId>, min: u32, for_job: Option<JobId>) {
        let token = LaunchToken(new_launch_number(&mut self.state, self.now));
        let rental = Rental { min, for_job, ..Rental::new(Power::Launching, token, self.now) };
        for &id in &nodes {
            self.state.edit_node(id, |record| record.rental = Some(rental.clone()));
        }
        let call = LaunchCall { group, token, nodes, min, is_repeat: false };
        call_launch(&mut self.outbox, &mut self.volatile, self.now, call);
    }

    pub fn on_launched(&mut self, call: &LaunchCall, result: Result<Vec<Instance>, LaunchError>) {
        let is_waiting = |id: &NodeId| {
            self.state.rental(*id).is_some_and(|rental| rental.token == call.token && rental.power == Power::Launching)
        };
        let nodes: Vec<NodeId> = call.nodes.iter().copied().filter(is_waiting).collect();
        for id in &nodes {
            self.volatile.calls.remove(id);
        }
        self.volatile.sweep_by(self.now);
        let is_in_doubt = call.is_repeat && result.is_err();
        let (instances, error, short_of) = match result {
            Ok(instances) => {
                let error = format!("the provider gave {} of {} nodes", instances.len(), call.nodes.len());
                (instances, error, call.min)
            }
            Err(LaunchError::Shortfall(error)) => (Vec::new(), error, call.min),
            Err(LaunchError::Failed(error)) => (Vec::new(), error, 1),
            Err(LaunchError::Unknown(error)) => {
                self.state.edit_group(call.group, |record| record.last_error = Some(error.into()));
                return self.volatile.list_soon(self.now, call.group);
            }
        };
        let job = nodes.first().and_then(|&id| self.state.rental(id)?.for_job);
        let given: BTreeMap<&Name, &Instance> = instances.iter().map(|instance| (&instance.node, instance)).collect();
        let mut is_short = false;
        for id in nodes {
            match given.get(self.state.node(id).name()) {
                Some(instance) => self.accept_instance(id, instance),
                None => {
                    is_short = true;
                    if is_in_doubt { self.quarantine(id) } else { self.end_rental(id) }
                }
            }
        }
        if is_short {
            self.fall_short(call.group, job, error, short_of);
        } else {
            self.state.edit_group(call.group, |record| record.shortfalls = 0);
        }
    }

    /// The name stays out of use until listings have shown for a while that no instance has it.
    pub(super) fn quarantine(&mut self, id: NodeId) {
        let now = self.now;
        self.state.edit_rental(id, |rental| {
            rental.power = Power::Releasing;
            rental.since = now;
        });
        self.give_up_node(id);
    }

    /// The group is passed over for a while, and a job that wanted all or nothing gives back what it got.
    pub(super) fn fall_short(&mut self, group: GroupId, job: Option<JobId>, error: String, short_of: u32) {
        // A job that counts only tasks may need more nodes than it names, and must not ask again at once.
        let named = job.and_then(|job| self.state.job(job)).map(|job| job.shape.needs.min_nodes);
        let now = self.now;
        let short_of = named.map_or(short_of, |named| named.min(short_of));
        self.state.edit_group(group, |record| {
            let until = now + Span(record.config.backoff.0.saturating_mul(1 << record.shortfalls.min(MAX_DOUBLINGS)));
            let short_of = record
                .backoff
                .filter(|earlier| earlier.until > now)
                .map_or(short_of, |earlier| earlier.short_of.min(short_of));
            record.backoff = Some(Backoff { until, short_of });
            record.last_error = Some(error.into());
            record.shortfalls += 1;
        });
        if let Some(job) = job.and_then(|job| self.state.job(job))
            && job.status.ticket.as_ref().is_some_and(|ticket| !ticket.incremental)
        {
            self.drop_ticket(job.id);
        }
    }

    pub(super) fn accept_instance(&mut self, id: NodeId, instance: &Instance) {
        self.state.edit_rental(id, |rental| {
            rental.power = Power::Booting;
            rental.instance = Some(instance.id.clone());
            rental.switch = instance.switch.clone();
        });
        self.outbox.announce(Notice::NodeLaunched(id));
        note_joined(&mut self.state, &mut self.volatile, self.now, id);
    }

    /// Whether an agent may speak for a node: one that is off has none, and an earlier instance's does not count.
    pub fn expects_agent(&self, node: &Node, launch: Option<LaunchToken>) -> bool {
        match &node.record.rental {
            Some(rental) => rental.power != Power::Releasing && launch.is_none_or(|token| token == rental.token),
            None => !node.offer.elastic && launch.is_none(),
        }
    }

    pub(super) fn release_nodes(&mut self, group: GroupId, nodes: &[NodeId]) {
        let mut instances = Vec::new();
        for &id in nodes {
            self.state.edit_rental(id, |rental| rental.power = Power::Releasing);
            self.drop_link(id);
            if let Some(instance) = self.state.rental(id).and_then(|rental| rental.instance.clone()) {
                instances.push(Instance {
                    node: self.state.node(id).name().clone(),
                    id: instance,
                    ..Instance::default()
                });
            }
            self.volatile.calls.insert(id);
        }
        if !instances.is_empty() {
            self.outbox.push(Effect::Release(group, instances));
        }
    }

    /// After an error, the next listing tries again.
    pub fn on_released(&mut self, group: GroupId, instances: &[Instance], result: Result<(), String>) {
        for instance in instances {
            let is_it = |node: &&Node| {
                node.record.rental.as_ref().is_some_and(|rental| {
                    rental.power == Power::Releasing && rental.instance.as_ref() == Some(&instance.id)
                })
            };
            let Some(id) = self.state.node_named(&instance.node).filter(is_it).map(|node| node.id) else { continue };
            self.volatile.calls.remove(&id);
            if result.is_ok() {
                self.end_rental(id);
            }
        }
        if let Err(error) = result {
            self.state.edit_group(group, |record| record.last_error = Some(error.into()));
            self.volatile.list_soon(self.now, group);
        }
    }

    /// The node is a name again, and what was wrong with its instance goes with that.
    pub(super) fn end_rental(&mut self, id: NodeId) {
        // After a restore its jobs may be on a later instance of the name, which the next listing shows.
        if self.state.node(id).record.is_awaited {
            self.drop_link(id);
        } else {
            self.give_up_node(id);
        }
        let node = self.state.node(id);
        let now = self.now;
        if let Some(rental) = node.record.rental.clone().filter(|rental| rental.instance.is_some()) {
            let busy = rental.busy_time(now);
            self.state.edit_group(node.record.group, |record| {
                record.used = record.used + busy;
                record.wasted = record.wasted + ((now - rental.since) - busy);
            });
            self.outbox.announce(Notice::NodeReleased(id));
        }
        let is_same_machine = uses_power_scripts(&self.state, id);
        self.state.edit_node(id, |record| {
            record.failures.retain(|_| is_same_machine);
            record.rental = None;
            record.address = None;
            record.hardware = None;
            record.peer_address = None;
            record.lease = None;
            record.declared_dead = false;
            record.drain.take_if(|downtime| !matches!(downtime.cause, Cause::Admin | Cause::Configuration));
            record.down.take_if(|downtime| downtime.cause != Cause::Admin);
        });
        self.volatile.sweep_by(now);
    }
}

/// The numbers start from the clock, so that a new or restored store does not repeat a token that a provider remembers.
pub(super) fn new_launch_number(state: &mut StateWriter, now: Timestamp) -> u64 {
    let number = (state.counters.last_launch + 1).max(now.0.unsigned_abs());
    state.emit(Event::Counted(Counters { last_launch: number, ..state.counters }));
    number
}

pub(super) fn call_launch(outbox: &mut Outbox, volatile: &mut Volatile, now: Timestamp, call: LaunchCall) {
    volatile.calls.extend(&call.nodes);
    volatile.sweep_by(now);
    outbox.push(Effect::Launch(call));
}

/// The node takes no more jobs, and goes back once it has none.
pub(super) fn mark_for_release(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp, id: NodeId) {
    if state.rental(id).is_some_and(|rental| !rental.leaving) {
        state.edit_rental(id, |rental| rental.leaving = true);
        choose_witnesses_soon(state, volatile, now);
        volatile.sweep_by(now);
    }
}

/// What was launched for a job goes back, unless another job has come to use it.
pub(super) fn give_back(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp, job: JobId) {
    let is_its_own = |node: &&Node| {
        node.occupants.is_empty()
            && !node.offer.always_on
            && node.record.rental.as_ref().is_some_and(|rental| rental.for_job == Some(job))
    };
    let held = held_by_tickets(state, Some(job));
    let nodes: Vec<NodeId> =
        state.nodes().iter().filter(is_its_own).map(|node| node.id).filter(|id| !held.contains(id)).collect();
    for id in nodes {
        mark_for_release(state, volatile, now, id);
    }
}

/// The nodes that jobs are gathering, leaving one job aside.
pub(super) fn held_by_tickets(state: &State, except: Option<JobId>) -> BTreeSet<NodeId> {
    let holders = state.index.tickets.iter().map(|&(_, id)| id).filter(|&id| Some(id) != except);
    holders.filter_map(|id| state.job(id)?.status.ticket.as_ref()).flat_map(|ticket| &ticket.nodes).copied().collect()
}

/// Its provider only switches it on and off, and knows no more than its ledger, which a restore empties.
pub(super) fn uses_power_scripts(state: &State, id: NodeId) -> bool {
    matches!(state.group_of(state.node(id)).config().provider, Some(Provider::SlurmPower { .. }))
}
