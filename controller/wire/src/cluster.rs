//! Nodes, partitions, groups, reservations and licences as commands see them.

use std::collections::{BTreeMap, BTreeSet};

use muster_conf::{PartitionState, Preempt, PreemptMode, TopologyKind};
use muster_core::domain::*;
use muster_core::{Core, State};
use muster_model::{JobId, Span, TimeLimit};
use muster_proto::pb;
use prost::Message;

use crate::seconds;

const FULL_PAGE_BYTES: usize = 1 << 20;
/// Making a host list takes time for each node, however short it turns out.
const FULL_PAGE_HOSTS: usize = 200_000;

/// Those that the selection names, in order of name, or without one all.
fn selected<'a, T>(
    selection: &'a Option<pb::Selection>,
    all: impl Iterator<Item = T> + 'a,
    named: impl FnMut(&'a str) -> Option<T> + 'a,
) -> Box<dyn Iterator<Item = T> + 'a> {
    let Some(selection) = selection else { return Box::new(all) };
    Box::new(selection.names.iter().map(String::as_str).collect::<BTreeSet<_>>().into_iter().filter_map(named))
}

/// `link` gives each node's entry with what only its agent has said.
pub fn cluster(core: &Core, filter: &pb::ClusterFilter, link: &dyn Fn(NodeId) -> pb::NodeInfo) -> pb::Cluster {
    let state = core.state();
    let held: BTreeMap<NodeId, JobId> =
        core.holdings().flat_map(|(job, holding)| holding.held.iter().map(move |&node| (node, job))).collect();
    let mut nodes = Vec::new();
    let mut positions = vec![None; state.nodes().len()];
    let present = state.nodes().iter().filter(|node| node.is_present());
    for present in selected(&filter.nodes, present, |name| state.node_named(name)) {
        positions[present.id.0 as usize] = Some(nodes.len() as u32);
        nodes.push(node(core, present, held.get(&present.id), link(present.id)));
    }
    for partition in state.partitions.iter().filter(|partition| partition.config.billing_weights.is_some()) {
        for &id in &partition.nodes {
            if let Some(info) = positions[id.0 as usize].map(|at| &mut nodes[at as usize]) {
                info.billing = info.billing.max(state.billing_of_nodes(partition, &[id]));
            }
        }
    }
    let is_shown = |group: &&Group| {
        state.config.groups.contains_key(&*group.record.name)
            || group.nodes.iter().any(|&id| state.node(id).record.rental.is_some())
    };
    let license = |name: &String| {
        let used_up = state.license_is_used_up(name);
        let used = state.index.licenses_used.get(name.as_str()).copied().filter(|_| !used_up).unwrap_or(0);
        pb::LicenseInfo {
            name: name.clone(),
            total: state.license_total(name).unwrap_or(0).into(),
            used: used.into(),
            used_up,
        }
    };
    let partitions = selected(&filter.partitions, state.partitions.iter(), |name| state.partition(name));
    let group_named = |name: &str| state.groups().iter().find(|group| *group.record.name == *name);
    let groups = selected(&filter.groups, state.groups().iter(), group_named);
    let licenses = &state.config.licenses;
    let licenses = selected(&filter.licenses, licenses.keys(), |name| Some(licenses.get_key_value(name)?.0));
    let (reservations, has_more_reservations) = page_of_reservations(core, filter);
    pb::Cluster {
        name: state.config.cluster.clone(),
        topology: filter.nodes.is_none().then(|| topology(state)).flatten(),
        nodes,
        partitions: partitions.map(|own| partition(core, own, &positions)).collect(),
        groups: groups.filter(is_shown).map(|own| group(core, own, &held)).collect(),
        reservations,
        licenses: licenses.map(license).collect(),
        has_more_reservations,
    }
}

fn topology(state: &State) -> Option<pb::Topology> {
    let config = &state.config.topology;
    let block_sizes = [state.leaf_size()?].into_iter().chain(config.block_sizes.iter().copied().skip(1)).collect();
    let leaves = state.leaf_switches().into_iter().map(String::from).collect();
    Some(pb::Topology { leaves, has_blocks: config.kind == TopologyKind::Block, block_sizes })
}

