//! Checks of `[partitions.NAME]`.

use std::collections::HashSet;

use muster_model::{Span, TimeLimit, hostlist};

use super::{Finding, Outcome, Scope};
use crate::error::suggest;
use crate::{Billed, BillingWeights, Choose, Config, IdleGpus, Partition, Preempt, PreemptMode};

pub(super) fn check(config: &Config, warnings: &mut Vec<Finding>) -> Outcome {
    let mut default = None;
    for (name, partition) in &config.partitions {
        let scope = Scope(format!("partitions.{name}."));
        scope.name(name, "")?;
        groups(&scope, partition, config)?;
        limits(&scope, partition)?;
        idle_gpus(&scope, partition)?;
        spares(&scope, partition, config)?;
        warn_of_unknown_weights(&scope, partition, config, warnings);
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

fn spares(scope: &Scope, partition: &Partition, config: &Config) -> Outcome {
    let Some(list) = &partition.spares else { return Ok(()) };
    let spares = hostlist::expand(list).map_err(|error| scope.finding("spares", error.to_string()))?;
    scope.require(!spares.is_empty(), "spares", "names no node; list some, or remove it")?;
    scope.require(partition.keep_nodes, "spares", "no job would use them, since keep_nodes is false; remove one")?;
    let groups = partition.groups.iter().filter_map(|name| config.groups.get_key_value(name));
    let may_join = groups.clone().any(|(_, group)| group.open);
    let members: HashSet<String> = groups.flat_map(|(name, group)| group.node_names(name)).collect();
    let outside = hostlist::compress(spares.iter().filter(|name| !may_join && !members.contains(*name)));
    scope.require(outside.is_empty(), "spares", format!("none of its groups has {outside}; name its own nodes"))
}

fn idle_gpus(scope: &Scope, partition: &Partition) -> Outcome {
    let Some(IdleGpus { warn_after, cancel_after }) = partition.idle_gpus else { return Ok(()) };
    scope.lasting(warn_after, "idle_gpus.warn_after")?;
    let message = format!("must be longer than warn_after ({warn_after}), so that the owner has notice");
    scope.require(cancel_after > TimeLimit::Finite(warn_after), "idle_gpus.cancel_after", message)
}

fn warn_of_unknown_weights(scope: &Scope, partition: &Partition, config: &Config, warnings: &mut Vec<Finding>) {
    let Some(BillingWeights { weights, .. }) = &partition.billing_weights else { return };
    let groups = || partition.groups.iter().filter_map(|name| config.groups.get(name));
    let is_declared = |name: &str, kind: Option<&str>| {
        let has_kind =
            |own: Option<&str>| kind.is_none_or(|kind| own.is_some_and(|own| own.eq_ignore_ascii_case(kind)));
        groups()
            .flat_map(|group| &group.gres)
            .any(|gres| gres.name.eq_ignore_ascii_case(name) && has_kind(gres.kind.as_deref()))
    };
    // A type that is detected is the card's whole name, which has several words.
    let may_be_detected =
        |kind: &str| kind.contains('_') && groups().any(|group| group.gres.iter().all(|gres| gres.name != "gpu"));
    let mut warn = |message: String| warnings.push(scope.finding("billing_weights", message));
    for (billed, _) in weights {
        match billed {
            Billed::Gres { name, .. } if name != "gpu" && !is_declared(name, None) => {
                warn(format!("its nodes have no {name}, so that weight has no effect"))
            }
            Billed::Gres { name, kind: Some(kind) } => {
                let typed = if name == "shard" { "gpu" } else { name };
                if !(is_declared(typed, Some(kind)) || typed == "gpu" && may_be_detected(kind)) {
                    warn(format!(
                        "no {typed} is declared with the type {kind}, so that weight has no effect; write the type as sinfo -o %G shows it"
                    ))
                }
            }
            Billed::License(name) if !config.licenses.keys().any(|own| own.eq_ignore_ascii_case(name)) => {
                warn(format!("there is no licence {name}, so that weight has no effect"))
            }
            _ => {}
        }
    }
    let is_weighted =
        |wanted: &str| weights.iter().any(|(billed, _)| matches!(billed, Billed::Gres { name, .. } if name == wanted));
    if is_weighted("gpu") && is_declared("shard", None) && !is_weighted("shard") {
        warn("GPUs have a weight and their shards have none, so shards are free; add GRES/shard".into());
    }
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
