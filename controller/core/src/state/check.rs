//! Checks for tests and the simulator. Each walks all of the state.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::JobId;

use super::bugs::{Bugs, compare};
use super::{Consumer, Event, Index, State};
use crate::domain::{Allocation, EndState, Node, NodeId, Occupant, Resources, Stage};

impl State {
    /// No assertion has failed, no node is overbooked, and all that is derived from the records agrees with them.
    pub fn check(&self) -> Result<(), String> {
        if let Some(bug) = self.bugs().first() {
            return Err(bug.clone());
        }
        self.check_nodes()?;
        self.check_index()?;
        self.check_arrays()?;
        self.check_consumption()?;
        self.site.accounts.check_index()?;
        self.site.reservations.check()?;
        self.check_layout()
    }

    /// The quick part of [`Self::check`]: each node's occupants are the jobs that hold it, and no core, GPU or byte of
    /// memory is given out twice.
    pub fn check_nodes(&self) -> Result<(), String> {
        let mut holders: BTreeMap<NodeId, (Vec<Occupant>, Vec<&Allocation>)> = BTreeMap::new();
        for job in self.jobs() {
            let Some(run) = job.life().active() else { continue };
            for allocation in run.allocations.iter().filter(|allocation| allocation.stage != Stage::Cleared) {
                let (occupants, allocations) = holders.entry(allocation.node).or_default();
                occupants.push(Occupant::of(job, run, allocation, &self.node(allocation.node).offer));
                allocations.push(allocation);
            }
        }
        for node in &self.nodes {
            let name = node.name();
            let (expected, allocations) = holders.remove(&node.id).unwrap_or_default();
            let mut found = node.occupants.clone();
            found.sort_by_key(|occupant| occupant.job);
            compare(format_args!("the occupants of {name}"), &found, &expected)?;
            let used = expected.iter().fold(Resources::default(), |sum, occupant| sum + occupant.resources);
            compare(format_args!("the use of {name}"), &node.used, &used)?;
            if has_conflict(&allocations) {
                return Err(format!("node {name} has given out a core or a GPU twice: {allocations:?}"));
            }
        }
        Ok(())
    }

    /// A node that has given out more than it offers. That is a bug unless it has shrunk under its jobs, which a reload
    /// or a change of its hardware can bring about.
    pub fn overbooked_node(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| {
            let capacity = node.offer.capacity;
            let allocations =
                node.occupants.iter().filter_map(|occupant| self.job(occupant.job)?.life().run()?.allocation(node.id));
            let last_core = allocations.filter_map(|allocation| allocation.cores.last()).max();
            node.used.least(capacity) != node.used || last_core.is_some_and(|core| core >= capacity.cpus)
        })
    }

    fn check_index(&self) -> Result<(), String> {
        let jobs = self.jobs.values().map(Box::as_ref);
        if !self.shapes.is_used_by(jobs.clone().map(|job| (&job.shape, job.shape_id))) {
            return Err(format!("the interned shapes are not the jobs': {:?}", self.shapes));
        }
        if !self.labels.is_used_by(jobs.clone().map(|job| (&job.labels, job.labels_id))) {
            return Err(format!("the interned labels are not the jobs': {:?}", self.labels));
        }
        let fresh = Index::of(jobs, &self.config, &self.site.accounts, &mut Bugs::default());
        self.index.check(&fresh)
    }

    /// Tasks that have left memory have ended, and may have failed.
    fn check_arrays(&self) -> Result<(), String> {
        let with_members: Vec<&JobId> = self.index.arrays.keys().collect();
        compare("the arrays", &self.arrays.keys().collect(), &with_members)?;
        for (id, array) in &self.arrays {
            let mut unended = 0;
            let mut completed = 0;
            let mut failed = 0;
            for job in self.index.arrays[id].jobs().filter_map(|id| self.job(id)) {
                match job.life().ended() {
                    None => unended += job.multiplicity(),
                    Some(outcome) if outcome.state == EndState::Completed => completed += job.multiplicity(),
                    Some(_) => failed += job.multiplicity(),
                }
            }
            if array.ended + unended != array.count || array.failed < failed || array.ended < array.failed + completed {
                return Err(format!(
                    "{array:?} has {unended} tasks unended, {completed} completed and {failed} failed"
                ));
            }
        }
        Ok(())
    }

    fn check_consumption(&self) -> Result<(), String> {
        let is_in_use = |(_, amounts): &(Consumer, (u64, u64))| *amounts != (0, 0);
        let expected: Vec<_> = self.in_use().into_iter().filter(is_in_use).collect();
        let found = self.consumption.iter().map(|(consumer, used)| (consumer.clone(), (used.cpus, used.millicores)));
        compare("what the consumers have in use", &found.filter(is_in_use).collect(), &expected)
    }

    /// Against what a restart would lay out.
    fn check_layout(&self) -> Result<(), String> {
        let mut fresh = Self::default();
        for record in self.layout_records() {
            fresh.apply(Event::Restored(record));
        }
        fresh.apply(Event::Configured(self.config.clone()));
        compare("the nodes' ids", &self.node_ids, &fresh.node_ids)?;
        for (found, expected) in self.nodes.iter().zip(&fresh.nodes) {
            let name = found.name();
            compare(format_args!("the offer of {name}"), &found.offer, &expected.offer)?;
            if found.offer.listed {
                compare(format_args!("the rank of {name}"), &found.rank, &expected.rank)?;
            }
        }
        for (found, expected) in self.groups.iter().zip(&fresh.groups) {
            compare(
                format_args!("group {}", found.record.name),
                &(&found.nodes, found.block),
                &(&expected.nodes, expected.block),
            )?;
        }
        compare("the partitions", &self.partitions, &fresh.partitions)
    }
}

fn has_conflict(allocations: &[&Allocation]) -> bool {
    let mut cores = BTreeSet::new();
    let mut gpus = BTreeSet::new();
    let is_apart = |allocation: &&Allocation| {
        allocation.cores.iter().all(|core| cores.insert(core)) && allocation.gpus.iter().all(|gpu| gpus.insert(gpu))
    };
    let mut shared = allocations.iter().filter_map(|allocation| allocation.shards);
    allocations.len() > 1 && (!allocations.iter().all(is_apart) || shared.any(|shards| gpus.contains(&shards.gpu)))
}
