//! Whether it is maintenance that a job waits for.

use std::collections::BTreeSet;

use super::gang::Gang;
use super::search::Search;
use crate::domain::{Name, NodeId};

/// A reservation for maintenance without whose nodes the gang has too few, were it to start now.
pub(super) fn in_the_way(search: Search, gang: &Gang) -> Option<Name> {
    let reservations = &search.state.site.reservations;
    if reservations.is_empty() {
        return None;
    }
    let during = gang.from(search.now);
    let maintenance_of = |node: NodeId| {
        search.count_visits(1);
        let maintenance = reservations.overlapping(node, during.start..during.end).find(|own| own.maintenance);
        maintenance.map(|reservation| reservation.name.clone())
    };
    gang.parts.iter().filter(|part| part.shape.ask.reservation.is_none()).find_map(|part| {
        let needs = &part.shape.needs;
        let mut required = needs.required.iter().filter_map(|(name, _)| search.state.node_named(name));
        if let Some(name) = required.find_map(|node| maintenance_of(node.id)) {
            return Some(name);
        }
        let mut found = None;
        let mut free = BTreeSet::new();
        for &node in part.pools.iter().flat_map(|pool| &pool.nodes) {
            match maintenance_of(node) {
                Some(name) => found = Some(name),
                None => _ = free.insert(node),
            }
            if free.len() >= needs.min_nodes as usize {
                return None;
            }
        }
        found
    })
}
