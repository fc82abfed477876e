//! The steps that are running in a job, arranged so that one more costs the same however many there are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use muster_model::{Indices, StepId, Timestamp};

use super::{NodeId, Step, StepAllocation, StepResult, all_around};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct RunningSteps {
    steps: BTreeMap<StepId, Step>,
    /// By the idempotency key of their `srun`.
    keys: BTreeSet<(u64, StepId)>,
    /// Without the nodes on which a step has ended.
    on_nodes: BTreeSet<(NodeId, StepId)>,
    held: BTreeMap<NodeId, Held>,
}

/// What the steps on one node keep others from.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Held {
    pub cores: Indices,
    pub gpus: Indices,
    pub shards: u16,
    holders: BTreeSet<StepId>,
}

impl Deref for RunningSteps {
    type Target = BTreeMap<StepId, Step>;

    fn deref(&self) -> &Self::Target {
        &self.steps
    }
}

impl RunningSteps {
    pub fn with_key(&self, key: u64) -> Option<StepId> {
        self.keys.range((key, StepId(0))..=(key, StepId(u32::MAX))).next().map(|&(_, id)| id)
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = StepId> + '_ {
        self.on_nodes.range((node, StepId(0))..=(node, StepId(u32::MAX))).map(|&(_, id)| id)
    }

    pub fn held_on(&self, node: NodeId) -> Option<&Held> {
        self.held.get(&node)
    }

    pub fn hold_anything(&self) -> bool {
        !self.held.is_empty()
    }

    /// If it is there already, it has been found on more nodes.
    pub fn insert(&mut self, id: StepId, step: Step) {
        self.keys.extend(key_of(&step).map(|key| (key, id)));
        for allocation in step.allocations.iter().filter(|allocation| !allocation.done) {
            self.on_nodes.insert((allocation.node, id));
            if !step.overlap {
                self.held.entry(allocation.node).or_default().add(id, &step, allocation);
            }
        }
        self.steps.insert(id, step);
    }

    /// Takes the step out and returns it, if this was its last node.
    pub fn end_on(&mut self, id: StepId, node: NodeId, result: &StepResult) -> Option<Step> {
        let step = self.steps.get_mut(&id)?;
        let at = step.allocations.binary_search_by_key(&node, |allocation| allocation.node).ok()?;
        step.allocations[at].done = true;
        step.result.absorb(result);
        let has_ended = all_around(&step.allocations, at, |allocation| allocation.done);
        self.on_nodes.remove(&(node, id));
        if !step.overlap {
            self.release(id, node);
        }
        let step = has_ended.then(|| self.steps.remove(&id))??;
        if let Some(key) = key_of(&step) {
            self.keys.remove(&(key, id));
        }
        if self.steps.is_empty() {
            // An empty tree keeps its last node, which is larger than the rest of an ended job.
            *self = Self::default();
        }
        Some(step)
    }

    pub fn move_starts(&mut self, moved: impl Fn(Timestamp) -> Timestamp) {
        for step in self.steps.values_mut() {
            step.started = moved(step.started);
        }
    }

    /// Adds the others up again, since steps that were adopted after a restore may share cores.
    fn release(&mut self, id: StepId, node: NodeId) {
        let Some(Held { mut holders, .. }) = self.held.remove(&node) else { return };
        holders.remove(&id);
        let held =
            || holders.iter().filter_map(|id| self.steps.get(id).and_then(|step| Some((step, step.allocation(node)?))));
        let cores = Indices::union(held().map(|(_, allocation)| &allocation.cores));
        let with_own_gpus = || held().filter(|(step, _)| !step.inherits_gpus).map(|(_, allocation)| allocation);
        let gpus = Indices::union(with_own_gpus().map(|allocation| &allocation.gpus));
        let shards = with_own_gpus().map(|allocation| allocation.shards).fold(0, u16::saturating_add);
        if !holders.is_empty() {
            self.held.insert(node, Held { cores, gpus, shards, holders });
        }
    }
}

impl Held {
    fn add(&mut self, id: StepId, step: &Step, allocation: &StepAllocation) {
        let is_new = self.holders.insert(id);
        self.cores = Indices::union([&self.cores, &allocation.cores]);
        if !step.inherits_gpus {
            self.gpus = Indices::union([&self.gpus, &allocation.gpus]);
            self.shards = self.shards.saturating_add(if is_new { allocation.shards } else { 0 });
        }
    }
}

impl FromIterator<(StepId, Step)> for RunningSteps {
    fn from_iter<I: IntoIterator<Item = (StepId, Step)>>(steps: I) -> Self {
        let mut all = Self::default();
        for (id, step) in steps {
            all.insert(id, step);
        }
        all
    }
}

fn key_of(step: &Step) -> Option<u64> {
    step.launcher.as_ref().map(|launcher| launcher.key).filter(|&key| key != 0)
}
