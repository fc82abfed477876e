//! Whom a node asks, when it has lost the controller, whether it is the one that is cut off.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use muster_core::State;
use muster_core::domain::NodeId;

/// How many on each side of it, in a ring of the connected nodes.
const NEIGHBOURS: usize = 2;

/// `address` is `None` for a node that cannot be asked yet.
///
/// A node that is alone for now is given the `controller` to ask. With nobody to ask it would never give up its jobs,
/// and they could be started again on a node that comes later.
pub fn of<T>(
    state: &State,
    node: NodeId,
    connected: &BTreeMap<NodeId, T>,
    address: impl Fn(&T) -> Option<String>,
    controller: String,
) -> Vec<String> {
    let ring = || {
        connected
            .range((Excluded(node), Unbounded))
            .chain(connected.range(..node))
            .filter_map(|(_, peer)| address(peer))
    };
    let mut peers: Vec<String> = ring().take(NEIGHBOURS).chain(ring().rev().take(NEIGHBOURS)).collect();
    peers.sort_unstable();
    peers.dedup();
    if peers.is_empty() && state.nodes().iter().any(|other| other.id != node && other.offer.listed) {
        peers.push(controller);
    }
    peers
}
