//! `PartitionName` lines.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use muster_model::{Span, TimeLimit};

use super::lexer::Line;
use super::nodes::{Node, NodeSets};
use super::{Draft, Setting, Settings, cluster, dropped};
use crate::{Error, Partition, PartitionState, Preempt};

/// A partition that has nodes instead of groups.
pub(super) struct Queue {
    pub partition: Partition,
    /// Positions among the nodes.
    pub members: BTreeSet<usize>,
    pub suspend_time: Option<TimeLimit>,
    pub resume_timeout: Option<Span>,
    /// The `PartitionName` setting that defines it.
    pub source: Setting,
}

pub(super) fn read(
    lines: &[Line],
    nodes: &IndexMap<String, Node>,
    sets: &NodeSets,
    inherited: &Partition,
    draft: &mut Draft,
) -> Result<IndexMap<String, Queue>, Error> {
    let mut queues: IndexMap<String, Queue> = IndexMap::new();
    let mut defaults = Settings::default();
    for line in lines.iter().filter(|line| line.starts_with("partitionname")) {
        let name = &line.0[0];
        let mut settings = defaults.under(&line.0[1..]);
        if name.is("default") {
            defaults = settings;
            continue;
        }
        let mut partition = inherited.clone();
        limits(&mut settings, &mut partition, draft)?;
        access(&mut settings, &mut partition)?;
        policy(&mut settings, &mut partition, draft)?;
        billing_weights(&mut settings, &mut partition, draft)?;
        let queue = Queue {
            members: settings.read("nodes", |list| sets.resolve(list, nodes))?.unwrap_or_default(),
            suspend_time: settings.read("suspendtime", suspend_time)?,
            resume_timeout: settings.read("resumetimeout", Setting::seconds)?,
            partition,
            source: name.clone(),
        };
        dropped::report(settings, draft);
        // As in Slurm, the last default wins.
        if queue.partition.default {
            for earlier in queues.values_mut() {
                earlier.partition.default = false;
            }
        }
        if queues.insert(name.checked_name(&name.value)?, queue).is_some() {
            draft.note(name, format!("{} is given twice, and the last wins", name.value));
        }
    }
    Ok(queues)
}

fn limits(settings: &mut Settings, partition: &mut Partition, draft: &mut Draft) -> Result<(), Error> {
    settings.carry("maxtime", Setting::time, &mut partition.max_time)?;
    if let Some(default) = settings.take("defaulttime").filter(|time| !time.is("none")) {
        partition.default_time = Some(default.time()?).filter(|&time| time <= partition.max_time);
        if partition.default_time.is_none() {
            draft.leave_out(&default, "it is above MaxTime");
        }
    }
    settings.carry("minnodes", Setting::number, &mut partition.min_nodes)?;
    settings.carry("maxnodes", Setting::count, &mut partition.max_nodes)?;
    settings.carry("defmempercpu", Setting::memory, &mut partition.default_memory_per_cpu)?;
    if partition.default_memory_per_cpu.is_none() {
        settings.carry("defmempernode", Setting::memory, &mut partition.default_memory_per_node)?;
    }
    settings.carry("defmempergpu", Setting::memory, &mut partition.default_memory_per_gpu)?;
    settings.carry("defcpupergpu", Setting::count, &mut partition.default_cpus_per_gpu)?;
    settings.carry("maxmempercpu", Setting::memory, &mut partition.max_memory_per_cpu)?;
    settings.carry("maxmempernode", Setting::memory, &mut partition.max_memory_per_node)
}

fn billing_weights(settings: &mut Settings, partition: &mut Partition, draft: &mut Draft) -> Result<(), Error> {
    let Some(setting) = settings.take("tresbillingweights") else { return Ok(()) };
    let is_billable = |item: &&str| item.split_once('=').is_none_or(|(name, _)| name.parse::<crate::Billed>().is_ok());
    let (kept, others): (Vec<&str>, Vec<&str>) = setting.words().partition(is_billable);
    for item in others {
        draft.leave_out(
            &setting,
            &format!("{item}: only CPUs, memory, nodes, generic resources and licences are billed"),
        );
    }
    if !kept.is_empty() {
        partition.billing_weights = Some(kept.join(",").try_into().map_err(|cause: String| setting.error(cause))?);
    }
    Ok(())
}

fn access(settings: &mut Settings, partition: &mut Partition) -> Result<(), Error> {
    settings.carry("default", Setting::flag, &mut partition.default)?;
    settings.carry("hidden", Setting::flag, &mut partition.hidden)?;
    let state = |state: &Setting| match state.value.to_ascii_lowercase().as_str() {
        "up" => Ok(PartitionState::Up),
        "down" => Ok(PartitionState::Down),
        "drain" => Ok(PartitionState::Drain),
        "inactive" => Ok(PartitionState::Inactive),
        _ => Err(state.error("write UP, DOWN, DRAIN or INACTIVE")),
    };
    settings.carry("state", state, &mut partition.state)?;
    let names = |list: &Setting| Ok(list.words().filter(|_| !list.is("all")).map(Into::into).collect());
    settings.carry("allowgroups", names, &mut partition.allow_groups)?;
    settings.carry("allowaccounts", names, &mut partition.allow_accounts)?;
    settings.carry("allowqos", names, &mut partition.allow_qos)?;
    // Slurm ignores a Deny list beside an Allow list.
    if partition.allow_accounts.is_empty() {
        settings.carry("denyaccounts", names, &mut partition.deny_accounts)?;
    }
    if partition.allow_qos.is_empty() {
        settings.carry("denyqos", names, &mut partition.deny_qos)?;
    }
    if settings.read("rootonly", Setting::flag)? == Some(true) {
        partition.allow_groups = vec!["root".into()];
    }
    Ok(())
}

fn policy(settings: &mut Settings, partition: &mut Partition, draft: &mut Draft) -> Result<(), Error> {
    if let Some(both) = settings.read("priority", Setting::number)? {
        (partition.tier, partition.priority_factor) = (both, both);
    }
    settings.carry("prioritytier", Setting::number, &mut partition.tier)?;
    settings.carry("priorityjobfactor", Setting::number, &mut partition.priority_factor)?;
    partition.qos = settings.take("qos").map(|qos| qos.value);
    partition.grace_time = settings.read("gracetime", Setting::seconds)?.filter(|&grace| grace > Span::ZERO);
    match settings.take("preemptmode") {
        Some(mode) if draft.config.scheduling.preempt != Preempt::Off => {
            partition.preempt_mode = Some(cluster::preempt_mode(&mode, draft));
        }
        Some(mode) if !mode.is("off") => draft.leave_out(&mode, "there is no PreemptType"),
        _ => {}
    }
    for sharing in ["oversubscribe", "exclusive"].into_iter().filter_map(|key| settings.take(key)) {
        if sharing.is("exclusive") || sharing.is("node") {
            partition.exclusive = true;
        } else if !sharing.is("no") {
            draft.leave_out(&sharing, "jobs share nodes, and never cores");
        }
    }
    Ok(())
}

pub(super) fn suspend_time(setting: &Setting) -> Result<TimeLimit, Error> {
    if setting.is_unlimited() { Ok(TimeLimit::Unlimited) } else { setting.seconds().map(TimeLimit::Finite) }
}
