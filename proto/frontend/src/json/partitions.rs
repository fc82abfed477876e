//! A partition.

use muster_proto::pb;

use super::{Flags, InVersion, Number, Version, flags, preempt_mode};
use crate::view::{node, tres};

objects! {
    Partition {
        name: String, cluster: String, flags: Flags, nodes: PartitionNodes, accounts: Accounts, groups: Groups,
        qos: Qos, tres: PartitionTres, cpus: PartitionCpus, defaults: Defaults, grace_time: u64, preempt_mode: Flags,
        maximums: Maximums, minimums: Minimums, partition: State, priority: Priority, alternate: String,
        node_sets: String, select_type: Flags, suspend_time: Number, timeouts: Timeouts, topology: String,
    }
    PartitionNodes { allowed_allocation: String, configured: String, total: u64 }
    Accounts { allowed: String, deny: String }
    Groups { allowed: String }
    Qos { allowed: String, deny: String, assigned: String }
    PartitionTres { billing_weights: String, configured: String }
    PartitionCpus { task_binding: Flags, total: u64 }
    Defaults {
        partition_memory_per_cpu: Number, partition_memory_per_node: Number, time: Number, job: String,
        memory_per_cpu: u64,
    }
    Maximums {
        partition_memory_per_cpu: Number, partition_memory_per_node: Number, nodes: Number, time: Number,
        cpus_per_node: Number, cpus_per_socket: Number, over_time_limit: Number, memory_per_cpu: u64, shares: u32,
        oversubscribe: Oversubscribe,
    }
    Oversubscribe { jobs: u32, flags: Flags }
    Minimums { nodes: u32 }
    State { state: Flags, exclusive: &'static str, oversubscribe: &'static str }
    Priority { job_factor: u32, tier: u32 }
    Timeouts { resume: Number, suspend: Number }
}

pub fn partition(cluster: &pb::Cluster, info: &pb::PartitionInfo, version: Version) -> InVersion<Partition> {
    let total = pb::Tres {
        billing: info.billing,
        nodes: info.nodes.len() as u64,
        ..node::tres(node::members(cluster, info), false)
    };
    version.of(Partition {
        name: info.name.clone(),
        cluster: cluster.name.clone(),
        flags: flags([(info.default, "DEFAULT"), (info.hidden, "HIDDEN")]),
        nodes: PartitionNodes {
            allowed_allocation: String::new(),
            configured: node::names(node::members(cluster, info)),
            total: total.nodes,
        },
        accounts: Accounts { allowed: info.allow_accounts.join(","), deny: info.deny_accounts.join(",") },
        groups: Groups { allowed: info.allow_groups.join(",") },
        qos: Qos { allowed: info.allow_qos.join(","), deny: info.deny_qos.join(","), assigned: info.qos.clone() },
        tres: PartitionTres { billing_weights: info.billing_weights.clone(), configured: tres::text(&total) },
        cpus: PartitionCpus { task_binding: Vec::new(), total: total.cpus },
        defaults: Defaults {
            partition_memory_per_cpu: info.default_memory_per_cpu.into(),
            partition_memory_per_node: info.default_memory_per_node.into(),
            time: info.default_time.map_or(Number::UNSET, Number::minutes),
            memory_per_cpu: info.default_memory_per_cpu(),
            job: String::new(),
        },
        grace_time: info.grace_time,
        preempt_mode: preempt_mode(&info.preempt_mode),
        maximums: Maximums {
            partition_memory_per_cpu: info.max_memory_per_cpu.into(),
            partition_memory_per_node: info.max_memory_per_node.into(),
            nodes: Number::limit(info.max_nodes),
            time: Number::minutes(info.max_time),
            cpus_per_node: Number::INFINITE,
            cpus_per_socket: Number::INFINITE,
            memory_per_cpu: info.max_memory_per_cpu(),
            shares: 1,
            oversubscribe: Oversubscribe { jobs: 1, flags: Vec::new() },
            over_time_limit: Number::UNSET,
        },
        minimums: Minimums { nodes: info.min_nodes },
        partition: State {
            state: vec![node::partition_state(info)],
            exclusive: if info.exclusive { "NODE" } else { "NO" },
            oversubscribe: "NO",
        },
        priority: Priority { job_factor: info.priority_factor, tier: info.tier },
        ..Partition::default()
    })
}
