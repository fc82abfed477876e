//! What `scontrol` has set over the configuration, in its own words, for `muster check`.

use std::collections::BTreeMap;

use muster_conf::Partition as PartitionConfig;
use muster_core::State;
use muster_core::domain::{Name, Node, PartitionEdits};
use muster_model::{TimeLimit, clock, hostlist};

pub fn in_force(state: &State) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, edits) in &state.site.partitions {
        lines.extend(partition_lines(state, name, edits));
    }
    let mut nodes_with: BTreeMap<String, Vec<&Name>> = BTreeMap::new();
    for node in state.nodes().iter().filter(|node| node.offer.listed) {
        for setting in node_settings(state, node) {
            nodes_with.entry(setting).or_default().push(node.name());
        }
    }
    for (setting, names) in nodes_with {
        lines.push(format!("NodeName={} {setting}", hostlist::compress_sorted(names)));
    }
    for (name, license) in &state.config.licenses {
        if let Some(total) = state.license_total(name).filter(|&total| total != license.count) {
            lines.push(format!("LicenseName={name} Total={total} (the file has {})", license.count));
        }
    }
    lines
}

fn node_settings(state: &State, node: &Node) -> Vec<String> {
    let group = state.group_of(node).config();
    let mut settings = Vec::new();
    if let Some(weight) = node.record.weight {
        settings.push(format!("Weight={weight} (the file has {})", group.weight));
    }
    if let Some(features) = &node.record.features {
        let configured = if group.features.is_empty() { "none".into() } else { group.features.join(",") };
        settings.push(format!("Features={} (the file has {configured})", features.join(",")));
    }
    if let Some(reason) = &group.drain
        && node.record.drain.is_none()
    {
        settings.push(format!("State=RESUME (the file has drain = {reason:?})"));
    }
    settings
}

fn partition_lines(state: &State, name: &Name, edits: &PartitionEdits) -> Vec<String> {
    let Some(configured) = state.config.partitions.get(&**name) else {
        return vec![format!("PartitionName={name} (made by scontrol create, and not in the file)")];
    };
    let mut lines = Vec::new();
    if let Some(partition) = state.partition(name).filter(|_| edits.nodes.is_some()) {
        let names = |nodes: &[_]| hostlist::compress_sorted(nodes.iter().map(|&id| state.node(id).name()));
        let in_file = names(&state.configured_members(name));
        lines.push(format!("PartitionName={name} Nodes={} (the file has {in_file})", names(&partition.nodes)));
    }
    let in_force = partition_settings(&edits.over(configured.clone()));
    for ((key, value), (_, in_file)) in in_force.into_iter().zip(partition_settings(configured)) {
        if value != in_file {
            lines.push(format!("PartitionName={name} {key}={value} (the file has {in_file})"));
        }
    }
    lines
}

fn partition_settings(config: &PartitionConfig) -> [(&'static str, String); 11] {
    let flag = |is_set: bool| String::from(if is_set { "YES" } else { "NO" });
    let time = |limit: TimeLimit| limit.finite().map_or("UNLIMITED".into(), |span| clock::long(span.secs()));
    let allowed = |names: &[String]| if names.is_empty() { "ALL".into() } else { names.join(",") };
    [
        ("State", format!("{:?}", config.state).to_uppercase()),
        ("Default", flag(config.default)),
        ("Hidden", flag(config.hidden)),
        ("MaxTime", time(config.max_time)),
        ("DefaultTime", config.default_time.map_or("NONE".into(), time)),
        ("MaxNodes", config.max_nodes.map_or("UNLIMITED".into(), |nodes| nodes.to_string())),
        ("MinNodes", config.min_nodes.to_string()),
        ("PriorityTier", config.tier.to_string()),
        ("PriorityJobFactor", config.priority_factor.to_string()),
        ("AllowGroups", allowed(&config.allow_groups)),
        ("AllowAccounts", allowed(&config.allow_accounts)),
    ]
}
