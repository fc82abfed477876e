//! `scontrol show topology`.

use std::collections::HashMap;

use muster_model::hostlist;
use muster_model::topology::{self, Switch};
use muster_proto::pb;
use muster_slurm::{Failure, Result};

use super::Session;
use super::record::also;
use crate::output::Out;

/// A switch or a block, with all that is below it.
struct Unit<'a> {
    switch: &'a Switch,
    name: String,
    nodes: Vec<&'a str>,
}

/// `wanted` is a name, or `switch=`, `block=`, `unit=` or `node=` with one.
pub fn topology(session: &Session, wanted: Option<&str>) -> Result {
    if session.notation.is_some() {
        return Err(Failure::new("the topology is shown only as text; scontrol show nodes has each node's place"));
    }
    let filter = pb::ClusterFilter { nodes: None, ..pb::ClusterFilter::nothing() };
    let cluster = session.controller()?.part_of_cluster(&filter)?;
    let Some(network) = &cluster.topology else {
        return Err(Failure::new("No topology information available; muster.toml has no [topology]"));
    };
    let leaves: Vec<&str> = network.leaves.iter().map(String::as_str).collect();
    let switches =
        if network.has_blocks { topology::blocks(&leaves, &network.block_sizes) } else { topology::tree(&leaves) };
    let units = units(&switches, &cluster.nodes);

    let (kind, name) = wanted.map(|wanted| wanted.split_once('=').unwrap_or(("unit", wanted))).unzip();
    let is_wanted: &dyn Fn(&Unit) -> bool = match kind.map(str::to_ascii_lowercase).as_deref() {
        None => &|_| true,
        Some("unit" | "switch" | "block") => {
            &|unit| [Some(unit.name.as_str()), Some(&unit.switch.path)].contains(&name)
        }
        Some("node") => &|unit| unit.nodes.iter().any(|&node| Some(node) == name),
        Some(other) => return Err(Failure::new(format!("invalid entity:{other}; give switch=, block= or node="))),
    };
    let shown: Vec<(usize, &Unit)> = units.iter().enumerate().filter(|(_, unit)| is_wanted(unit)).collect();
    if shown.is_empty() {
        return Err(Failure::new(format!(
            "Topology information contains no unit or node named {}",
            name.unwrap_or_default()
        )));
    }
    let mut out = Out::default();
    for (index, unit) in shown {
        out.line(if network.has_blocks {
            block_line(index, unit, &network.block_sizes)
        } else {
            switch_line(unit, &units)
        });
    }
    Ok(())
}

fn units<'a>(switches: &'a [Switch], nodes: &'a [pb::NodeInfo]) -> Vec<Unit<'a>> {
    let mut on_leaf: HashMap<&str, Vec<&str>> = HashMap::new();
    for node in nodes {
        on_leaf.entry(&node.topology).or_default().push(&node.name);
    }
    let unit = |switch: &'a Switch| {
        let leaves = &switches[switch.leaves.clone()];
        let nodes = leaves.iter().filter_map(|leaf| on_leaf.get(leaf.path.as_str())).flatten().copied().collect();
        let name = match switch.name() {
            "" => hostlist::compress(leaves.iter().map(Switch::name)),
            name => name.into(),
        };
        Unit { switch, name, nodes }
    };
    switches.iter().map(unit).collect()
}

fn switch_line(Unit { switch, name, nodes }: &Unit, all: &[Unit]) -> String {
    let is_child = |other: &&Unit| other.switch.path.rsplit_once('.').is_some_and(|(above, _)| above == switch.path);
    let children = all.iter().filter(|other| switch.level > 0 && is_child(other));
    let children = also("Switches", hostlist::compress(children.map(|child| &child.name)));
    format!("SwitchName={name} Level={} LinkSpeed=1 Nodes={}{children}", switch.level, hostlist::compress_sorted(nodes))
}

fn block_line(index: usize, Unit { switch, name, nodes }: &Unit, sizes: &[u32]) -> String {
    let key = if switch.level == 0 { "BlockName" } else { "AggregatedBlock" };
    let size = sizes.get(switch.level).copied().unwrap_or_default();
    format!("{key}={name} BlockIndex={index} Nodes={} BlockSize={size}", hostlist::compress_sorted(nodes))
}
