//! Checks of `[topology]`, and of the groups' places in it.

use std::collections::{HashMap, HashSet};

use muster_model::limits::MAX_HOSTS;
use muster_model::{hostlist, topology};

use super::{Finding, Outcome, Scope};
use crate::{Config, Topology, TopologyKind};

pub(super) fn check(config: &Config, warnings: &mut Vec<Finding>) -> Outcome {
    let topology = &config.topology;
    let scope = Scope("topology.".into());
    for (name, group) in &config.groups {
        if let Some(own) = &group.topology {
            path(&Scope(format!("groups.{name}.")), "topology", own, topology)?;
        }
    }
    block_sizes(&scope, topology)?;
    let is_tree = topology.kind == TopologyKind::Tree;
    scope.require(is_tree || !topology.islands, "islands", "is only for kind = \"tree\"; remove it")?;
    if *topology != Topology::default() && config.leaf_switches().is_empty() {
        warnings.push(scope.finding("nodes", "is empty and no group has a `topology`, so [topology] has no effect"));
    }
    nodes(config, warnings)
}

fn path(scope: &Scope, key: &str, path: &str, topology: &Topology) -> Outcome {
    topology::check_path(path).map_err(|error| scope.finding(key, error.to_string()))?;
    let is_too_deep = topology.kind == TopologyKind::Block && path.contains('.');
    scope.require(!is_too_deep, key, "a block has a name and no path; `block_sizes` puts blocks together")
}

fn block_sizes(scope: &Scope, topology: &Topology) -> Outcome {
    let sizes = &topology.block_sizes;
    let is_block = topology.kind == TopologyKind::Block;
    scope.require(is_block || sizes.is_empty(), "block_sizes", "is only for kind = \"block\"; add that")?;
    scope.positive(sizes.first().copied(), "block_sizes")?;
    let are_multiples = sizes.is_sorted_by(|smaller, larger| smaller < larger && larger % smaller == 0);
    scope.require(are_multiples, "block_sizes", "each must be a multiple of the one before, like [4, 8, 32]")
}

fn nodes(config: &Config, warnings: &mut Vec<Finding>) -> Outcome {
    let scope = Scope("topology.nodes.".into());
    let mut leaves: HashMap<String, &str> = HashMap::new();
    let known: HashSet<String> = config.groups.iter().flat_map(|(name, group)| group.node_names(name)).collect();
    let may_join = config.groups.values().any(|group| group.open);
    for (leaf, list) in &config.topology.nodes {
        path(&scope, leaf, leaf, &config.topology)?;
        let names = hostlist::expand(list).map_err(|error| scope.finding(leaf, error.to_string()))?;
        if names.is_empty() && config.topology.kind == TopologyKind::Tree {
            warnings.push(scope.finding(leaf, "has no nodes, so it has no effect"));
        }
        let unknown = hostlist::compress(names.iter().filter(|name| !may_join && !known.contains(*name)));
        if !unknown.is_empty() {
            warnings.push(scope.finding(leaf, format!("no group has {unknown}, so that has no effect")));
        }
        for name in names {
            if let Some(other) = leaves.insert(name.clone(), leaf) {
                return Err(scope.finding(leaf, format!("{name} is under {other} already; give each node one place")));
            }
        }
        scope.require(leaves.len() <= MAX_HOSTS, leaf, format!("a cluster has at most {MAX_HOSTS} nodes"))?;
    }
    Ok(())
}
