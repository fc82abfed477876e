//! Choosing a node set that is close together in the network.
//!
//! It starts from the set that the job would get if there were no topology. That says how many nodes the job takes, and
//! how dear the dearest of them is, so being close never costs a launch or a heavier node unless the job insists on it.

use std::cmp::Reverse;
use std::ops::Range;

use muster_model::Timestamp;

use super::fit::{Candidate, Fit, Portion, largest};
use super::network::{Network, Region};
use crate::State;
use crate::domain::{Needs, NodeId, Segments};

/// Where any set that keeps the rules will do, it is first looked for among so many nodes.
const FIRST_CANDIDATES: usize = 128;

pub struct Locality<'a> {
    pub network: &'a Network,
    pub fit: &'a Fit<'a>,
    /// As for [`Fit::choose`].
    pub eager: bool,
    /// While the job waits for its `--switches`.
    pub most_leaves: Option<u32>,
    /// A node of an earlier part of the same job.
    pub near: Option<NodeId>,
}

/// What keeps a job off a set of nodes that is large enough.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Closeness {
    Switches { count: u32, until: Timestamp },
    Segments(Segments),
    FewestBlocks,
    OneIsland,
}

impl Closeness {
    /// Leaving `--switches` aside.
    pub fn of(state: &State, needs: &Needs) -> Self {
        let of_cluster = if state.config.topology.islands { Self::OneIsland } else { Self::FewestBlocks };
        needs.segments.map_or(of_cluster, Self::Segments)
    }
}

/// The candidates, leaf by leaf.
struct Supply<'a> {
    fixed: &'a [&'a Candidate],
    fixed_on: Vec<u32>,
    others_on: Vec<Vec<&'a Candidate>>,
    /// For each leaf, the candidates of all leaves before it.
    before: Vec<u32>,
}

impl Supply<'_> {
    fn count(&self, leaves: Range<usize>) -> u32 {
        self.before[leaves.end] - self.before[leaves.start]
    }
}

