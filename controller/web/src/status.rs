//! `/status.json`: all that the page draws. Its size is bounded by the number of nodes, however long the queue is.

use std::collections::{BTreeMap, HashMap};

use muster_model::hostlist;
use muster_proto::pb;
use serde_json::{Value, json};

use crate::history::History;
use crate::node_state::NodeState;
use crate::queue::Row;
use crate::source::Snapshot;

const ROWS_SHOWN: usize = 100;
const BARS_SHOWN: usize = 3000;

pub fn document(snapshot: &Snapshot, history: &History, find: &str) -> Value {
    let Snapshot { cluster, queue, .. } = snapshot;
    let find = find.to_lowercase();
    let listing = |rows: &[Row]| {
        let found: Vec<_> =
            rows.iter().filter(|row| find.split_whitespace().take(8).all(|word| row.mentions(word))).collect();
        json!({ "found": found.len(), "rows": found[..found.len().min(ROWS_SHOWN)] })
    };
    let mut jobs: BTreeMap<&str, u64> = BTreeMap::new();
    for ((_, state), count) in &queue.counts {
        *jobs.entry(state).or_default() += count;
    }
    json!({
        "cluster": cluster.name,
        "version": snapshot.version,
        "time": snapshot.time,
        "jobs": jobs,
        "nodes": cluster.nodes.iter().map(node).collect::<Value>(),
        "groups": cluster.groups.iter().map(group).collect::<Value>(),
        "waiting": listing(&queue.waiting),
        "started": listing(&queue.started),
        "plan": plan(snapshot),
        "history": history.samples,
    })
}

fn node(node: &pb::NodeInfo) -> Value {
    json!({
        "name": node.name,
        "group": node.group,
        "state": NodeState::of(node).name(),
        "reason": node.reason,
        "load": (f64::from(node.load) * 10.0).round() / 10.0,
        "cpus": [node.allocated_cpus, node.cpus],
        "usable": NodeState::usable_cpus(node),
        "memory": [node.allocated_memory, node.memory],
        "gpus": node.gpus(),
    })
}

fn group(group: &pb::GroupInfo) -> Value {
    json!({
        "name": group.name,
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

/// Claims on nodes over time. `nodes` is runs of positions, first and count; an end of 0 is none.
fn plan(Snapshot { cluster, queue, time, .. }: &Snapshot) -> Vec<Value> {
    let positions: HashMap<&str, usize> =
        cluster.nodes.iter().enumerate().map(|(at, node)| (node.name.as_str(), at)).collect();
    let named = |list: &str| {
        runs(hostlist::expand(list).unwrap_or_default().iter().filter_map(|name| positions.get(name.as_str()).copied()))
    };
    let bar = |kind: &str, label: &str, start: i64, end: i64, nodes: Vec<(usize, usize)>, cpus: u64| json!({ "kind": kind, "label": label, "start": start, "end": end, "nodes": nodes, "cpus": cpus });

    let mut bars = Vec::new();
    for group in cluster.groups.iter().filter(|group| group.block_end > *time) {
        let nodes =
            runs(cluster.nodes.iter().enumerate().filter(|(_, node)| node.group == group.name).map(|(at, _)| at));
        bars.push(bar("block", &format!("block {}", group.name), group.block_start, group.block_end, nodes, 0));
    }
    for own in &cluster.reservations {
        bars.push(bar("reserved", &own.name, own.start_time, own.end_time, named(&own.nodes), 0));
    }
    let mut jobs: Vec<&Row> = queue.started.iter().chain(&queue.waiting).filter(|row| !row.nodes.is_empty()).collect();
    jobs.sort_by_key(|row| (row.state != "pending", std::cmp::Reverse(row.cpus)));
    jobs.truncate(BARS_SHOWN);
    jobs.sort_by_key(|row| (row.state == "pending", row.id));
    bars.extend(jobs.into_iter().map(|row| {
        let start = if row.start == 0 { *time } else { row.start };
        let end = if row.limit == 0 { 0 } else { start.saturating_add_unsigned(row.limit) };
        let kind = if row.state == "pending" { "promised" } else { "running" };
        bar(kind, &format!("{} {}", row.label, row.name), start, end, named(&row.nodes), row.cpus)
    }));
    bars
}

fn runs(positions: impl Iterator<Item = usize>) -> Vec<(usize, usize)> {
    let mut positions: Vec<_> = positions.collect();
    positions.sort_unstable();
    positions.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run.len())).collect()
}
