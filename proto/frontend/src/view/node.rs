//! A node's state and resources, and a partition's, in Slurm's words.

use std::collections::BTreeMap;

use muster_model::{Count, Indices, hostlist};
use muster_proto::pb::{self, NodeInfo, Power};
use muster_slurm::{Failure, Result};

pub fn members<'a>(cluster: &'a pb::Cluster, partition: &'a pb::PartitionInfo) -> impl Iterator<Item = &'a NodeInfo> {
    partition.nodes.iter().filter_map(|&index| cluster.nodes.get(index as usize))
}

/// For each of the cluster's nodes, in their order, the names of its partitions.
pub fn partitions_of_each(cluster: &pb::Cluster) -> Vec<Vec<String>> {
    let mut homes = vec![Vec::new(); cluster.nodes.len()];
    for partition in &cluster.partitions {
        for &index in &partition.nodes {
            if let Some(own) = homes.get_mut(index as usize) {
                own.push(partition.name.clone());
            }
        }
    }
    homes
}

pub fn names<'a>(nodes: impl IntoIterator<Item = &'a NodeInfo>) -> String {
    hostlist::compress_sorted(nodes.into_iter().map(|node| &node.name))
}

pub fn partition_state(partition: &pb::PartitionInfo) -> &'static str {
    partition.state().as_str_name().trim_start_matches("PARTITION_STATE_")
}

fn base(node: &NodeInfo) -> &'static str {
    match node.allocated_cpus {
        _ if node.down => "DOWN",
        0 => "IDLE",
        used if used < node.cpus => "MIXED",
        _ => "ALLOCATED",
    }
}

fn is_silent(node: &NodeInfo) -> bool {
    node.power() == Power::On && !node.responding
}

fn is_reboot_issued(node: &NodeInfo) -> bool {
    node.reboot.is_some_and(|reboot| reboot.issued)
}

fn is_reboot_requested(node: &NodeInfo) -> bool {
    node.reboot.is_some_and(|reboot| !reboot.issued)
}

/// `RESUME` or `DOWN`, if its reboot has one.
pub fn next_state(node: &NodeInfo) -> Option<&'static str> {
    let reboot = node.reboot.filter(|reboot| reboot.next_state.is_some())?;
    Some(reboot.next_state().as_str_name().trim_start_matches("NEXT_STATE_"))
}

pub fn is_busy(node: &NodeInfo) -> bool {
    node.allocated_cpus > 0 || node.completing
}

pub fn is_out_of_service(node: &NodeInfo) -> bool {
    node.down || node.drain
}

/// The base state, then its flags: `IDLE`, `DRAIN`.
pub fn states(node: &NodeInfo) -> Vec<&'static str> {
    let flags = [
        (node.power() != Power::On || !node.instance.is_empty(), "CLOUD"),
        (node.completing, "COMPLETING"),
        (node.drain, "DRAIN"),
        (node.maintenance, "MAINTENANCE"),
        (is_reboot_requested(node), "REBOOT_REQUESTED"),
        (is_reboot_issued(node), "REBOOT_ISSUED"),
        (!node.reservation.is_empty(), "RESERVED"),
        (node.power() == Power::Off, "POWERED_DOWN"),
        (node.power() == Power::Booting, "POWERING_UP"),
        (node.power() == Power::Releasing, "POWERING_DOWN"),
        (is_silent(node), "NOT_RESPONDING"),
        (node.held_for != 0, "PLANNED"),
    ];
    std::iter::once(base(node)).chain(flags.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag)).collect()
}

/// The one word of `sinfo`, short and long, and the mark that follows it.
pub fn summary(node: &NodeInfo) -> (&'static str, &'static str, &'static str) {
    let (short, long) = match base(node) {
        _ if is_reboot_issued(node) => ("boot", "reboot"),
        _ if node.drain && is_busy(node) => ("drng", "draining"),
        _ if node.drain => ("drain", "drained"),
        "DOWN" => ("down", "down"),
        "IDLE" if node.maintenance => ("maint", "maint"),
        "ALLOCATED" => ("alloc", "allocated"),
        _ if node.completing => ("comp", "completing"),
        "MIXED" => ("mix", "mixed"),
        _ if !node.reservation.is_empty() => ("resv", "reserved"),
        _ if node.held_for != 0 => ("plnd", "planned"),
        _ => ("idle", "idle"),
    };
    let mark = match node.power() {
        _ if node.maintenance && short != "maint" => "$",
        _ if is_reboot_issued(node) => "^",
        _ if is_reboot_requested(node) => "@",
        Power::Off => "~",
        Power::Booting => "#",
        Power::Releasing => "%",
        Power::On if !node.responding => "*",
        Power::On if short == "alloc" && node.completing => "+",
        Power::On if short == "mix" && node.held_for != 0 => "-",
        Power::On => "",
    };
    (short, long, mark)
}

/// Slurm's order of states: any flag outranks every plain state.
pub fn state_rank(node: &NodeInfo) -> i64 {
    const RISING: &str = "DOWN IDLE ALLOCATED MIXED RESERVED CLOUD DRAIN COMPLETING NOT_RESPONDING POWERED_DOWN \
        POWERING_UP MAINTENANCE REBOOT_REQUESTED POWERING_DOWN REBOOT_ISSUED PLANNED";
    states(node)
        .iter()
        .filter_map(|state| RISING.split(' ').position(|known| known == *state))
        .map(|bit| 1 << bit)
        .sum()
}

