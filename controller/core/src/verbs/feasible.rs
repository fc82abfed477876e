//! Refusing a request that no set of nodes could ever meet, and saying what is too large.

use std::collections::BTreeSet;

use muster_model::{Arch, Count, Memory};

use crate::domain::*;
use crate::sched::fit::{Fit, Lack, PartitionRules};
use crate::sched::locality::{Closeness, Locality};
use crate::sched::pools::{Pool, Pools, arch_of};
use crate::sched::spares::may_borrow;
use crate::{Refusal, State};

const UNAVAILABLE: &str = "Requested node configuration is not available";

/// Refuses a request that names a node, feature, resource, licence or architecture that the cluster lacks.
pub(super) fn check_names(state: &State, shape: &Shape) -> Result<(), Refusal> {
    let needs = &shape.needs;
    for list in [&shape.ask.nodelist, &shape.ask.exclude].into_iter().flatten() {
        state.nodes_named(list)?;
    }
    let mut features =
        needs.filter.prefer.iter().chain([&needs.filter.constraint]).flat_map(|constraint| &constraint.names);
    if let Some(name) = features.find(|name| !state.listed_nodes().any(|node| node.has_feature(name))) {
        return Err(Refusal::invalid(BAD_FEATURE, format!("no node has the feature {name:?}; sinfo -o %f lists them")));
    }
    match needs.gres.iter().filter(|need| &*need.name == SHARD).count() {
        1.. if needs.gpus.wanted() => {
            return Err(Refusal::invalid(BAD_GRES, "ask for whole GPUs or for shards, not both"));
        }
        2.. => return Err(Refusal::invalid(BAD_GRES, "a job's shards on a node are of one GPU; ask for them once")),
        _ => {}
    }
    let mut gres = needs.gres.iter().map(|need| &*need.name).chain(needs.gpus.wanted().then_some(GPU));
    let may_have = |node: &Node, name: &str| {
        node.offer.count_of(name, None) > 0 || [GPU, SHARD].contains(&name) && !node.offer.known
    };
    if let Some(name) = gres.find(|name| !state.listed_nodes().any(|node| may_have(node, name))) {
        return Err(Refusal::invalid(BAD_GRES, format!("no node has {name:?}; sinfo -o %G lists what they have")));
    }
    for (name, count) in &needs.licenses {
        match state.license_total(name) {
            None => {
                return Err(Refusal::invalid(
                    BAD_LICENSE,
                    format!("{name:?} is unknown; scontrol show licenses lists them"),
                ));
            }
            Some(total) if *count > total && !state.license_is_used_up(name) => {
                return Err(Refusal::invalid(
                    BAD_LICENSE,
                    format!("{count} of {name} were asked for, and there are {total}"),
                ));
            }
            Some(_) => {}
        }
    }
    if let Some(ArchChoice::Only(arch)) = shape.ask.arch {
        let offered: BTreeSet<Arch> = state.listed_nodes().map(|node| arch_of(state, node)).collect();
        if !offered.contains(&arch) {
            let offered: Vec<String> = offered.iter().map(Arch::to_string).collect();
            return Err(Refusal::invalid(UNAVAILABLE, format!("no node is {arch}; on offer: {}", offered.join(", "))));
        }
    }
    Ok(())
}

/// Settles the architecture: that of the submitting host, unless only another can meet the rest.
pub(super) fn make_feasible(
    state: &State,
    pools: &mut Pools,
    shape: Shape,
    host: Option<Arch>,
    partitions: &[usize],
) -> Result<Shape, Refusal> {
    if let (None, Some(arch)) = (shape.ask.arch, host) {
        let ask = Ask { arch: Some(ArchChoice::Only(arch)), ..shape.ask.clone() };
        let native = Shape::new(shape.owner.clone(), shape.kind, ask)?;
        if could_run(state, pools, &native, partitions, Heeding::Everything) {
            return Ok(native);
        }
    }
    if could_run(state, pools, &shape, partitions, Heeding::Everything) {
        return Ok(shape);
    }
    if could_run(state, pools, &shape, partitions, Heeding::Topology) {
        let cause = "the job would need a spare node, and those run only jobs that can be preempted at once, \
                     such as with --interruptible";
        return Err(Refusal::invalid(UNAVAILABLE, cause));
    }
    if could_run(state, pools, &shape, partitions, Heeding::Nothing) {
        let closeness = Closeness::of(state, &shape.needs);
        let cause = format!("the nodes that it could have are not close enough together: {closeness}");
        return Err(Refusal::invalid(BAD_TOPOLOGY, cause));
    }
    let partition = &state.partitions[partitions[0]];
    let pools = pools.get(state, &shape.needs.filter, partition);
    let shortage = shortage(state, &shape, partition, &pools);
    // Slurm lets a job that is only too wide for its partition wait, in case that grows.
    let is_too_narrow = |&at: &usize| state.partitions[at].nodes.len() < shape.needs.min_nodes as usize;
    if shortage.is_none()
        && partitions.iter().all(is_too_narrow)
        && state.listed_nodes().count() >= shape.needs.min_nodes as usize
    {
        return Ok(shape);
    }
    Err(Refusal::invalid(UNAVAILABLE, shortage.unwrap_or_else(|| too_few(state, &shape, partition, &pools))))
}

