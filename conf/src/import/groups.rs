//! Sorts nodes into groups, so that each group is of one kind and each partition is a list of whole groups.

use indexmap::IndexMap;
use muster_model::hostlist;

use super::Draft;
use super::nodes::{Node, Presence};
use super::partitions::Queue;

/// Nodes that differ only in name.
struct Kind<'a> {
    sample: &'a Node,
    partitions: Vec<&'a str>,
    names: Vec<&'a str>,
}

pub(super) fn form(nodes: IndexMap<String, Node>, queues: IndexMap<String, Queue>, draft: &mut Draft) {
    let mut kinds: Vec<Kind<'_>> = Vec::new();
    for (index, (name, node)) in nodes.iter().enumerate().filter(|(_, (_, node))| node.presence != Presence::Future) {
        let partitions: Vec<_> =
            queues.iter().filter(|(_, queue)| queue.members.contains(&index)).map(|(name, _)| name.as_str()).collect();
        let alike = |kind: &&mut Kind<'_>| {
            kind.partitions == partitions && kind.sample.always_on == node.always_on && kind.sample.group == node.group
        };
        match kinds.iter_mut().rev().find(alike) {
            Some(kind) => kind.names.push(name),
            None => kinds.push(Kind { sample: node, partitions, names: vec![name] }),
        }
    }

    draft.config.partitions = queues.iter().map(|(name, queue)| (name.clone(), queue.partition.clone())).collect();
    for kind in &kinds {
        let name = name(kind, &kinds, draft);
        let mut group = kind.sample.group.clone();
        group.nodes = Some(hostlist::compress(&kind.names));
        if kind.sample.always_on {
            group.min = group.size();
        }
        if let (Some(cores), threads @ 2..) = (group.cpus, kind.sample.threads) {
            draft.comment(
                format!("groups.{name}.cpus"),
                format!("Physical cores; they have {} threads.", cores.saturating_mul(threads)),
            );
        }
        if group.memory.is_none() {
            draft.comment(format!("groups.{name}"), "Memory is detected.");
        }
        for partition in &kind.partitions {
            draft.config.partitions[*partition].groups.push(name.clone());
        }
        draft.config.groups.insert(name, group);
    }
    // Slurm uses light nodes first, and of those the ones that are on.
    let groups = &draft.config.groups;
    for partition in draft.config.partitions.values_mut() {
        partition
            .groups
            .sort_by_key(|name| (groups[name].weight, groups[name].provider.is_some() && groups[name].min == 0));
    }
}

/// The stem of its hosts' names, or else a feature or a partition that no other kind has, or else its first host.
fn name(kind: &Kind<'_>, kinds: &[Kind<'_>], draft: &Draft) -> String {
    fn labels<'a>(kind: &Kind<'a>) -> impl Iterator<Item = &'a str> {
        let stem = kind.names[0].trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches(['-', '_']);
        let stem = kind.names.iter().all(|name| name.starts_with(stem)).then_some(stem);
        stem.into_iter().chain(kind.sample.group.features.iter().map(String::as_str)).chain(kind.partitions.clone())
    }
    let usable = |label: &str| {
        label.starts_with(|c: char| c.is_ascii_alphabetic())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let is_own =
        |label: &str| kinds.iter().all(|other| std::ptr::eq(other, kind) || labels(other).all(|own| own != label));
    let first = kind.names[0];
    let label = labels(kind).find(|label| usable(label) && is_own(label)).unwrap_or(first);
    let mut candidates = std::iter::once(label.to_owned()).chain((2..).map(|number| format!("{label}-{number}")));
    candidates.find(|name| !draft.config.groups.contains_key(name)).unwrap_or_default()
}