/// What a word of `sinfo --states` asks of a node.
pub fn state_test(word: &str) -> Result<fn(&NodeInfo) -> bool> {
    Ok(match word.to_ascii_uppercase().as_str() {
        "ALL" => |_| true,
        "ALLOC" | "ALLOCATED" => |node| node.allocated_cpus > 0,
        "MIX" | "MIXED" => |node| base(node) == "MIXED",
        "IDLE" => |node| base(node) == "IDLE",
        "DOWN" => |node| node.down,
        "DRAIN" => |node| node.drain,
        "DRAINED" => |node| node.drain && !is_busy(node),
        "DRAINING" | "DRNG" => |node| node.drain && is_busy(node),
        "COMP" | "COMPLETING" => |node| node.completing,
        "MAINT" | "MAINTENANCE" => |node| node.maintenance,
        "RESV" | "RESERVED" => |node| !node.reservation.is_empty(),
        "PLND" | "PLANNED" => |node| node.held_for != 0,
        "NO_RESPOND" | "NOT_RESPONDING" => is_silent,
        "CLOUD" => |node| states(node).contains(&"CLOUD"),
        "POWERED_DOWN" => |node| node.power() == Power::Off,
        "POWER_UP" | "POWERING_UP" => |node| node.power() == Power::Booting,
        "POWER_DOWN" | "POWERING_DOWN" => |node| node.power() == Power::Releasing,
        "BOOT" | "REBOOT" => |node| node.reboot.is_some(),
        "REBOOT_ISSUED" => is_reboot_issued,
        "REBOOT_REQUESTED" => is_reboot_requested,
        "BLOCKED" | "DYNAMIC" | "ERROR" | "FAIL" | "FAILING" | "FUTR" | "FUTURE" | "INVAL" | "NPC" | "PERFCTRS"
        | "UNK" | "UNKNOWN" => |_| false,
        _ => {
            return Err(Failure::new(format!(
                "Invalid node state specified: {word}; try idle, mix, alloc, drain or down"
            )));
        }
    })
}

fn gres_name(gres: &pb::GresInfo) -> String {
    if gres.r#type.is_empty() { gres.name.clone() } else { format!("{}:{}", gres.name, gres.r#type) }
}

/// `gpu:a100:2`.
pub fn gres(node: &NodeInfo) -> String {
    node.gres.iter().map(|gres| format!("{}:{}", gres_name(gres), Count(gres.count))).collect::<Vec<_>>().join(",")
}

/// `gpu:a100:2(IDX:0-1)`.
pub fn gres_used(node: &NodeInfo) -> String {
    let item = |gres: &pb::GresInfo| match (gres.name.as_str(), ranges(&gres.used_indices)) {
        ("gpu", indices) if indices.is_empty() => format!("{}:{}(IDX:N/A)", gres_name(gres), gres.used),
        ("gpu", indices) => format!("{}:{}(IDX:{indices})", gres_name(gres), gres.used),
        _ if !gres.shards.is_empty() => {
            let each: Vec<String> = gres.shards.iter().map(|gpu| format!("{}/{}", gpu.used, gpu.count)).collect();
            format!("{}:{}({})", gres_name(gres), gres.used, each.join(","))
        }
        _ => format!("{}:{}", gres_name(gres), gres.used),
    };
    node.gres.iter().map(item).collect::<Vec<_>>().join(",")
}

/// `0-1,4`.
pub fn ranges(numbers: &[u32]) -> String {
    let sorted: Vec<u32> = numbers.iter().copied().collect::<Indices>().iter().collect();
    let runs = sorted.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

pub fn cores_per_socket(node: &NodeInfo) -> u32 {
    node.cpus / node.sockets.max(1)
}

/// What the nodes have, or with `used` what jobs hold of it. The number of nodes is left at 0.
pub fn tres<'a>(nodes: impl IntoIterator<Item = &'a NodeInfo>, used: bool) -> pb::Tres {
    let mut tres = pb::Tres::default();
    let mut gres = BTreeMap::new();
    for node in nodes {
        tres.cpus += u64::from(if used { node.allocated_cpus } else { node.cpus });
        tres.memory += if used { node.allocated_memory } else { node.memory };
        for item in &node.gres {
            let total: &mut u64 = gres.entry(&item.name).or_default();
            *total = total.saturating_add(if used { item.used } else { item.count });
        }
    }
    tres.others = gres.into_iter().map(|(name, count)| pb::Amount { name: format!("gres/{name}"), count }).collect();
    tres
}

pub fn tres_in_use(node: &NodeInfo) -> String {
    super::tres::write(super::tres::amounts(&tres([node], true)).into_iter().filter(|(name, _)| *name != "billing"))
}

/// The names of the resources that the cluster counts.
pub fn known_tres(cluster: &pb::Cluster) -> Vec<String> {
    let all = pb::Tres { cpus: 1, memory: 1, nodes: 1, ..tres(&cluster.nodes, false) };
    super::tres::amounts(&all).into_iter().map(|(name, _)| name.into()).collect()
}