/// And whether there are more.
fn page_of_reservations(core: &Core, filter: &pb::ClusterFilter) -> (Vec<pb::ReservationInfo>, bool) {
    let all = &core.state().site.reservations;
    let after = filter.reservations_after.as_str();
    let mut page = Vec::new();
    let mut bytes = 0;
    let mut hosts = 0;
    for own in selected(&filter.reservations, all.after(after), |name| all.get(name).filter(|_| name > after)) {
        if bytes >= FULL_PAGE_BYTES || hosts >= FULL_PAGE_HOSTS {
            return (page, true);
        }
        let info = reservation(core, own);
        bytes += info.encoded_len();
        hosts += own.nodes.len();
        page.push(info);
    }
    (page, false)
}

fn reboot_info(reboot: &Reboot) -> pb::RebootInfo {
    let next_state = reboot.next_state.map(|state| match state {
        NextState::Resume => pb::NextState::Resume.into(),
        NextState::Down => pb::NextState::Down.into(),
    });
    pb::RebootInfo { issued: reboot.issued.is_some(), next_state }
}

fn node(core: &Core, node: &Node, held_for: Option<&JobId>, link: pb::NodeInfo) -> pb::NodeInfo {
    let state = core.state();
    let now = core.now();
    let record = &node.record;
    let offer = &node.offer;
    let group = state.group_of(node);
    let jobs = || node.occupants.iter().filter_map(|occupant| state.job(occupant.job));
    let gres = |(slot, gres): (usize, &Gres)| {
        let held = jobs()
            .filter_map(|job| job.life().run()?.allocation(node.id))
            .flat_map(|allocation| allocation.gpus.iter());
        let mut used_indices: Vec<u32> = held.filter(|gpu| offer.gpu_numbers(slot).contains(gpu)).collect();
        used_indices.sort_unstable();
        let kind = gres.kind.as_deref().unwrap_or_default().into();
        pb::GresInfo {
            name: gres.name.to_string(),
            r#type: kind,
            count: gres.count,
            used: node.used.gres[slot],
            used_indices,
            shards: if &*gres.name == SHARD { shards_of(node, slot, jobs()) } else { Vec::new() },
        }
    };
    let power = match record.rental.as_ref().map(|rental| rental.power) {
        None if offer.elastic => pb::Power::Off,
        None | Some(Power::On) => pb::Power::On,
        Some(Power::Launching | Power::Booting) => pb::Power::Booting,
        Some(Power::Releasing) => pb::Power::Releasing,
    };
    let paused = (node.is_off() && group.is_paused(now)).then(|| Downtime {
        cause: Cause::Fault,
        reason: format!("Group paused: {}", group.record.last_error.as_deref().unwrap_or_default()).into(),
        by: muster_model::Uid::ROOT,
        at: group.record.backoff.map_or(now, |backoff| {
            backoff.until - Span(group.config().backoff.0.saturating_mul(Group::PAUSE_IN_BACKOFFS))
        }),
    });
    let reboot = record.reboot.as_deref();
    let for_reboot = reboot
        .map(|reboot| Downtime {
            cause: Cause::Admin,
            reason: reboot.progress().into(),
            by: reboot.by,
            at: reboot.asked,
        })
        .filter(|downtime| !downtime.reason.is_empty());
    let in_order = [for_reboot.as_ref().filter(|_| node.is_rebooting()), record.down.as_ref(), record.drain.as_ref()];
    let downtime = in_order.into_iter().flatten().chain(&for_reboot).chain(&paused).next();
    let reserved = || state.site.reservations.overlapping(node.id, now..now + Span(1));
    pb::NodeInfo {
        advice: core.advice_on(node).unwrap_or_default(),
        name: record.name.to_string(),
        group: group.record.name.to_string(),
        address: record.address.map(|address| address.to_string()).unwrap_or_default(),
        arch: offer.arch.map(|arch| arch.to_string()).unwrap_or_default(),
        cpus: offer.capacity.cpus,
        sockets: offer.sockets,
        memory: offer.capacity.memory.0,
        tmp_disk: group.config().tmp_disk.unwrap_or_default().0,
        weight: offer.weight,
        features: offer.features.iter().map(ToString::to_string).collect(),
        gres: offer.gres.iter().enumerate().map(gres).collect(),
        allocated_cpus: node.used.cpus,
        allocated_memory: node.used.memory.0,
        power: power.into(),
        responding: node.link.connected,
        down: record.down.is_some() || paused.is_some() || node.is_rebooting(),
        drain: record.drain.is_some() || !offer.listed || reboot.is_some_and(|reboot| reboot.drains),
        reboot: reboot.map(reboot_info),
        resume_time: seconds(record.resume_at),
        completing: !node.link.strays.is_empty() || jobs().any(|job| job.life().outcome().is_some()),
        reservation: reserved().map(|reservation| &*reservation.name).min().map(String::from).unwrap_or_default(),
        maintenance: reserved().any(|reservation| reservation.maintenance),
        held_for: held_for.map_or(0, |job| job.0),
        reason: downtime
            .map_or(if offer.listed { "" } else { "Removed from the configuration" }, |downtime| &downtime.reason)
            .into(),
        reason_uid: downtime.map_or(0, |downtime| downtime.by.0),
        reason_time: seconds(downtime.map(|downtime| downtime.at)),
        comment: record.comment.as_deref().unwrap_or_default().into(),
        topology: offer.switch.as_deref().unwrap_or_default().into(),
        spare_of: offer.spare_of.iter().map(ToString::to_string).collect(),
        failures: record.failures.len() as u32,
        last_busy_time: node.link.last_busy.secs(),
        instance: record.rental.as_ref().and_then(|rental| rental.instance.as_deref()).unwrap_or_default().into(),
        ..link
    }
}

