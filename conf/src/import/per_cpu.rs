//! Settings that count CPUs or are given for each, where Slurm's CPUs were threads and Muster's are cores.
//!
//! The rule is that what fitted on a node still fits. In a partition of unlike nodes, those with the most threads
//! in a core decide.

use indexmap::IndexMap;
use muster_model::Memory;

use super::Draft;
use super::nodes::{Node, Presence};
use super::partitions::Queue;

pub(super) fn convert(queues: &mut IndexMap<String, Queue>, nodes: &IndexMap<String, Node>, draft: &mut Draft) {
    let cluster_default = draft.config.jobs.default_memory_per_cpu;
    for (name, Queue { partition, members, source, .. }) in queues {
        let members: Vec<&Node> =
            members.iter().map(|&index| &nodes[index]).filter(|node| node.presence != Presence::Future).collect();
        let threads = most_cpus_per_core(members.iter().copied());
        let mut changes = Vec::new();

        if let Some(most) = partition.max_memory_per_cpu.filter(|_| threads > 1) {
            partition.max_memory_per_cpu = Some(most.times(threads));
            changes.push(format!("MaxMemPerCPU={} becomes {}", most.0, most.times(threads).0));
        }
        let default = partition.default_memory_per_cpu.or(cluster_default);
        if let Some(default) = default.filter(|_| partition.default_memory_per_node.is_none()) {
            let converted = default_memory_per_core(default, threads, &members);
            if converted != default {
                partition.default_memory_per_cpu = Some(converted);
                changes.push(format!("DefMemPerCPU={} becomes {}", default.0, converted.0));
            }
        }
        if let Some(cpus) = partition.default_cpus_per_gpu {
            let has_gpus = |node: &&Node| node.group.gres.iter().any(|gres| gres.name == "gpu");
            let cores = (cpus / most_cpus_per_core(members.iter().copied().filter(has_gpus))).max(1);
            if cores != cpus {
                partition.default_cpus_per_gpu = Some(cores);
                changes.push(format!("DefCpuPerGPU={cpus} becomes {cores}"));
            }
        }
        for change in changes {
            draft.note(source, format!("{name}: {change}, because a CPU was a thread and is now a core"));
        }
    }
}

fn most_cpus_per_core<'a>(nodes: impl Iterator<Item = &'a Node>) -> u32 {
    nodes.map(|node| node.cpus_per_core).max().unwrap_or(1)
}

/// A core gets the memory of its threads, as far as a job on all of a node's cores then still fits.
fn default_memory_per_core(per_thread: Memory, threads: u32, nodes: &[&Node]) -> Memory {
    let mut per_core = per_thread.times(threads);
    for node in nodes {
        if let (Some(memory), Some(cores)) = (node.group.memory, node.group.cpus) {
            per_core = per_core.min(Memory(memory.0 / u64::from(cores)));
        }
    }
    per_core.max(per_thread)
}
