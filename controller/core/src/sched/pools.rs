//! Which of a partition's nodes a job would take, leaving aside how busy they are.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use muster_conf::Choose;
use muster_model::{Arch, hostlist};
use rustc_hash::FxHashMap;

use super::network::Networks;
use crate::State;
use crate::domain::{ArchChoice, Features, Name, Node, NodeFilter, NodeId, Partition};
use crate::state::NodeCost;

/// Never given out twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PoolId(u64);

/// Any set of these would do, and a job never mixes two pools.
#[derive(Debug)]
pub struct Pool {
    pub id: PoolId,
    /// In the order in which they are tried.
    pub nodes: Vec<NodeId>,
    members: Vec<u64>,
    pub elastic: bool,
    /// The cluster's.
    pub networks: Networks,
}

impl Pool {
    fn new(state: &State, id: PoolId, nodes: Vec<NodeId>, networks: Networks) -> Self {
        let mut members = vec![0; state.nodes().len().div_ceil(64)];
        for node in &nodes {
            members[node.0 as usize / 64] |= 1 << (node.0 % 64);
        }
        Self { id, elastic: nodes.iter().any(|&id| state.node(id).offer.elastic), nodes, members, networks }
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.members.get(node.0 as usize / 64).is_some_and(|word| word >> (node.0 % 64) & 1 == 1)
    }
}

/// Pools are worked out once for each filter and partition.
#[derive(Debug, Default)]
pub struct Pools {
    layout_version: u64,
    networks: Networks,
    last_id: PoolId,
    cache: FxHashMap<(Arc<NodeFilter>, Name), Cached>,
    /// The nodes and names that working pools out has gone through.
    visits: u64,
    /// Since the pass began, pools that jobs still use have had to make room.
    has_dropped_any: bool,
}

#[derive(Debug)]
struct Cached {
    pools: Arc<[Pool]>,
    /// The filter of the last job that asked for them. The key is a copy, so that this goes with the job.
    last_user: Weak<NodeFilter>,
}

impl Pools {
    /// When the cache has so many entries, those that no job uses go. If more than half are left, all go.
    const MAX_CACHED: usize = 4096;

    pub fn get(&mut self, state: &State, filter: &Arc<NodeFilter>, partition: &Partition) -> Arc<[Pool]> {
        if self.layout_version != state.layout_version {
            self.layout_version = state.layout_version;
            self.networks = Networks::of(state);
            self.cache.clear();
        }
        let last_user = Arc::downgrade(filter);
        if let Some(cached) = self.cache.get_mut(&(filter.clone(), partition.name.clone())) {
            cached.last_user = last_user;
            return cached.pools.clone();
        }
        self.make_room();
        let sets = node_sets(state, filter, partition, &mut self.visits);
        let pool = |nodes: Vec<&Node>| {
            self.last_id.0 += 1;
            Pool::new(state, self.last_id, nodes.iter().map(|node| node.id).collect(), self.networks.clone())
        };
        let pools: Arc<[Pool]> = sets.into_iter().map(pool).collect();
        let key = (Arc::new(NodeFilter::clone(filter)), partition.name.clone());
        self.cache.insert(key, Cached { pools: pools.clone(), last_user });
        pools
    }

    fn make_room(&mut self) {
        if self.cache.len() < Self::MAX_CACHED {
            return;
        }
        self.cache.retain(|_, cached| cached.last_user.strong_count() > 0);
        if self.cache.len() > Self::MAX_CACHED / 2 {
            self.cache.clear();
            self.has_dropped_any = true;
        }
    }

    pub(super) fn begin_pass(&mut self) {
        self.visits = 0;
        self.has_dropped_any = false;
    }

    pub(super) fn take_visits(&mut self) -> u64 {
        std::mem::take(&mut self.visits)
    }

    /// If so, another pass would have to work out again what this one has, and might get no further.
    pub(super) fn has_dropped_any(&self) -> bool {
        self.has_dropped_any
    }
}