fn shards_of<'a>(node: &Node, slot: usize, jobs: impl Iterator<Item = &'a Job>) -> Vec<pb::ShardsOfGpu> {
    let held: Vec<Shards> = jobs.filter_map(|job| job.life().run()?.allocation(node.id)?.shards).collect();
    let own = (0..).zip(&node.offer.shards).filter(|&(gpu, _)| node.offer.shard_slot(gpu) == Some(slot));
    // A GPU that is held whole has none of its shards in use.
    let is_shared = |gpu: u32| held.iter().any(|shards| shards.gpu == gpu);
    let used = |gpu: u32| if is_shared(gpu) { node.used.gpu_units[gpu as usize].into() } else { 0 };
    own.map(|(gpu, &count)| pb::ShardsOfGpu { count: count.into(), used: used(gpu) }).collect()
}

pub(crate) const PARTITION_STATES: [(PartitionState, pb::PartitionState); 4] = [
    (PartitionState::Up, pb::PartitionState::Up),
    (PartitionState::Down, pb::PartitionState::Down),
    (PartitionState::Drain, pb::PartitionState::Drain),
    (PartitionState::Inactive, pb::PartitionState::Inactive),
];

pub fn preempt_mode_name(mode: PreemptMode) -> &'static str {
    match mode {
        PreemptMode::Off => "OFF",
        PreemptMode::Cancel => "CANCEL",
        PreemptMode::Requeue => "REQUEUE",
    }
}

fn partition(core: &Core, partition: &Partition, positions: &[Option<u32>]) -> pb::PartitionInfo {
    let config = &partition.config;
    let scheduling = &core.state().config.scheduling;
    let mut nodes: Vec<u32> = partition.nodes.iter().filter_map(|id| positions[id.0 as usize]).collect();
    nodes.sort_unstable();
    let mode = if scheduling.preempt == Preempt::Off {
        PreemptMode::Off
    } else {
        config.preempt_mode.unwrap_or(scheduling.preempt_mode)
    };
    pb::PartitionInfo {
        name: partition.name.to_string(),
        nodes,
        groups: config.groups.clone(),
        state: PARTITION_STATES.iter().find(|(own, _)| *own == config.state).map_or(0, |&(_, wire)| wire.into()),
        default: config.default || core.state().partitions.len() == 1,
        hidden: config.hidden,
        max_time: config.max_time.secs_or_zero(),
        default_time: config.default_time.map(TimeLimit::secs_or_zero),
        min_nodes: config.min_nodes,
        max_nodes: config.max_nodes,
        tier: config.tier,
        priority_factor: config.priority_factor,
        billing_weights: config.billing_weights.as_ref().map(ToString::to_string).unwrap_or_default(),
        billing: core.state().billing_of_nodes(partition, &partition.nodes),
        allow_groups: config.allow_groups.clone(),
        allow_accounts: config.allow_accounts.clone(),
        deny_accounts: config.deny_accounts.clone(),
        allow_qos: config.allow_qos.clone(),
        deny_qos: config.deny_qos.clone(),
        exclusive: config.exclusive,
        default_memory_per_cpu: config.default_memory_per_cpu.map(|memory| memory.0),
        default_memory_per_node: config.default_memory_per_node.map(|memory| memory.0),
        max_memory_per_cpu: config.max_memory_per_cpu.map(|memory| memory.0),
        max_memory_per_node: config.max_memory_per_node.map(|memory| memory.0),
        preempt_mode: preempt_mode_name(mode).into(),
        grace_time: config.grace_time.unwrap_or(scheduling.grace_time).secs(),
        acquire: config.acquire.name().into(),
        qos: config.qos.clone().unwrap_or_default(),
    }
}

