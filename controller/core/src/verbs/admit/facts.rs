//! A request as the site's rules and its hook see it: with the defaults that it would get, and counted.

use muster_model::{Memory, TimeLimit, Timestamp};

use super::Applicant;
use super::access::{accounts_of, fill_account, fill_qos, open_partitions};
use super::defaults::fill_defaults;
use crate::domain::*;
use crate::{Refusal, State};

#[derive(Debug, Clone)]
pub struct Facts {
    /// As it was made.
    pub given: Ask,
    pub with_defaults: Ask,
    /// Its account, and those above that.
    pub accounts: Vec<Name>,
    /// These are the least that would satisfy the job on the top of its range of nodes.
    pub nodes: u64,
    pub cpus: u64,
    /// Shards count as one on each node.
    pub gpus: u64,
    /// Zero for a job that gets its cores' share.
    pub memory_per_node: Memory,
}

impl Facts {
    pub(in crate::verbs) fn of(state: &State, now: Timestamp, who: &Applicant, given: Ask) -> Result<Self, Refusal> {
        // A rule may mend what these refuse, and admission tries them again.
        let mut ask = given.clone();
        let _ = fill_account(state, who, &mut ask);
        let _ = fill_qos(state, who, &mut ask);
        let partitions = open_partitions(state, who, &ask, &mut Vec::new()).unwrap_or_default();
        if !partitions.is_empty() {
            ask.partition = Some(super::names_of(&partitions));
            let _ = fill_defaults(state, now, who, &mut ask, &partitions);
        }

        let widest = Ask { min_nodes: ask.max_nodes.or(ask.min_nodes), ..ask.clone() };
        let needs = Needs::of(&widest).or_else(|_| Needs::of(&ask))?;
        let least = needs.least();
        let memory_per_node = match needs.memory {
            Some(MemoryNeed::PerNode(memory)) => memory,
            Some(MemoryNeed::WholeNode) => {
                let nodes = partitions.iter().flat_map(|partition| &partition.nodes);
                nodes.map(|&id| state.node(id).offer.capacity.memory).max().unwrap_or_default()
            }
            _ => Memory(least.memory.0.div_ceil(most_nodes(&needs).into())),
        };
        let gpus = if needs.shards().is_some() { least.nodes } else { least.gpus() };
        let accounts = accounts_of(state, &ask);
        Ok(Self { given, with_defaults: ask, accounts, nodes: least.nodes, cpus: least.cpus, gpus, memory_per_node })
    }

    pub fn time_limit(&self) -> TimeLimit {
        self.with_defaults.time_limit.unwrap_or_default()
    }

    pub fn partitions(&self) -> impl Iterator<Item = &str> {
        items(self.with_defaults.partition.as_deref().unwrap_or_default())
    }

    /// Whether the job would get something else with this than it would anyway.
    pub fn would_change(&self, patch: &Ask) -> bool {
        self.with_defaults.patched(patch) != self.with_defaults
    }
}

/// Over which its tasks or its GPUs may be spread.
fn most_nodes(needs: &Needs) -> u32 {
    let spreads_tasks = needs.tasks.is_some() && needs.tasks_per_node.is_none();
    let spreads_gpus = needs.gpus.total > 0 && needs.gpus.per_node == 0;
    if spreads_tasks || spreads_gpus { needs.max_nodes } else { needs.min_nodes }
}
