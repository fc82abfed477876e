//! The front view: nodes, the plan and the queue.

use std::collections::BTreeMap;

use muster_model::hostlist;
use muster_proto::pb;
use serde_json::{Value, json};

use super::plan;
use crate::jobs::row::Row;
use crate::jobs::search::Search;
use crate::node_state::NodeState;
use crate::source::Snapshot;

const ROWS_SHOWN: usize = 100;
const OUTAGES_SHOWN: usize = 30;

pub fn document(snapshot: &Snapshot, search: Result<Search, String>) -> String {
    let cluster = snapshot.overview.get_or_init(|| cluster(snapshot).to_string());
    let queue = search.map_or_else(|problem| json!({ "problem": problem }), |search| queue(snapshot, &search));
    format!(r#"{{"cluster":{cluster},"queue":{queue}}}"#)
}

fn queue(Snapshot { queue, cluster, .. }: &Snapshot, search: &Search) -> Value {
    let listing = |rows: &[Row]| {
        let found: Vec<_> = rows.iter().filter(|row| search.matches(row)).collect();
        json!({ "found": found.len(), "rows": found[..found.len().min(ROWS_SHOWN)] })
    };
    json!({
        "waiting": listing(&queue.waiting),
        "started": listing(&queue.started),
        "unlisted": queue.unlisted,
        "meaning": search.meaning(),
        "nodes": search.nodes(cluster).collect::<Value>(),
    })
}

fn cluster(snapshot: &Snapshot) -> Value {
    let Snapshot { cluster, queue, .. } = snapshot;
    let mut jobs: BTreeMap<&str, u64> = BTreeMap::new();
    for ((_, state), count) in &queue.counts {
        *jobs.entry(state).or_default() += count;
    }
    json!({
        "jobs": jobs,
        "nodes": cluster.nodes.iter().map(node).collect::<Value>(),
        "groups": cluster.groups.iter().map(|own| group(snapshot, own)).collect::<Value>(),
        "outages": outages(cluster),
        "plan": plan::of(snapshot),
    })
}

/// Why it is in its state, if that is not plain.
pub fn note(node: &pb::NodeInfo) -> String {
    match NodeState::of(node) {
        _ if !node.reason.is_empty() => node.reason.clone(),
        NodeState::Down => "Its agent does not answer".into(),
        NodeState::Held => format!("Kept for job {}", node.held_for),
        _ if !node.reservation.is_empty() => format!("In reservation {}", node.reservation),
        _ => String::new(),
    }
}

/// Each resource is what is allocated, and what there is.
pub fn node(node: &pb::NodeInfo) -> Value {
    json!({
        "name": node.name,
        "group": node.group,
        "state": NodeState::of(node).name(),
        "note": note(node).chars().take(200).collect::<String>(),
        "open": NodeState::is_open(node),
        "load": (f64::from(node.load) * 10.0).round() / 10.0,
        "cpus": [node.allocated_cpus, node.cpus],
        "memory": [node.allocated_memory, node.memory],
        "gpus": node.gpus(),
    })
}

/// Nodes that are out of service for the same reason, as their positions and as a host list.
fn outages(cluster: &pb::Cluster) -> Value {
    let mut all: BTreeMap<(&str, String), Vec<usize>> = BTreeMap::new();
    for (at, node) in cluster.nodes.iter().enumerate() {
        let state = NodeState::of(node);
        if matches!(state, NodeState::Down | NodeState::Draining | NodeState::Drained) {
            all.entry((state.name(), note(node))).or_default().push(at);
        }
    }
    let outage = |(_, positions): (_, &Vec<usize>)| {
        let names = hostlist::compress_sorted(positions.iter().map(|&at| &cluster.nodes[at].name));
        json!({ "first": positions[0], "count": positions.len(), "nodes": names })
    };
    json!({ "rows": all.iter().take(OUTAGES_SHOWN).map(outage).collect::<Value>(), "found": all.len() })
}

fn group(snapshot: &Snapshot, group: &pb::GroupInfo) -> Value {
    json!({
        "name": group.name,
        "nodes": snapshot.nodes_of(group),
        "provider": group.provider,
        "max": group.max,
        "up": group.up,
        "booting": group.booting,
        "held": group.held,
        "paused": group.paused,
        "error": group.last_error,
        "backoff_until": group.backoff_until,
        "hours": [group.used_node_hours, group.wasted_node_hours],
    })
}
