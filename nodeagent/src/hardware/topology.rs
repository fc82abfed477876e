//! The node's physical cores. This is the only module that uses hwloc2, some of whose safe calls are not: a core's
//! NUMA node is read from its node set, because listing NUMA objects panics.

use anyhow::{Context, Result, ensure};
use hwloc2::{ObjectType, Topology, TopologyObject};
use muster_model::Indices;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Core {
    /// The kernel's numbers for its hardware threads, lowest first. Never empty.
    pub threads: Vec<u32>,
    pub socket: u32,
    pub numa: u32,
}

/// In the order of the machine's hierarchy, so that neighbours in the list are neighbours in fact.
pub fn cores(within: Option<&Indices>) -> Result<Vec<Core>> {
    let topology = Topology::new().context("hwloc cannot read the topology")?;
    let sockets = topology.objects_with_type(&ObjectType::Package).unwrap_or_default();
    let sockets: Vec<Vec<u32>> = sockets.into_iter().map(threads_of).collect();
    // Some virtual machines describe no cores, and each thread then stands for one.
    let found = topology.objects_with_type(&ObjectType::Core).or_else(|_| topology.objects_with_type(&ObjectType::PU));
    let describe = |object: &TopologyObject| {
        let threads: Vec<u32> =
            threads_of(object).into_iter().filter(|&thread| within.is_none_or(|set| set.contains(thread))).collect();
        let first = *threads.first()?;
        let socket = sockets.iter().position(|socket| socket.contains(&first)).unwrap_or(0) as u32;
        Some(Core { threads, socket, numa: object.nodeset().and_then(|nodes| nodes.into_iter().next()).unwrap_or(0) })
    };
    let cores: Vec<Core> = found.unwrap_or_default().into_iter().filter_map(describe).collect();
    ensure!(!cores.is_empty(), "hwloc finds no core that the agent may use");
    Ok(cores)
}

fn threads_of(object: &TopologyObject) -> Vec<u32> {
    object.cpuset().into_iter().flatten().collect()
}
