//! Nodes, partitions and reservations as `--json` gives them.

use muster_proto::pb;
use muster_slurm::json::{Number, cluster as json};

use super::{node, tres};
use crate::names;

pub fn node(info: &pb::NodeInfo, partitions: &[&str]) -> json::Node {
    json::Node {
        active_features: info.features.clone(),
        address: info.address.clone(),
        alloc_cpus: info.allocated_cpus,
        alloc_idle_cpus: info.cpus.saturating_sub(info.allocated_cpus),
        alloc_memory: info.allocated_memory,
        architecture: info.arch.clone(),
        boards: 1,
        boot_time: info.boot_time.into(),
        comment: info.comment.clone(),
        cores: node::cores_per_socket(info),
        cpu_load: (info.load * 100.0).round() as u64,
        cpus: info.cpus,
        effective_cpus: info.cpus,
        features: info.features.clone(),
        free_mem: info.responding.then_some(info.free_memory).into(),
        gres: node::gres(info),
        gres_drained: "N/A".into(),
        gres_used: node::gres_used(info),
        hostname: info.name.clone(),
        instance_id: info.instance.clone(),
        last_busy: info.last_busy_time.into(),
        name: info.name.clone(),
        operating_system: info.os.clone(),
        partitions: partitions.iter().map(|&name| name.into()).collect(),
        real_memory: info.memory,
        reason: info.reason.clone(),
        reason_changed_at: info.reason_time.into(),
        reason_set_by_user: String::from(if info.reason.is_empty() { "" } else { names::user(info.reason_uid) }),
        reservation: info.reservation.clone(),
        slurmd_start_time: info.agent_start_time.into(),
        sockets: info.sockets,
        state: node::states(info),
        temporary_disk: info.tmp_disk,
        threads: 1,
        tres: tres::text(&node::tres([info], false)),
        tres_used: node::tres_in_use(info),
        version: info.version.clone(),
        weight: info.weight,
    }
}

pub fn partition(cluster: &pb::Cluster, info: &pb::PartitionInfo) -> json::Partition {
    let total = pb::Tres {
        billing: info.billing,
        nodes: info.nodes.len() as u64,
        ..node::tres(node::members(cluster, info), false)
    };
    json::Partition {
        name: info.name.clone(),
        cluster: cluster.name.clone(),
        flags: [info.default.then_some("DEFAULT"), info.hidden.then_some("HIDDEN")].into_iter().flatten().collect(),
        nodes: json::PartitionNodes {
            allowed_allocation: String::new(),
            configured: node::names(node::members(cluster, info)),
            total: total.nodes,
        },
        accounts: json::Accounts { allowed: info.allow_accounts.join(","), deny: info.deny_accounts.join(",") },
        groups: json::Groups { allowed: info.allow_groups.join(",") },
        qos: json::Qos { allowed: info.allow_qos.join(","), deny: info.deny_qos.join(","), assigned: info.qos.clone() },
        tres: json::PartitionTres { billing_weights: info.billing_weights.clone(), configured: tres::text(&total) },
        cpus: json::PartitionCpus { task_binding: Vec::new(), total: total.cpus },
        defaults: json::Defaults {
            partition_memory_per_cpu: info.default_memory_per_cpu.into(),
            partition_memory_per_node: info.default_memory_per_node.into(),
            time: info.default_time.map_or(Number::Unset, Number::minutes),
        },
        grace_time: info.grace_time,
        preempt_mode: vec![info.preempt_mode.clone()],
        maximums: json::Maximums {
            partition_memory_per_cpu: info.max_memory_per_cpu.into(),
            partition_memory_per_node: info.max_memory_per_node.into(),
            nodes: Number::limit(info.max_nodes),
            time: Number::minutes(info.max_time),
        },
        minimums: json::Minimums { nodes: info.min_nodes },
        partition: json::State { state: vec![node::partition_state(info)] },
        priority: json::Priority { job_factor: info.priority_factor, tier: info.tier },
    }
}

pub fn reservation(info: &pb::ReservationInfo) -> json::Reservation {
    json::Reservation {
        name: info.name.clone(),
        accounts: info.accounts.join(","),
        core_count: info.cpus,
        end_time: info.end_time.into(),
        flags: info.flags.clone(),
        node_count: info.node_count,
        node_list: info.nodes.clone(),
        partition: info.partition.clone(),
        start_time: info.start_time.into(),
        tres: format!("cpu={}", info.cpus),
        users: info.users.join(","),
    }
}
