//! Comparing what a provider has with what is on record, so that no instance leaks and none is launched twice.

use std::collections::BTreeMap;

use muster_model::{Span, Timestamp};

use super::provider::{call_launch, mark_for_release, new_launch_number};
use super::volatile::{ListingTimer, Volatile};
use crate::domain::*;
use crate::state::StateWriter;
use crate::{Core, Effect, LaunchCall, Listing};

const INTERVAL: Span = Span::from_secs(30);
/// While the provider may take nodes back, or the outcome of a call is unknown.
const SHORT_INTERVAL: Span = Span::from_secs(5);
/// A group with no nodes is still listed now and then, for an instance that turns up late.
const IDLE_INTERVAL: Span = Span::from_secs(600);
const LEAST_INTERVAL: Span = Span::from_secs(1);
/// A provider's list may lag behind its launches by this much.
const LAG: Span = Span::from_secs(20);
/// Of the two minutes' notice that EC2 gives, this much is passed on.
const INTERRUPTION_NOTICE: Span = Span::from_secs(60);

impl Core {
    pub(super) fn list_if_due(&mut self, id: GroupId) {
        let group = self.state.group(id);
        let now = self.now;
        let has_nodes = group.nodes.iter().any(|&id| self.state.node(id).record.rental.is_some());
        let is_unsure = |id: &NodeId| {
            !self.volatile.calls.contains(id)
                && self
                    .state
                    .rental(*id)
                    .is_some_and(|rental| matches!(rental.power, Power::Launching | Power::Releasing))
        };
        let is_awaited = |&id: &NodeId| self.state.node(id).record.is_awaited;
        let is_unsure = group.nodes.iter().any(is_unsure) || group.nodes.iter().any(is_awaited);
        let timer = self.volatile.listings.entry(id).or_default();
        timer.last_had_nodes = if has_nodes { Some(now) } else { timer.last_had_nodes };
        let interval = match timer.last_had_nodes.is_some_and(|then| now - then < IDLE_INTERVAL) {
            _ if timer.is_in_flight => return,
            _ if timer.is_urgent => LEAST_INTERVAL,
            _ if is_unsure || has_nodes && group.config().interruptible => SHORT_INTERVAL,
            true => INTERVAL,
            false if self.state.config.groups.contains_key(&*group.record.name) => IDLE_INTERVAL,
            false => return,
        };
        match timer.asked.map(|asked| asked + interval).filter(|&due| due > now) {
            Some(due) => self.volatile.sweep_by(due),
            None => {
                *timer = ListingTimer { asked: Some(now), is_in_flight: true, is_urgent: false, ..*timer };
                let settled = group.nodes.iter().filter(|id| !self.volatile.calls.contains(id));
                let settled = settled.map(|&id| (id, self.state.rental(id).map(|rental| rental.token))).collect();
                self.outbox.push(Effect::List(Listing { group: id, settled }));
            }
        }
    }

    /// Instances that a listing shows to have stopped or died, each with the cause. Call it before `on_listed`.
    pub fn on_instances_failed(&mut self, group: GroupId, failed: Vec<(Instance, String)>) {
        for (instance, cause) in &failed {
            let Some(node) = self.state.node_named(&instance.node) else { continue };
            let Some(rental) = &node.record.rental else { continue };
            if node.record.group != group || rental.instance.as_ref() != Some(&instance.id) || !rental.is_on() {
                continue;
            }
            let id = node.id;
            // A node with jobs is booting only in a backup.
            if rental.power == Power::Booting && node.occupants.is_empty() {
                fail_boot(
                    &mut self.state,
                    &mut self.volatile,
                    self.now,
                    id,
                    &format!("was lost while it booted: {cause}"),
                );
            } else {
                let error = format!("node {} was lost: {cause}", instance.node);
                self.state.edit_group(group, |record| record.last_error = Some(error.into()));
            }
            self.end_rental(id);
        }
        // One that has only stopped still costs money. Each listing shows it until this has worked.
        if !failed.is_empty() {
            self.outbox.push(Effect::Release(group, failed.into_iter().map(|(instance, _)| instance).collect()));
        }
    }