/// What counts beside the nodes' sizes. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Heeding {
    Nothing,
    Topology,
    /// Spares too.
    Everything,
}

/// Whether one of the partitions could hold the job, if it were empty.
fn could_run(state: &State, pools: &mut Pools, shape: &Shape, partitions: &[usize], heeding: Heeding) -> bool {
    partitions.iter().map(|&at| &state.partitions[at]).any(|partition| {
        let pools = pools.get(state, &shape.needs.filter, partition);
        pools.iter().any(|pool| could_run_in(state, shape, partition, pool, heeding))
    })
}

fn could_run_in(state: &State, shape: &Shape, partition: &Partition, pool: &Pool, heeding: Heeding) -> bool {
    let needs = &shape.needs;
    let fit = Fit { state, needs, rules: PartitionRules::of(partition) };
    let is_open = |node: &&Node| heeding < Heeding::Everything || may_borrow(state, shape, partition, node);
    let node_in_pool =
        |(name, _): &(Name, _)| state.node_named(name).filter(|node| pool.contains(node.id)).filter(is_open);
    let Some(required) = needs.required.iter().map(node_in_pool).collect::<Option<Vec<&Node>>>() else { return false };
    let nodes = || pool.nodes.iter().map(|&id| state.node(id)).filter(is_open);
    let when_empty = |node: &Node| fit.candidate(node, node.offer.capacity).ok();
    let is_required = |node: &Node| needs.required.binary_search_by(|(name, _)| name.cmp(node.name())).is_ok();
    let others = || nodes().filter(|node| !is_required(node)).filter_map(when_empty);
    // A tree that is connected rules no set out, unless the job has segments.
    let has_rules = state.config.topology.is_binding() || needs.segments.is_some();
    let network = pool.networks.declared.as_deref().filter(|_| heeding >= Heeding::Topology && has_rules);
    if let Some(required) = required.into_iter().map(when_empty).collect::<Option<Vec<_>>>()
        && let Some(scattered) = fit.choose(required.clone(), others(), false)
        && network.filter(|_| scattered.len() > 1).is_none_or(|network| {
            let locality = Locality { network, fit: &fit, eager: false, most_leaves: None, near: None };
            locality.place_anywhere(&scattered, &required, others(), |_| ()).is_some()
        })
    {
        return true;
    }
    // A node that has never been up may have anything.
    nodes().count() >= needs.min_nodes as usize && nodes().any(|node| !node.offer.known)
}

/// Why no single node can take its part of the job. `None` if some can, and there are only too few of them.
fn shortage(state: &State, shape: &Shape, partition: &Partition, pools: &[Pool]) -> Option<String> {
    if let Some(absent) = absent_from(state, partition, shape) {
        return Some(absent);
    }
    let needs = &shape.needs;
    let rules = PartitionRules::of(partition);
    let partition = &partition.name;
    let outside =
        |name: &&Name| state.node_named(name).is_none_or(|node| !pools.iter().any(|pool| pool.contains(node.id)));
    if let Some(name) = needs.required.iter().map(|(name, _)| name).find(outside) {
        return Some(format!("node {name} is not in partition {partition}, or the rest of the request rules it out"));
    }
    let may_be_chosen = |node: &&Node| {
        needs.required.len() < needs.max_nodes as usize || needs.required.iter().any(|(name, _)| name == node.name())
    };
    let nodes: Vec<&Node> =
        pools.iter().flat_map(|pool| &pool.nodes).map(|&id| state.node(id)).filter(may_be_chosen).collect();
    if nodes.is_empty() {
        let hint = if state.listed_nodes().any(|node| state.group_of(node).config().interruptible) {
            " (interruptible nodes need --interruptible)"
        } else {
            ""
        };
        return Some(format!(
            "no node of partition {partition} has the features, architecture and layout asked for{hint}"
        ));
    }
    too_small(&Fit { state, needs, rules }, partition, &nodes)
}