pub fn arch_of(state: &State, node: &Node) -> Arch {
    node.offer.arch.unwrap_or(state.arch())
}

pub fn has(node: &Node, features: &Features) -> bool {
    features.hold_for(&|name| node.has_feature(name))
}

/// A node that keeps failing is used after all others. One failure only puts it behind its equals.
pub(super) fn node_rank(state: &State, choose: Choose, node: &Node) -> (usize, NodeCost) {
    (node.record.failures.len().saturating_sub(1), state.cost_of(node, choose))
}

/// The best first: with the preferred features, then without.
fn node_sets<'a>(state: &'a State, filter: &NodeFilter, partition: &Partition, visits: &mut u64) -> Vec<Vec<&'a Node>> {
    *visits += 1 + partition.nodes.len() as u64 / 4;
    let mut named = |list: &Name| -> BTreeSet<NodeId> {
        let names = hostlist::expand(list).unwrap_or_default();
        *visits += names.len() as u64;
        names.iter().filter_map(|name| state.node_named(name)).map(|node| node.id).collect()
    };
    let among = filter.among.as_ref().map(&mut named);
    let exclude = filter.exclude.as_ref().map(named).unwrap_or_default();
    let reservation = filter.reservation.as_ref().map(|name| state.site.reservations.get(name));
    let suits = |node: &&Node| {
        let offer = &node.offer;
        let is_large = offer.sockets >= filter.sockets
            && offer.capacity.cpus / offer.sockets >= filter.cores_per_socket
            && offer.tmp_disk >= filter.tmp_disk;
        (is_large || !offer.known)
            && filter.constraint.each.as_ref().is_none_or(|each| has(node, each))
            && among.as_ref().is_none_or(|among| among.contains(&node.id))
            && !exclude.contains(&node.id)
            && reservation.is_none_or(|found| found.is_some_and(|reservation| reservation.covers(node.id)))
            && (filter.interruptible || !state.group_of(node).config().interruptible)
            && !matches!(filter.arch, Some(ArchChoice::Only(arch)) if arch != arch_of(state, node))
    };
    let mut suitable: Vec<&Node> = partition.nodes.iter().map(|&id| state.node(id)).filter(suits).collect();
    if suitable.iter().any(|node| node.is_spare() || !node.record.failures.is_empty()) {
        suitable.sort_by_cached_key(|node| {
            (node.is_spare(), node_rank(state, partition.config.choose, node), node.record.failures.len())
        });
    }

    let mut sets = vec![suitable];
    if let Some(prefer) = &filter.prefer {
        let preferred = sets[0].iter().copied().filter(|node| prefer.each.as_ref().is_none_or(|each| has(node, each)));
        let preferred = one_alternative(vec![preferred.collect()], &prefer.alternatives);
        sets.splice(0..0, preferred);
    }
    let sets = one_alternative(sets, &filter.constraint.alternatives).into_iter();
    let sets = sets.flat_map(|set| alike(set, |node| arch_of(state, node)));
    sets.flat_map(|set| alike(set, |node| filter.one_group.then_some(node.record.group))).collect()
}

fn one_alternative<'a>(sets: Vec<Vec<&'a Node>>, alternatives: &[Features]) -> Vec<Vec<&'a Node>> {
    if alternatives.is_empty() {
        return sets;
    }
    let narrowed = |set: &[&'a Node], features| set.iter().copied().filter(|node| has(node, features)).collect();
    sets.iter().flat_map(|set| alternatives.iter().map(|features| narrowed(set, features))).collect()
}

/// Splits a set by a key, keeping the order of first appearance.
fn alike<K: PartialEq>(nodes: Vec<&Node>, key: impl Fn(&Node) -> K) -> Vec<Vec<&Node>> {
    let mut sets: Vec<Vec<&Node>> = Vec::new();
    for node in nodes {
        match sets.iter_mut().rfind(|set| key(set[0]) == key(node)) {
            Some(set) => set.push(node),
            None => sets.push(vec![node]),
        }
    }
    sets
}