    pub fn on_listed(&mut self, listing: &Listing, result: Result<Vec<Instance>, String>) {
        let group = listing.group;
        let asked = self.volatile.listings.get_mut(&group).and_then(|timer| {
            timer.is_in_flight = false;
            timer.asked
        });
        self.volatile.sweep_by(self.now);
        let instances = match result {
            Ok(instances) => instances,
            Err(error) => return self.state.edit_group(group, |record| record.last_error = Some(error.into())),
        };
        let mut found: BTreeMap<Name, Vec<Instance>> = BTreeMap::new();
        for instance in instances {
            found.entry(instance.node.clone()).or_default().push(instance);
        }

        let mut unwanted = Vec::new();
        let mut releasing = Vec::new();
        let mut unanswered: BTreeMap<LaunchToken, Vec<NodeId>> = BTreeMap::new();
        let mut answered = Vec::new();
        for &(id, token) in &listing.settled {
            let mut instances = found.remove(self.state.node(id).name()).unwrap_or_default();
            let rental = self.state.rental(id).cloned();
            if rental.as_ref().map(|rental| rental.token) != token || self.volatile.calls.contains(&id) {
                continue;
            }
            if self.awaits_instance(id, &instances) {
                continue;
            }
            let known = rental.as_ref().and_then(|rental| rental.instance.as_ref());
            let own = instances
                .iter()
                .position(|instance| known.is_none_or(|known| *known == instance.id))
                .map(|at| instances.swap_remove(at));
            unwanted.append(&mut instances);
            match (rental, own) {
                (None, None) => {}
                (None, Some(stray)) => {
                    let token = LaunchToken(new_launch_number(&mut self.state, self.now));
                    let rental = Rental { instance: Some(stray.id), ..Rental::new(Power::Releasing, token, self.now) };
                    self.state.edit_node(id, |record| record.rental = Some(rental));
                    releasing.push(id);
                }
                (Some(rental), Some(instance)) => match rental.power {
                    Power::Launching => {
                        answered.push(rental.token);
                        self.accept_instance(id, &instance);
                    }
                    Power::Releasing => {
                        self.state.edit_rental(id, |rental| rental.instance = Some(instance.id));
                        releasing.push(id);
                    }
                    Power::Booting | Power::On if instance.interrupted => self.interrupt(id),
                    Power::Booting | Power::On if instance.switch.is_some() && instance.switch != rental.switch => {
                        self.state.edit_rental(id, |rental| rental.switch = instance.switch)
                    }
                    Power::Booting | Power::On => {}
                },
                (Some(rental), None) => match rental.power {
                    Power::Launching => unanswered.entry(rental.token).or_default().push(id),
                    Power::Booting | Power::On
                        if asked.is_some_and(|asked| asked - rental.since < LAG)
                            && (rental.power == Power::Booting || self.state.node(id).link.connected) => {}
                    Power::Releasing
                        if rental.instance.is_none() && asked.is_some_and(|asked| asked - rental.since < LAG) => {}
                    // A node with jobs is booting only in a backup.
                    Power::Booting if self.state.node(id).occupants.is_empty() => fail_boot(
                        &mut self.state,
                        &mut self.volatile,
                        self.now,
                        id,
                        "was lost by its provider while it booted",
                    ),
                    Power::Booting | Power::On | Power::Releasing => self.end_rental(id),
                },
            }
        }
        for (token, nodes) in unanswered {
            self.ask_again(group, token, nodes, answered.contains(&token));
        }
        self.release_nodes(group, &releasing);

        // Names that this group has never had.
        let is_known = |name: &Name| self.state.group(group).nodes.iter().any(|&id| self.state.node(id).name() == name);
        unwanted.extend(found.into_iter().filter(|(name, _)| !is_known(name)).flat_map(|(_, instances)| instances));
        if !unwanted.is_empty() {
            self.outbox.push(Effect::Release(group, unwanted));
        }
    }

    /// The outcome of a launch is unknown and the list does not show these nodes. The token makes it safe to repeat.
    fn ask_again(&mut self, group: GroupId, token: LaunchToken, nodes: Vec<NodeId>, was_answered: bool) {
        let Some(rental) = self.state.rental(nodes[0]).cloned() else { return };
        if was_answered || self.now - rental.since >= self.state.group(group).config().boot_timeout {
            for id in nodes {
                if was_answered { self.end_rental(id) } else { self.quarantine(id) }
            }
            self.fall_short(
                group,
                rental.for_job,
                "the provider did not give all of the nodes asked for".into(),
                rental.min,
            );
        } else if nodes.iter().any(|&id| self.may_yet_call_in(id, rental.since)) {
            self.volatile.list_soon(self.now, group);
        } else {
            call_launch(
                &mut self.outbox,
                &mut self.volatile,
                self.now,
                LaunchCall { group, token, nodes, min: rental.min, is_repeat: true },
            );
        }
    }

    fn interrupt(&mut self, id: NodeId) {
        mark_for_release(&mut self.state, &mut self.volatile, self.now, id);
        let cause: Name = format!("the provider is taking back node {}", self.state.node(id).name()).into();
        for job in self.state.jobs_on(id) {
            self.evict(
                job,
                Eviction { at: self.now + INTERRUPTION_NOTICE, requeue: true, cause: cause.clone(), by_block: false },
            );
        }
    }
}

/// After a few failed boots in a row the group pauses.
pub(super) fn fail_boot(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp, id: NodeId, how: &str) {
    let node = state.node(id);
    let error = format!("node {} {how}", node.name());
    state.edit_group(node.record.group, |record| {
        record.boot_failures += 1;
        record.last_error = Some(error.into());
        if record.boot_failures >= Group::BOOT_FAILURES_TO_PAUSE {
            record.backoff = Some(Backoff {
                until: now + Span(record.config.backoff.0.saturating_mul(Group::PAUSE_IN_BACKOFFS)),
                short_of: 1,
            });
        }
    });
    mark_for_release(state, volatile, now, id);
}