/// What each of the nodes has too little of. `None` if one has enough.
fn too_small(fit: &Fit, partition: &str, nodes: &[&Node]) -> Option<String> {
    let Fit { needs, rules, .. } = fit;
    let tasks = needs.tasks.map_or(fit.least_tasks_on_node(), |tasks| tasks.div_ceil(needs.max_nodes));
    let gpus = needs.gpus.least_on_node(tasks).max(needs.gpus.total.div_ceil(needs.max_nodes));
    let lacks: Option<Vec<Lack>> =
        nodes.iter().map(|node| fit.demand(node, node.offer.capacity, tasks, gpus).err()).collect();
    let most = |amount: &dyn Fn(&Offer) -> u64| nodes.iter().map(|node| amount(&node.offer)).max().unwrap_or(0);
    let cpus = (tasks.saturating_mul(needs.cpus_per_task))
        .max(needs.min_cpus_per_node)
        .max(gpus.saturating_mul(needs.cpus_per_gpu));
    let memory = match needs.memory {
        Some(MemoryNeed::PerNode(memory)) => memory,
        Some(MemoryNeed::PerCpu(each)) => each.times(cpus),
        Some(MemoryNeed::PerGpu(each)) => each.times(gpus),
        Some(MemoryNeed::WholeNode) | None => Memory::ZERO,
    };
    let (asked, most) = match lacks?.into_iter().max()? {
        Lack::Cpus => {
            let cpus = cpus.max(rules.cpus_for(memory));
            (format!("{cpus} CPUs"), most(&|offer| offer.capacity.cpus.into()).to_string())
        }
        Lack::Memory if memory == Memory::ZERO => return None,
        Lack::Memory => {
            if let Some(allowed) = rules.max_memory_per_node.filter(|&allowed| memory > allowed) {
                return Some(format!(
                    "the job needs {memory} of memory on one node, and partition {partition} allows {allowed}"
                ));
            }
            (format!("{memory} of memory"), Memory(most(&|offer| offer.capacity.memory.0)).to_string())
        }
        Lack::Gres(name) if &*name == SHARD => {
            let need = needs.shards()?;
            let on_one_gpu = |offer: &Offer| {
                let gpus = offer.slots(GPU, need.kind.as_deref()).flat_map(|slot| offer.gpu_numbers(slot));
                gpus.filter_map(|gpu| offer.shards.get(gpu as usize).copied()).max().unwrap_or(0).into()
            };
            let kind = need.kind.as_ref().map(|kind| format!("{kind} ")).unwrap_or_default();
            (format!("{} shards of one {kind}GPU", need.count), most(&on_one_gpu).to_string())
        }
        Lack::Gres(name) => {
            let other = needs.gres.iter().find(|need| need.name == name);
            let (kind, count) =
                other.map_or((needs.gpus.kind.as_deref(), gpus.into()), |need| (need.kind.as_deref(), need.count));
            let label = kind.map_or(name.to_string(), |kind| format!("{name}:{kind}"));
            (format!("{} {label}", Count(count)), Count(most(&|offer| offer.count_of(&name, kind))).to_string())
        }
    };
    Some(format!(
        "the job needs {asked} on one node, and the most that a suitable node of partition {partition} has is {most}"
    ))
}

/// An architecture or a feature that the cluster has, and this partition does not.
fn absent_from(state: &State, partition: &Partition, shape: &Shape) -> Option<String> {
    let name = &partition.name;
    let nodes = || partition.nodes.iter().map(|&id| state.node(id));
    let offered: BTreeSet<Arch> = nodes().map(|node| arch_of(state, node)).collect();
    if offered.is_empty() {
        return None;
    }
    if let Some(ArchChoice::Only(arch)) = shape.ask.arch
        && !offered.contains(&arch)
    {
        let offered: Vec<String> = offered.iter().map(Arch::to_string).collect();
        return Some(format!("no node of partition {name} is {arch}; it has {}", offered.join(" and ")));
    }
    // With alternatives, the absence of one feature need not be the trouble.
    let has_alternatives = shape.ask.constraint.as_deref().is_some_and(|text| text.contains('|'));
    let features = &shape.needs.filter.constraint.names;
    let absent = features.iter().find(|feature| !has_alternatives && !nodes().any(|node| node.has_feature(feature)))?;
    Some(format!("no node of partition {name} has the feature {absent:?}; sinfo -o '%P %f' says which has"))
}

fn too_few(state: &State, shape: &Shape, partition: &Partition, pools: &[Pool]) -> String {
    let fit = Fit { state, needs: &shape.needs, rules: PartitionRules::of(partition) };
    let supply = |pool: &Pool| {
        let (mut nodes, mut cpus, mut gpus) = (0, 0, 0);
        for node in pool.nodes.iter().map(|&id| state.node(id)) {
            if fit.candidate(node, node.offer.capacity).is_ok() {
                nodes += 1;
                cpus += u64::from(node.offer.capacity.cpus);
                gpus += node.offer.count_of(GPU, shape.needs.gpus.kind.as_deref());
            }
        }
        (nodes, cpus, gpus)
    };
    let least = shape.needs.least();
    let (nodes, cpus, gpus) = pools.iter().map(supply).max().unwrap_or_default();
    let with_gpus = |gpus: u64| if least.gpus() > 0 { format!(" and {gpus} GPUs") } else { String::new() };
    format!(
        "the job needs {} CPUs{} on {} or more nodes, and partition {} has {cpus} CPUs{} on {nodes} suitable nodes",
        least.cpus,
        with_gpus(least.gpus()),
        least.nodes,
        partition.name,
        with_gpus(gpus),
    )
}