fn group(core: &Core, group: &Group, held: &BTreeMap<NodeId, JobId>) -> pb::GroupInfo {
    let config = group.config();
    let record = &group.record;
    let now = core.now();
    let nodes = || group.nodes.iter().map(|&id| core.state().node(id)).filter(|node| node.is_present());
    let count = |is: &dyn Fn(&Node) -> bool| nodes().filter(|node| is(node)).count() as u32;
    let has_power = |node: &Node, powers: &[Power]| {
        node.record.rental.as_ref().is_some_and(|rental| powers.contains(&rental.power))
    };
    let is_up = |node: &Node| if node.offer.elastic { has_power(node, &[Power::On]) } else { node.link.connected };
    let rentals = nodes().filter_map(|node| node.record.rental.as_ref()).filter(|rental| rental.instance.is_some());
    let (used, wasted) = rentals.fold((record.used, record.wasted), |(used, wasted), rental| {
        (used + rental.busy_time(now), wasted + ((now - rental.since) - rental.busy_time(now)))
    });
    let max = count(&|node| node.offer.listed);
    pb::GroupInfo {
        name: record.name.to_string(),
        provider: config.provider.as_ref().map_or("", |provider| provider.kind()).into(),
        min: if config.provider.is_some() { config.min } else { max },
        max,
        up: count(&is_up),
        booting: count(&|node| has_power(node, &[Power::Launching, Power::Booting])),
        held: count(&|node| is_up(node) && node.occupants.is_empty() && held.contains_key(&node.id)),
        idle: count(&|node| is_up(node) && node.occupants.is_empty() && !held.contains_key(&node.id)),
        releasing: count(&|node| has_power(node, &[Power::Releasing])),
        backoff_until: seconds(group.passed_over(u32::MAX, now)),
        paused: group.is_paused(now),
        last_error: record.last_error.as_deref().unwrap_or_default().into(),
        used_node_hours: used.secs_f64() / 3600.0,
        wasted_node_hours: wasted.secs_f64() / 3600.0,
        block_start: seconds(config.block.as_ref().map(|block| block.start)),
        block_end: seconds(config.block.as_ref().map(|block| block.end)),
        interruptible: config.interruptible,
    }
}

fn reservation(core: &Core, reservation: &Reservation) -> pb::ReservationInfo {
    let repeats = |period| reservation.period == Some(period);
    let flags = [
        (reservation.maintenance, "MAINT"),
        (reservation.overlap, "OVERLAP"),
        (reservation.ignore_jobs, "IGNORE_JOBS"),
        (repeats(Span::from_mins(60)), "HOURLY"),
        (repeats(Span::from_days(1)), "DAILY"),
        (repeats(Span::from_days(7)), "WEEKLY"),
    ];
    pb::ReservationInfo {
        name: reservation.name.to_string(),
        start_time: reservation.start.secs(),
        end_time: reservation.end.secs(),
        nodes: core.state().hostlist(reservation.nodes.iter().copied()),
        node_count: reservation.nodes.len() as u32,
        cpus: reservation.nodes.iter().map(|&id| core.state().node(id).offer.capacity.cpus).sum(),
        users: reservation.users.clone(),
        groups: reservation.groups.clone(),
        accounts: reservation.accounts.clone(),
        flags: flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag.into()).collect(),
        partition: reservation.partition.as_deref().unwrap_or_default().into(),
        active: reservation.is_active(core.now()),
    }
}
