//! Checks of `[groups.NAME]`.

use std::collections::HashMap;
use std::net::IpAddr;

use muster_model::limits::{MAX_GRES_KINDS, MAX_HOSTS};
use muster_model::{Memory, hostlist};

use super::{Finding, Outcome, Scope, shards};
use crate::{Block, Config, Group, Market, Provider};

const MAX_CPUS: u32 = 65_535;
const MAX_GPUS: u64 = 1024;

pub(super) fn check(config: &Config, warnings: &mut Vec<Finding>) -> Outcome {
    let mut owners: HashMap<String, &str> = HashMap::new();
    let mut open = None;
    for (name, group) in &config.groups {
        let scope = Scope(format!("groups.{name}."));
        scope.name(name, "")?;
        size(&scope, group)?;
        hardware(&scope, group)?;
        if let Some(dropped) = group.gres.get(MAX_GRES_KINDS) {
            let message = format!(
                "a node offers {MAX_GRES_KINDS} kinds at most, so {} and those after it have no effect",
                dropped.name
            );
            warnings.push(scope.finding("gres", message));
        }
        shards::check(&scope, group, warnings)?;
        provider(&scope, config, group, warnings)?;
        block(&scope, config, group, warnings)?;
        if let Some(other) = group.open.then(|| open.replace(name)).flatten() {
            return Err(scope.finding("open", format!("groups.{other} is open too; keep one open group")));
        }
        for node in group.node_names(name) {
            scope.name(&node, "nodes")?;
            if let Some(other) = owners.insert(node.clone(), name) {
                let message = if other == name {
                    format!("{node} is listed twice; remove one")
                } else {
                    format!("{node} is also in groups.{other}; keep it in one group, which several partitions may list")
                };
                return Err(scope.finding("nodes", message));
            }
        }
        scope.require(owners.len() <= MAX_HOSTS, "nodes", format!("a cluster has at most {MAX_HOSTS} nodes"))?;
    }
    Ok(())
}

fn size(scope: &Scope, group: &Group) -> Outcome {
    let listed = group.nodes.as_deref().map(hostlist::expand).transpose();
    let listed = listed.map_err(|error| scope.finding("nodes", error.to_string()))?.map(|names| names.len());
    if group.provider.is_none() {
        let fix = "is for groups with a provider; add one, or list the hosts in `nodes`";
        scope.require(group.min == 0, "min", fix)?;
        scope.require(group.max.is_none(), "max", fix)?;
        let message = "the group has no nodes; add nodes = \"n[1-4]\", open = true or a provider";
        return scope.require(listed.is_some_and(|count| count > 0) || group.open, "nodes", message);
    }
    scope.require(!group.open, "open", "a provider's nodes join by themselves; remove `open`")?;
    scope.require(group.max.is_some() || listed.is_some(), "max", "is missing; say how many nodes there may be")?;
    let max = group.size();
    scope.require(max as usize <= MAX_HOSTS, "max", format!("write at most {MAX_HOSTS}"))?;
    if let Some(listed) = listed {
        let message = format!("is {max}, but `nodes` has {listed} names; lower it or add names");
        scope.require(max as usize <= listed, "max", message)?;
    }
    scope.require(group.min <= max, "min", format!("is {}, above max ({max}); lower it or raise max", group.min))
}

fn hardware(scope: &Scope, group: &Group) -> Outcome {
    scope.positive(group.cpus, "cpus")?;
    scope.require(group.cpus <= Some(MAX_CPUS), "cpus", format!("write at most {MAX_CPUS}"))?;
    scope.positive(group.sockets, "sockets")?;
    if let (Some(cpus), Some(sockets)) = (group.cpus, group.sockets) {
        let message = format!("{cpus} cores do not divide among {sockets} sockets; `cpus` counts those of all sockets");
        scope.require(cpus % sockets == 0, "sockets", message)?;
    }
    scope.require(group.memory != Some(Memory::ZERO), "memory", "cannot be 0; leave it out to have it detected")?;
    scope.require((1..=100).contains(&group.memory_percent), "memory_percent", "write 1 to 100")?;
    for feature in &group.features {
        let plain = !feature.is_empty() && !feature.contains(|c: char| c.is_control() || " ,&|[]()*".contains(c));
        scope.require(
            plain,
            "features",
            format!("{feature:?} cannot be a feature; list words, like [\"ib\", \"ssd\"]"),
        )?;
    }
    for (index, gres) in group.gres.iter().enumerate() {
        scope.name(&gres.name, "gres")?;
        if let Some(kind) = &gres.kind {
            scope.name(kind, "gres")?;
        }
        scope.require(gres.count > 0, "gres.count", "cannot be 0; write 1 or more, or leave the resource out")?;
        let shares_gpus = gres.no_consume && gres.name == "gpu";
        scope.require(!shares_gpus, "gres.no_consume", "a GPU goes to one job at a time; remove this")?;
        scope.absolute(&gres.files, "gres.files")?;
        let count = gres.count;
        let files = gres.files.len() as u64;
        let message = format!("{files} files for a count of {count}; give one for each, or none");
        scope.require(files == 0 || files == count, "gres.files", message)?;
        let twice = group.gres[..index]
            .iter()
            .any(|other| (&other.name, &other.kind, &other.gpus) == (&gres.name, &gres.kind, &gres.gpus));
        scope.require(!twice, "gres", format!("{} is listed twice with one type; add up the counts", gres.name))?;
    }
    let gpus = group.gres.iter().filter(|gres| gres.name == "gpu").map(|gres| gres.count).fold(0, u64::saturating_add);
    scope.require(gpus <= MAX_GPUS, "gres", format!("a node has at most {MAX_GPUS} GPUs"))?;
    scope.absolute(&group.mounts, "mounts")?;
    scope.absolute(&group.health_check, "health_check")?;
    scope.lasting(group.health_interval, "health_interval")?;
    scope.require(group.price.is_none_or(|price| price.is_finite() && price >= 0.0), "price", "write 0 or more")
}

