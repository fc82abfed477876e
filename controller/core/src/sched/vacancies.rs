//! Starting a job now. Only nodes with a free CPU are looked at, which on a busy cluster is very few.

use std::borrow::Cow;
use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::fit::Placement;
use super::gang::Gang;
use super::pools::{Pool, PoolId};
use super::search::Search;
use crate::State;
use crate::domain::{Node, NodeId};

/// For one pass, of each pool that it has looked at.
#[derive(Default)]
pub(super) struct Vacancies(RefCell<FxHashMap<PoolId, Vacant>>);

/// As it was at the first look. A pass only takes CPUs, so this is an upper bound.
struct Vacant {
    nodes: Vec<NodeId>,
    cpus: u64,
}

fn free_cpus(node: &Node) -> u32 {
    if node.is_ready() { node.offer.capacity.cpus.saturating_sub(node.used.cpus) } else { 0 }
}

/// Nothing could start or be launched.
pub(super) fn is_full(state: &State) -> bool {
    state.nodes().iter().all(|node| free_cpus(node) == 0 && (!node.offer.elastic || node.is_ready()))
}

impl Vacancies {
    pub fn place(&self, search: Search, gang: &Gang) -> Option<Vec<Placement>> {
        let free = |id: &NodeId| u64::from(free_cpus(search.state.node(*id)));
        let mut vacancies = self.0.borrow_mut();
        for part in &gang.parts {
            let least = part.shape.needs.least();
            let mut has_enough = false;
            for pool in part.pools.iter() {
                let vacant = vacancies.entry(pool.id).or_insert_with(|| {
                    search.count_visits(pool.nodes.len() / 4);
                    let nodes: Vec<NodeId> = pool.nodes.iter().copied().filter(|id| free(id) > 0).collect();
                    Vacant { cpus: nodes.iter().map(free).sum(), nodes }
                });
                let filled = vacant.nodes.iter().take_while(|id| free(id) == 0).count();
                vacant.nodes.drain(..filled);
                has_enough |= vacant.nodes.len() as u64 >= least.nodes && vacant.cpus >= least.cpus;
            }
            if !has_enough {
                return None;
            }
        }
        search.at(gang, search.now, &|pool: &Pool| Cow::Owned(vacancies[&pool.id].nodes.clone()))
    }
}
