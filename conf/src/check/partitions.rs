//! Checks of `[partitions.NAME]`.

use std::collections::HashSet;

use muster_model::{Span, TimeLimit};

use super::{Finding, Outcome, Scope};
use crate::error::suggest;
use crate::{Choose, Config, Partition, Preempt, PreemptMode};

pub(super) fn check(config: &Config, warnings: &mut Vec<Finding>) -> Outcome {
    let mut default = None;
    for (name, partition) in &config.partitions {
        let scope = Scope(format!("partitions.{name}."));
        scope.name(name, "")?;
        groups(&scope, partition, config)?;
        limits(&scope, partition)?;
        if let Some(other) = partition.default.then(|| default.replace(name)).flatten() {
            return Err(scope.finding("default", format!("partitions.{other} is the default too; keep one")));
        }
        if partition.groups.is_empty() {
            warnings.push(scope.finding("groups", "the partition has no nodes; list some groups"));
        }
        if config.scheduling.preempt == Preempt::Off
            && partition.preempt_mode.is_some_and(|mode| mode != PreemptMode::Off)
        {
            warnings.push(scope.finding("preempt_mode", "has no effect until `preempt` is set under [scheduling]"));
        }
    }
    if default.is_none() {
        let message = match config.partitions.len() {
            0 => "there is none, so no job can be submitted; add [partitions.batch] with `groups` and default = true",
            _ => "none has default = true, so every job must name one",
        };
        warnings.push(Scope(String::new()).finding("partitions", message));
    }
    Ok(())
}

fn groups(scope: &Scope, partition: &Partition, config: &Config) -> Outcome {
    let mut seen = HashSet::new();
    for name in &partition.groups {
        let Some(group) = config.groups.get(name) else {
            let fix = suggest(name, config.groups.keys().map(String::as_str));
            return Err(scope.finding("groups", format!("there is no group {name:?}; {fix}")));
        };
        scope.require(seen.insert(name), "groups", format!("{name} is listed twice; remove one"))?;
        let priced = partition.choose != Choose::Price || group.price.is_some() || group.provider.is_none();
        scope.require(priced, "choose", format!("groups.{name} has no price; give it one"))?;
    }
    Ok(())
}

fn limits(scope: &Scope, partition: &Partition) -> Outcome {
    let zero = TimeLimit::Finite(Span::ZERO);
    scope.require(partition.max_time != zero, "max_time", "cannot be 0; for no limit write \"unlimited\"")?;
    scope.require(partition.default_time != Some(zero), "default_time", "cannot be 0; leave it out to use max_time")?;
    let message = format!("is above max_time ({}); lower it", partition.max_time);
    scope.require(partition.default_time <= Some(partition.max_time), "default_time", message)?;
    scope.positive(partition.max_nodes, "max_nodes")?;
    let ordered = partition.max_nodes.is_none_or(|max| partition.min_nodes <= max);
    scope.require(ordered, "min_nodes", "is above max_nodes; lower it")?;
    scope.positive(partition.default_cpus_per_gpu, "default_cpus_per_gpu")?;
    scope.lasting(partition.hold_timeout, "hold_timeout")?;
    scope.require(partition.reserve_percent < 100, "reserve_percent", "would leave nothing to use; write 0 to 99")?;
    scope.one_of(
        ("default_memory_per_cpu", partition.default_memory_per_cpu.is_some()),
        ("default_memory_per_node", partition.default_memory_per_node.is_some()),
    )?;
    scope.one_of(
        ("allow_accounts", !partition.allow_accounts.is_empty()),
        ("deny_accounts", !partition.deny_accounts.is_empty()),
    )?;
    scope.one_of(("allow_qos", !partition.allow_qos.is_empty()), ("deny_qos", !partition.deny_qos.is_empty()))
}