/// Loopback addresses show it. Whether other names are of one host cannot be told from the file.
fn controllers_share_a_host(config: &Config) -> bool {
    let is_loopback = |host: &String| {
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    };
    !config.controller.are_several() || config.controller.iter().all(is_loopback)
}

fn provider(scope: &Scope, config: &Config, group: &Group, warnings: &mut Vec<Finding>) -> Outcome {
    let Some(provider) = &group.provider else {
        let default = Group::default();
        let unused = [
            ("idle_timeout", group.idle_timeout.is_some()),
            ("boot_timeout", group.boot_timeout != default.boot_timeout),
            ("backoff", group.backoff != default.backoff),
        ];
        let unused = unused.into_iter().filter(|(_, given)| *given);
        warnings.extend(unused.map(|(key, _)| scope.finding(key, "has no effect in a group without a provider")));
        return Ok(());
    };
    let fix = "is missing; declare it, because jobs are planned before a provider's node exists";
    scope.require(group.cpus.is_some(), "cpus", fix)?;
    scope.require(group.memory.is_some(), "memory", fix)?;
    scope.lasting(group.boot_timeout, "boot_timeout")?;
    scope.lasting(group.backoff, "backoff")?;
    scope.positive(provider.max_per_request(), "provider.max_per_request")?;
    match provider {
        Provider::Local { boot_time, .. } => {
            if *boot_time >= Some(group.boot_timeout) {
                warnings
                    .push(scope.finding("provider.boot_time", "is not below boot_timeout, so no node will come up"));
            }
            let message = "`local` starts processes on the leader's host, which a leader on another host could neither \
                           see nor stop; use another provider, one controller, or controllers on loopback addresses";
            scope.require(controllers_share_a_host(config), "provider.kind", message)
        }
        Provider::Command { program, timeout, .. } => {
            if let Some(timeout) = &timeout {
                scope.lasting(*timeout, "provider.timeout")?;
            }
            scope.absolute([program], "provider.program")
        }
        Provider::SlurmPower { resume, suspend } => {
            scope.absolute([resume], "provider.resume")?;
            scope.absolute([suspend], "provider.suspend")
        }
        Provider::Ec2(ec2) => {
            let spot = ec2.market == Market::Spot;
            scope.require(
                !spot || group.interruptible,
                "provider.market",
                "spot nodes can vanish; add interruptible = true",
            )?;
            let key = "provider.capacity_reservation";
            let reserved = ec2.capacity_reservation.is_some();
            scope.require(!(spot && reserved), key, "cannot be used on the spot market; remove one")?;
            let whole = ec2.market != Market::CapacityBlock || (reserved && group.block.is_some());
            scope.require(
                whole,
                "provider.market",
                "a capacity block needs `capacity_reservation` here, and the group's `block`",
            )?;
            let own = ec2.tags.keys().all(|key| !key.starts_with("muster:"));
            scope.require(own, "provider.tags", "names that start with muster: are Muster's own; choose another")
        }
    }
}

fn block(scope: &Scope, config: &Config, group: &Group, warnings: &mut Vec<Finding>) -> Outcome {
    let Some(block) = &group.block else { return Ok(()) };
    scope.require(block.start < block.end, "block.end", "is not after the start; check both dates")?;
    let reclaim = block.times(config).reclaim;
    let reclaim_before = block.end - reclaim;
    let message = format!("is {reclaim_before}, which leaves none of the block for jobs; shorten it");
    scope.require(block.start < reclaim, "block.reclaim_before", message)?;
    if block.warn_before.is_some_and(|warn_before| warn_before < reclaim_before) {
        let message = format!("the warning would come after the reclaim; write {reclaim_before} or more");
        // The default follows keys elsewhere in the file, whose change must not keep the controller from starting.
        scope.require(block.reclaim_before.is_none(), "block.warn_before", &message)?;
        warnings.push(scope.finding("block.warn_before", format!("has no effect: {message}")));
    }
    let is_ec2 = matches!(&group.provider, Some(Provider::Ec2(ec2)) if ec2.market == Market::CapacityBlock);
    let least = Block::least_reclaim(config);
    if is_ec2 && reclaim_before < least {
        let message = format!(
            "EC2 begins terminating {} before the end, when jobs may still be ending; remove this, or write {least} or more",
            Block::TERMINATION
        );
        warnings.push(scope.finding("block.reclaim_before", message));
    }
    Ok(())
}
