//! When a launched node comes into use.
//!
//! Where each machine of a launch can read all of its join tokens, so could a job. Such a node takes no job until every
//! one of those tokens has been used or is void.

use std::collections::BTreeSet;

use muster_model::Timestamp;

use super::volatile::Volatile;
use super::witnesses::choose_witnesses_soon;
use crate::State;
use crate::domain::*;
use crate::state::StateWriter;

/// A node is on once its provider has answered and its agent has said hello, in either order.
pub(super) fn note_joined(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp, id: NodeId) {
    let node = state.node(id);
    if !node.link.connected || node.record.rental.is_none() {
        return;
    }
    if state.group_of(node).shares_tokens() {
        let group = node.record.group;
        void_shared_token(state, id);
        switch_on_whole_launches(state, volatile, now, group);
    } else if has_booted(state, id) {
        switch_on(state, volatile, now, id);
    }
}

/// Its agent is there, and it is not yet on.
pub(super) fn has_booted(state: &State, id: NodeId) -> bool {
    state.node(id).link.connected && state.rental(id).is_some_and(|rental| rental.power == Power::Booting)
}

/// Switches on the booted nodes of each launch that has no good token left for a job to find.
pub(super) fn switch_on_whole_launches(
    state: &mut StateWriter,
    volatile: &mut Volatile,
    now: Timestamp,
    group: GroupId,
) {
    let group = state.group(group);
    let booted: Vec<NodeId> = group.nodes.iter().copied().filter(|&id| has_booted(state, id)).collect();
    let mut open = BTreeSet::new();
    if group.shares_tokens() && !booted.is_empty() {
        let rentals = group.nodes.iter().filter_map(|&id| state.rental(id));
        let unused = rentals.filter(|rental| !rental.enrolled && rental.power != Power::Releasing);
        open.extend(unused.map(|rental| rental.token));
    }
    for id in booted {
        if state.rental(id).is_some_and(|rental| !open.contains(&rental.token)) {
            switch_on(state, volatile, now, id);
        }
    }
}

/// From now on the node's join token enrols nobody. A certificate that it has already given stays good.
pub(super) fn void_shared_token(state: &mut StateWriter, id: NodeId) {
    if state.group_of(state.node(id)).shares_tokens() {
        state.edit_rental(id, |rental| rental.enrolled = true);
    }
}

fn switch_on(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp, id: NodeId) {
    state.edit_rental(id, |rental| {
        rental.power = Power::On;
        rental.idle_since = now;
    });
    state.edit_group(state.node(id).record.group, |record| record.boot_failures = 0);
    choose_witnesses_soon(state, volatile, now);
    volatile.sweep_by(now);
}
