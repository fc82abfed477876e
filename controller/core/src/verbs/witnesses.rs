//! Choosing each node's witnesses: the peers through which it carries on while it has no controller.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use muster_model::{Span, Timestamp};

use super::volatile::Volatile;
use crate::domain::{LeaseTerms, Node, NodeId, Rental};
use crate::outbox::Outbox;
use crate::state::{LinkChange, StateWriter};
use crate::{Core, Order, State};

/// How many on each side of a node in the ring. So a probe costs the same in a cluster of any size.
const NEIGHBOURS: usize = 4;
/// Nodes come and go in bunches, and each choice visits all of them.
const NODES_PER_MILLISECOND_OF_DELAY: usize = 10;

/// The ring's order scatters neighbours by number, so that a node's witnesses do not fail with its rack.
fn place_in_ring(id: NodeId) -> u32 {
    id.0.wrapping_mul(0x9e37_79b9)
}

fn can_be_witness(node: &Node) -> bool {
    let is_staying = node.record.rental.as_ref().map_or(!node.offer.elastic, Rental::is_usable);
    // One that has yet to call a controller which has just started is taken to be there.
    node.offer.listed && is_staying && !node.link.has_dropped
}

fn neighbours(ring: &[(NodeId, SocketAddr)], id: NodeId) -> Vec<(NodeId, SocketAddr)> {
    let (before, after) = ring.split_at(ring.partition_point(|&(other, _)| place_in_ring(other) < place_in_ring(id)));
    let others = || after.iter().chain(before).filter(|(other, _)| *other != id).copied();
    let mut chosen: Vec<_> = others().take(NEIGHBOURS).chain(others().rev().take(NEIGHBOURS)).collect();
    chosen.sort_unstable();
    chosen.dedup();
    chosen
}

/// The nodes whose release could make another node kill its jobs.
#[derive(Default)]
pub(super) struct NeededWitnesses {
    /// These are let go within moments of being dismissed.
    by_connected: BTreeSet<NodeId>,
    pub by_disconnected: BTreeSet<NodeId>,
}

impl NeededWitnesses {
    pub fn includes(&self, id: NodeId) -> bool {
        self.by_connected.contains(&id) || self.by_disconnected.contains(&id)
    }
}

impl Core {
    /// A node says on what terms it kills its jobs. `None` is terms that name a node unknown here.
    pub fn on_lease_terms(&mut self, id: NodeId, serial: u64, terms: Option<LeaseTerms>) {
        self.on_heartbeat(id);
        if self.state.node(id).record.lease != terms {
            self.state.edit_node(id, |record| record.lease = terms);
            // A shorter time-out is due sooner, and a former witness may be waiting to be released.
            choose_witnesses_soon(&self.state, &mut self.volatile, self.now);
        }
        self.outbox.order(&self.state, id, Order::ConfirmTerms(serial));
    }
}

pub(super) fn choose_witnesses_soon(state: &State, volatile: &mut Volatile, now: Timestamp) {
    let delay = Span((state.nodes().len() / NODES_PER_MILLISECOND_OF_DELAY) as u64);
    let due: Timestamp = *volatile.witnesses_due.get_or_insert(now + delay);
    volatile.sweep_by(due);
}

/// Nodes on the controller's host and nodes elsewhere are never each other's witnesses, because losing that host or
/// its link parts them.
pub(super) fn choose_witnesses(state: &mut StateWriter, outbox: &mut Outbox) {
    let nodes = state.nodes();
    let candidates = nodes.iter().filter(|node| can_be_witness(node));
    let mut ring: Vec<_> = candidates.filter_map(|node| Some((node.id, node.record.peer_address?))).collect();
    ring.sort_unstable_by_key(|&(id, _)| place_in_ring(id));
    let (local, remote): (Vec<_>, Vec<_>) = ring.into_iter().partition(|(_, address)| address.ip().is_loopback());

    let mut offers = Vec::new();
    for node in nodes.iter().filter(|node| node.link.connected && node.record.peer_address.is_some()) {
        let offer = neighbours(if node.is_remote() { &remote } else { &local }, node.id);
        if node.link.offered.as_ref() != Some(&offer) {
            offers.push((node.id, offer));
        }
    }
    for (id, offer) in offers {
        state.change_link(id, LinkChange::Offered(offer.clone()));
        outbox.order(state, id, Order::Candidates(offer));
    }
}

pub(super) fn needed_witnesses(state: &State) -> NeededWitnesses {
    let mut needed = NeededWitnesses::default();
    for node in state.nodes() {
        let is_staying = node.record.rental.as_ref().is_none_or(Rental::is_usable);
        let may_get_jobs = node.link.heard.is_some() && node.in_service() && is_staying;
        let Some(terms) = node.record.lease.as_ref().filter(|_| may_get_jobs || !node.occupants.is_empty()) else {
            continue;
        };
        // It may have taken up an offer without the controller's hearing of that.
        let offered = node.link.offered.iter().flatten().map(|(candidate, _)| candidate);
        let witnesses = terms.witnesses.iter().chain(&terms.former_witnesses).chain(offered);
        let set = if node.link.connected { &mut needed.by_connected } else { &mut needed.by_disconnected };
        set.extend(witnesses.filter(|&&witness| state.node(witness).offer.elastic));
    }
    needed
}