impl Locality<'_> {
    /// `scattered` was chosen from `required` and `others`, which are in the order in which they are preferred.
    pub fn place<Cost: Ord>(
        &self,
        scattered: &[Portion],
        required: &[Candidate],
        others: &[Candidate],
        cost: impl Fn(NodeId) -> Cost,
    ) -> Option<Vec<Portion>> {
        let is_chosen = |node: NodeId| scattered.binary_search_by_key(&node, |portion| portion.node).is_ok();
        let dearest = others.iter().map(|other| other.node).filter(|&node| is_chosen(node)).map(&cost).max();
        let mut fixed: Vec<&Candidate> = required.iter().collect();
        let mut as_cheap = Vec::with_capacity(others.len());
        let mut dearer = Vec::new();
        for other in others {
            let own = Some(cost(other.node));
            if own > dearest {
                dearer.push(other);
            } else if own < dearest && is_chosen(other.node) {
                fixed.push(other);
            } else {
                as_cheap.push(other);
            }
        }
        let count = scattered.len() as u32;
        // Only a rule can refuse the first try. It may be met with dearer nodes, or else by giving up cheap ones.
        let with_dearer = || {
            let all: Vec<&Candidate> = as_cheap.iter().chain(&dearer).copied().collect();
            self.place_from(count, &fixed, &all)
        };
        let without_cheaper = || self.place_from(count, &fixed[..required.len()], &others.iter().collect::<Vec<_>>());
        self.place_from(count, &fixed, &as_cheap)
            .or_else(|| (!dearer.is_empty()).then(with_dearer)?)
            .or_else(|| (fixed.len() > required.len()).then(without_cheaper)?)
    }

    /// As [`Self::place`], but among no more of `others` than it takes to keep the rules.
    pub fn place_anywhere<Cost: Ord>(
        &self,
        scattered: &[Portion],
        required: &[Candidate],
        mut others: impl Iterator<Item = Candidate>,
        cost: impl Fn(NodeId) -> Cost,
    ) -> Option<Vec<Portion>> {
        let mut seen = Vec::new();
        let mut wanted = FIRST_CANDIDATES.max(2 * scattered.len());
        loop {
            seen.extend(others.by_ref().take(wanted - seen.len()));
            let placed = self.place(scattered, required, &seen, &cost);
            if placed.is_some() || seen.len() < wanted {
                return placed;
            }
            wanted *= 4;
        }
    }

    /// A job that takes a range of nodes gets fewer than `count` if it must.
    fn place_from(&self, count: u32, fixed: &[&Candidate], others: &[&Candidate]) -> Option<Vec<Portion>> {
        let needs = self.fit.needs;
        let supply = self.supply(fixed, others);
        let unit = self.segments().size;
        if !needs.most_nodes {
            let count = count.next_multiple_of(unit);
            return (count <= needs.max_nodes).then(|| self.place_count(count, &supply))?;
        }
        let place = |units: u32| self.place_count(units * unit, &supply);
        // One unit more may be allowed one more leaf, so only among those on as many leaves is less always easier.
        let per_leaf = self.segments_per_leaf();
        let fewest_alike =
            |units: u32| (units.saturating_sub(1) / per_leaf * per_leaf + 1).max(needs.min_nodes.div_ceil(unit));
        let mut most = count / unit;
        while fewest_alike(most) <= most {
            if place(fewest_alike(most)).is_some() {
                return place(largest(fewest_alike(most), most, |units| place(units).is_some()));
            }
            most = fewest_alike(most) - 1;
        }
        // A search that is not eager has asked for the least.
        let limit = needs.max_nodes.min(supply.count(0..self.network.leaf_count())) / unit;
        (count / unit + 1..=limit).filter(|&units| !self.eager && fewest_alike(units) == units).find_map(place)
    }

    fn segments(&self) -> Segments {
        self.fit.needs.segments.unwrap_or(Segments { size: 1, spread: false, consolidate: false })
    }

    fn supply<'a>(&self, fixed: &'a [&'a Candidate], others: &[&'a Candidate]) -> Supply<'a> {
        let leaves = self.network.leaf_count();
        let mut supply =
            Supply { fixed, fixed_on: vec![0; leaves], others_on: vec![Vec::new(); leaves], before: vec![0] };
        for candidate in fixed {
            supply.fixed_on[self.network.leaf_of(candidate.node)] += 1;
        }
        for &candidate in others {
            supply.others_on[self.network.leaf_of(candidate.node)].push(candidate);
        }
        for (leaf, others) in supply.others_on.iter_mut().enumerate() {
            // A segment cannot make up for a small node by taking one more.
            if self.fit.needs.segments.is_some() {
                others.sort_by_key(|candidate| Reverse((candidate.gpus, candidate.tasks)));
            }
            supply.before.push(supply.before[leaf] + supply.fixed_on[leaf] + others.len() as u32);
        }
        supply
    }

    /// In the lowest region that holds so many, and of those the one with the least to spare.
    fn place_count(&self, count: u32, supply: &Supply) -> Option<Vec<Portion>> {
        let fixed = || supply.fixed.iter().map(|candidate| self.network.leaf_of(candidate.node));
        let ends = [fixed().min(), fixed().max()];
        let holds_it = |region: &Region| {
            supply.count(region.leaves.clone()) >= count
                && ends.iter().flatten().all(|leaf| region.leaves.contains(leaf))
        };
        let is_confined = self.fit.needs.segments.map_or(self.network.has_blocks, |segments| segments.consolidate);
        let width = is_confined.then(|| self.fewest_leaves(count) as usize);
        let mut regions: Vec<Region> = self.network.regions(width).filter(holds_it).collect();
        let around = self.near.map(|node| self.network.around(node)).unwrap_or_default();
        regions.sort_by_key(|Region { level, leaves }| {
            let distance = around.iter().position(|around| around.contains(&leaves.start)).unwrap_or(around.len());
            (*level, distance, supply.count(leaves.clone()))
        });
        regions.into_iter().find_map(|region| self.place_in(region.leaves, count, supply))
    }

    /// Of full leaves.
    fn fewest_leaves(&self, count: u32) -> u32 {
        (count / self.segments().size).div_ceil(self.segments_per_leaf())
    }

    fn segments_per_leaf(&self) -> u32 {
        let Segments { size, spread, .. } = self.segments();
        if spread { 1 } else { (self.network.leaf_size / size).max(1) }
    }

    fn allows(&self, leaves: usize, count: u32) -> bool {
        let keeps_to_blocks = self.network.has_blocks && self.fit.needs.segments.is_none();
        let most = self.most_leaves.into_iter().chain(keeps_to_blocks.then(|| self.fewest_leaves(count))).min();
        most.is_none_or(|most| leaves <= most as usize)
    }

    fn place_in(&self, leaves: Range<usize>, count: u32, supply: &Supply) -> Option<Vec<Portion>> {
        let shares = self.divide(leaves.clone(), count, supply).filter(|shares| self.allows(shares.len(), count))?;
        let others_of =
            |leaf: usize, share: u32| supply.others_on[leaf].split_at((share - supply.fixed_on[leaf]) as usize);
        let taken = shares.iter().flat_map(|&(leaf, share)| others_of(leaf, share).0);
        // A job that counts only its tasks may need more nodes here than it did elsewhere.
        let beside = shares.iter().flat_map(|&(leaf, share)| others_of(leaf, share).1);
        let elsewhere = leaves.filter(|leaf| shares.iter().all(|(used, _)| used != leaf));
        let more = beside.chain(elsewhere.flat_map(|leaf| &supply.others_on[leaf]));

        let needs = self.fit.needs;
        let is_exact = needs.most_nodes || needs.segments.is_some();
        let exactly = is_exact.then(|| Needs { min_nodes: count, max_nodes: count, ..needs.clone() });
        let fit = Fit { needs: exactly.as_ref().unwrap_or(needs), ..*self.fit };
        let others = taken.chain(more.take_while(|_| needs.segments.is_none())).map(|&candidate| candidate.clone());
        let fixed = supply.fixed.iter().map(|&candidate| candidate.clone()).collect();
        let portions = fit.choose(fixed, others, self.eager)?;

        let mut used: Vec<usize> = portions.iter().map(|portion| self.network.leaf_of(portion.node)).collect();
        used.sort_unstable();
        used.dedup();
        self.allows(used.len(), portions.len() as u32).then_some(portions)
    }

    /// How many nodes come from each leaf, with as few leaves as can be: first those that the job has already, then the
    /// largest, and last the smallest that holds the rest.
    fn divide(&self, leaves: Range<usize>, count: u32, supply: &Supply) -> Option<Vec<(usize, u32)>> {
        let Segments { size, spread, .. } = self.segments();
        let room = |leaf: usize| (supply.count(leaf..leaf + 1) / size).min(if spread { 1 } else { u32::MAX }) * size;
        let (anchored, mut free): (Vec<usize>, Vec<usize>) = leaves.partition(|&leaf| supply.fixed_on[leaf] > 0);
        let least = |leaf: usize| supply.fixed_on[leaf].next_multiple_of(size);
        let mut rest = count.checked_sub(anchored.iter().map(|&leaf| least(leaf)).sum())?;
        let mut shares = Vec::new();
        for leaf in anchored {
            let more = room(leaf).checked_sub(least(leaf))?.min(rest);
            shares.push((leaf, least(leaf) + more));
            rest -= more;
        }
        free.sort_by_key(|&leaf| Reverse(room(leaf)));
        let mut free = &free[..];
        while rest > 0 {
            let holding = free.iter().copied().take_while(|&leaf| room(leaf) >= rest);
            let leaf = holding.min_by_key(|&leaf| supply.count(leaf..leaf + 1)).or(free.first().copied())?;
            let share = Some(room(leaf).min(rest)).filter(|&share| share > 0)?;
            shares.push((leaf, share));
            rest -= share;
            free = &free[1..];
        }
        Some(shares)
    }
}
