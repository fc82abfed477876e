//! Nodes, partitions and reservations as `--json` gives them.

use muster_proto::pb;
use serde_json::{Value, json};

use super::{node, tres};
use crate::object;
use crate::shared::names;
use crate::table::json::{infinite, minutes, number, set};

pub fn node(info: &pb::NodeInfo, partitions: &[&str]) -> Value {
    object! {
        "active_features": info.features,
        "address": info.address,
        "alloc_cpus": info.allocated_cpus,
        "alloc_idle_cpus": info.cpus.saturating_sub(info.allocated_cpus),
        "alloc_memory": info.allocated_memory,
        "architecture": info.arch,
        "boards": 1,
        "boot_time": set(info.boot_time),
        "comment": info.comment,
        "cores": node::cores_per_socket(info),
        "cpu_load": (info.load * 100.0).round() as u64,
        "cpus": info.cpus,
        "effective_cpus": info.cpus,
        "features": info.features,
        "free_mem": number(info.responding.then_some(info.free_memory)),
        "gres": node::gres(info),
        "gres_drained": "N/A",
        "gres_used": node::gres_used(info),
        "hostname": info.name,
        "instance_id": info.instance,
        "last_busy": set(info.last_busy_time),
        "name": info.name,
        "operating_system": info.os,
        "partitions": partitions,
        "real_memory": info.memory,
        "reason": info.reason,
        "reason_changed_at": set(info.reason_time),
        "reason_set_by_user": if info.reason.is_empty() { "" } else { names::user(info.reason_uid) },
        "reservation": info.reservation,
        "slurmd_start_time": set(info.agent_start_time),
        "sockets": info.sockets,
        "state": node::states(info),
        "temporary_disk": info.tmp_disk,
        "threads": 1,
        "tres": tres::text(&node::tres([info], false)),
        "tres_used": node::tres_in_use(info),
        "version": info.version,
        "weight": info.weight,
    }
}

pub fn partition(cluster: &pb::Cluster, info: &pb::PartitionInfo) -> Value {
    let total = pb::Tres { nodes: info.nodes.len() as u64, ..node::tres(node::members(cluster, info), false) };
    let flags =
        [(info.default, "DEFAULT"), (info.hidden, "HIDDEN")].into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag);
    json!({
        "name": info.name,
        "cluster": cluster.name,
        "flags": flags.collect::<Vec<_>>(),
        "nodes": {"allowed_allocation": "", "configured": node::names(node::members(cluster, info)), "total": total.nodes},
        "accounts": {"allowed": info.allow_accounts.join(","), "deny": info.deny_accounts.join(",")},
        "groups": {"allowed": info.allow_groups.join(",")},
        "qos": {"allowed": info.allow_qos.join(","), "deny": info.deny_qos.join(","), "assigned": info.qos},
        "tres": {"billing_weights": "", "configured": tres::text(&total)},
        "cpus": {"task_binding": [], "total": total.cpus},
        "defaults": {
            "partition_memory_per_cpu": number(info.default_memory_per_cpu),
            "partition_memory_per_node": number(info.default_memory_per_node),
            "time": info.default_time.map_or_else(|| number::<u64>(None), minutes),
        },
        "grace_time": info.grace_time,
        "preempt_mode": [info.preempt_mode],
        "maximums": {
            "partition_memory_per_cpu": number(info.max_memory_per_cpu),
            "partition_memory_per_node": number(info.max_memory_per_node),
            "nodes": info.max_nodes.map_or_else(infinite, set),
            "time": minutes(info.max_time),
        },
        "minimums": {"nodes": info.min_nodes},
        "partition": {"state": [node::partition_state(info)]},
        "priority": {"job_factor": info.priority_factor, "tier": info.tier},
    })
}

pub fn reservation(info: &pb::ReservationInfo) -> Value {
    json!({
        "name": info.name,
        "accounts": info.accounts.join(","),
        "core_count": info.cpus,
        "end_time": set(info.end_time),
        "flags": info.flags,
        "node_count": info.node_count,
        "node_list": info.nodes,
        "partition": info.partition,
        "start_time": set(info.start_time),
        "tres": format!("cpu={}", info.cpus),
        "users": info.users.join(","),
    })
}
